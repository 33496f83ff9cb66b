//! A task's worktree: as its log describes it, as `--worktree` and `--continue` add it, and its removal.

use std::{
    ffi::OsStr,
    ops::{ControlFlow, Range},
    path::{Path, PathBuf},
    sync::Arc,
};

use basis_tasks_core::{
    Agent, CheckoutInstructions, Created, Event, FilesEffect, HistoryEvent, SandboxMode, Settings,
    SnapshotId, State, TaskId, WorktreeSpec,
};
use basis_tasks_repo::{Checkout, Commit, Git, Identity, Snapshot, Worktree};
use basis_tasks_store::{Position, Store};

use super::{merge::remove_trial, start};
use crate::{Env, Error, ErrorKind, Result, Spawn, Tasks, dependencies, layout::WORKTREES};

/// What a git hook passes on. In a task's commands it would aim git at the user's own checkout.
const CHECKOUT_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];

pub(super) fn worktree_of(task: &TaskId, spec: &WorktreeSpec, env: &Env) -> Worktree {
    Worktree::new(&Git::new(env), &spec.repository, &spec.root, task.as_str(), author(spec))
        .like(&spec.checkout)
}

/// The task's worktree, on which git is confined if the task is.
pub fn worktree_for(state: &State, env: &Env) -> Result<Worktree> {
    let spec = spec_of(state)?;
    let worktree = worktree_of(&state.task.id, spec, env);
    if state.settings.policy.sandbox == SandboxMode::Off {
        return Ok(worktree);
    }
    let data_dir = spec.data_dir().map(Path::to_owned);
    Ok(worktree.sandboxed(data_dir.into_iter().chain(state.settings.policy.hide.iter().cloned()).collect()))
}

/// The worktree of the task that this one was forked from, whether or not it still exists.
fn origin_worktree(state: &State, env: &Env) -> Option<Worktree> {
    let history = &state.lifecycle.history;
    let origin = &history.origin.as_ref().filter(|origin| origin.checkpoint.is_some())?.task;
    let spec = history.worktree.clone()?;
    Some(worktree_of(origin, &WorktreeSpec { root: spec.root.with_file_name(origin.as_str()), ..spec }, env))
}

fn author(spec: &WorktreeSpec) -> Identity {
    Identity { name: spec.author_name.clone(), email: spec.author_email.clone() }
}

/// Makes git, in the task's commands, work on its worktree and commit under the recorded name.
pub(super) fn adopt_identity(env: &mut Env, spec: &WorktreeSpec) {
    for name in CHECKOUT_VARIABLES {
        env.remove(OsStr::new(name));
    }
    env.extend(author(spec).variables().map(|(name, value)| (name.into(), value.into())));
}

/// Sees that a task with a worktree still works there with new `settings` or a new `env`.
pub(crate) fn keep_to_worktree(state: &State, settings: Option<&Settings>, env: &mut Env) -> Result<()> {
    let Some(spec) = &state.lifecycle.history.worktree else { return Ok(()) };
    adopt_identity(env, spec);
    if settings.is_some_and(|settings| !settings.workdir.starts_with(&spec.root)) {
        let error = Error::refused(format!("the task works in its worktree, {}", spec.root.display()));
        return Err(error.with_hint("if that is gone, `basis-tasks rewind` to a checkpoint brings it back"));
    }
    Ok(())
}

pub(super) fn commit_of(files: &SnapshotId) -> Result<Commit> {
    Ok(files.0.parse()?)
}

pub(super) fn id_of(commit: &Commit) -> SnapshotId {
    SnapshotId(commit.to_string())
}

/// Carries out an agent's effect, off its thread, since a checkout can take minutes.
pub(crate) async fn perform(effect: FilesEffect, state: &State, store: Arc<dyn Store>) -> Event {
    let state = state.clone();
    let outcome = tokio::task::spawn_blocking(move || try_perform(&effect, &state, &*store)).await;
    let outcome = outcome.unwrap_or_else(|panic| Err(Error::new(ErrorKind::System, panic)));
    let failed = |error: Error| HistoryEvent::FilesFailed {
        cause: error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}; {hint}")),
    };
    outcome.unwrap_or_else(|error| failed(error).into())
}

fn try_perform(effect: &FilesEffect, state: &State, store: &dyn Store) -> Result<Event> {
    let env = store.env(&state.task.id)?;
    let worktree = worktree_for(state, &env)?;
    let event = match effect {
        FilesEffect::MergePredecessors => return start::merge_predecessors(store, state, &worktree, &env),
        FilesEffect::ReadInstructions => {
            return start::read_instructions(store, state, &worktree, &env).map(Event::from);
        }
        FilesEffect::Create => HistoryEvent::Snapshotted {
            files: id_of(&worktree.create(&spec_of(state)?.base.parse()?)?),
            left_out: None,
        },
        FilesEffect::Snapshot => {
            let Snapshot { commit, left_out } = worktree.snapshot()?;
            let left_out = left_out.map(|words| basis_tasks_core::clip(&words, 1000).into_owned());
            return Ok(HistoryEvent::Snapshotted { files: id_of(&commit), left_out }.into());
        }
        FilesEffect::Restore(files) => {
            // `fork` does this too, unless it is cut short.
            origin_worktree(state, &env).map(|origin| worktree.inherit_snapshots(&origin)).transpose()?;
            worktree.restore(&commit_of(files)?)?;
            HistoryEvent::Restored
        }
    };
    let spec = spec_of(state)?;
    let copied = worktree.copy_ignored(&spec.checkout, &spec.copy);
    // The task may have changed what is ignored since, and that must not stop a rewind or a fork.
    if *effect == FilesEffect::Create {
        copied?;
    }
    // Git keeps no empty folder, and the task may work in one.
    worktree.make_folder(&state.settings.workdir)?;
    Ok(event.into())
}

pub(super) fn spec_of(state: &State) -> Result<&WorktreeSpec> {
    state.lifecycle.history.worktree.as_ref().ok_or_else(|| {
        Error::refused(format!("task {} has no worktree, so its files are not tracked", state.task.id))
            .with_hint("`basis-tasks spawn --worktree` makes a task that has one")
    })
}

/// `path`, which is inside `from`, at the same place inside `to`.
pub(super) fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.components().chain(path.strip_prefix(from).into_iter().flat_map(Path::components)).collect()
}

impl Tasks {
    pub(crate) fn worktree_root(&self, task: &TaskId) -> PathBuf {
        self.data_dir.join(WORKTREES).join(task.as_str())
    }

    /// Git runs in the task's own environment, whoever calls.
    pub(super) fn worktree(&self, state: &State) -> Result<Worktree> {
        worktree_for(state, &self.store.env(&state.task.id)?)
    }

    /// The task's worktree, if it has one and its first turn has made it.
    pub(super) fn made_worktree(&self, state: &State) -> Result<Option<Worktree>> {
        state.lifecycle.history.first_files.as_ref().map(|_| self.worktree(state)).transpose()
    }
}

/// A new snapshot, or `None` where the folder has been deleted and there is nothing to store.
pub(super) fn unless_missing(snapshot: basis_tasks_repo::Result<Snapshot>) -> Result<Option<Commit>> {
    match snapshot {
        Err(basis_tasks_repo::Error::WorktreeMissing(_)) => Ok(None),
        snapshot => Ok(Some(snapshot?.commit)),
    }
}

impl Tasks {
    /// The records that follow the first. It changes nothing on disk: the task's first turn makes the worktree.
    ///
    /// `instructions` is the part of the system prompt that was read from the working directory.
    pub(crate) fn plan_history(
        &self,
        spawn: &Spawn,
        instructions: Option<Range<usize>>,
        created: &mut Created,
        env: &mut Env,
    ) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        match (spawn.worktree, &spawn.setup) {
            (true, _) => events.push(self.plan_worktree(spawn, instructions, created, env)?),
            (false, Some(_)) => return Err(Error::refused("--setup prepares a worktree; add --worktree")),
            (false, None) if spawn.base.is_some() => {
                return Err(Error::refused(
                    "--base is the commit that a worktree starts from; add --worktree",
                ));
            }
            (false, None) => {}
        }
        events.extend(dependencies::declare(&*self.store, created, &spawn.after)?);
        if let Some(earlier) = &spawn.continues {
            events.push(self.plan_continuation(earlier, created)?);
        }
        Ok(events)
    }

    /// Moves the new task's working directory into a worktree of its own.
    fn plan_worktree(
        &self,
        spawn: &Spawn,
        instructions: Option<Range<usize>>,
        created: &mut Created,
        env: &mut Env,
    ) -> Result<Event> {
        if spawn.setup.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err(Error::refused("the setup command is blank; give one, or leave --setup out"));
        }
        let workdir = &created.settings.workdir;
        let workdir =
            workdir.canonicalize().map_err(|cause| Error::system("find the working directory", cause))?;
        let git = Git::new(&*env);
        git.check_version()?;
        let checkout = Checkout::find(&git, &workdir)?;
        let (head, author) = (checkout.head()?, checkout.identity()?);
        let base = match &spawn.base {
            Some(name) => checkout.commit(name)?.ok_or_else(|| {
                Error::refused(format!("--base: the repository has no commit {name:?}"))
                    .with_hint("name a branch, a tag or a commit; `git branch --all` lists the branches")
            })?,
            None => head.clone(),
        };
        created.sources.git_head = Some(base.to_string());
        let instructions = instructions.filter(|_| base != head || !spawn.after.is_empty());
        let mut spec = WorktreeSpec {
            repository: checkout.repository().to_owned(),
            checkout: checkout.root().to_owned(),
            root: self.worktree_root(&created.id),
            branch: String::new(),
            base: base.to_string(),
            author_name: author.name,
            author_email: author.email,
            setup: spawn.setup.clone(),
            copy: spawn.copy.clone(),
            is_base_named: spawn.base.is_some(),
            instructions: instructions.map(|span| CheckoutInstructions { span, commit: head.to_string() }),
        };
        if [&spec.repository, &spec.checkout, &spec.root].iter().any(|path| path.to_str().is_none()) {
            return Err(Error::refused("a worktree needs a repository and a data dir whose paths are UTF-8"));
        }
        spec.branch = worktree_of(&created.id, &spec, env).branch();
        created.settings.workdir = moved(&workdir, &spec.checkout, &spec.root);
        // A file that is hidden in the checkout is hidden in the worktree too.
        let hide = &mut created.settings.policy.hide;
        let within = hide.iter().filter_map(|path| path.strip_prefix(&spec.checkout).ok());
        let within = within.filter(|path| path.file_name().is_some() && !path.starts_with(".git"));
        hide.extend(within.map(|path| spec.root.join(path)).collect::<Vec<_>>());
        adopt_identity(env, &spec);
        Ok(HistoryEvent::WorktreePlanned(Box::new(spec)).into())
    }

    fn plan_continuation(&self, earlier: &TaskId, created: &Created) -> Result<Event> {
        let settings = &created.settings;
        if settings.listener || settings.agent == Agent::Shell {
            let who = if settings.listener { "a listener" } else { "the shell agent" };
            return Err(Error::refused(format!("{who} keeps no conversation, so it cannot continue one")));
        }
        self.refuse_batch(earlier, "continued")?;
        let (state, _) = self.store.load(earlier)?;
        if state.flow().is_some() {
            return Err(Error::refused(format!("task {earlier} is a workflow, which has no conversation"))
                .with_hint("continue one of its steps, whose ids `status` shows"));
        }
        Ok(state.continuation())
    }
}

impl Tasks {
    /// Fails if removing the task would drop work. `state` is `None` for a log that cannot be read.
    pub(crate) fn require_merged(&self, task: &TaskId, state: Option<&State>) -> Result<()> {
        let verdict = match state.map(|state| (state, &state.lifecycle.history.worktree)) {
            Some((state, Some(spec))) => self.has_unmerged_work(state, spec),
            None if self.worktree_root(task).exists() => Err(Error::refused("its log cannot be read")),
            Some((_, None)) | None => Ok(false),
        };
        match verdict {
            Ok(false) => Ok(()),
            Ok(true) => {
                let hint =
                    format!("`basis-tasks diff {task}` shows it, `merge` keeps it, and --force drops it");
                Err(Error::refused(format!("task {task} has unmerged work in its worktree")).with_hint(hint))
            }
            Err(cause) => {
                let cause = format!("task {task} may have unmerged work in its worktree: {cause}");
                Err(Error::refused(cause).with_hint("copy out what you want to keep; --force drops the rest"))
            }
        }
    }

    fn has_unmerged_work(&self, state: &State, spec: &WorktreeSpec) -> Result<bool> {
        let checkout = Checkout::find(&Git::new(&self.env), &spec.checkout).ok();
        let worktree = self.worktree(state)?;
        Ok(worktree.has_unmerged_work(&spec.base.parse()?, checkout.as_ref())?)
    }

    /// Removes the task's worktree, branch and snapshots, if it has any. The log need not be whole.
    pub(crate) fn remove_worktree(&self, task: &TaskId) -> Result<()> {
        let mut planned = None;
        let _ = self.store.read(task, Position::START, &mut |record| match record.event {
            Event::History(HistoryEvent::WorktreePlanned(spec)) => {
                planned = Some(*spec);
                ControlFlow::Break(())
            }
            Event::TurnStarted { .. } => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        let root = self.worktree_root(task);
        match planned {
            // In a fork's log, the record is its origin's.
            Some(spec) => {
                let worktree = worktree_of(task, &WorktreeSpec { root, ..spec }, &self.env);
                remove_trial(&self.store.paths(task), &worktree)?;
                Ok(worktree.remove()?)
            }
            None => Ok(Worktree::remove_folders(&root)?),
        }
    }
}
