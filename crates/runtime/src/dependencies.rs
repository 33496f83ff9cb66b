//! Reading the logs of the tasks that one comes after. Nothing here writes a log.

use std::{collections::BTreeSet, time::Duration};

use basis_tasks_core::{
    Created, Event, Outcome, State, TaskId,
    dependencies::{self, DependencyEvent, MAX_DEPENDENCIES, Predecessor},
};
use basis_tasks_store::{self as store, Store};

use crate::{Error, Result};

/// For an agent that stays in the wait. Most leave, and the scheduler starts the next.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The event that ends the task's wait for the tasks before it, once there is one.
pub fn end_of_wait(store: &dyn Store, state: &State) -> Option<Event> {
    dependencies::end_of_wait(state, |id| {
        // Mail first and the log second, so that a message on its way from one to the other is seen.
        let has_mail = store.has_mail(id).unwrap_or(false);
        match store.load(id) {
            Ok((state, _)) if state.is_batch() && !has_mail => of_batch(store, &state),
            Ok((state, _)) => Predecessor::of(&state).filter(|_| !has_mail || state.lifecycle.cancelled),
            Err(store::Error::NoSuchTask(_)) => Some(Predecessor::lost(id, "was removed")),
            Err(error) if error.is_damage() || matches!(error, store::Error::Unreadable { .. }) => {
                Some(Predecessor::lost(id, &format!("cannot be read: {error}")))
            }
            Err(_) => None,
        }
    })
}

/// A batch has no answer of its own, so it gives those of its children.
fn of_batch(store: &dyn Store, batch: &State) -> Option<Predecessor> {
    let mut whole = Predecessor::of(batch)?;
    if whole.outcome.is_answer() {
        let children = batch.parts().into_iter().filter_map(|id| store.load(&id).ok());
        let accounts = children.map(|(child, _)| Some(Predecessor::of(&child)?.account()));
        whole.outcome = Outcome::Answered(accounts.collect::<Option<Vec<_>>>()?.join("\n\n").into());
    }
    Some(whole)
}

pub(crate) async fn wait(store: &dyn Store, state: &State) -> Event {
    loop {
        if let Some(event) = end_of_wait(store, state) {
            return event;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// The record of a new task's `--after`, unless that wait could never end.
pub(crate) fn declare(store: &dyn Store, task: &Created, after: &[TaskId]) -> Result<Option<Event>> {
    if after.len() > MAX_DEPENDENCIES {
        let error = Error::refused(format!("a task comes after at most {MAX_DEPENDENCIES} others"));
        return Err(error.with_hint("put them in a batch, and name that"));
    }
    let (mut tasks, mut seen) = (Vec::new(), BTreeSet::new());
    for named in after {
        if tasks.contains(named) {
            continue;
        }
        store.load(named)?;
        tasks.push(named.clone());
        let mut awaited = vec![named.clone()];
        while let Some(id) = awaited.pop() {
            if task.lineage.ancestors.contains(&id) {
                let through =
                    if id == *named { String::new() } else { format!("it waits for task {id}, and ") };
                let cause =
                    format!("--after {named} could never end: {through}the new task is part of task {id}");
                return Err(Error::refused(cause).with_hint("name the tasks in it that must come first"));
            }
            if let Some((state, _)) = seen.insert(id.clone()).then(|| store.load(&id).ok()).flatten() {
                awaited.extend(state.awaited_predecessors().iter().cloned());
                awaited.extend(state.lifecycle.children.unsettled);
            }
        }
    }
    Ok((!tasks.is_empty()).then(|| DependencyEvent::Declared { tasks }.into()))
}

/// A warning for a task with no worktree, if one of the tasks before it works in one.
pub(crate) fn unseen_files(store: &dyn Store, after: &[TaskId]) -> Option<String> {
    let has_worktree =
        |id: &&TaskId| store.load(id).is_ok_and(|(it, _)| it.lifecycle.history.worktree.is_some());
    let task = after.iter().find(has_worktree)?;
    Some(format!(
        "task {task} works in a worktree, whose files this task will not see; --worktree starts from them"
    ))
}

/// A warning if one of them is a batch with no tasks yet, which counts as done.
pub(crate) fn empty_batch(store: &dyn Store, after: &[TaskId]) -> Option<String> {
    let is_empty = |id: &&TaskId| store.load(id).is_ok_and(|(it, _)| it.is_batch() && it.parts().is_empty());
    let batch = after.iter().find(is_empty)?;
    Some(format!("the batch {batch} has no tasks yet, so this task does not wait for it"))
}

/// The task, and all that it came after, directly or not. A workflow or a batch counts with its children.
pub(crate) fn with_predecessors(store: &dyn Store, task: &TaskId) -> BTreeSet<TaskId> {
    let (mut found, mut unread) = (BTreeSet::new(), vec![task.clone()]);
    while let Some(id) = unread.pop() {
        if let Some((state, _)) = found.insert(id.clone()).then(|| store.load(&id).ok()).flatten() {
            unread.extend(state.parts().into_iter().filter(|_| id != *task));
            unread.extend(state.lifecycle.dependencies.tasks);
        }
    }
    found
}

/// `tasks` in their order, except that none comes before a task that it came after.
pub(crate) fn in_order(store: &dyn Store, tasks: &[TaskId]) -> Vec<usize> {
    let before: Vec<_> = tasks.iter().map(|task| with_predecessors(store, task)).collect();
    let (mut left, mut order) = (Vec::from_iter(0..tasks.len()), Vec::new());
    while !left.is_empty() {
        let is_free =
            |at: &usize| left.iter().all(|it| tasks[*it] == tasks[*at] || !before[*at].contains(&tasks[*it]));
        order.push(left.remove(left.iter().position(is_free).unwrap_or(0)));
    }
    order
}

/// Each task whose answer or files another still has to read, with that other task.
pub(crate) fn awaited(store: &dyn Store) -> Result<Vec<(TaskId, TaskId)>> {
    let mut pairs = Vec::new();
    // Another task's damage is no reason to fail.
    for (state, _) in store.ids()?.iter().filter_map(|id| store.load(id).ok()) {
        let mut needed = state.awaited_predecessors().to_vec();
        while let Some(id) = needed.pop() {
            if state.lifecycle.dependencies.lacks_files {
                needed.extend(store.load(&id).iter().flat_map(|(whole, _)| whole.parts()));
            }
            pairs.push((id, state.task.id.clone()));
        }
    }
    Ok(pairs)
}
