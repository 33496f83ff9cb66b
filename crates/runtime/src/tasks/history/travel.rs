//! `fork`, `rewind` and `update`, and holding a task still while a person changes it.

use std::ops::ControlFlow;

use basis_tasks_core::{
    Event, FilesState, HistoryEvent, NewFork, Refusal, Seq, SnapshotId, State, TaskId, TaskState, Timeline,
    Trace, Update, WorktreeSpec,
};
use basis_tasks_store::{Journal, Position, Visit};

use super::{
    files::{commit_of, id_of, moved, unless_missing, worktree_of},
    timeline::StoredLog,
};
use crate::{
    Error, ErrorKind, Result, Status, Tasks, children,
    engine::{Clock, LogWriter, SystemClock},
    follow::Follower,
    supervisor,
    tasks::{check_name, unique_seed},
};

/// What a rewind did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rewound {
    pub status: Status,
    /// The checkpoint that holds the task as it was before.
    pub left: Option<Seq>,
}

impl Tasks {
    /// Makes a new task with the conversation, and with a worktree the files, as of checkpoint `at`.
    /// It is done if no turn was open there, and otherwise paused. The origin may be at work.
    pub fn fork(&self, task: &TaskId, at: Seq, name: Option<&str>) -> Result<Status> {
        self.require_person("fork a task, as the fork would be outside its budgets")?;
        self.refuse_batch(task, "forked")?;
        name.map(check_name).transpose()?;
        let timeline = self.timeline(task)?;
        let origin = timeline.state();
        let (id, env) = (TaskId::from_seed(unique_seed()), self.store.env(task)?);

        let (mut settings, mut worktree) = (origin.settings.clone(), None);
        if let Some(old) = &origin.lifecycle.history.worktree {
            let mut new = WorktreeSpec { root: self.worktree_root(&id), ..old.clone() };
            new.branch = worktree_of(&id, &new, &env).branch();
            settings.workdir = moved(&settings.workdir, &old.root, &new.root);
            for path in settings.policy.hide.iter_mut().filter(|path| path.starts_with(&old.root)) {
                *path = moved(path, &old.root, &new.root);
            }
            worktree = Some(new);
        }
        let theirs = self.made_worktree(origin)?;
        if let Some(theirs) = &theirs {
            theirs.require(&commit_of(files_at(&timeline, at)?)?)?;
        }
        let own = worktree.as_ref().map(|spec| worktree_of(&id, spec, &env));
        let time = SystemClock.now();
        let new = NewFork { id: id.clone(), name: name.map(str::to_owned), settings, worktree, time };
        let plan = timeline.plan_fork(at, new)?;
        let records = |visit: &mut Visit<'_>| {
            let mut flow = ControlFlow::Continue(());
            self.store.read(task, Position::START, &mut |record| {
                let is_last = record.seq >= at;
                flow = visit(plan.copy(record));
                if is_last { ControlFlow::Break(()) } else { flow }
            })?;
            if flow.is_continue() {
                let _ = plan.own_records.iter().cloned().try_for_each(visit);
            }
            Ok(())
        };
        self.store.create_from(&id, name, &records, &env)?;

        let finish = || {
            own.zip(theirs).map(|(own, theirs)| own.inherit_snapshots(&theirs)).transpose()?;
            self.finish_travel(&id)
        };
        finish()
            .map_err(|error| error.with_hint(format!("the fork is task {id}; fix the cause, then resume it")))
    }

    /// Takes a task that is not working back to checkpoint `to`, files included if it has a worktree.
    ///
    /// What is undone stays in the log. Edits that a person has made to the worktree become a checkpoint first.
    pub fn rewind(&self, task: &TaskId, to: Seq) -> Result<Rewound> {
        self.require_person("rewind a task")?;
        self.refuse_batch(task, "rewound")?;
        let idle = self.hold_idle(task)?.refuse_if_cancelled()?;
        let timeline = self.timeline(task)?;
        timeline.checkpoint(to)?;
        self.require_still_worktree(&idle.state)?;
        let mut edited = None;
        if let Some(worktree) = self.made_worktree(&idle.state)? {
            let target = commit_of(files_at(&timeline, to)?)?;
            worktree.require(&target)?;
            // The conversation's own snapshot may be newer than any checkpoint, so it is not the measure.
            let current = idle.state.lifecycle.history.current.unwrap_or(to);
            let known = commit_of(files_at(&timeline, current)?)?;
            if let Some(now) = unless_missing(worktree.snapshot_before_restoring(&target))? {
                edited = (!worktree.are_alike(&now, &known)?).then(|| id_of(&now));
            }
        }
        let before = idle.state.lifecycle.history.clone();
        let after = idle.record(timeline.plan_rewind(to, edited)?)?.lifecycle.history;
        let saved = after.newest.filter(|_| after.newest != before.newest).map(|(id, _)| id);
        Ok(Rewound { status: self.finish_travel(task)?, left: saved.or(before.current) })
    }

    /// Edits a task that is not working, all at once or not at all, and makes that a checkpoint.
    ///
    /// A task that was blocked on a call which is now settled goes on.
    pub fn update(&self, task: &TaskId, updates: Vec<Update>) -> Result<Status> {
        self.require_person("update a task")?;
        self.refuse_batch(task, "updated")?;
        if updates.is_empty() {
            return Err(Error::refused("there is nothing to update; give --set, --result or --args"));
        }
        let idle = self.hold_idle(task)?.refuse_if_cancelled()?;
        let edits = self.timeline(task)?.plan_edits(updates)?;
        let worktree = self.made_worktree(&idle.state)?;
        let is_in_place = !matches!(idle.state.lifecycle.history.files, FilesState::ToRestore(_));
        let files =
            worktree.filter(|_| is_in_place).map(|it| unless_missing(it.snapshot())).transpose()?.flatten();
        idle.record(vec![HistoryEvent::Updated { edits, files: files.as_ref().map(id_of) }.into()])?;
        if self.status(task)?.state.is_working() {
            self.wake(task)?;
        }
        self.status(task)
    }

    fn finish_travel(&self, task: &TaskId) -> Result<Status> {
        let status = self.await_files(task)?;
        if matches!(self.store.load(task)?.0.lifecycle.history.files, FilesState::ToRestore(_)) {
            let cause = status.reason.as_deref().unwrap_or("the task is blocked");
            let error = Error::new(ErrorKind::System, format!("the files are not restored yet: {cause}"));
            return Err(error.with_hint(format!("`basis-tasks resume {task}` tries again")));
        }
        Ok(status)
    }
}

/// The snapshot of a checkpoint. One that is older than the worktree has the files that it was made with.
pub(super) fn files_at(timeline: &Timeline<StoredLog>, id: Seq) -> Result<&SnapshotId> {
    let first = timeline.state().lifecycle.history.first_files.as_ref();
    timeline.checkpoint(id)?.files.as_ref().or(first).ok_or_else(not_made_yet)
}

pub(super) fn not_made_yet() -> Error {
    Error::refused("the task has no files yet: its first turn makes the worktree")
}

/// A crashed task is not: a person may want to settle or undo its last call before any agent goes on.
fn is_at_work(state: TaskState) -> bool {
    state.is_working() && state != TaskState::Crashed
}

/// The lock of a task that is not working, with its state.
pub(super) struct Idle {
    journal: Box<dyn Journal>,
    pub state: State,
}

impl Idle {
    pub fn refuse_if_cancelled(self) -> Result<Self> {
        if !self.state.lifecycle.cancelled {
            return Ok(self);
        }
        Err(Error::from(Refusal::Cancelled)
            .with_hint("`basis-tasks fork` goes on from any of its checkpoints"))
    }

    /// Appends the events durably, and lets go of the task.
    pub fn record(mut self, events: Vec<Event>) -> Result<State> {
        let mut writer = LogWriter::offline(&mut *self.journal, &SystemClock)?;
        for event in events {
            writer.record(event)?;
        }
        writer.write_replies()?;
        writer.sync()?;
        Ok(writer.into_state())
    }
}

impl Tasks {
    /// Refuses a task that is working. It writes nothing, unless it must first finish an earlier rewind.
    pub(super) fn hold_idle(&self, task: &TaskId) -> Result<Idle> {
        let working = |what: &str| {
            Error::refused(format!("task {task} is working ({what})")).with_hint(format!(
                "`basis-tasks pause {task}` stops it, and `basis-tasks wait {task}` lets it finish"
            ))
        };
        if matches!(self.store.load(task)?.0.lifecycle.history.files, FilesState::ToRestore(_)) {
            self.await_files(task)?;
        }
        let current = self.status(task)?.state;
        if is_at_work(current) {
            return Err(working(current.name()));
        }
        let mut journal = self.lock_when_free(task)?.ok_or_else(|| working("an agent holds it"))?;
        // The supervisor then watches the lock, and goes on even if this process dies.
        supervisor::notify(&self.data_dir, task);
        let state = journal.load()?;
        let current = state.task_state(false, state.time);
        if is_at_work(current) {
            return Err(working(current.name()));
        }
        if self.command_trace(&state)? == Some(Trace::KeeperAlive) {
            let error = Error::refused(format!("task {task} is working (its command still runs)"));
            return Err(error.with_hint(format!("`basis-tasks pause --now {task}` ends the command")));
        }
        Ok(Idle { journal, state })
    }

    /// Refuses while a descendant works in the task's worktree, as a blocked workflow's other steps may.
    pub(super) fn require_still_worktree(&self, state: &State) -> Result<()> {
        let Some(worktree) = &state.lifecycle.history.worktree else { return Ok(()) };
        let descendants = children::descendants(&*self.store, state);
        let mut statuses = descendants.iter().filter_map(|id| self.status(id).ok());
        let Some(busy) = statuses.find(|it| it.state.is_working() && it.workdir.starts_with(&worktree.root))
        else {
            return Ok(());
        };
        let task = &state.task.id;
        Err(Error::refused(format!("task {task} is working (its child {} uses its worktree)", busy.id))
            .with_hint(format!("`basis-tasks pause {task}` stops its children too")))
    }

    fn command_trace(&self, state: &State) -> Result<Option<Trace>> {
        let calls = self.store.paths(&state.task.id).calls;
        let trace =
            state.lifecycle.command.as_ref().map(|command| basis_tasks_tools::trace(&calls, command.folder));
        trace.transpose().map_err(|cause| Error::system("look at the command's folder", cause))
    }

    /// Returns when the files are those of the checkpoint that the task has returned to, or it has blocked on that.
    pub(super) fn await_files(&self, task: &TaskId) -> Result<Status> {
        let follower = Follower::from_now(&self.store, task)?;
        // An older supervisor cannot read the record of a fork or rewind, and would start no agent.
        if self.caller.is_none() {
            supervisor::replace_older(&*self.store, &self.data_dir, &self.env)?;
        }
        self.see_through(follower, |state| {
            !state.has_files_to_update()
                && !state.lifecycle.children.is_stopping()
                && state.has_updated_parent()
        })
    }
}
