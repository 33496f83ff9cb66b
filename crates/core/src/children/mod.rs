//! Parents and children. They speak by mail, so neither needs a process while it waits.
//!
//! A child sends a [`ChildUpdate`] whenever its state changes, and a parent sends an [`Order`] when it
//! is paused, resumed or cancelled. Each is posted before it is recorded, and is safe to get twice.

mod apply;
mod batch;
mod budget;
mod mail;
mod next;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
};

pub(crate) use apply::{apply, expect, follow};
pub use batch::*;
pub use budget::*;
pub use mail::*;
pub use next::*;
use serde::{Deserialize, Serialize};

use crate::{
    Block, BlockKind, Budgets, CallId, CallResult, Control, Effect, Event, Pending, Policy, Refusal,
    SandboxMode, Seq, Settings, Spent, State, Step, TaskId, ToolSet,
    control::confirm,
    is_default,
    rules::Rule,
    workflow::{StepEvent, StepName, StepOutcome, Unit},
};

/// How many ancestors a task may have. It stops a task that spawns itself without end.
pub const MAX_DEPTH: usize = 8;

/// A child's place among its ancestors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// The parent first. Empty for a top-level task.
    pub ancestors: Vec<TaskId>,
    /// The part of its parent's workflow that it does.
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<Unit>,
    /// The name that leads to it through that workflow, such as `night/docs`.
    #[serde(skip_serializing_if = "is_default")]
    pub step_name: Option<String>,
    /// Whether an ancestor had a budget when it was made.
    #[serde(skip_serializing_if = "is_default")]
    pub is_budgeted: bool,
    /// The batch whose limit it counts against: its parent, or that of the workflow above it.
    #[serde(skip_serializing_if = "is_default")]
    pub batch: Option<TaskId>,
}

/// What a task knows of its parent and children.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Children {
    pub by_id: BTreeMap<TaskId, Child>,
    /// The children that have work, or have a descendant that does.
    pub unsettled: BTreeSet<TaskId>,
    /// Steps' children that the log has started, and that may not exist yet.
    pub(crate) unspawned: BTreeSet<TaskId>,
    /// The children that are to pause or be cancelled, and have not said that they have stopped.
    pub(crate) stopping: BTreeSet<TaskId>,
    pub(crate) orders: VecDeque<(TaskId, Order)>,
    /// What the parent has last been told.
    pub(crate) last_sent: Option<Condition>,
    /// The record of the task's latest block.
    pub(crate) blocked_at: Seq,
    /// The ids that a person has been asked about, each with the child's call that it stands for, if any.
    /// It grows by one for each decision that a person makes.
    pub(crate) shown_calls: BTreeMap<CallId, Option<(TaskId, CallId)>>,
    /// The ancestors' budgets, as last read.
    pub(crate) shares: Vec<Share>,
    pub(crate) usage_freshness: UsageFreshness,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Child {
    /// The parent's record that first names it.
    pub spawned_at: Seq,
    /// The child's record that `child_state` is as of.
    pub as_of: Seq,
    pub child_state: ChildState,
    /// With its descendants.
    pub spent: Spent,
    pub is_step: bool,
    /// A rewind has gone back to before it was spawned.
    pub is_undone: bool,
    /// Only a batch is told these three.
    pub name: Option<String>,
    pub failure: Option<Failure>,
    pub after: Vec<TaskId>,
}

impl Children {
    /// Oldest first.
    pub fn child_ids(&self) -> Vec<TaskId> {
        let mut children: Vec<_> = self.by_id.iter().collect();
        children.sort_by_key(|(_, child)| child.spawned_at);
        children.into_iter().map(|(id, _)| id.clone()).collect()
    }

    /// Whether a pause or a cancel has yet to take hold of a descendant.
    pub fn is_stopping(&self) -> bool {
        !self.stopping.is_empty()
    }

    pub fn has_pending_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    pub(crate) fn order(&mut self, child: &TaskId, order: Order) {
        if matches!(order, Order::Pause { .. } | Order::Cancel) && !self.unspawned.contains(child) {
            self.stopping.insert(child.clone());
        }
        self.orders.push_back((child.clone(), order));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "snake_case")]
pub enum ChildrenEvent {
    /// The child exists.
    #[serde(rename = "born")]
    Spawned { child: TaskId },
    #[serde(rename = "heard")]
    UpdateReceived(Box<ChildUpdate>),
    /// The parent has been sent an update of this.
    #[serde(rename = "told")]
    UpdateSent(Condition),
    /// The child has been sent the oldest pending order.
    Ordered { child: TaskId },
    #[serde(rename = "reckoned")]
    UsageRefreshed(Accounts),
}

impl From<ChildrenEvent> for Event {
    fn from(event: ChildrenEvent) -> Self {
        Self::Children(event)
    }
}

/// What a block is about, where that is not the task's own work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockCause {
    /// A step that asks before or after. A person names it as `call`.
    Gate { step: StepName, call: CallId },
    /// A child that waits for a person.
    Child {
        task: TaskId,
        pending: Option<Box<Pending>>,
        /// The call's id in this task, if that is not the child's own.
        #[serde(default, skip_serializing_if = "is_default")]
        shown_as: Option<CallId>,
    },
}

/// Mail for the parent or a child. Post it, unless the task is gone, and then record `receipt`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dispatch {
    pub to: TaskId,
    pub control: Control,
    pub receipt: Event,
}

/// Work for a handler that concerns other tasks.
#[derive(Clone, Debug, PartialEq)]
pub enum ChildrenEffect {
    /// Make the child, unless it exists. Answered by [`ChildPurpose::started`].
    Start { child: TaskId, purpose: ChildPurpose },
    /// Wait for mail. If one of these children cannot send the [`ChildUpdate`] that is due, answer with it.
    Watch(Vec<TaskId>),
    /// Read the child's last outcome. Answered by [`collected`].
    Collect { child: TaskId, call: CallId },
    /// Answered by [`ChildrenEvent::UsageRefreshed`] with what [`refresh_usage`] gives.
    RefreshUsage,
}

impl From<ChildrenEffect> for Step {
    fn from(effect: ChildrenEffect) -> Self {
        Self::Perform(Effect::Children(effect))
    }
}

/// What a child is made for.
#[derive(Clone, Debug, PartialEq)]
pub enum ChildPurpose {
    Step(Unit),
    Call { call: CallId, prompt: String },
}

impl ChildPurpose {
    /// The event for a child that now exists, or that can never be made.
    pub fn started(self, child: TaskId, result: Result<(), String>) -> Event {
        match (result, self) {
            (Ok(()), _) => ChildrenEvent::Spawned { child }.into(),
            (Err(cause), Self::Step(unit)) => {
                StepEvent::Ended { unit, outcome: StepOutcome::Failed(cause.into()) }.into()
            }
            (Err(cause), Self::Call { call, .. }) => Event::CallEnded(CallResult::new(call, Err(cause))),
        }
    }
}

impl TaskId {
    /// The same key gives the same child, so that making it twice makes it once.
    pub fn child(&self, key: impl std::fmt::Display) -> Self {
        Self::from_seed(format!("child of {self}: {key}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnRefusal {
    #[error("the limit on depth is reached: a task has at most {MAX_DEPTH} ancestors; do this work here")]
    TooDeep,
    #[error("the parent task is cancelled, so it gets no more children")]
    Cancelled,
}

impl State {
    /// The lineage of a child of this task.
    pub fn lineage_of_child(&self) -> Result<Lineage, SpawnRefusal> {
        let own = &self.task.lineage;
        if self.lifecycle.cancelled {
            return Err(SpawnRefusal::Cancelled);
        }
        if own.ancestors.len() >= MAX_DEPTH {
            return Err(SpawnRefusal::TooDeep);
        }
        Ok(Lineage {
            ancestors: [&self.task.id].into_iter().chain(&own.ancestors).cloned().collect(),
            step: None,
            step_name: None,
            is_budgeted: own.is_budgeted
                || !self.lifecycle.children.shares.is_empty()
                || self.settings.budgets != Budgets::default(),
            batch: if self.is_batch() {
                Some(self.task.id.clone())
            } else {
                self.flow().and(own.batch.clone())
            },
        })
    }

    /// Whether its own budgets or its ancestors' limit the number of model replies.
    pub fn has_budget_on_replies(&self) -> bool {
        let shared = self.lifecycle.children.shares.iter().map(|share| &share.budgets);
        shared.chain([&self.settings.budgets]).any(|it| it.steps.is_some())
    }
}

impl Settings {
    /// Narrows the policy to the parent's, whatever the child has asked for.
    pub fn confine(&mut self, parent: &Self) {
        let (own, theirs) = (&mut self.policy, &parent.policy);
        let Policy {
            ask_before,
            ask_after,
            deny,
            sandbox,
            allow_write,
            allow: _,
            hide,
            network,
            ask_timeout,
        } = theirs;
        let join = |own: &mut ToolSet, theirs: &ToolSet| own.0.extend(theirs.0.iter().cloned());
        join(&mut own.ask_before, ask_before);
        join(&mut own.ask_after, ask_after);
        join(&mut own.deny, deny);
        own.allow.0.retain(|rule| theirs.lets_child_allow(Rule::of(rule), &parent.workdir));
        own.hide.retain(|path| !hide.contains(path));
        own.hide.splice(..0, hide.iter().cloned());
        own.network = own.network.max(*network);
        own.ask_timeout = own.ask_timeout.or(*ask_timeout);
        own.sandbox = own.sandbox.max(*sandbox);
        let parent_may_write = |path: &Path| match sandbox {
            SandboxMode::Off => true,
            SandboxMode::Workspace if path.starts_with(&parent.workdir) => true,
            SandboxMode::Workspace | SandboxMode::ReadOnly => {
                allow_write.iter().any(|it| path.starts_with(it))
            }
        };
        own.allow_write.retain(|path| parent_may_write(path));
        if own.sandbox == SandboxMode::Workspace && !parent_may_write(&self.workdir) {
            own.sandbox = SandboxMode::ReadOnly;
        }
    }

    /// A child's settings after its parent's have changed. What it had inherited changes with them.
    pub fn following(&self, was: &Self, is: &Self) -> Self {
        let mut own = self.clone();
        macro_rules! follow {
            ($($field:ident),*) => {$(
                if own.$field == was.$field {
                    own.$field = is.$field.clone();
                }
            )*};
        }
        follow!(workdir, models, stream_timeout, max_turn_replies, on_crash, max_children, effort);
        follow!(max_output_tokens, context_window, max_retries, command_timeout, prices, policy);
        follow!(limits, shell, clear_outputs_at, protect, wait_for_reset);
        own.confine(is);
        own
    }
}

/// Call ids are unique only within a task. A parent that shows its children's calls keeps them apart, so that
/// an id which a person has read never settles another call.
impl State {
    /// The id under which to show `call` of `child`: its own, unless that has named another call here.
    pub(crate) fn id_for_child_call(&self, child: &TaskId, call: CallId) -> CallId {
        let shown = &self.lifecycle.children.shown_calls;
        let wanted = Some((child.clone(), call));
        match shown.iter().find(|(_, origin)| **origin == wanted) {
            Some((id, _)) => *id,
            None if shown.contains_key(&call) => self.unused_call_id(),
            None => call,
        }
    }

    /// An id that is named after the next record, and has not been shown.
    pub(crate) fn unused_call_id(&self) -> CallId {
        let mut id = CallId { reply: self.seq + 1, index: 0 };
        while self.lifecycle.children.shown_calls.contains_key(&id) {
            id.index += 1;
        }
        id
    }

    /// The [blocking child](Self::blocking_child)'s id for the call that this task shows as `named`.
    pub fn call_in_child(&self, named: CallId) -> Result<CallId, Refusal> {
        match self.lifecycle.block.as_ref().and_then(|block| block.by.as_deref()) {
            Some(BlockCause::Child { pending: Some(call), shown_as, .. }) => {
                confirm(named, shown_as.unwrap_or(call.id)).map(|()| call.id)
            }
            _ => Err(Refusal::NoApproval),
        }
    }
}

fn note_shown(state: &mut State, block: &Block) -> Option<()> {
    let (id, origin) = match block.by.as_deref() {
        Some(BlockCause::Child { task, pending, shown_as }) => {
            let call = pending.as_ref()?.id;
            (shown_as.unwrap_or(call), Some((task.clone(), call)))
        }
        Some(BlockCause::Gate { call, .. }) => (*call, None),
        None if matches!(block.on, BlockKind::Approval | BlockKind::Question) => {
            (state.conversation.calls()?.id(), None)
        }
        None => return None,
    };
    state.lifecycle.children.shown_calls.insert(id, origin);
    Some(())
}
