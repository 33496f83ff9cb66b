//! No step starts twice, no join fires early or twice, and a workflow says of its steps what they did.

use std::collections::{BTreeMap, BTreeSet};

use basis_tasks_core::{
    Event, Outcome, Record, TaskId,
    children::ChildrenEvent,
    workflow::{StepEvent, StepOutcome, Unit},
};

use super::{Verdict, usage_of};
use crate::{
    Tally,
    scenario::{GROUP, Plan, Planned},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    Running,
    /// Done, and a person has yet to accept it.
    Held,
    Done,
    Failed,
    Skipped,
}

/// The oracle's own reading of a workflow's log.
struct Reading<'a> {
    plan: &'a Plan,
    logs: &'a BTreeMap<TaskId, Vec<Record>>,
    /// By the unit's name, for this round.
    progress: BTreeMap<String, Progress>,
    running: BTreeMap<&'a TaskId, &'a Unit>,
    started: BTreeSet<&'a TaskId>,
    approved: BTreeSet<&'a str>,
    round: u64,
}

/// `logs` holds every task's.
pub fn judge(plan: &Plan, root: &TaskId, logs: &BTreeMap<TaskId, Vec<Record>>, tally: &mut Tally) -> Verdict {
    let (progress, running, started, approved) = Default::default();
    let mut reading = Reading { plan, logs, progress, running, started, approved, round: 0 };
    for Record { seq, event, .. } in &logs[root] {
        reading.follow(event, tally).map_err(|cause| format!("workflows: record {seq}: {cause}"))?;
    }
    for task in logs.keys().filter(|task| *task != root) {
        require!(reading.started.contains(task), "workflows: task {task} was made, and no step names it");
    }
    keeps_step_budget(root, logs)
}

impl<'a> Reading<'a> {
    fn follow(&mut self, event: &'a Event, tally: &mut Tally) -> Verdict {
        match event {
            Event::Step(StepEvent::Started { unit, child }) => self.start(unit, child, tally)?,
            Event::Children(ChildrenEvent::UpdateReceived(update)) => {
                let Some(outcome) = &update.outcome else { return Ok(()) };
                let Some(unit) = self.running.remove(&update.child) else { return Ok(()) };
                let log = self.logs.get(&update.child).map_or(&[][..], Vec::as_slice);
                require!(
                    log.iter().any(|it| gives(&it.event, outcome)),
                    "{unit} never had the outcome {outcome:?}"
                );
                self.end(unit, &outcome.into());
            }
            Event::Step(StepEvent::Ended { unit, outcome }) => {
                let is_skip = matches!(outcome, StepOutcome::Skipped(_));
                let is_denial = matches!(outcome, StepOutcome::Failed(cause) if cause.contains("denied"));
                let before = self.progress.get(&unit.to_string());
                require!(
                    before.is_none() || is_denial && before == Some(&Progress::Held),
                    "{unit} ends twice"
                );
                require!(
                    is_skip || self.running.values().all(|it| it.step != unit.step),
                    "{unit} ends ahead of its items"
                );
                self.end(unit, outcome);
            }
            Event::Step(StepEvent::Approved { step }) => match self.progress.get_mut(step.as_str()) {
                Some(held) => *held = Progress::Done,
                None => _ = self.approved.insert(step.as_str()),
            },
            Event::Step(StepEvent::RoundBegan { .. }) => {
                for step in self.plan.steps.iter().filter(|step| step.is_looping) {
                    require!(
                        self.round == 0 || self.has_ended(&step.name),
                        "a round begins ahead of {}",
                        step.name
                    );
                    self.progress.retain(|unit, _| unit.split('[').next() != Some(&step.name));
                    self.approved.remove(&*step.name);
                }
                self.round += 1;
                require!(self.round <= self.plan.rounds, "there is a round too many");
                tally.add("workflow: round");
            }
            Event::TurnEnded { outcome: Outcome::Answered(_), .. } => {
                let unfinished = self.plan.steps.iter().find(|step| !self.has_ended(&step.name));
                require!(unfinished.is_none(), "it is answered, though {unfinished:?} has not ended");
                tally.add("workflow: answered");
            }
            Event::TurnEnded { .. } => {
                self.running.clear();
                self.progress.retain(|_, progress| *progress != Progress::Running);
            }
            Event::TurnStarted { .. } if !self.progress.is_empty() => {
                let plan = self.plan;
                self.progress
                    .retain(|unit, progress| *progress != Progress::Failed || is_rescued(plan, unit));
                tally.add("workflow: resumed after a failure");
            }
            Event::Recovered(_) if self.has_half_met_join() => {
                tally.add("workflow: recovered at a half-met join")
            }
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, unit: &'a Unit, child: &'a TaskId, tally: &mut Tally) -> Verdict {
        let step = self.plan.step(unit.step.as_str()).ok_or("the step is unknown")?;
        let before = self.progress.insert(unit.to_string(), Progress::Running);
        require!(before.is_none(), "{unit} starts again, though it is {before:?}");
        require!(self.started.insert(child), "task {child} does two steps");
        require!(!step.asks_before || self.approved.contains(&*step.name), "{unit} starts unapproved");
        for (place, need) in step.needs.iter().enumerate() {
            let wanted = if step.is_rescue && place == 0 { Progress::Failed } else { Progress::Done };
            require!(self.progress.get(need) == Some(&wanted), "{unit} starts ahead of {need}");
            let leaves_loop = !step.is_looping && self.plan.step(need).is_some_and(|need| need.is_looping);
            require!(!leaves_loop || self.has_ended(GROUP), "{unit} starts ahead of the last round");
        }
        self.running.insert(child, unit);
        unit.item.iter().for_each(|_| tally.add("workflow: item"));
        Ok(())
    }

    fn end(&mut self, unit: &Unit, outcome: &StepOutcome) {
        let asks_after =
            unit.item.is_none() && self.plan.step(unit.step.as_str()).is_some_and(|it| it.asks_after);
        let progress = match outcome {
            StepOutcome::Done(_) if asks_after => Progress::Held,
            StepOutcome::Done(_) => Progress::Done,
            StepOutcome::Failed(_) => Progress::Failed,
            StepOutcome::Skipped(_) => Progress::Skipped,
        };
        self.progress.insert(unit.to_string(), progress);
        // A step that a person has turned down starts over, with all its items.
        if progress == Progress::Failed && unit.item.is_none() {
            self.progress.retain(|other, _| !other.starts_with(&format!("{unit}[")));
        }
    }

    fn has_ended(&self, name: &str) -> bool {
        match self.progress.get(name) {
            Some(Progress::Done | Progress::Skipped) => true,
            Some(Progress::Failed) => is_rescued(self.plan, name),
            Some(Progress::Running | Progress::Held) | None => false,
        }
    }

    fn has_half_met_join(&self) -> bool {
        let has = |step: &Planned, progress| {
            step.needs.iter().any(|need| self.progress.get(need) == Some(&progress))
        };
        self.plan.steps.iter().any(|step| has(step, Progress::Done) && has(step, Progress::Running))
    }
}

fn is_rescued(plan: &Plan, unit: &str) -> bool {
    plan.steps.iter().any(|step| step.is_rescue && unit.split('[').next() == Some(&step.needs[0]))
}

fn gives(event: &Event, told: &Outcome) -> bool {
    match event {
        Event::TurnEnded { outcome, .. } => outcome == told,
        Event::Withdrawn { reason, .. } => !told.is_answer() && **told.text() == **reason,
        _ => false,
    }
}

/// All steps together overshoot the highest budget by no more than a reply each.
pub fn keeps_step_budget(root: &TaskId, logs: &BTreeMap<TaskId, Vec<Record>>) -> Verdict {
    let budget = |record: &Record| match &record.event {
        Event::Created(created) => created.settings.budgets.steps,
        Event::Resumed(resume) => resume.settings.as_ref()?.budgets.steps,
        _ => None,
    };
    let Some(highest) = logs[root].iter().filter_map(budget).max() else { return Ok(()) };
    // A broken attempt is paid for, but is no step.
    let is_reply = |event: &Event| usage_of(event).is_some() && !matches!(event, Event::ModelFailed(_));
    let replies = logs.values().flatten().filter(|record| is_reply(&record.event)).count() as u64;
    require!(
        replies < highest.saturating_add(logs.len() as u64),
        "budgets: {replies} replies drew on a budget of {highest}"
    );
    Ok(())
}
