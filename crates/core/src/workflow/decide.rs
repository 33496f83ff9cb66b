//! What a workflow does next.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    Flow, Group, Inputs, Source, StepEvent, StepName, StepOutcome, Unit, Work,
    condition::{Ending, Facts},
    definition::{as_text, input_variable},
    flow::{Items, Stage},
};
use crate::{MAX_KEPT_BYTES, MAX_MESSAGE_BYTES};

/// Each item is a task with a folder of its own.
pub const MAX_ITEMS: usize = 10_000;
/// Half of what Linux lets one environment variable hold.
const MAX_VARIABLE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Advance {
    Record(StepEvent),
    Start(Unit),
    /// Nothing can happen until a child ends.
    Await,
    /// A person must approve this step.
    Ask(StepName),
    /// The answer, or the cause of the failure.
    Finish(Result<String, String>),
}

/// What a unit's child task is given.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// The command or the prompt.
    pub text: String,
    /// For lists.
    pub title: String,
    pub is_command: bool,
    pub is_idempotent: bool,
    /// Whether placeholders were filled in, in which case no shell may be given `text`.
    pub has_pasted_text: bool,
    pub flags: serde_json::Map<String, Value>,
    pub env: BTreeMap<String, String>,
}

/// The workflow as one step sees it.
struct Scope<'a> {
    flow: &'a Flow,
    inputs: &'a Inputs,
    /// The group whose rounds are meant.
    group: Option<usize>,
    item: Option<&'a str>,
}

impl Facts for Scope<'_> {
    fn ending(&self, step: &StepName) -> Option<Ending> {
        Some(match self.flow.outcome(self.flow.workflow.position(step.as_str())?)? {
            StepOutcome::Done(_) => Ending::Done,
            StepOutcome::Failed(_) => Ending::Failed,
            StepOutcome::Skipped(_) => Ending::Skipped,
        })
    }

    fn text(&self, source: &Source) -> String {
        let Flow { workflow, nodes, .. } = self.flow;
        let find = || match source {
            Source::Input(name) => self.inputs.get(name).map(as_text),
            Source::Output(step) => {
                Some(self.flow.outcome(workflow.position(step.as_str())?)?.output().to_string())
            }
            Source::Previous(step) => {
                Some(nodes[workflow.position(step.as_str())?].previous.as_ref()?.output().to_string())
            }
            Source::Item => self.item.map(str::to_owned),
            Source::Round => Some(nodes[self.group?].round.to_string()),
            Source::Rounds => Some(workflow.group(self.group?)?.rounds(self.inputs).ok()?.to_string()),
        };
        find().unwrap_or_default()
    }
}

impl Flow {
    /// `limit` is how many children may be under way at once.
    pub fn next(&self, inputs: &Inputs, limit: usize) -> Advance {
        let is_failing = !self.failures.is_empty() && !self.workflow.definition.keep_going;
        let may_start = !is_failing && self.running.len() < limit.max(1);
        let in_open =
            self.open.iter().find_map(|&at| match (self.workflow.group(at), &self.nodes[at].items) {
                (Some(group), _) if !is_failing => self.next_in_group(at, group, inputs),
                (None, Some(items)) if !is_failing => self.next_in_list(at, items, may_start),
                _ => None,
            });
        if let Some(advance) = in_open {
            return advance;
        }
        match (self.ready.first(), self.held.first()) {
            (Some(&at), _) if may_start => self.begin(at, inputs),
            (_, Some(&at)) if !is_failing => Advance::Ask(self.workflow.name(at).clone()),
            _ if !self.running.is_empty() => Advance::Await,
            _ if !self.failures.is_empty() => Advance::Finish(Err(self.failure_report())),
            _ => {
                Advance::Finish(self.last_outputs((0..self.nodes.len()).filter(|at| self.is_outermost(*at))))
            }
        }
    }

    fn is_outermost(&self, at: usize) -> bool {
        self.workflow.links[at].group.is_none()
    }

    fn scope<'a>(&'a self, at: usize, inputs: &'a Inputs) -> Scope<'a> {
        Scope { flow: self, inputs, group: self.workflow.links[at].group, item: None }
    }

    pub(super) fn unit(&self, at: usize, item: Option<usize>) -> Unit {
        Unit { step: self.workflow.name(at).clone(), item }
    }

    fn ended(&self, at: usize, result: Result<String, String>) -> Advance {
        let outcome = match result {
            Ok(output) => StepOutcome::Done(output.into()),
            Err(cause) => StepOutcome::Failed(cause.into()),
        };
        Advance::Record(StepEvent::Ended { unit: self.unit(at, None), outcome })
    }

    /// For a step whose needs have all ended.
    fn begin(&self, at: usize, inputs: &Inputs) -> Advance {
        let step = &self.workflow.steps()[at];
        let name = step.name.clone();
        if let Some(reason) = self.reason_to_skip(at, inputs) {
            let outcome = StepOutcome::Skipped(reason.into());
            return Advance::Record(StepEvent::Ended { unit: self.unit(at, None), outcome });
        }
        if step.ask_before && !self.nodes[at].approved {
            return Advance::Record(StepEvent::Held { step: name });
        }
        match (&step.work, &step.for_each) {
            (Work::Group(group), _) => match group.rounds(inputs) {
                Ok(0) => self.ended(at, Ok(String::new())),
                Ok(_) => Advance::Record(StepEvent::RoundBegan { group: name }),
                Err(cause) => self.ended(at, Err(cause)),
            },
            (_, Some(list)) => match items_of(&self.scope(at, inputs).text(&Source::Output(list.clone()))) {
                Ok(items) => Advance::Record(StepEvent::Listed { step: name, items }),
                Err(cause) => self.ended(at, Err(format!("the output of `{list}` {cause}"))),
            },
            (_, None) => Advance::Start(self.unit(at, None)),
        }
    }

    /// Every need must be done, except those whose ending the step's own condition tests.
    fn reason_to_skip(&self, at: usize, inputs: &Inputs) -> Option<String> {
        let step = &self.workflow.steps()[at];
        let scope = self.scope(at, inputs);
        let is_judged =
            |need: &StepName| step.when.iter().flat_map(|when| when.judged()).any(|it| it == need);
        let unmet =
            step.needs.iter().filter(|need| !is_judged(need)).find_map(|need| match scope.ending(need)? {
                Ending::Done => None,
                Ending::Failed => Some(format!("`{need}` failed")),
                Ending::Skipped => Some(format!("`{need}` was skipped")),
            });
        unmet.or_else(|| Some(format!("not so: {}", step.when.as_ref().filter(|when| !when.holds(&scope))?)))
    }

    fn next_in_group(&self, at: usize, group: &Group, inputs: &Inputs) -> Option<Advance> {
        let node = &self.nodes[at];
        if node.unmet > 0 {
            return None;
        }
        let scope = Scope { group: Some(at), ..self.scope(at, inputs) };
        let is_over = group.until.iter().chain(&group.stop_when).any(|condition| condition.holds(&scope));
        let members = self.workflow.links[at].members.iter().copied();
        Some(match (group.rounds(inputs), &group.until) {
            (Err(cause), _) => self.ended(at, Err(cause)),
            (Ok(rounds), _) if !is_over && node.round < rounds => {
                Advance::Record(StepEvent::RoundBegan { group: self.workflow.name(at).clone() })
            }
            (_, Some(until)) if !is_over => {
                let last_failure = members.rev().find_map(|member| match self.outcome(member)? {
                    StepOutcome::Failed(cause) => Some(format!("\n{}: {cause}", self.workflow.name(member))),
                    _ => None,
                });
                let cause = format!("after round {}, still not so: {until}", node.round);
                self.ended(at, Err(cause + &last_failure.unwrap_or_default()))
            }
            _ => self.ended(at, self.last_outputs(members)),
        })
    }

    fn next_in_list(&self, at: usize, items: &Items, may_start: bool) -> Option<Advance> {
        if items.outcomes.len() < items.lines.len() {
            let item = items.to_start.first().filter(|_| may_start)?;
            return Some(Advance::Start(self.unit(at, Some(*item))));
        }
        let failed = || items.outcomes.values().filter(|outcome| matches!(outcome, StepOutcome::Failed(_)));
        Some(match failed().next() {
            None => self.ended(at, joined(items.outcomes.values().map(StepOutcome::output))),
            // The step stays open, so that `resume` runs only the items that failed.
            Some(_) if !self.workflow.links[at].may_fail => return None,
            Some(_) => {
                let (Ok(causes) | Err(causes)) = joined(failed().map(StepOutcome::output));
                self.ended(at, Err(causes))
            }
        })
    }

    /// The outputs of those of `steps` that no other step needs.
    fn last_outputs(&self, steps: impl Iterator<Item = usize>) -> Result<String, String> {
        let last = steps.filter(|at| self.workflow.links[*at].dependents.is_empty());
        joined(last.filter_map(|at| self.outcome(at)).map(StepOutcome::output))
    }

    fn failure_report(&self) -> String {
        let lines =
            self.failures.iter().map(|(unit, cause)| format!("step `{unit}` failed: {}", cause.trim()));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// What the unit's child is to do, or why it cannot be asked.
    pub fn assignment(&self, unit: &Unit, inputs: &Inputs) -> Result<Assignment, String> {
        let at = self.workflow.position(unit.step.as_str()).ok_or("the workflow has no such step")?;
        let step = &self.workflow.steps()[at];
        let scope = Scope { item: self.item(at, unit), ..self.scope(at, inputs) };
        let prelude = &self.workflow.definition.prelude;
        let (text, has_pasted_text) = match &step.work {
            Work::Run(command) if prelude.is_empty() => (Some(command.clone()), false),
            Work::Run(command) => (Some(format!("{prelude}\n{command}")), false),
            Work::Prompt(prompt) => {
                (prompt.render(MAX_MESSAGE_BYTES, |source| scope.text(source)), prompt.sources().count() > 0)
            }
            Work::Group(_) => return Err("a group has no task of its own".to_owned()),
        };
        let text = text.filter(|text| text.len() <= MAX_MESSAGE_BYTES).ok_or(
            "its prompt would be longer than the limit of 4 MiB; let it read large outputs from the files in \
             $BASIS_TASKS_OUTPUTS",
        )?;
        let flags =
            step.flags.iter().filter_map(|(key, flag)| Some((key.clone(), flag.value(inputs)?.clone())));
        let mut env: BTreeMap<_, _> =
            inputs.iter().map(|(name, value)| (input_variable(name), as_text(value))).collect();
        env.retain(|name, value| fits_a_variable(value) && !name.contains(['=', '\0']));
        env.extend(scope.item.map(|item| ("BASIS_TASKS_ITEM".to_owned(), item.to_owned())));
        if scope.group.is_some() {
            env.insert("BASIS_TASKS_ROUND".to_owned(), scope.text(&Source::Round));
            env.insert("BASIS_TASKS_ROUNDS".to_owned(), scope.text(&Source::Rounds));
        }
        let is_command = matches!(step.work, Work::Run(_));
        let written = if let Work::Run(command) = &step.work { command } else { &text };
        let first_line =
            scope.item.or(written.lines().find(|line| !line.trim().is_empty())).unwrap_or_default();
        let title = format!("{unit}: {}", first_line.trim()).chars().take(120).collect();
        Ok(Assignment {
            text,
            title,
            is_command,
            is_idempotent: step.idempotent,
            has_pasted_text,
            flags: flags.collect(),
            env,
        })
    }

    pub(super) fn item(&self, at: usize, unit: &Unit) -> Option<&str> {
        self.nodes[at].items.as_ref()?.lines.get(unit.item?).map(|line| &**line)
    }

    /// Each step's output, if it has one: that of this round, or else of the round before.
    pub fn outputs(&self) -> impl Iterator<Item = (&StepName, Option<&Arc<str>>)> {
        self.workflow.steps().iter().zip(&self.nodes).map(|(step, node)| {
            let output = match &node.stage {
                Stage::Ended(outcome) => Some(outcome.output()),
                Stage::HeldAfter(output) => Some(output),
                _ => node.previous.as_ref().map(StepOutcome::output),
            };
            (&step.name, output)
        })
    }
}

fn fits_a_variable(text: &str) -> bool {
    text.len() <= MAX_VARIABLE_BYTES && !text.contains('\0')
}

fn items_of(output: &str) -> Result<Vec<Arc<str>>, String> {
    let lines = output.lines().filter(|line| !line.trim().is_empty());
    let items: Vec<Arc<str>> = lines.take(MAX_ITEMS + 1).map(Arc::from).collect();
    if items.len() > MAX_ITEMS {
        Err(format!(
            "has more than {MAX_ITEMS} lines, which is the limit for `for_each`; put several on a line"
        ))
    } else if !items.iter().all(|item| fits_a_variable(item)) {
        Err("has a line that `for_each` cannot pass on: over 64 KiB, or with a NUL byte".to_owned())
    } else {
        Ok(items)
    }
}

/// Each output starts on a line of its own.
fn joined<'a>(outputs: impl Iterator<Item = &'a Arc<str>>) -> Result<String, String> {
    let mut text = String::new();
    for output in outputs.filter(|output| !output.is_empty()) {
        if text.len() + output.len() > MAX_KEPT_BYTES {
            return Err("the outputs together are over 16 MiB; have the steps write to files".to_owned());
        }
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text.push_str(output);
    }
    Ok(text)
}
