//! Tells a turn that failed from one that finished, and words an agent's trouble for a person.

use agent_client_protocol::{
    Error,
    v1::schema::{Meta, SessionUpdate},
};
use basis_tasks_core::clip;
use serde_json::Value;

const MAX_CAUSE_BYTES: usize = 1024;

/// A failure that the agent will end with `end_turn`, unless it recovers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// codex marks its thread so, and then sends the error as a message.
    SystemError,
    /// gemini reports usage only once a reply is whole.
    CutStream,
}

impl Failure {
    pub fn after(earlier: Option<Self>, update: &SessionUpdate) -> Option<Self> {
        match update {
            SessionUpdate::SessionInfoUpdate(info) => {
                match extension(info.meta.as_ref(), "codex")["threadStatus"]["type"].as_str() {
                    Some("systemError") => Some(Self::SystemError),
                    Some("active") => None,
                    _ => earlier,
                }
            }
            _ if is_retry(update) => Some(Self::CutStream),
            SessionUpdate::UsageUpdate(_) | SessionUpdate::ToolCall(_)
                if earlier == Some(Self::CutStream) =>
            {
                None
            }
            _ => earlier,
        }
    }
}

/// Whether the reply so far is void, since the agent asks its model again.
pub(crate) fn is_retry(update: &SessionUpdate) -> bool {
    matches!(update, SessionUpdate::AgentThoughtChunk(chunk) if extension(chunk.meta.as_ref(), "retry") == true)
}

pub(crate) fn extension<'a>(meta: Option<&'a Meta>, key: &str) -> &'a Value {
    meta.and_then(|meta| meta.get(key)).unwrap_or(&Value::Null)
}

/// The error's message, and the text in its data, which often has the cause.
pub(crate) fn describe(error: &Error) -> String {
    let data = error.data.as_ref().unwrap_or(&Value::Null);
    let texts = [data, &data["details"], &data["message"], &data["error"], &data["error"]["message"]];
    let detail = texts.into_iter().find_map(Value::as_str).filter(|detail| !error.message.contains(detail));
    without_stack_trace(
        &detail.map_or_else(|| error.message.clone(), |detail| format!("{}: {detail}", error.message)),
    )
}

/// Leaves out the frames that Node, Python and Rust print, and the source line that they quote.
pub(crate) fn without_stack_trace(text: &str) -> String {
    let (mut kept, mut is_in_traceback) = (Vec::new(), false);
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let (content, is_indented) = (line.trim(), line.starts_with([' ', '\t']));
        is_in_traceback = is_in_traceback && is_indented
            || ["Traceback (most recent call last):", "stack backtrace:", "Stack backtrace:"]
                .contains(&content);
        let is_frame = is_indented && (content.starts_with("at ") || content.starts_with("... "));
        let is_place = ["file://", "node:", "/"].iter().any(|start| content.starts_with(start))
            && !content.contains(' ')
            && content.rsplit_once(':').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        if is_in_traceback || is_frame || is_place || content.starts_with("Node.js v") {
            continue;
        }
        if content.chars().all(|c| c == '^') {
            kept.pop();
        } else {
            kept.push(content);
        }
    }
    clip(&kept.join("\n"), MAX_CAUSE_BYTES).into_owned()
}

/// goose ends a turn that failed as it does one that succeeded, with the trouble as its last words. This is
/// how each such notice begins and ends, in 1.50.0. Each comes as one chunk, unlike a model's own text.
const GOOSE_FAILURES: [(&str, &str); 5] = [
    ("Ran into this error: ", "a transient or recoverable error."),
    ("Ran into this error trying to compact: ", "create a new session"),
    ("", "\n\nPlease resend your message to try again."),
    ("The model returned an empty response.", "resend your message to continue."),
    ("Unable to continue: Context limit still exceeded", ""),
];

pub(crate) fn is_goose_failure(chunk: &str) -> bool {
    GOOSE_FAILURES.iter().any(|(start, end)| chunk.starts_with(start) && chunk.trim_end().ends_with(end))
}

pub(crate) fn is_goose_turn_limit(chunk: &str) -> bool {
    chunk.starts_with("I've reached the maximum number of actions I can do without user input.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_trace_is_cut_to_its_message() {
        for (text, cause) in [
            (
                "file:///a/cli.js:7\n  throw new Error('no key');\n  ^\n\nError: no key\n    at f (file:///a/cli.js:7:9)\n\nNode.js v22.1.0",
                "Error: no key",
            ),
            (
                "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nKeyError: 'k'",
                "KeyError: 'k'",
            ),
            ("no disk\n\nStack backtrace:\n   0: main\n      at src/main.rs:1", "no disk"),
            ("at most 3 are allowed\n/etc/a: not found", "at most 3 are allowed\n/etc/a: not found"),
        ] {
            assert_eq!(without_stack_trace(text), cause);
        }
    }
}
