//! Checks the names that steps use, and makes each step need the steps that it reads.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    StepFlags,
    step::Draft,
    table::{Entry, Fault, hint},
};
use crate::workflow::{Condition, Inputs, Setting, Source, StepName, Work, graph::GraphError};

struct Names<'a> {
    steps: BTreeSet<StepName>,
    group_of: BTreeMap<StepName, StepName>,
    inputs: &'a Inputs,
}

pub fn resolve(
    drafts: &mut [Draft<'_>],
    inputs: &Inputs,
    missing: &[String],
    flags: StepFlags<'_>,
) -> Result<(), Fault> {
    let steps = drafts.iter().map(|draft| draft.step.name.clone()).collect();
    let mut names = Names { steps, group_of: BTreeMap::new(), inputs };
    for draft in &*drafts {
        let Work::Group(group) = &draft.step.work else { continue };
        for member in &group.steps {
            names.step(member, draft.entry("steps"))?;
            names.group_of.insert(member.clone(), draft.step.name.clone());
        }
    }
    for draft in drafts {
        draft.step.needs = names.needs_of(draft)?;
        for (key, setting) in &draft.step.flags {
            let entry = draft.entry(key);
            names.setting(setting, entry)?;
            let checked = setting.value(inputs).map_or(Ok(()), |value| (flags.check)(key, value));
            checked.map_err(|cause| entry.fault(format!("in `{}`: {cause}", entry.key())))?;
        }
        if let Work::Group(group) = &draft.step.work {
            names.setting(&group.repeat, draft.entry("repeat"))?;
            if !matches!(&group.repeat, Setting::Input(name) if missing.contains(name)) {
                group.rounds(inputs).map_err(|cause| draft.entry("repeat").fault(cause))?;
            }
        }
    }
    Ok(())
}

impl Names<'_> {
    fn step(&self, name: &StepName, entry: Entry<'_>) -> Result<StepName, Fault> {
        if self.steps.contains(name) {
            return Ok(name.clone());
        }
        let hint = hint(name.as_str(), self.steps.iter().map(StepName::as_str));
        Err(entry.fault_at(name.as_str(), format!("unknown step `{name}`; {hint}")))
    }

    fn input(&self, name: &str, entry: Entry<'_>) -> Result<(), Fault> {
        let hint = match self.inputs {
            inputs if inputs.contains_key(name) => return Ok(()),
            inputs if inputs.is_empty() => format!("declare it under [inputs], or give --set {name}=VALUE"),
            inputs => hint(name, inputs.keys().map(String::as_str)),
        };
        Err(entry.fault_at(&format!("inputs.{name}"), format!("unknown input `{name}`; {hint}")))
    }

    fn setting(&self, setting: &Setting, entry: Entry<'_>) -> Result<(), Fault> {
        match setting {
            Setting::Input(name) => self.input(name, entry),
            Setting::Fixed(_) => Ok(()),
        }
    }

    /// The step that must end before `source` can be read, if any.
    fn source(
        &self,
        source: &Source,
        entry: Entry<'_>,
        group: Option<&StepName>,
        has_item: bool,
    ) -> Result<Option<StepName>, Fault> {
        match source {
            Source::Output(step) => return self.step(step, entry).map(Some),
            Source::Input(name) => self.input(name, entry)?,
            Source::Previous(step) => {
                self.step(step, entry)?;
                if group.is_none() || self.group_of.get(step) != group {
                    let message = format!("only steps in one group with `{step}` can read its `previous`");
                    return Err(entry.fault_at("previous", message + "; did you mean `output`?"));
                }
            }
            Source::Item if !has_item => {
                return Err(entry.fault_at("item", "`item` is known only in the prompt of a `for_each` step"));
            }
            Source::Round | Source::Rounds if group.is_none() => {
                return Err(entry.fault_at("round", "`round` and `rounds` are known only inside a group"));
            }
            Source::Item | Source::Round | Source::Rounds => {}
        }
        Ok(None)
    }

    fn condition(
        &self,
        condition: &Condition,
        entry: Entry<'_>,
        group: Option<&StepName>,
    ) -> Result<Vec<StepName>, Fault> {
        let judged = condition.judged().map(|step| self.step(step, entry));
        let read =
            condition.sources().filter_map(|source| self.source(source, entry, group, false).transpose());
        judged.chain(read).collect()
    }

    fn needs_of(&self, draft: &Draft<'_>) -> Result<Vec<StepName>, Fault> {
        let step = &draft.step;
        let group = self.group_of.get(&step.name);
        let mut needs = Vec::new();
        for need in &step.needs {
            needs.push(self.step(need, draft.entry("needs"))?);
        }
        for earlier in &step.after {
            needs.push(self.step(earlier, draft.entry("after"))?);
        }
        if let Some(list) = &step.for_each {
            needs.push(self.step(list, draft.entry("for_each"))?);
        }
        if let Some(when) = &step.when {
            needs.extend(self.condition(when, draft.entry("when"), group)?);
        }
        match &step.work {
            Work::Run(_) => {}
            Work::Prompt(prompt) => {
                for source in prompt.sources() {
                    needs.extend(self.source(
                        source,
                        draft.entry("prompt"),
                        group,
                        step.for_each.is_some(),
                    )?);
                }
            }
            Work::Group(own) => {
                for (key, condition) in [("until", &own.until), ("stop_when", &own.stop_when)] {
                    let Some(condition) = condition else { continue };
                    let read = self.condition(condition, draft.entry(key), Some(&step.name))?;
                    if let Some(outsider) = read.iter().find(|name| !own.steps.contains(name)) {
                        let message = format!("`{key}` tests `{outsider}`; add it to this group's `steps`");
                        return Err(draft.entry(key).fault(message));
                    }
                }
            }
        }
        let mut seen = BTreeSet::new();
        needs.retain(|need| seen.insert(need.clone()));
        Ok(needs)
    }
}

/// Finds the line for a fault in the graph's shape.
pub fn locate(error: &GraphError, drafts: &BTreeMap<&StepName, &Draft<'_>>) -> Fault {
    let (step, key) = match error {
        GraphError::Unknown { step, .. } | GraphError::Duplicate(step) => (Some(step), ""),
        GraphError::Misplaced { group, .. } => (Some(group), "steps"),
        GraphError::Cycle(cycle) => (cycle.first(), "needs"),
    };
    match step.and_then(|step| drafts.get(step)) {
        Some(draft) => draft.entry(key).fault(error.to_string()),
        None => Fault::nowhere(error.to_string()),
    }
}
