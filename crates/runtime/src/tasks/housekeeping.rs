//! Removing tasks.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use basis_tasks_core::{Span, State, Step, TaskId, next};
use basis_tasks_store::Journal;

use super::{Filter, Status, Tasks};
use crate::{
    Error, ErrorKind, Result,
    engine::{Clock, SystemClock},
};

/// An agent lingers for an instant after its last answer.
const LEAVING: Duration = Duration::from_secs(2);

/// What [`Tasks::gc`] is to remove.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// How long a task must have been done, failed or cancelled.
    pub older_than: Duration,
    /// Remove nothing, and tell what would go.
    pub dry_run: bool,
    /// Remove tasks with unmerged work in their worktrees too.
    pub force: bool,
}

impl Sweep {
    pub fn older_than(older_than: Duration) -> Self {
        Self { older_than, dry_run: false, force: false }
    }
}

/// What a [`Sweep`] removed, and what it spared.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Swept {
    pub removed: Vec<Status>,
    /// The tasks that were kept for their unmerged work.
    pub unmerged: Vec<TaskId>,
}

impl Tasks {
    /// Removes a finished or damaged task with all its files. With `force`, any other is cancelled first,
    /// and unmerged work in its worktree is dropped.
    pub fn remove(&self, task: &TaskId, force: bool) -> Result<()> {
        let unfinished = |what: &str| {
            Error::refused(format!("task {task} {what}"))
                .with_hint("cancel it first, or add --force to do both")
        };
        let status = match self.status(task) {
            Err(error) if error.kind() == ErrorKind::Damaged => None,
            status => Some(status?),
        };
        if let Some(status) = status.as_ref().filter(|status| !status.state.is_finished() && !force) {
            return Err(unfinished(&format!("is {}", status.state)));
        }
        if !force && let Some((_, waiting)) = self.awaited()?.iter().find(|(awaited, _)| awaited == task) {
            let hint = "let that one start, or cancel it; --force removes this one, and that one then blocks";
            return Err(Error::refused(format!("task {waiting} waits for task {task}")).with_hint(hint));
        }
        if force && status.is_some() {
            // A fleet's host may be gone for good. If it is not, it ends the commands of a removed task.
            let waits_for_a_host = || {
                self.store.remote_scheduler().is_some()
                    && self.store.load(task).is_ok_and(|(it, _)| it.lifecycle.cancelled)
            };
            self.cancel(task)
                .map(drop)
                .or_else(|error| if waits_for_a_host() { Ok(()) } else { Err(error) })?;
        }
        self.remove_children_of_batch(task, force)?;
        // Steps go before their workflow, whose log alone lists them, so that a second `rm` can finish.
        let remove_steps =
            || self.store.load(task).iter().for_each(|(state, _)| self.remove_steps(state, force));
        if force {
            // Not under the lock: a step that is cancelled tells its workflow.
            remove_steps();
        }
        let journal = self.lock_when_free(task)?.ok_or_else(|| unfinished("is still at work"))?;
        if !force {
            let state = status.map(|_| self.store.load(task)).transpose()?.map(|(state, _)| state);
            if state.as_ref().map(|state| self.is_spent(state)).transpose()? == Some(false) {
                return Err(unfinished("has work left"));
            }
            self.require_removable(task, state.as_ref())?;
            remove_steps();
        }
        self.erase(task, journal)
    }

    fn awaited(&self) -> Result<Vec<(TaskId, TaskId)>> {
        crate::dependencies::awaited(&*self.store)
    }

    /// The worktree goes first, since only the log can find it.
    fn erase(&self, task: &TaskId, journal: Box<dyn Journal>) -> Result<()> {
        if self.worktree_root(task).exists() {
            // On a full disk the removal must go on without it.
            let _ = std::fs::write(self.removal_marker(task), b"");
        }
        self.remove_worktree(task).inspect_err(|_| _ = std::fs::remove_file(self.removal_marker(task)))?;
        Ok(self.store.remove(task, journal)?)
    }

    /// Shows that a removal has passed its checks and begun on the worktree.
    fn removal_marker(&self, task: &TaskId) -> PathBuf {
        self.store.paths(task).folder.join("removing")
    }

    /// A worktree that is half removed cannot be compared, and was found to be merged before.
    pub(super) fn require_removable(&self, task: &TaskId, state: Option<&State>) -> Result<()> {
        let changed = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
        // A task that has worked since may have new changes.
        let is_half_removed = changed(&self.removal_marker(task))
            .is_some_and(|marked| Some(marked) >= changed(&self.store.paths(task).log));
        if is_half_removed { Ok(()) } else { self.require_merged(task, state) }
    }

    /// Removes the tasks that have long been done, failed or cancelled.
    /// It spares listeners, any with mail, and any that another task waits for.
    pub fn gc(&self, sweep: &Sweep) -> Result<Swept> {
        let Sweep { older_than, dry_run, force } = *sweep;
        let is_old = |time| SystemClock.now().since(time) >= Span::from(older_than);
        let Swept { mut removed, mut unmerged } = Swept::default();
        if !dry_run {
            self.store.finish_removals();
        }
        let awaited = self.awaited()?;
        for status in self.list(&Filter::default())? {
            if awaited.iter().any(|(task, _)| *task == status.id) {
                continue;
            }
            let is_listening = status.listener && status.state != basis_tasks_core::TaskState::Cancelled;
            if !status.state.is_finished() || is_listening || !is_old(status.updated) {
                continue;
            }
            // Under the lock, since a message may have come since the listing.
            let mut attempt = || {
                let journal = if dry_run { None } else { self.lock_when_free(&status.id)? };
                let (state, _) = self.store.load(&status.id)?;
                let is_due = (dry_run || journal.is_some()) && is_old(state.time) && self.is_spent(&state)?;
                if is_due && !force && self.require_removable(&status.id, Some(&state)).is_err() {
                    unmerged.push(status.id.clone());
                    return Ok(false);
                }
                journal.filter(|_| is_due).map(|journal| self.erase(&status.id, journal)).transpose()?;
                Ok::<_, Error>(is_due)
            };
            match attempt() {
                Ok(true) => removed.push(status),
                Err(error) if error.kind() == ErrorKind::System => return Err(error),
                Ok(false) | Err(_) => {}
            }
        }
        Ok(Swept { removed, unmerged })
    }

    fn is_spent(&self, state: &State) -> Result<bool> {
        Ok(!state.has_work()
            && state.lifecycle.children.unsettled.is_empty()
            && next(state, state.time) == Step::Rest
            && !self.store.has_mail(&state.task.id)?)
    }

    pub(crate) fn lock_when_free(&self, task: &TaskId) -> Result<Option<Box<dyn Journal>>> {
        let give_up = Instant::now() + LEAVING;
        loop {
            match self.store.lock(task)? {
                None if Instant::now() < give_up => std::thread::sleep(Duration::from_millis(5)),
                journal => return Ok(journal),
            }
        }
    }
}
