//! A batch: a parent with no work of its own. It has no turns, and its state follows from its children's.

use serde::{Deserialize, Serialize};

use super::{Child, ChildState, Order, Share, await_children};
use crate::{BlockKind, Progress, Spent, State, Step, TaskId, TaskKind, TaskState};

pub const BATCH_TAKES_NO_MESSAGES: &str =
    "a batch takes no messages; add a task with `spawn --in`, or send this to one that `list` shows under it";

/// How a child of a batch ended, if it is not done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Failed,
    Cancelled,
    /// Its folder was deleted while it had work.
    Removed,
}

impl Failure {
    /// For a task that has no work left. One that was done before it was cancelled stays done.
    pub(super) fn of(state: &State) -> Option<Self> {
        let is_answered = state.conversation.last.as_ref().map(|(_, outcome)| outcome.is_answer());
        match (is_answered, state.lifecycle.cancelled) {
            (Some(true), _) | (None, false) => None,
            (_, true) => Some(Self::Cancelled),
            (Some(false), false) => Some(Self::Failed),
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Cancelled => "was cancelled",
            Self::Removed => "was removed",
        }
    }
}

impl State {
    pub fn is_batch(&self) -> bool {
        self.conversation.kind == TaskKind::Batch
    }

    /// Whether its parent is a batch.
    pub fn is_in_batch(&self) -> bool {
        self.task.parent.is_some() && self.task.parent == self.task.lineage.batch
    }

    /// The state of a batch that is not halted. With no children, nothing is left to do.
    pub(crate) fn batch_state(&self) -> Option<TaskState> {
        let children = || self.lifecycle.children.by_id.values();
        self.is_batch().then(|| match () {
            () if self.lifecycle.paused || children().any(|child| !child.has_ended()) => TaskState::Running,
            () if children().any(|child| child.failure.is_some()) => TaskState::Failed,
            () => TaskState::Done,
        })
    }

    /// The children that keep a batch from being done, although they have ended.
    pub(crate) fn batch_failures(&self) -> Option<String> {
        const MAX_NAMED: usize = 10;
        let children = &self.lifecycle.children;
        let describe = |id: TaskId| {
            let child = children.by_id.get(&id)?;
            Some(format!("{} {}", child.name.as_deref().unwrap_or(id.as_str()), child.failure?.words()))
        };
        let mut failures: Vec<_> = children.child_ids().into_iter().filter_map(describe).collect();
        let (count, total) = (failures.len(), children.by_id.len());
        if count > MAX_NAMED {
            failures.splice(MAX_NAMED.., ["…".to_owned()]);
        }
        (count > 0).then(|| format!("{count} of its {total} tasks did not succeed: {}", failures.join(", ")))
    }

    /// How many of a batch's children are done. `None` if it has none.
    pub(crate) fn batch_progress(&self) -> Option<Progress> {
        let children = Some(&self.lifecycle.children.by_id).filter(|_| self.is_batch())?;
        let done_steps = children.values().filter(|it| it.has_ended() && it.failure.is_none()).count();
        let percent = (done_steps * 100).checked_div(children.len())?;
        Some(Progress { done_steps, total_steps: children.len(), percent, current_action: None })
    }
}

impl Child {
    fn has_ended(&self) -> bool {
        self.child_state == ChildState::Ended
    }
}

/// Waits while any child can go on, and then shows the block of one of them.
pub(crate) fn next_for_batch(state: &State) -> Option<Step> {
    let children = &state.lifecycle.children;
    let open = children.unsettled.iter().filter_map(|id| children.by_id.get_key_value(id));
    let mut open: Vec<_> = open.filter(|(_, child)| state.is_batch() && !child.has_ended()).collect();
    // First an ask that will expire, since `wait` waits through it. Then the budget, which may free them all.
    open.sort_by_key(|(_, child)| match &child.child_state {
        ChildState::Blocked { pending: Some(call), .. } if call.expires_at.is_some() => (0, child.spawned_at),
        ChildState::Blocked { on: BlockKind::Budget, .. } => (1, child.spawned_at),
        _ => (2, child.spawned_at),
    });
    (!open.is_empty()).then(|| await_children(state, open.into_iter().map(|(id, _)| id.clone()).collect()))
}

/// Stops a child that works on after the batch's time is up. It cannot tell by itself in the middle of a
/// command, since its siblings spend time too.
pub(super) fn keep_time_budget(state: &mut State, child: &TaskId) {
    let is_working = |child: &Child| child.child_state == ChildState::Working;
    if state.is_batch()
        && state.lifecycle.children.by_id.get(child).is_some_and(is_working)
        && let Some(cause) = state.budgets().spent_by_time(state.spent().time_ms, state.time)
    {
        let share = Share { task: state.task.id.clone(), budgets: state.budgets(), others: Spent::default() };
        state.lifecycle.children.order(child, Order::OutOfTime(share.named(&cause)));
    }
}
