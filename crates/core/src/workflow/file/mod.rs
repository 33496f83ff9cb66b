//! Reads a workflow file. Whatever is wrong with it is told with its line.

mod references;
mod step;
mod table;

use std::{collections::BTreeMap, mem::discriminant};

use serde_json::Value;
use table::{Entry, Fault, Table, hint};
use toml::de::DeTable;

use super::{Definition, Inputs, StepName, Workflow};

/// The largest file that is read, and the most steps in it.
pub const MAX_WORKFLOW_BYTES: usize = 4 << 20;
const MAX_STEPS: usize = 10_000;

/// The flags of `spawn` that a step may have as keys.
#[derive(Clone, Copy)]
pub struct StepFlags<'a> {
    /// With underscores.
    pub names: &'a [&'a str],
    /// Says what is wrong with a value for the flag of this name.
    pub check: &'a dyn Fn(&str, &Value) -> Result<(), String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkflowFile {
    pub description: Option<String>,
    pub workflow: Workflow,
    /// Those that were given, and the defaults of the others.
    pub inputs: Inputs,
    /// The inputs that have neither a value nor a default, and so stand as empty.
    pub missing: Vec<String>,
    /// Where each step begins.
    pub lines: BTreeMap<StepName, usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct WorkflowError {
    /// Counted from 1. `None` if the fault is in no one line.
    pub line: Option<usize>,
    pub message: String,
}

impl WorkflowFile {
    /// `given` holds the inputs from `--set`. Text becomes the type of the input's default.
    pub fn parse(text: &str, given: &Inputs, flags: StepFlags<'_>) -> Result<Self, WorkflowError> {
        read(text, given, flags).map_err(|Fault { span, message }| {
            let newlines = |offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            WorkflowError { line: span.map(|span| newlines(span.start) + 1), message }
        })
    }
}

/// What copying from a web page or a chat has left on the line at `offset`. The parser's words would hide it.
fn pasting_slip(text: &str, offset: usize) -> Option<&'static str> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].lines().next()?;
    let unquoted = line.split(['"', '\'', '#']).next()?;
    if line.starts_with("```") {
        Some("the line is a Markdown fence; remove it")
    } else if unquoted.contains('\u{a0}') {
        Some("the line has a non-breaking space; type a plain one")
    } else {
        unquoted.contains(['“', '”', '‘', '’']).then_some("the line has curly quotes; type plain ones")
    }
}

fn read(text: &str, given: &Inputs, flags: StepFlags<'_>) -> Result<WorkflowFile, Fault> {
    if text.len() > MAX_WORKFLOW_BYTES {
        return Err(Fault::nowhere("the file is over 4 MiB; move long texts into files that steps read"));
    }
    let document = DeTable::parse(text).map_err(|error| {
        let cause = error.span().and_then(|span| pasting_slip(text, span.start)).unwrap_or(error.message());
        Fault { span: error.span(), message: format!("this is not TOML: {cause}") }
    })?;
    let mut top = Table::new(text, document.get_ref())?;
    let description = top.take("description").map(Entry::text).transpose()?;
    let prelude = top.take("prelude").map(Entry::command).transpose()?.unwrap_or_default();
    let keep_going = top.take("keep_going").map(Entry::flag).transpose()?.unwrap_or_default();
    let declared = top.take("inputs");
    let mut section = |key| top.take(key).map_or(Ok(Vec::new()), Entry::entries);
    let (roles, steps, groups) = (section("roles")?, section("steps")?, section("groups")?);
    top.refuse_the_rest(&[])?;
    let (inputs, missing) = settle(declared, given)?;

    for role in &roles {
        role.table()?.refuse_the_rest(flags.names)?;
    }
    let steps = steps.into_iter().map(|entry| step::read_step(entry, &roles, flags));
    let mut drafts = steps.chain(groups.into_iter().map(step::read_group)).collect::<Result<Vec<_>, _>>()?;
    if drafts.is_empty() {
        return Err(Fault::nowhere(
            "the file has no steps; add one, such as [steps.test] with run = \"make\"",
        ));
    }
    drafts.sort_by_key(|draft| draft.origin.start());
    if let Some(draft) = drafts.get(MAX_STEPS) {
        return Err(draft.origin.fault(format!("a workflow has at most {MAX_STEPS} steps; try `for_each`")));
    }
    references::resolve(&mut drafts, &inputs, &missing, flags)?;

    let definition =
        Definition { prelude, keep_going, steps: drafts.iter().map(|draft| draft.step.clone()).collect() };
    let by_name: BTreeMap<_, _> = drafts.iter().map(|draft| (&draft.step.name, draft)).collect();
    let workflow = Workflow::try_from(definition).map_err(|error| references::locate(&error, &by_name))?;
    let breaks: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let line = |draft: &step::Draft<'_>| breaks.partition_point(|offset| *offset < draft.origin.start()) + 1;
    let lines = drafts.iter().map(|draft| (draft.step.name.clone(), line(draft))).collect();
    Ok(WorkflowFile { description, workflow, inputs, missing, lines })
}

/// Every input's value, and the names of those that lack one. A file with no table takes any input.
fn settle(declared: Option<Entry<'_>>, given: &Inputs) -> Result<(Inputs, Vec<String>), Fault> {
    let Some(declared) = declared.map(Entry::entries).transpose()? else {
        given.keys().try_for_each(|name| check_name(name)).map_err(Fault::nowhere)?;
        return Ok((given.clone(), Vec::new()));
    };
    let names = declared.iter().map(|entry| entry.key());
    if let Some(unknown) = given.keys().find(|name| !names.clone().any(|known| known == *name)) {
        return Err(Fault::nowhere(format!(
            "--set names the unknown input `{unknown}`; {}",
            hint(unknown, names)
        )));
    }
    let (mut inputs, mut missing) = (Inputs::new(), Vec::new());
    for entry in declared {
        let name = entry.key();
        check_name(name).map_err(|message| entry.fault(message))?;
        let value = match (given.get(name), default(entry)?) {
            (Some(Value::String(text)), Some(default)) => typed(text, &default)
                .ok_or_else(|| entry.fault(format!("--set {name}={text} must be a value like {default}")))?,
            (Some(value), _) => value.clone(),
            (None, Some(default)) => default,
            (None, None) => {
                missing.push(name.to_owned());
                Value::Null
            }
        };
        inputs.insert(name.to_owned(), value);
    }
    Ok((inputs, missing))
}

/// A name must also do for an environment variable.
fn check_name(name: &str) -> Result<(), String> {
    let fits = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    fits.then_some(()).ok_or_else(|| format!("{name:?} cannot name an input: use a-z, digits, `_` and `-`"))
}

fn default(entry: Entry<'_>) -> Result<Option<Value>, Fault> {
    if !entry.is_table() {
        return entry.json().map(Some);
    }
    let mut table = entry.table()?;
    table.take("description").map(Entry::text).transpose()?;
    let default = table.take("default").map(Entry::json).transpose()?;
    table.refuse_the_rest(&[])?;
    Ok(default)
}

fn typed(text: &str, default: &Value) -> Option<Value> {
    match (default, serde_json::from_str::<Value>(text).ok()) {
        (Value::String(_), _) => Some(text.into()),
        (_, Some(value)) if discriminant(&value) == discriminant(default) => Some(value),
        (Value::Array(_), _) => Some(text.lines().collect()),
        _ => None,
    }
}
