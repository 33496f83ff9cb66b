//! One `[steps.NAME]` or `[groups.NAME]` table.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    StepFlags,
    table::{Entry, Fault, Table, hint},
};
use crate::workflow::{
    Condition, Group, Setting, Source, Step, StepName, Template, Work, template::placeholders,
};

/// A step whose references are not yet checked, with the entries that hold them.
pub struct Draft<'a> {
    pub step: Step,
    pub origin: Entry<'a>,
    pub written: BTreeMap<String, Entry<'a>>,
}

impl<'a> Draft<'a> {
    /// The entry of this key, or else the step's heading.
    pub fn entry(&self, key: &str) -> Entry<'a> {
        self.written.get(key).copied().unwrap_or(self.origin)
    }
}

pub fn read_step<'a>(
    origin: Entry<'a>,
    roles: &[Entry<'a>],
    flags: StepFlags<'_>,
) -> Result<Draft<'a>, Fault> {
    let mut table = origin.table()?;
    let (run, prompt) = (table.take("run"), table.take("prompt"));
    let for_each = table.take("for_each").map(list_name).transpose()?;
    let idempotent = table.take("idempotent").map(Entry::flag).transpose()?.unwrap_or_default();
    let after = table.take("after").map(names).transpose()?.unwrap_or_default();
    let role = table.take("role").map(|entry| role(entry, roles)).transpose()?;
    let shared = Shared::take(&mut table, flags.names);
    // An unknown key comes first, since it is often a misspelt `run` or `prompt`.
    let rest = table.refuse_the_rest(flags.names)?;
    let work = match (run, prompt) {
        (Some(run), None) => Work::Run(command(run)?),
        (None, Some(prompt)) => {
            let text = prompt.command()?;
            Work::Prompt(Template::parse(&text).map_err(|(at, message)| prompt.fault_at(at, message))?)
        }
        (Some(_), Some(prompt)) => return Err(prompt.fault("a step has `run` or `prompt`, not both")),
        (None, None) => return Err(origin.fault(format!("step `{}` needs `run` or `prompt`", origin.key()))),
    };
    let mut draft = shared.draft(origin, work)?;
    draft.step.for_each = for_each;
    draft.step.after = after;
    draft.step.idempotent = idempotent;
    let of_role = role.map(|role| role.refuse_the_rest(flags.names)).transpose()?.unwrap_or_default();
    for (key, entry) in of_role.into_iter().chain(rest) {
        draft.written.insert(key.clone(), entry);
        draft.step.flags.insert(key, setting(entry)?);
    }
    match (&draft.step.work, draft.step.flags.get("agent")) {
        (Work::Run(_), Some(agent)) if *agent != Setting::Fixed("shell".into()) => {
            Err(draft.entry("agent").fault("a `run` step has no agent; write `prompt` to ask one"))
        }
        (Work::Prompt(_), Some(Setting::Fixed(agent))) if agent == "shell" => {
            Err(draft.entry("agent").fault("write a command as `run`, which pastes no text into it"))
        }
        _ => Ok(draft),
    }
}

pub fn read_group<'a>(origin: Entry<'a>) -> Result<Draft<'a>, Fault> {
    let mut table = origin.table()?;
    let (steps, repeat) = (table.take("steps"), table.take("repeat"));
    let until = table.take("until").map(condition).transpose()?;
    let stop_when = table.take("stop_when").map(condition).transpose()?;
    let shared = Shared::take(&mut table, &[]);
    table.refuse_the_rest(&[])?;
    let lacks = |what| origin.fault(format!("group `{}` needs {what}", origin.key()));
    let steps = steps.map(names).transpose()?.filter(|steps| !steps.is_empty());
    let steps = steps.ok_or_else(|| lacks("`steps`, a list of the steps that it repeats"))?;
    let repeat = setting(repeat.ok_or_else(|| lacks("`repeat`, the most rounds that it may take"))?)?;
    shared.draft(origin, Work::Group(Group { steps, repeat, until, stop_when }))
}

/// The keys that steps and groups both have.
struct Shared<'a> {
    needs: Option<Entry<'a>>,
    when: Option<Entry<'a>>,
    description: Option<Entry<'a>>,
    ask_before: Option<Entry<'a>>,
    ask_after: Option<Entry<'a>>,
}

impl<'a> Shared<'a> {
    fn take(table: &mut Table<'a>, flags: &[&str]) -> Self {
        // With tool names in place of `true`, these two are `spawn`'s flags.
        let mut gate = |key| table.take_if(key, |entry| entry.as_bool().is_some() || !flags.contains(&key));
        let (ask_before, ask_after) = (gate("ask_before"), gate("ask_after"));
        let [needs, when, description] = ["needs", "when", "description"].map(|key| table.take(key));
        Self { needs, when, description, ask_before, ask_after }
    }

    fn draft(self, origin: Entry<'a>, work: Work) -> Result<Draft<'a>, Fault> {
        let step = Step {
            name: origin.key().to_owned().try_into().map_err(|message| origin.fault(message))?,
            work,
            needs: self.needs.map(names).transpose()?.unwrap_or_default(),
            after: Vec::new(),
            when: self.when.map(condition).transpose()?,
            for_each: None,
            ask_before: self.ask_before.map(Entry::flag).transpose()?.unwrap_or_default(),
            ask_after: self.ask_after.map(Entry::flag).transpose()?.unwrap_or_default(),
            description: self.description.map(Entry::text).transpose()?,
            idempotent: false,
            flags: BTreeMap::new(),
        };
        let written = origin.entries()?.into_iter().map(|entry| (entry.key().replace('-', "_"), entry));
        Ok(Draft { step, origin, written: written.collect() })
    }
}

fn role<'a>(entry: Entry<'_>, roles: &[Entry<'a>]) -> Result<Table<'a>, Fault> {
    let name = entry.text()?;
    let unknown =
        || entry.fault(format!("unknown role `{name}`; {}", hint(&name, roles.iter().map(|it| it.key()))));
    roles.iter().find(|role| role.key() == name).ok_or_else(unknown)?.table()
}

fn name(entry: Entry<'_>, name: &str) -> Result<StepName, Fault> {
    name.to_owned().try_into().map_err(|message| entry.fault_at(name, message))
}

fn names(entry: Entry<'_>) -> Result<Vec<StepName>, Fault> {
    entry.names()?.into_iter().map(|text| name(entry, text)).collect()
}

/// A step's name, alone or as `steps.NAME.output`.
fn list_name(entry: Entry<'_>) -> Result<StepName, Fault> {
    let text = entry.text().map_err(|_| entry.expected("the name of the step whose lines are the items"))?;
    match Source::parse(text.trim_matches(['{', '}', ' '])) {
        Ok(Source::Output(step)) => Ok(step),
        _ => name(entry, &text),
    }
}

fn condition(entry: Entry<'_>) -> Result<Condition, Fault> {
    entry.text()?.try_into().map_err(|message| entry.fault(format!("in `{}`: {message}", entry.key())))
}

/// The first of our placeholders in `text`. Other braces, as in `docker ps --format`, are just text.
fn first_placeholder(text: &str) -> Option<(&str, Result<Source, String>)> {
    placeholders(text).find_map(|path| match Source::parse(path) {
        Err(_) if !path.starts_with("steps.") && !path.starts_with("inputs.") => None,
        source => Some((path, source)),
    })
}

fn command(entry: Entry<'_>) -> Result<String, Fault> {
    let text = entry.command()?;
    let Some((path, source)) = first_placeholder(&text) else { return Ok(text) };
    let instead = source.map_err(|message| entry.fault_at(path, message))?.in_shell();
    Err(entry.fault_at(path, format!("`{{{{{path}}}}}` is never pasted into a command; read {instead}")))
}

fn setting(entry: Entry<'_>) -> Result<Setting, Fault> {
    let value = entry.json()?;
    let Some((path, source)) = placeholder_in(&value) else { return Ok(Setting::Fixed(value)) };
    let is_whole = value.as_str().is_some_and(|text| text.trim_matches(['{', '}', ' ']) == path);
    match source.map_err(|message| entry.fault_at(path, message))? {
        Source::Input(name) if is_whole => Ok(Setting::Input(name)),
        source => Err(entry.fault_at(
            path,
            format!(
                "`{}` takes a placeholder only as its whole value, \"{{{{inputs.NAME}}}}\"; a command reads {}",
                entry.key(),
                source.in_shell()
            ),
        )),
    }
}

fn placeholder_in(value: &Value) -> Option<(&str, Result<Source, String>)> {
    match value {
        Value::Array(items) => items.iter().find_map(placeholder_in),
        other => first_placeholder(other.as_str()?),
    }
}
