//! What a task does next for its parent and children, and the tools with which a model makes and awaits them.

use super::{
    BlockCause, ChildPurpose, ChildState, ChildUpdate, ChildrenEffect, ChildrenEvent, Condition, Dispatch,
    UsageFreshness,
};
use crate::{
    Block, BlockKind, Budgets, CallId, CallResult, Control, Event, MAX_RESULT_BYTES, Outcome, State, Step,
    TaskId, clip,
};

/// The mail that is due. Children come first, so that a parent's update never runs ahead of its orders.
pub(crate) fn dispatch(state: &State) -> Option<Step> {
    let dispatch = if let Some((child, order)) = state.lifecycle.children.orders.front() {
        let receipt = ChildrenEvent::Ordered { child: child.clone() }.into();
        Dispatch { to: child.clone(), control: Control::FromParent(order.clone()), receipt }
    } else {
        let to = state.task.parent.clone().filter(|_| !state.has_updated_parent())?;
        let control = Control::FromChild(Box::new(ChildUpdate::of(state)));
        Dispatch { to, control, receipt: ChildrenEvent::UpdateSent(Condition::of(state)).into() }
    };
    Some(Step::Post(Box::new(dispatch)))
}

/// A pause or a cancel is complete once it has reached every descendant.
pub(crate) fn see_children_stop(state: &State) -> Option<Step> {
    let children = &state.lifecycle.children;
    children.is_stopping().then(|| ChildrenEffect::Watch(children.stopping.iter().cloned().collect()).into())
}

/// Before any work: learns which budgets the ancestors have.
pub(crate) fn learn_budgets(state: &State) -> Option<Step> {
    let is_due = match state.lifecycle.children.usage_freshness {
        UsageFreshness::Never => state.task.lineage.is_budgeted,
        UsageFreshness::BudgetsMayDiffer => state.task.parent.is_some(),
        UsageFreshness::Stale | UsageFreshness::Fresh => false,
    };
    is_due.then(|| ChildrenEffect::RefreshUsage.into())
}

/// Before a request: learns what the tasks that share a budget have spent.
pub(crate) fn learn_spending(state: &State) -> Option<Step> {
    let children = &state.lifecycle.children;
    let has_spenders = !children.by_id.is_empty() && state.settings.budgets != Budgets::default();
    let may_share = !children.shares.is_empty() || state.is_in_batch();
    let is_due = children.usage_freshness != UsageFreshness::Fresh && (has_spenders || may_share);
    is_due.then(|| ChildrenEffect::RefreshUsage.into())
}

/// Waits while any of `children` can go on. If all wait for a person, so does this task.
pub(crate) fn await_children(state: &State, children: Vec<TaskId>) -> Step {
    let block_of = |id: &TaskId| {
        let (on, reason, pending) = match &state.lifecycle.children.by_id.get(id)?.child_state {
            ChildState::Working | ChildState::Ended => return None,
            ChildState::Paused => (BlockKind::Error, "it is paused".to_owned(), None),
            ChildState::Blocked { on, reason, pending } => (*on, reason.clone(), pending.clone()),
        };
        let unit = state.flow().and_then(|flow| flow.running().get(id));
        let who = match (unit, &state.lifecycle.children.by_id.get(id)?.name) {
            (Some(unit), _) => format!("step `{unit}` (task {id})"),
            (None, Some(name)) => format!("`{name}` (task {id})"),
            (None, None) => format!("child task {id}"),
        };
        let call = pending.as_ref().map(|pending| pending.id);
        let shown_as =
            call.map(|call| state.id_for_child_call(id, call)).filter(|shown| Some(*shown) != call);
        let by = Some(Box::new(BlockCause::Child { task: id.clone(), pending, shown_as }));
        Some(Block { on, reason: format!("{who}: {reason}"), by })
    };
    // One that comes after another of them can go on only if that one can.
    let by_id = &state.lifecycle.children.by_id;
    let follows_another =
        |id: &TaskId| by_id.get(id).is_some_and(|child| child.after.iter().any(|it| children.contains(it)));
    let blocks: Option<Vec<_>> = children.iter().filter(|id| !follows_another(id)).map(block_of).collect();
    match blocks.and_then(|blocks| blocks.into_iter().next()) {
        Some(block) => Event::Blocked(block).into(),
        None => ChildrenEffect::Watch(children).into(),
    }
}

pub const SPAWN_TASK: &str = "spawn_task";
pub const WAIT_TASK: &str = "wait_task";

/// What a call of one of these tools asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum ChildCall {
    Spawn { prompt: String, wait: bool },
    Wait(TaskId),
}

impl ChildCall {
    /// The child that the call is about. A call that is made again after a rewind has a new one.
    fn child(&self, parent: &State, call: CallId) -> TaskId {
        match self {
            Self::Spawn { .. } => {
                let mut child = parent.task.id.child(call);
                while parent.lifecycle.children.by_id.get(&child).is_some_and(|it| it.is_undone) {
                    child = parent.task.id.child(format!("after {child}"));
                }
                child
            }
            Self::Wait(child) => child.clone(),
        }
    }

    pub(crate) fn next(self, state: &State, call: CallId) -> Step {
        let child = self.child(state, call);
        let end = |result| Event::CallEnded(CallResult::new(call, result)).into();
        match (state.lifecycle.children.by_id.get(&child), self) {
            (None, Self::Spawn { prompt, .. }) => {
                ChildrenEffect::Start { child, purpose: ChildPurpose::Call { call, prompt } }.into()
            }
            (None, Self::Wait(_)) => end(Err(format!("Task {child} is no child of this task."))),
            (Some(_), Self::Spawn { wait: false, .. }) => {
                end(Ok(format!("Started task {child}. Call {WAIT_TASK} for its answer.")))
            }
            (Some(known), _) if known.child_state == ChildState::Ended => {
                ChildrenEffect::Collect { child, call }.into()
            }
            (Some(_), _) => await_children(state, vec![child]),
        }
    }
}

/// The event for the end of a call that waited for `child`, which ended in this way.
pub fn collected(call: CallId, child: &TaskId, outcome: &Outcome) -> Event {
    let text = clip(outcome.text(), MAX_RESULT_BYTES);
    let result = match outcome {
        Outcome::Answered(_) => Ok(format!("Task {child} answered:\n{text}")),
        _ => Err(format!("Task {child} failed: {text}")),
    };
    Event::CallEnded(CallResult::new(call, result))
}
