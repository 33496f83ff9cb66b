//! A workflow as a task: its one turn is the whole job.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Advance, Flow, Inputs, StepEvent, StepName, StepOutcome, Unit, Work, Workflow, flow::Stage};
use crate::{
    Block, BlockKind, CallId, Candidate, Effect, Event, Outcome, Pending, Phase, Progress, State, Step,
    TaskId, TaskReport, TaskState, Turn, UserMessage,
    children::{self, BlockCause, ChildPurpose, ChildState, ChildrenEffect, ChildrenEvent, Order},
    is_default,
};

/// What `run` records, ahead of the prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Defined {
    pub workflow: Arc<Workflow>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Inputs,
    /// The flags of `run` that only a prompt's task can hold, such as its agent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub defaults: BTreeMap<String, Value>,
}

/// A workflow's part of its task's conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkflowState {
    pub flow: Flow,
    pub defaults: BTreeMap<String, Value>,
}

impl From<StepEvent> for Event {
    fn from(event: StepEvent) -> Self {
        Self::Step(event)
    }
}

impl State {
    /// `None` for a task that is no workflow.
    pub fn flow(&self) -> Option<&Flow> {
        self.conversation.kind.workflow().map(|workflow_state| &workflow_state.flow)
    }

    /// The step that waits for approval, and the call that a person names it as.
    pub(crate) fn gate(&self) -> Option<(&StepName, CallId)> {
        match self.lifecycle.block.as_ref()?.by.as_deref()? {
            BlockCause::Gate { step, call } => Some((step, *call)),
            BlockCause::Child { .. } => None,
        }
    }

    /// What waits for a person, if that is a step or a child's call.
    pub(crate) fn pending_elsewhere(&self) -> Option<Pending> {
        match self.lifecycle.block.as_ref()?.by.as_deref()? {
            BlockCause::Gate { step, call } => self.flow()?.pending(step, *call, &self.conversation.values),
            BlockCause::Child { pending, shown_as, .. } => {
                pending.as_deref().map(|call| Pending { id: shown_as.unwrap_or(call.id), ..call.clone() })
            }
        }
    }

    /// Whether it is a workflow that can do nothing but wait for steps that are at work.
    pub(crate) fn only_watches_steps(&self) -> bool {
        let turn = self.conversation.turn.as_ref().filter(|turn| turn.phase == Phase::Stepping);
        turn.is_some_and(|turn| {
            matches!(next(self, turn), Step::Perform(Effect::Children(ChildrenEffect::Watch(_))))
        })
    }

    /// Whether `resume` would run the steps that did not succeed.
    pub(crate) fn is_failed_workflow(&self) -> bool {
        let has_failed = self.conversation.last.as_ref().is_some_and(|(_, outcome)| !outcome.is_answer());
        self.flow().is_some() && has_failed && !self.has_work() && !self.lifecycle.cancelled
    }
}

pub const TAKES_NO_MESSAGES: &str =
    "a workflow takes no messages; send this to one of its steps, whose ids `status` shows";

pub(crate) fn define(state: &mut State, defined: &Defined) {
    let Defined { workflow, inputs, defaults } = defined.clone();
    state.conversation.kind =
        crate::TaskKind::Workflow(Some(Box::new(WorkflowState { flow: Flow::new(workflow), defaults })));
    state.conversation.values = inputs;
}

pub(crate) fn apply(state: &mut State, event: &StepEvent) -> Option<()> {
    let flow = &mut state.conversation.kind.workflow_mut()?.flow;
    let children = &mut state.lifecycle.children;
    // A child ends its step by its update, so this step's child could not be made.
    if let StepEvent::Ended { unit, .. } = event
        && let Some((child, _)) = flow.running.iter().find(|(_, running)| *running == unit)
    {
        children.unspawned.remove(child);
        children.unsettled.remove(child);
        children.stopping.remove(child);
        children.by_id.remove(child);
    }
    flow.apply(event);
    match event {
        StepEvent::Started { unit, child } => {
            state.lifecycle.step_tasks.add(unit, child);
            children.unspawned.insert(child.clone());
            children::expect(state, child, true);
        }
        StepEvent::Approved { .. } | StepEvent::Ended { .. } => {
            state
                .lifecycle
                .block
                .take_if(|block| matches!(block.by.as_deref(), Some(BlockCause::Gate { .. })));
        }
        _ => {}
    }
    Some(())
}

/// Takes a child's outcome as its step's, unless the step already has one.
pub(crate) fn collect(state: &mut State, child: &TaskId, outcome: &Outcome) -> Option<()> {
    let flow = &mut state.conversation.kind.workflow_mut()?.flow;
    let unit = flow.running.get(child)?.clone();
    flow.apply(&StepEvent::Ended { unit, outcome: outcome.into() });
    Some(())
}

impl From<&Outcome> for StepOutcome {
    fn from(outcome: &Outcome) -> Self {
        if outcome.is_answer() {
            Self::Done(outcome.text().clone())
        } else {
            Self::Failed(outcome.text().clone())
        }
    }
}

/// What any event means for a workflow. `state` is as it was before the event.
pub(crate) fn follow(state: &mut State, event: &Event) -> Option<()> {
    state.flow()?;
    match event {
        Event::Resumed(resume) if resume.explicit && state.is_failed_workflow() => {
            state.conversation.kind.workflow_mut()?.flow.retry_failures();
            let prompt = UserMessage::new(crate::MessageId::prompt(), state.task.title.as_str());
            let earlier_replies = state.lifecycle.workflow_outcomes;
            state.lifecycle.queue.push_front(Arc::new(UserMessage { earlier_replies, ..prompt }));
        }
        Event::TurnEnded { .. } | Event::Withdrawn { .. } => {
            state.lifecycle.workflow_outcomes += 1;
            dismiss_steps(state);
        }
        _ if event.returns_to().is_some() => dismiss_steps(state),
        _ => {}
    }
    Some(())
}

/// The step's task that `event` says has come to wait for a person. `state` is as it was before the event.
pub(crate) fn newly_blocked<'a>(state: &State, event: &'a Event) -> Option<&'a TaskId> {
    let Event::Children(ChildrenEvent::UpdateReceived(update)) = event else { return None };
    let known = state.lifecycle.children.by_id.get(&update.child)?;
    let new = &update.condition.child_state;
    // A log of format 1 has no record of these notices, so reading it must not make them due.
    let is_new = state.task.format > 1 && known.as_of <= update.as_of && known.child_state != *new;
    (is_new && matches!(new, ChildState::Blocked { .. })).then_some(&update.child)
}

/// The notice for a blocked step, in the form that the workflow's own would have if that step blocked it.
/// `None` if the step is about to do so.
pub(crate) fn notice_of_block(state: &State, child: &TaskId) -> Option<TaskReport> {
    let ChildState::Blocked { on, reason, pending } = &state.lifecycle.children.by_id.get(child)?.child_state
    else {
        return None;
    };
    let unit = state.flow()?.running.get(child).filter(|_| !state.lifecycle.cancelled)?;
    if !state.is_halted()
        && let Step::Record(Event::Blocked(block)) = next(state, state.conversation.turn.as_ref()?)
        && matches!(block.by.as_deref(), Some(BlockCause::Child { task, .. }) if task == child)
    {
        return None;
    }
    Some(TaskReport {
        state: TaskState::Blocked,
        blocked_on: Some(*on),
        blocked_by: Some(child.clone()),
        reason: Some(format!("step `{unit}` (task {child}): {reason}")),
        pending: pending.as_deref().cloned(),
        ..TaskReport::of(state, true, state.time)
    })
}

/// Cancels the steps' children that are under way. Those steps start anew if the workflow goes on.
pub(crate) fn dismiss_steps(state: &mut State) {
    if let Some(workflow_state) = state.conversation.kind.workflow_mut() {
        workflow_state.flow.forget_running();
    }
    let children = &mut state.lifecycle.children;
    children.unspawned.clear();
    let is_at_work = |id: &&TaskId| {
        children.by_id.get(id).is_some_and(|it| it.is_step && it.child_state != ChildState::Ended)
    };
    let dismissed: Vec<_> = children.unsettled.iter().filter(is_at_work).cloned().collect();
    for child in dismissed {
        children.order(&child, Order::Cancel);
    }
}

pub(crate) fn next(state: &State, turn: &Turn) -> Step {
    let Some(flow) = state.flow() else {
        return Event::blocked(BlockKind::Error, "the log has no workflow to run").into();
    };
    let unspawned =
        state.lifecycle.children.unspawned.iter().find_map(|child| flow.running.get_key_value(child));
    if let Some((child, unit)) = unspawned {
        return ChildrenEffect::Start { child: child.clone(), purpose: ChildPurpose::Step(unit.clone()) }
            .into();
    }
    match flow.next(&state.conversation.values, state.settings.max_children as usize) {
        Advance::Record(event) => Event::from(event).into(),
        Advance::Start(unit) => {
            Event::from(StepEvent::Started { unit, child: state.task.id.child(state.seq + 1) }).into()
        }
        Advance::Await => children::await_children(state, flow.running.keys().cloned().collect()),
        Advance::Ask(step) => {
            let reason = flow.question(&step);
            let by = Some(Box::new(BlockCause::Gate { step, call: state.unused_call_id() }));
            Event::Blocked(Block { on: BlockKind::Approval, reason, by }).into()
        }
        Advance::Finish(Ok(answer))
            if !state.answer_checks().is_empty()
                || !state.settings.protect.is_empty()
                || state.settings.validate == crate::Level::Full =>
        {
            Event::Concluded { answer: answer.into() }.into()
        }
        Advance::Finish(result) => {
            let outcome =
                result.map_or_else(|cause| Outcome::Failed(cause.into()), |it| Outcome::Answered(it.into()));
            Event::TurnEnded { message: turn.message.id.clone(), outcome, forget: false }.into()
        }
    }
}

/// Hands the answer to validation.
pub(crate) fn conclude(state: &mut State, answer: &Arc<str>) -> Option<()> {
    state.conversation.turn.as_mut()?.phase = Phase::Validating(Candidate::new(answer.clone(), None));
    Some(())
}

/// A person's word on a step that is held. A denied step fails.
pub(crate) fn settle_gate(step: &StepName, denial: Option<&str>) -> Event {
    let Some(reason) = denial else { return StepEvent::Approved { step: step.clone() }.into() };
    fail_gate(step, format!("a person denied it. {reason}").trim_end())
}

pub(crate) fn fail_gate(step: &StepName, cause: &str) -> Event {
    let unit = Unit { step: step.clone(), item: None };
    StepEvent::Ended { unit, outcome: StepOutcome::Failed(cause.into()) }.into()
}

impl Flow {
    fn held_output(&self, step: &StepName) -> Option<&str> {
        match &self.nodes[self.workflow.position(step.as_str())?].stage {
            Stage::HeldAfter(output) => Some(output),
            _ => None,
        }
    }

    fn question(&self, step: &StepName) -> String {
        let what = if self.held_output(step).is_some() { "has run, and its output waits" } else { "waits" };
        let description = self.workflow.step(step.as_str()).and_then(|step| step.description.as_ref());
        format!(
            "step `{step}` {what} for approval{}",
            description.map(|it| format!(": {it}")).unwrap_or_default()
        )
    }

    /// A held step as a call that waits, with its command, or the very prompt that its child will be given.
    fn pending(&self, step: &StepName, call: CallId, inputs: &Inputs) -> Option<Pending> {
        let spec = self.workflow.step(step.as_str())?;
        let mut args = json!({"step": step});
        match &spec.work {
            Work::Run(command) => args["run"] = json!(command),
            Work::Prompt(_) => {
                let assignment = self.assignment(&Unit { step: step.clone(), item: None }, inputs);
                args["prompt"] = json!(assignment.ok().map(|it| it.text));
            }
            Work::Group(group) => args["steps"] = json!(group.steps),
        }
        if let Some(list) = &spec.for_each {
            args["for_each"] = json!(self.outputs().find(|(name, _)| *name == list)?.1);
        }
        let result = self.held_output(step).map(str::to_owned);
        Some(Pending { id: call, tool: "step".to_owned(), args, question: None, result, expires_at: None })
    }
}

impl super::WorkflowReport {
    pub(crate) fn progress(&self) -> Option<Progress> {
        let done_steps = self.steps.iter().filter(|step| step.state.has_passed()).count();
        Some(Progress {
            done_steps,
            total_steps: self.steps.len(),
            percent: (done_steps * 100).checked_div(self.steps.len())?,
            current_action: self.activity(),
        })
    }
}
