//! Folds records into what a task knows of its parent and children.

use super::{
    Accounts, BlockCause, Child, ChildState, ChildUpdate, Children, ChildrenEvent, Order, UsageFreshness,
};
use crate::{BlockKind, Event, Resume, Seq, Spent, State, TaskId, workflow};

pub(crate) fn apply(state: &mut State, event: &ChildrenEvent) {
    match event {
        ChildrenEvent::Spawned { child } => {
            state.lifecycle.children.unspawned.remove(child);
            if !state.lifecycle.children.by_id.contains_key(child) {
                expect(state, child, false);
            }
            // Orders that were sent before it existed are lost.
            if state.lifecycle.children.unsettled.contains(child) {
                order_to_halt(state, child);
            }
        }
        ChildrenEvent::UpdateReceived(update) => receive(state, update),
        ChildrenEvent::UpdateSent(condition) => state.lifecycle.children.last_sent = Some(condition.clone()),
        ChildrenEvent::Ordered { .. } => drop(state.lifecycle.children.orders.pop_front()),
        ChildrenEvent::UsageRefreshed(Accounts { shares, children }) => {
            for (child, spent) in children {
                count(state, child, *spent);
            }
            (state.lifecycle.children.shares, state.lifecycle.children.usage_freshness) =
                (shares.clone(), UsageFreshness::Fresh);
        }
    }
}

/// Enters a child that has work to do.
pub(crate) fn expect(state: &mut State, id: &TaskId, is_step: bool) {
    let (child_state, spent) = (ChildState::Working, Spent::default());
    let child = Child {
        spawned_at: state.seq,
        as_of: 0,
        child_state,
        spent,
        is_step,
        is_undone: false,
        name: None,
        failure: None,
        after: Vec::new(),
    };
    state.lifecycle.children.by_id.insert(id.clone(), child);
    state.lifecycle.children.unsettled.insert(id.clone());
    state.lifecycle.may_have_processes = true;
}

fn receive(state: &mut State, update: &ChildUpdate) {
    let ChildUpdate { child: id, as_of, condition, spent, outcome, name } = update;
    let was_unsettled = state.lifecycle.children.unsettled.contains(id);
    let is_new = !state.lifecycle.children.by_id.contains_key(id);
    if is_new {
        expect(state, id, false);
    }
    let children = &mut state.lifecycle.children;
    let Some(child) = children.by_id.get_mut(id).filter(|child| child.as_of <= *as_of) else { return };
    children.unspawned.remove(id);
    let has_changed = is_new || child.differs_from(condition);
    (child.as_of, child.child_state) = (*as_of, condition.child_state.clone());
    (child.name, child.failure, child.after) = (name.clone(), condition.failure, condition.after.clone());
    if condition.has_stopped() {
        children.stopping.remove(id);
    }
    if condition.is_settled() {
        children.unsettled.remove(id);
    } else if !was_unsettled {
        children.unsettled.insert(id.clone());
        order_to_halt(state, id);
    }
    count(state, id, *spent);
    super::keep_time_budget(state, id);
    // The task looks again at whether it can go on.
    state
        .lifecycle
        .block
        .take_if(|block| has_changed && matches!(block.by.as_deref(), Some(BlockCause::Child { .. })));
    if let Some(outcome) = outcome {
        workflow::collect(state, id, outcome);
    }
}

/// Raises a child's total to `spent`.
fn count(state: &mut State, id: &TaskId, spent: Spent) {
    let Some(child) = state.lifecycle.children.by_id.get_mut(id) else { return };
    let more = spent.beyond(child.spent);
    child.spent = child.spent + more;
    state.lifecycle.descendants_spent = state.lifecycle.descendants_spent + more;
    state.conversation.attempt.spent = state.conversation.attempt.spent + more;
}

/// A child that starts under a halted parent is halted too.
fn order_to_halt(state: &mut State, id: &TaskId) {
    let lifecycle = &mut state.lifecycle;
    let order = if lifecycle.cancelled {
        Some(Order::Cancel)
    } else {
        lifecycle.paused.then_some(Order::Pause { now: false })
    };
    if let Some(order) = order {
        lifecycle.children.order(id, order);
    }
}

/// What any event means for the children. `state` is as it was before the event.
pub(crate) fn follow(state: &mut State, event: &Event) {
    if let Event::Blocked(block) = event {
        super::note_shown(state, block);
    }
    let children = &mut state.lifecycle.children;
    let leaves_accounts = matches!(event, Event::Children(_) | Event::Tick | Event::Steered { .. });
    if children.usage_freshness == UsageFreshness::Fresh && !leaves_accounts {
        children.usage_freshness = UsageFreshness::Stale;
    }
    if matches!(event, Event::Blocked(_)) {
        children.blocked_at = state.seq;
    }
    match event {
        Event::Paused { now } => children.order_all(&Order::Pause { now: *now }),
        Event::Cancelled => children.order_all(&Order::Cancel),
        Event::Resumed(resume) => pass_on(state, resume),
        Event::Blocked(block) if block.on == BlockKind::Budget && block.by.is_none() => {
            let cause = state.budgets().spent_by_time(state.spent().time_ms, state.time);
            if let Some(reason) = cause.map(|cause| format!("task {}: {cause}", state.task.id)) {
                state.lifecycle.children.order_all(&Order::OutOfTime(reason));
            }
        }
        // Only a time budget makes ticks, and the parent keeps it by what it hears.
        Event::Tick if !children.shares.is_empty() => children.last_sent = None,
        _ => {}
    }
}

fn pass_on(state: &mut State, resume: &Resume) {
    // The children of a batch have inherited nothing.
    let inherited = resume.settings.as_ref().filter(|_| !state.is_batch());
    let change = inherited.map(|new| Box::new((state.settings.clone(), (**new).clone())));
    let blocker = state.blocking_child().cloned();
    // Who gives a batch more money does not mean to lift a task's pause, or any other block.
    let is_for_budgets =
        state.is_batch() && resume.settings.is_some() && !state.lifecycle.paused && resume.at.is_none();
    let is_lifted = |child: &ChildState| match child {
        ChildState::Blocked { on: BlockKind::Budget, .. } => true,
        other => !is_for_budgets && other.yields_to_resume(),
    };
    let children = &mut state.lifecycle.children;
    for id in &children.unsettled {
        let is_meant = resume.explicit && blocker.as_ref() == Some(id);
        let seen = children.by_id.get(id).filter(|_| is_meant).map(|child| child.as_of);
        let order = Order::Resume {
            seen,
            by_person: resume.explicit,
            env_refreshed: resume.env_refreshed,
            change: change.clone(),
            at: resume.at,
        };
        children.orders.push_back((id.clone(), if is_for_budgets { Order::BudgetsChanged } else { order }));
        // One that stays stopped says so again.
        if let Some(child) = children.by_id.get_mut(id).filter(|child| is_lifted(&child.child_state)) {
            (child.child_state, child.as_of) = (ChildState::Working, child.as_of + 1);
        }
    }
    (children.last_sent, children.usage_freshness) = (None, UsageFreshness::BudgetsMayDiffer);
    children.shares.clear();
    children.stopping.clear();
    state.lifecycle.block.take_if(|_| blocker.is_some());
}

impl ChildState {
    fn yields_to_resume(&self) -> bool {
        match self {
            Self::Paused => true,
            Self::Blocked { pending, .. } => pending.is_none(),
            Self::Working | Self::Ended => false,
        }
    }
}

impl Children {
    /// Leaves behind the children spawned since `checkpoint`. Those that stand still are cancelled, or a
    /// `resume` would have them go on with what was undone.
    pub(crate) fn undo_spawns_since(&mut self, checkpoint: Seq) {
        let mut halted = Vec::new();
        for (id, child) in self.by_id.iter_mut().filter(|(_, it)| it.spawned_at > checkpoint && !it.is_step) {
            child.is_undone = true;
            if matches!(child.child_state, ChildState::Paused | ChildState::Blocked { .. }) {
                halted.push(id.clone());
            }
        }
        for id in halted {
            self.order(&id, Order::Cancel);
        }
    }

    fn order_all(&mut self, order: &Order) {
        for child in self.unsettled.clone() {
            self.order(&child, order.clone());
        }
        self.last_sent = None;
    }
}

impl State {
    /// Whether `resume` has something to do although the task itself is not halted.
    pub fn is_worth_resuming(&self) -> bool {
        let children = &self.lifecycle.children;
        let is_stopped = |id| children.by_id.get(id).is_some_and(|it| it.child_state.yields_to_resume());
        self.is_failed_workflow() || children.unsettled.iter().any(is_stopped)
    }

    /// The child whose block is this task's too.
    pub fn blocking_child(&self) -> Option<&TaskId> {
        match self.lifecycle.block.as_ref()?.by.as_deref()? {
            BlockCause::Child { task, .. } => Some(task),
            BlockCause::Gate { .. } => None,
        }
    }
}
