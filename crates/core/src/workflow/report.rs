//! A workflow's progress, as `status` shows it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{Flow, Inputs, StepName, StepOutcome, flow::Stage};
use crate::{State, TaskId, children::ChildState};

/// A workflow, as `status` shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkflowReport {
    /// The steps that are under way or wait for a person.
    pub phase: Vec<StepName>,
    /// The steps that start as soon as those end.
    pub next: Vec<StepName>,
    /// How many child tasks have been started.
    pub runs: u32,
    /// Each after those that it needs.
    pub steps: Vec<StepReport>,
}

/// One step of a workflow, as `status` shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepReport {
    pub name: StepName,
    pub state: StepState,
    /// The group that it is in.
    pub group: Option<StepName>,
    /// Its needs that have yet to end.
    pub waits_for: Vec<StepName>,
    /// How many child tasks it has had.
    pub runs: u32,
    /// The latest of them, or the one that is blocked.
    pub task: Option<TaskId>,
    /// For a group: the round that it is in.
    pub round: Option<Count>,
    /// For a `for_each` step: the items that have ended.
    pub items: Option<Count>,
    /// Why it failed, was skipped or is blocked, in one line.
    pub reason: Option<String>,
}

/// A place in a series: `at` out of `of`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub at: usize,
    pub of: usize,
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.at, self.of)
    }
}

/// Where a workflow's step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepState {
    Waiting,
    Ready,
    Running,
    /// It waits for `approve`.
    Held,
    /// Its task, or that of one of its items, waits for a person.
    Blocked,
    Done,
    Failed,
    Skipped,
}

impl fmt::Display for StepState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl StepState {
    pub fn has_passed(self) -> bool {
        matches!(self, Self::Done | Self::Skipped)
    }
}

impl WorkflowReport {
    /// The steps under way, each with its round, as in "plan (iteration 2 of 3)".
    pub fn activity(&self) -> Option<String> {
        const SHOWN: usize = 4;
        let find = |name: &StepName| self.steps.iter().find(|step| step.name == *name);
        let describe = |name: &StepName| match find(name).and_then(|step| find(step.group.as_ref()?)) {
            Some(StepReport { name: group, round: Some(round), .. }) => {
                format!("{name} ({} {round})", group.as_str().replace('_', " "))
            }
            _ => name.to_string(),
        };
        let with_block = |name: &StepName| match find(name).map(|step| step.state) {
            Some(StepState::Blocked) => format!("{} (blocked)", describe(name)),
            _ => describe(name),
        };
        let mut parts: Vec<_> = self.phase.iter().take(SHOWN).map(with_block).collect();
        parts.extend((self.phase.len() > SHOWN).then(|| format!("{} more", self.phase.len() - SHOWN)));
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

impl Flow {
    pub fn report(&self, inputs: &Inputs) -> WorkflowReport {
        let order = || self.workflow.order.iter().copied();
        let names = |keep: &dyn Fn(usize) -> bool| {
            order().filter(|at| keep(*at)).map(|at| self.workflow.name(at).clone()).collect()
        };
        let is_active = |at| matches!(self.state(at), StepState::Running | StepState::Held);
        let is_next = |at: usize| {
            let is_due = self.workflow.links[at].group.is_none_or(|group| self.open.contains(&group));
            let is_close = |need| is_active(need) || self.state(need) == StepState::Failed;
            self.nodes[at].stage == Stage::Waiting && is_due && self.unmet(at).all(is_close)
        };
        WorkflowReport {
            phase: names(&|at| is_active(at) && self.workflow.group(at).is_none()),
            next: names(&is_next),
            runs: self.nodes.iter().map(|node| node.runs).sum(),
            steps: order().map(|at| self.report_step(at, inputs)).collect(),
        }
    }

    fn state(&self, at: usize) -> StepState {
        match &self.nodes[at].stage {
            Stage::Waiting if self.ready.contains(&at) => StepState::Ready,
            Stage::Waiting => StepState::Waiting,
            Stage::HeldBefore | Stage::HeldAfter(_) => StepState::Held,
            Stage::Open if self.failure_within(at).is_some() => StepState::Failed,
            Stage::Running | Stage::Open => StepState::Running,
            Stage::Ended(StepOutcome::Done(_)) => StepState::Done,
            Stage::Ended(StepOutcome::Failed(_)) => StepState::Failed,
            Stage::Ended(StepOutcome::Skipped(_)) => StepState::Skipped,
        }
    }

    /// The failure of one of a step's items, or of one of a group's steps.
    fn failure_within(&self, at: usize) -> Option<&str> {
        self.failures.iter().find_map(|(unit, cause)| {
            let failed = self.workflow.position(unit.step.as_str())?;
            (failed == at || self.workflow.links[failed].group == Some(at)).then_some(&**cause)
        })
    }

    fn unmet(&self, at: usize) -> impl Iterator<Item = usize> {
        self.workflow.links[at].waits_for.iter().copied().filter(|need| match self.outcome(*need) {
            Some(StepOutcome::Failed(_)) => !self.workflow.links[*need].may_fail,
            outcome => outcome.is_none(),
        })
    }

    fn report_step(&self, at: usize, inputs: &Inputs) -> StepReport {
        let (workflow, node) = (&self.workflow, &self.nodes[at]);
        let reason = match &node.stage {
            Stage::Ended(StepOutcome::Failed(reason) | StepOutcome::Skipped(reason)) => Some(&**reason),
            Stage::Open => self.failure_within(at),
            _ => None,
        };
        let unmet = self.unmet(at).filter(|_| node.stage == Stage::Waiting);
        StepReport {
            name: workflow.name(at).clone(),
            state: self.state(at),
            group: workflow.links[at].group.map(|group| workflow.name(group).clone()),
            waits_for: unmet.map(|need| workflow.name(need).clone()).collect(),
            runs: node.runs,
            task: node.last_child.clone(),
            round: workflow.group(at).map(|group| Count {
                at: node.round as usize,
                of: group.rounds(inputs).unwrap_or_default() as usize,
            }),
            items: node.items.as_ref().map(|items| Count { at: items.outcomes.len(), of: items.lines.len() }),
            reason: reason.map(first_line),
        }
    }
}

impl State {
    /// The flow's report, with what the steps' tasks have said of themselves.
    pub(crate) fn workflow_report(&self) -> Option<WorkflowReport> {
        let flow = self.flow()?;
        let blocked = flow.running.iter().filter_map(|(task, unit)| {
            match &self.lifecycle.children.by_id.get(task)?.child_state {
                ChildState::Blocked { reason, .. } => Some((&unit.step, (task, reason))),
                _ => None,
            }
        });
        let blocked: BTreeMap<_, _> = blocked.collect();
        let mut report = flow.report(&self.conversation.values);
        for step in &mut report.steps {
            if let Some(&(task, reason)) = blocked.get(&step.name) {
                (step.state, step.task) = (StepState::Blocked, Some(task.clone()));
                step.reason = Some(first_line(reason));
            }
        }
        Some(report)
    }
}

fn first_line(reason: &str) -> String {
    reason.lines().next().unwrap_or_default().chars().take(200).collect()
}
