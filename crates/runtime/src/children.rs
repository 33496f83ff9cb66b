//! What a child takes from its parent, and reading the logs of related tasks. Nothing here writes a log.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use basis_tasks_core::{
    Agent, BlockKind, CallId, Control, Created, Event, Mail, ModelSpec, Outcome, Settings, Spent, State,
    TaskId, Timestamp,
    children::{self, Accounts, ChildState, ChildUpdate, OtherTasks},
    schedule::{Need, Pool, need},
};
use basis_tasks_model::{Keys, primary_only_variables};
use basis_tasks_store::Store;
use tokio::time::{Instant, sleep_until};

use crate::{
    Env, Error, Result,
    follow::Follower,
    options::{Connections, share_a_server},
};

/// The part of a task's environment that its commands are not given.
pub(crate) fn keys_of(store: &dyn Store, task: &State) -> Env {
    let mut saved = store.env(&task.task.id).unwrap_or_default();
    let keys = Keys::new(&task.settings.models, &saved);
    saved.retain(|name, value| keys.is_withheld(name, value) || name == Connections::VARIABLE);
    saved
}

/// Makes `child` one of `parent`'s, or says why it cannot be.
pub(crate) fn adopt(parent: &State, keys: &Env, child: &mut Created, env: &mut Env) -> Result<()> {
    child.parent = Some(parent.task.id.clone());
    child.lineage = parent.lineage_of_child().map_err(Error::refused)?;
    require_countable(&child.settings, parent.has_budget_on_replies())?;
    withhold_key_from_other_servers(&parent.settings.models, keys, &child.settings.models, env);
    Ok(())
}

/// Refuses a child whose replies a budget on them could not count.
pub(crate) fn require_countable(child: &Settings, has_budget_on_replies: bool) -> Result<()> {
    if matches!(child.agent, Agent::Outside(_)) && has_budget_on_replies {
        return Err(Error::refused(
            "an outside agent does not tell how often it asks its model, so it cannot draw on a budget of \
             steps; use --token-budget or --time-budget",
        ));
    }
    Ok(())
}

/// The parent's key and headers are for the parent's server. A child that asks another one does not get them.
pub(crate) fn withhold_key_from_other_servers(
    parents: &[ModelSpec],
    saved: &Env,
    childs: &[ModelSpec],
    env: &mut Env,
) {
    if !share_a_server(parents.first(), childs.first()) {
        env.retain(|name, value| {
            saved.get(name) != Some(value) || !primary_only_variables().any(|it| name == it)
        });
    }
}

/// Keeps its place in each log from one refresh to the next, so that it reads only what is new.
pub(crate) struct Logs {
    store: Arc<dyn Store>,
    in_use: BTreeMap<TaskId, Follower>,
    from_last_time: BTreeMap<TaskId, Follower>,
}

impl Logs {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, in_use: BTreeMap::new(), from_last_time: BTreeMap::new() }
    }

    pub fn refresh_usage(&mut self, state: &State) -> Accounts {
        self.from_last_time = std::mem::take(&mut self.in_use);
        children::refresh_usage(state, self)
    }
}

impl OtherTasks for Logs {
    fn with<T>(&mut self, id: &TaskId, look: impl FnOnce(&State) -> T) -> Option<T> {
        let known = self.in_use.remove(id).or_else(|| self.from_last_time.remove(id));
        let mut follower = known.or_else(|| Follower::from_now(&self.store, id).ok())?;
        follower.catch_up(|_, _| ()).ok()?;
        Some(look(self.in_use.entry(id.clone()).or_insert(follower).state()))
    }

    fn with_unread_updates(&mut self, id: &TaskId) -> Vec<TaskId> {
        let sender = |mail| match mail {
            Mail::Control(Control::FromChild(update)) => Some(update.child),
            _ => None,
        };
        self.store
            .peek(id)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|waiting| sender(waiting.mail))
            .collect()
    }
}

/// What counts against the task's budgets, with what its working descendants have not yet told it.
pub(crate) fn with_true_spending(store: &Arc<dyn Store>, state: &State) -> Spent {
    if state.lifecycle.children.unsettled.is_empty() {
        return state.spent();
    }
    state.spent() + children::unreported_spending(state, &mut Logs::new(store.clone()))
}

/// Those that can still be read, each before its own children.
pub(crate) fn descendants(store: &dyn Store, state: &State) -> Vec<TaskId> {
    let line = |id: &TaskId| {
        let (child, _) = store.load(id).ok()?;
        Some([id.clone()].into_iter().chain(descendants(store, &child)))
    };
    state.lifecycle.children.by_id.keys().filter_map(line).flatten().collect()
}

/// Whether the slots of the task's batch are taken, or wanted by older tasks.
///
/// For a fleet, which has no one scheduler to count slots. Workers that ask at once agree on who is next.
pub fn must_queue_in_batch(store: &dyn Store, task: &TaskId, now: Timestamp) -> bool {
    let Ok((own, _)) = store.load(task) else { return false };
    let Some(batch) = &own.task.lineage.batch else { return false };
    let Ok(limit) = store.load(batch).map(|(batch, _)| batch.settings.max_children) else { return false };
    let (mut open, mut pool) = (vec![batch.clone()], Vec::new());
    while let Some(id) = open.pop() {
        let Ok((state, _)) = store.load(&id) else { continue };
        if state.is_batch() || state.flow().is_some() {
            open.extend(state.lifecycle.children.unsettled.iter().cloned());
        } else if id != *task && Pool::of(&state) == Some(Pool::ChildrenOf(batch.clone())) {
            pool.push(state);
        }
    }
    let age = |state: &State| (state.task.created, state.task.id.clone());
    let is_ahead = |other: &&State| {
        let is_usable = || matches!(store.storage_block(&other.task.id), Ok(None));
        store.is_locked(&other.task.id).unwrap_or(false)
            || age(other) < age(&own) && need(other, false, now) == Need::Now && is_usable()
    };
    pool.iter().filter(is_ahead).count() >= limit as usize
}

/// Shorter than `LINGER`, so that an agent that the scheduler has started for such a child finds it.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// It outlives each wait, so that a stream of mail does not put off the next poll.
pub(crate) struct Watch {
    next_poll: Instant,
}

impl Watch {
    pub fn new() -> Self {
        Self { next_poll: Instant::now() + POLL_INTERVAL }
    }

    /// Waits until one of `children` has an update due that it will never send, and gives it.
    pub async fn silent(&mut self, store: &dyn Store, parent: &State, children: &[TaskId]) -> ChildUpdate {
        loop {
            sleep_until(self.next_poll).await;
            self.next_poll = Instant::now() + POLL_INTERVAL;
            if let Some(update) = children.iter().find_map(|child| unsent_update(store, parent, child)) {
                return update;
            }
        }
    }
}

/// The end of a call that waited for `child`.
pub fn collect_child(store: &dyn Store, child: &TaskId, call: CallId) -> Event {
    let outcome = match store.load(child).map(|(child, _)| child.conversation.last) {
        Ok(Some((_, outcome))) => outcome,
        Ok(None) => Outcome::Failed("it gave no answer".into()),
        Err(error) => Outcome::Failed(error.to_string().into()),
    };
    children::collected(call, child, &outcome)
}

/// The update for `parent` that is due from a child and will never be sent, if there is one.
pub fn unsent_update(store: &dyn Store, parent: &State, id: &TaskId) -> Option<ChildUpdate> {
    let known = parent.lifecycle.children.by_id.get(id)?;
    if store.is_locked(id).unwrap_or(false) {
        return None;
    }
    let stuck =
        |on, reason| ChildUpdate::on_behalf(id, known, ChildState::Blocked { on, reason, pending: None });
    let has_mail = store.has_mail(id).unwrap_or(false);
    let update = match (store.load(id), store.storage_block(id).ok().flatten()) {
        (Err(basis_tasks_store::Error::NoSuchTask(_)), _) => {
            ChildUpdate::on_behalf(id, known, ChildState::Ended)
        }
        (Err(error), _) => stuck(BlockKind::Error, error.to_string()),
        (_, Some(cause)) => stuck(BlockKind::Storage, format!("its log cannot be written: {cause}")),
        _ if has_mail => return None,
        (Ok((child, _)), None) => {
            ChildUpdate { as_of: child.seq.max(known.as_of), ..ChildUpdate::of(&child) }
        }
    };
    parent.lifecycle.children.is_change(&update).then_some(update)
}
