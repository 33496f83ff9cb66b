//! A call of a tool with its result. In the conversation it is folded; for an approval it is whole.

use askama::{Template, filters::HtmlSafe};
use basis_tasks_core::{SHELL, exactly, headline};
use basis_tasks_runtime::{Call, Span};
use serde_json::{Map, Value};

use super::{diff::Rows, text::Folded};

/// What a check has in place of a tool's name.
pub(super) const CHECK: &str = "check";
/// Of an edit in the conversation.
const MAX_DIFF_ROWS: usize = 400;
const UNFOLDED_DIFF_ROWS: usize = 24;
/// The arguments that hold an edit's two texts, in our tool and in outside agents'.
const EDIT_ARGUMENTS: [(&str, &str); 3] =
    [("old", "new"), ("old_string", "new_string"), ("oldString", "newString")];
/// The first of these that a call has stands beside the tool's name.
const SUBJECT_ARGUMENTS: [&str; 5] = ["command", "path", "file_path", "question", "title"];

#[derive(Clone, Copy, Default, PartialEq)]
enum Extent {
    #[default]
    Folded,
    Whole,
}

#[derive(Default, Template)]
#[template(path = "task/call.html")]
pub(super) struct CallCard {
    extent: Extent,
    tool: String,
    subject: Folded,
    diff: Option<Rows>,
    /// Every argument that is not shown otherwise.
    arguments: Vec<(String, Folded)>,
    output: Option<Folded>,
    /// A class that gives the colour, and the words.
    ending: Option<(&'static str, String)>,
}

impl HtmlSafe for CallCard {}

impl CallCard {
    pub fn folded(call: &Call) -> Self {
        Self::new(&call.tool, &call.args, Extent::Folded)
    }

    /// With `result`, if the call has run and it is the result that waits.
    pub fn whole(tool: &str, args: &Value, result: Option<&str>) -> Self {
        Self { output: result.map(Folded::whole), ..Self::new(tool, args, Extent::Whole) }
    }

    /// A check or a workflow's step.
    pub fn named(kind: &str, subject: &str) -> Self {
        Self { tool: kind.to_owned(), subject: Folded::new(subject, 4, 0), ..Self::default() }
    }

    fn new(tool: &str, args: &Value, extent: Extent) -> Self {
        let mut rest = match args {
            Value::Object(args) => args.clone(),
            other => Map::from_iter([("arguments".to_owned(), other.clone())]),
        };
        let shown = |value: &Value| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if extent == Extent::Whole { Folded::whole(&text) } else { Folded::new(&text, 4, 0) }
        };
        // Another tool's arguments keep their names, which a person needs in order to judge them.
        let has_subject =
            extent == Extent::Folded || [SHELL, "read_file", "write_file", "edit_file"].contains(&tool);
        let subject = SUBJECT_ARGUMENTS.iter().filter(|_| has_subject).find_map(|name| rest.remove(*name));
        let diff = take_diff(tool, &mut rest, (extent == Extent::Folded).then_some(MAX_DIFF_ROWS));
        Self {
            extent,
            tool: exactly(&headline(tool)).into_owned(),
            subject: subject.as_ref().map(shown).unwrap_or_default(),
            diff,
            arguments: rest.iter().map(|(name, value)| (exactly(name).into_owned(), shown(value))).collect(),
            ..Self::default()
        }
    }

    pub fn running(self, output: &str) -> Self {
        let output = Some(output).filter(|text| !text.trim().is_empty()).map(Folded::output);
        Self { output, ending: Some(("busy", "running".to_owned())), ..self }
    }

    pub fn ended(self, success: bool, output: &str, ending: Option<&str>, duration: Span) -> Self {
        let output = Some(output).filter(|text| !text.trim().is_empty());
        let output = match self.tool.as_str() {
            "read_file" if success => output.map(|text| Folded::new(text, 0, 0)),
            // It would only say that the change was made.
            _ if success && self.diff.is_some() => None,
            _ => output.map(Folded::output),
        };
        let (tone, words) = match success {
            true => ("good", if self.tool == CHECK { "passed" } else { "done" }),
            false => ("bad", ending.unwrap_or("failed")),
        };
        let took = if duration < Span::from_secs(1) { String::new() } else { format!(" · {duration}") };
        Self { output, ending: Some((tone, format!("{words}{took}"))), ..self }
    }

    fn is_folded(&self, diff: &Rows) -> bool {
        self.extent == Extent::Folded && diff.count() > UNFOLDED_DIFF_ROWS
    }
}

fn take_diff(tool: &str, args: &mut Map<String, Value>, limit: Option<usize>) -> Option<Rows> {
    let text = |name: &str| args.get(name)?.as_str();
    let (diff, used) = match text("content") {
        Some(content) if tool == "write_file" => (Rows::between("", content, limit), ("content", "content")),
        _ => EDIT_ARGUMENTS
            .into_iter()
            .find_map(|(old, new)| Some((Rows::between(text(old)?, text(new)?, limit), (old, new))))?,
    };
    args.retain(|name, _| name != used.0 && name != used.1);
    Some(diff)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_approval_shows_every_argument_to_its_end() {
        let long = format!("{}the middle{}", "line\n".repeat(20_000), "x".repeat(100_000));
        for (tool, args) in [
            ("shell", json!({"command": long, "extra": "the rest"})),
            ("edit_file", json!({"path": "the rest", "old": "a", "new": long})),
            ("write_file", json!({"path": "a", "content": long, "old": "the rest"})),
            ("other", json!({"command": long, "path": ["the rest"]})),
        ] {
            let html = CallCard::whole(tool, &args, None).to_string();

            assert!(html.contains("the middle") && html.contains("the rest"), "{tool}");
            assert!(!html.contains("<details") && !html.contains("left out"), "{tool}");
        }
    }
}
