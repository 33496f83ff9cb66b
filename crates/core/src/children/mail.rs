//! What a child tells its parent, and a parent its children.

use serde::{Deserialize, Serialize};

use super::{Child, Children, Failure};
use crate::{
    Block, BlockKind, Event, Outcome, Pending, Refusal, Resume, Seq, Settings, Spent, State, TaskId, clip,
    dependencies, is_default,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChildState {
    #[default]
    Working,
    Paused,
    Blocked {
        on: BlockKind,
        reason: String,
        #[serde(default, skip_serializing_if = "is_default")]
        pending: Option<Box<Pending>>,
    },
    /// Done, failed or cancelled.
    Ended,
}

/// All that a parent is told of when it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    #[serde(rename = "standing")]
    pub child_state: ChildState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_unsettled_children: bool,
    /// A pause or a cancel has yet to take hold of its descendants.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_stopping: bool,
    /// Of a batch's child that has ended, and is not done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// The tasks that a batch's child still waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Vec<TaskId>,
}

impl Condition {
    pub fn of(state: &State) -> Self {
        let lifecycle = &state.lifecycle;
        let child_state = match &lifecycle.block {
            _ if lifecycle.cancelled && lifecycle.may_have_processes => ChildState::Working,
            _ if !state.has_work() && lifecycle.pending_replies.is_empty() => ChildState::Ended,
            _ if lifecycle.cancelled => ChildState::Working,
            _ if state.is_paused_indefinitely()
                && (lifecycle.command.is_none() || lifecycle.block.is_some()) =>
            {
                ChildState::Paused
            }
            Some(Block { on, reason, .. }) => ChildState::Blocked {
                on: *on,
                reason: clip(reason, 4000).into_owned(),
                pending: Pending::of(state).map(Box::new),
            },
            None => ChildState::Working,
        };
        let is_waiting = state.is_in_batch() && dependencies::wait(state).is_some();
        Self {
            after: if is_waiting { lifecycle.dependencies.tasks.clone() } else { Vec::new() },
            failure: Failure::of(state).filter(|_| child_state == ChildState::Ended && state.is_in_batch()),
            child_state,
            has_unsettled_children: !lifecycle.children.unsettled.is_empty(),
            is_stopping: lifecycle.children.is_stopping(),
        }
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.child_state != ChildState::Working && !self.is_stopping
    }

    pub fn is_settled(&self) -> bool {
        self.child_state == ChildState::Ended && !self.has_unsettled_children
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChildUpdate {
    pub child: TaskId,
    /// The child's last record. An update older than the parent has is ignored.
    pub as_of: Seq,
    #[serde(flatten)]
    pub condition: Condition,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Spent,
    /// Of a step that has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Outcome>,
    /// Of a batch's child.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
}

impl ChildUpdate {
    pub fn of(state: &State) -> Self {
        let condition = Condition::of(state);
        let is_wanted = condition.child_state == ChildState::Ended && state.task.lineage.step.is_some();
        let outcome =
            state.conversation.last.as_ref().filter(|_| is_wanted).map(|(_, outcome)| outcome.clone());
        Self {
            child: state.task.id.clone(),
            as_of: state.seq,
            condition,
            spent: state.spent_with_descendants(),
            outcome,
            name: state.task.name.clone().filter(|_| state.is_in_batch()),
        }
    }

    /// For a child that cannot speak for itself. One that has ended in this way is gone.
    pub fn on_behalf(child: &TaskId, known: &Child, child_state: ChildState) -> Self {
        let outcome =
            (child_state == ChildState::Ended).then(|| Outcome::Failed("its task was removed".into()));
        let failure = outcome.as_ref().map(|_| Failure::Removed);
        let condition = Condition { child_state, failure, ..Condition::default() };
        let name = known.name.clone();
        Self { child: child.clone(), as_of: known.as_of, condition, spent: known.spent, outcome, name }
    }
}

impl Child {
    pub(super) fn differs_from(&self, condition: &Condition) -> bool {
        self.child_state != condition.child_state || self.after != condition.after
    }
}

impl Children {
    /// Whether hearing this would change what the task waits for.
    pub fn is_change(&self, update: &ChildUpdate) -> bool {
        let ChildUpdate { child, condition, .. } = update;
        self.by_id.get(child).is_none_or(|known| known.differs_from(condition))
            || self.stopping.contains(child) && condition.has_stopped()
    }
}

impl State {
    /// Whether the parent has been sent word of how the task stands now.
    pub fn has_updated_parent(&self) -> bool {
        self.task.parent.is_none() || self.lifecycle.children.last_sent.as_ref() == Some(&Condition::of(self))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Pause {
        now: bool,
    },
    Resume {
        /// A person typed `resume` for the block that the child had as of this record. The order may
        /// come twice, and must not then lift a later block.
        seen: Option<Seq>,
        /// A person typed `resume`, so a command that their pause stopped may run again.
        #[serde(default, skip_serializing_if = "is_default")]
        by_person: bool,
        /// Whoever posts this first gives the child the parent's environment.
        env_refreshed: bool,
        /// The parent's settings before and after.
        #[serde(default, skip_serializing_if = "is_default")]
        change: Option<Box<(Settings, Settings)>>,
        /// As [`Resume::at`].
        #[serde(default, skip_serializing_if = "is_default")]
        at: Option<crate::Timestamp>,
    },
    /// The batch's own settings have changed. It frees only a child that a budget has stopped.
    BudgetsChanged,
    /// The parent's time is up, for this reason.
    OutOfTime(String),
    Cancel,
}

impl Order {
    /// The event with which the child obeys.
    pub(crate) fn event_for(self, child: &State) -> Result<Event, Refusal> {
        Ok(match self {
            // It ended while the order was on its way.
            _ if Condition::of(child).is_settled() => return Err(Refusal::AlreadyHalted),
            Self::Pause { now } => Event::Paused { now },
            Self::Cancel => Event::Cancelled,
            Self::BudgetsChanged
                if child.lifecycle.paused
                    || child.lifecycle.block.as_ref().is_some_and(|block| block.on != BlockKind::Budget) =>
            {
                return Err(Refusal::AlreadyHalted);
            }
            Self::BudgetsChanged => Event::Resumed(Resume::default()),
            Self::OutOfTime(_) if child.is_halted() || !child.has_work() => {
                return Err(Refusal::AlreadyHalted);
            }
            Self::OutOfTime(reason) => Event::Blocked(Block::new(BlockKind::Budget, reason)),
            Self::Resume { seen, by_person, env_refreshed, change, at } => {
                let explicit = seen.is_some_and(|seen| child.lifecycle.children.blocked_at <= seen)
                    || by_person && child.lifecycle.paused && child.lifecycle.block.is_none();
                let settings = change.map(|change| child.settings.following(&change.0, &change.1));
                let settings = settings.filter(|settings| *settings != child.settings).map(Box::new);
                Event::Resumed(Resume { explicit, settings, env_refreshed, at, start_at: None })
            }
        })
    }
}
