//! What a child tells its parent.

use serde::{Deserialize, Serialize};

use super::{Child, Family};
use crate::{Block, BlockKind, Outcome, Pending, Seq, Spent, State, TaskId, clip, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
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

/// All that is news to a parent when it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub standing: Standing,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_unsettled_children: bool,
    /// A pause or a cancel has yet to take hold of its descendants.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_stopping: bool,
}

impl Condition {
    pub fn of(state: &State) -> Self {
        let life = &state.life;
        let standing = match &life.block {
            _ if life.cancelled && life.may_have_processes => Standing::Working,
            _ if !state.has_work() && life.owed.is_empty() => Standing::Ended,
            _ if life.cancelled => Standing::Working,
            _ if life.paused && (life.command.is_none() || life.block.is_some()) => Standing::Paused,
            Some(Block { on, reason, .. }) => Standing::Blocked {
                on: *on,
                reason: clip(reason, 4000).into_owned(),
                pending: Pending::of(state).map(Box::new),
            },
            None => Standing::Working,
        };
        Self {
            standing,
            has_unsettled_children: !life.family.unsettled.is_empty(),
            is_stopping: life.family.is_stopping(),
        }
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.standing != Standing::Working && !self.is_stopping
    }

    pub fn is_settled(&self) -> bool {
        self.standing == Standing::Ended && !self.has_unsettled_children
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tidings {
    pub child: TaskId,
    /// The child's last record. Older tidings than the parent has are ignored.
    pub as_of: Seq,
    #[serde(flatten)]
    pub condition: Condition,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Spent,
    /// Of a step that has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Outcome>,
}

impl Tidings {
    pub fn of(state: &State) -> Self {
        let condition = Condition::of(state);
        let is_wanted = condition.standing == Standing::Ended && state.task.lineage.step.is_some();
        let outcome = state.thread.last.as_ref().filter(|_| is_wanted).map(|(_, outcome)| outcome.clone());
        Self {
            child: state.task.id.clone(),
            as_of: state.seq,
            condition,
            spent: state.family_total(),
            outcome,
        }
    }

    /// For a child that cannot speak for itself. One that has ended in this way is gone.
    pub fn on_behalf(child: &TaskId, known: &Child, standing: Standing) -> Self {
        let outcome = (standing == Standing::Ended).then(|| Outcome::Failed("its task was removed".into()));
        let condition = Condition { standing, ..Condition::default() };
        Self { child: child.clone(), as_of: known.heard, condition, spent: known.spent, outcome }
    }
}

impl Family {
    /// Whether hearing this would change what the task waits for.
    pub fn is_news(&self, tidings: &Tidings) -> bool {
        let Tidings { child, condition, .. } = tidings;
        self.children.get(child).is_none_or(|known| known.standing != condition.standing)
            || self.stopping.contains(child) && condition.has_stopped()
    }
}

impl State {
    /// Whether the parent has been sent word of how the task stands now.
    pub fn has_told_parent(&self) -> bool {
        self.task.parent.is_none() || self.life.family.told.as_ref() == Some(&Condition::of(self))
    }
}
