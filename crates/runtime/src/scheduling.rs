//! Carries out the scheduler's actions on any store. The supervisor, the fleet and the simulator share it.

use std::{collections::BTreeMap, ops::ControlFlow};

use basis_tasks_core::{
    Block, BlockKind, Control, Event, Mail, Seq, Settings, TaskId,
    schedule::{Action, AgentExit, Demand, MAX_FAILURES, Need, Observation, Pool, Scheduler, awaits},
};
use basis_tasks_store::{Error, Position, Result, Store};

use crate::{
    children::unsent_update,
    dependencies::end_of_wait,
    engine::{Clock, take_mail},
};

/// Follows the background commands that tasks with no agent wait for.
pub trait CommandWatch {
    /// Whether the command has ended or lost its keeper. If not, the task is woken when it does.
    fn has_ended(&mut self, task: &TaskId, folder: Seq) -> std::io::Result<bool>;
}

/// Each parent's `max_children`, and how far its log was read for that.
///
/// Loading the parent for each child would make a workflow's steps dearer the more of them it has.
#[derive(Debug, Default)]
pub struct ChildLimits(BTreeMap<TaskId, (u32, Position)>);

impl ChildLimits {
    /// With more than these, it starts afresh.
    const MAX_PARENTS: usize = 1024;

    fn of(&mut self, store: &dyn Store, parent: &TaskId) -> Result<u32> {
        let unchanged = self.0.remove(parent).and_then(|(limit, from)| {
            let mut may_differ = false;
            let end = store.read(parent, from, &mut |record| {
                may_differ |= matches!(record.event, Event::Resumed(_));
                ControlFlow::Continue(())
            });
            Some((limit, end.ok().filter(|_| !may_differ)?))
        });
        let load = || store.load(parent).map(|(state, end)| (state.settings.max_children, end));
        let (limit, end) = unchanged.map_or_else(load, Ok)?;
        if self.0.len() >= Self::MAX_PARENTS {
            self.0.clear();
        }
        self.0.insert(parent.clone(), (limit, end));
        Ok(limit)
    }
}

/// Carries out actions until one asks for an agent, and gives its task.
///
/// `diagnostics` names the file in which agents leave their errors.
pub fn next_to_start(
    scheduler: &mut Scheduler,
    store: &dyn Store,
    commands: &mut dyn CommandWatch,
    limits: &mut ChildLimits,
    clock: &dyn Clock,
    diagnostics: &str,
) -> Option<TaskId> {
    loop {
        match scheduler.poll(clock.read())? {
            Action::Start(id) => return Some(id),
            Action::Inspect(id) => {
                let observation = observe(store, commands, limits, &id, clock).unwrap_or_else(|error| {
                    tracing::debug!(task = %id, %error, "cannot inspect");
                    let is_lasting =
                        error.is_damage() || matches!(error, Error::NoSuchTask(_) | Error::Unreadable { .. });
                    if is_lasting { Observation::Unusable } else { Observation::Unavailable }
                });
                scheduler.handle_observation(&id, observation, clock.read());
            }
            Action::Probe(id) => {
                scheduler.handle_probe(&id, store.is_locked(&id).unwrap_or(false), clock.read());
            }
            Action::Block(id, exit) => block(store, &id, &exit, clock, diagnostics),
        }
    }
}

fn observe(
    store: &dyn Store,
    commands: &mut dyn CommandWatch,
    limits: &mut ChildLimits,
    id: &TaskId,
    clock: &dyn Clock,
) -> Result<Observation> {
    if store.is_locked(id)? {
        return Ok(Observation::Locked(store.load(id).ok().and_then(|(state, _)| Pool::of(&state))));
    }
    let mut found = demand(store, id, clock)?;
    for folder in found.as_ref().map(|demand| demand.commands.clone()).unwrap_or_default() {
        match commands.has_ended(id, folder) {
            Ok(false) => continue,
            Ok(true) => found = demand_with_input(store, id, clock, true)?,
            Err(error) => {
                tracing::warn!(task = %id, %error, "cannot watch a background command");
                return Ok(Observation::Unavailable);
            }
        }
        break;
    }
    if let Some(Demand { need: Need::Now, pool: Some(Pool::ChildrenOf(parent)), max_siblings, .. }) =
        &mut found
    {
        *max_siblings = limits.of(store, parent).unwrap_or_else(|_| Settings::default().max_children);
    }
    Ok(found.map_or(Observation::Unusable, Observation::Free))
}

/// What the task asks for once its lock is free. `None` if it is blocked on storage.
pub fn demand(store: &dyn Store, id: &TaskId, clock: &dyn Clock) -> Result<Option<Demand>> {
    // Mail first and the log second, so that a message on its way from one to the other is seen.
    demand_with_input(store, id, clock, store.has_mail(id)?)
}

fn demand_with_input(
    store: &dyn Store,
    id: &TaskId,
    clock: &dyn Clock,
    has_input: bool,
) -> Result<Option<Demand>> {
    let (state, _) = store.load(id)?;
    let now = clock.now();
    let mut demand = Demand::of(&state, has_input, now);
    if demand.awaits_others && awaits(&state, now).iter().any(|it| unsent_update(store, &state, it).is_some())
    {
        demand = Demand::of(&state, true, now);
    }
    if !demand.after.is_empty() && end_of_wait(store, &state).is_some() {
        demand = Demand::of(&state, true, now);
    }
    Ok((demand.need == Need::Idle || store.storage_block(id)?.is_none()).then_some(demand))
}

/// Records why the task gets no more agents: in its log, or else in the mark that needs no room.
pub fn block(store: &dyn Store, id: &TaskId, exit: &AgentExit, clock: &dyn Clock, diagnostics: &str) {
    let block = match (exit, store.accept(id)) {
        (AgentExit::NotStarted(cause), _) => {
            Block::new(BlockKind::Error, format!("{cause} (tried {MAX_FAILURES} times)"))
        }
        (AgentExit::Clean, Err(error)) => {
            Block::new(BlockKind::Error, format!("a file in the inbox cannot be accepted: {error}"))
        }
        _ => {
            let ended = if *exit == AgentExit::Died { "died" } else { "left" };
            let times = format!("{MAX_FAILURES} times in a row without progress");
            Block::new(
                BlockKind::Crash,
                format!("crash loop: the agent {ended} {times}; {diagnostics} may tell why"),
            )
        }
    };
    let reason = block.reason.clone();
    tracing::warn!(task = %id, reason, "blocked");
    let posted = store.post(id, &Mail::Control(Control::Block(block)));
    if let Err(error) = posted.and_then(|_| take_mail(store, id, clock, || ())) {
        let _ = store.mark_storage_block(id, &format!("{error}; {reason}"));
    }
}

#[cfg(test)]
mod tests {
    use basis_tasks_core::{Created, Record, Resume};
    use basis_tasks_store::MemoryStore;

    use super::*;

    #[test]
    fn a_remembered_limit_on_children_follows_a_resume() {
        let (store, id) = (MemoryStore::new("/unused"), TaskId::from_seed("parent"));
        let record = |seq, event| Record { seq, time: Default::default(), receipt: None, event };
        let settings = |max_children| Settings { max_children, ..Settings::default() };
        let created = Created::new(id.clone(), "hello", settings(2), Default::default());
        store.create(&id, None, &[record(1, Event::Created(created.into()))], &Default::default()).unwrap();
        let mut journal = store.lock(&id).unwrap().unwrap();
        let mut limits = ChildLimits::default();
        let mut limit_after = |seq, event| {
            journal.append(&record(seq, event)).unwrap();
            limits.of(&store, &id).unwrap()
        };

        assert_eq!(limit_after(2, Event::Tick), 2);
        assert_eq!(limit_after(3, Event::Paused { now: false }), 2);
        let resume = Resume { settings: Some(settings(5).into()), ..Resume::default() };
        assert_eq!(limit_after(4, Event::Resumed(resume)), 5);
        assert_eq!(limit_after(5, Event::Tick), 5);
    }
}
