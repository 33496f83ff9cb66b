//! What a worktree starts with when that is not the checkout's last commit: files, and their instructions.

use basis_tasks_core::{
    BlockKind, Event, HistoryEvent, State, TaskId, TaskState, WorktreeSpec, clip,
    dependencies::DependencyEvent,
};
use basis_tasks_repo::{Checkout, Git, Source, Start, Worktree};
use basis_tasks_store::Store;

use super::files::{commit_of, spec_of, worktree_for};
use crate::{Env, Error, Result, instructions, sandbox::sandbox_of};

/// Merges the files of the tasks before this one.
pub(super) fn merge_predecessors(
    store: &dyn Store,
    state: &State,
    worktree: &Worktree,
    env: &Env,
) -> Result<Event> {
    let (spec, dependencies) = (spec_of(state)?, &state.lifecycle.dependencies);
    let blocked = |reason: String| Ok(Event::blocked(BlockKind::Dependency, clip(&reason, 4000)));
    let mut sources = Vec::new();
    for task in &dependencies.tasks {
        let is_readable = || store.load(task).is_ok();
        match gather(store, task, spec, &mut sources) {
            Ok(()) => {}
            Err(_) if dependencies.ignores_conflicts || dependencies.ignores_failures && !is_readable() => {}
            Err(error) => return blocked(format!("the files of task {task} cannot be taken: {error}")),
        }
    }
    let checkout = Checkout::find(&Git::new(env), &spec.checkout)?;
    let Start { commit, conflicts } =
        worktree.combine(&checkout, &spec.base.parse()?, spec.is_base_named, &sources)?;
    if !conflicts.is_empty() && !dependencies.ignores_conflicts {
        return blocked(format!("the work that it starts from has conflicts in {}", conflicts.join(", ")));
    }
    Ok(DependencyEvent::FilesMerged { base: commit.to_string(), conflicts }.into())
}

/// Adds the work that `task`, and its steps or children if they do its work, has in the repository of `spec`.
fn gather(store: &dyn Store, task: &TaskId, spec: &WorktreeSpec, sources: &mut Vec<Source>) -> Result<()> {
    let (state, _) = store.load(task)?;
    let is_here =
        state.lifecycle.history.worktree.as_ref().is_some_and(|it| it.repository == spec.repository);
    if let Some(files) = state.conversation.worktree.files.as_ref().filter(|_| is_here) {
        let worktree = worktree_for(&state, &store.env(task)?)?;
        // In a fleet, the folder on this host may be older than the log.
        let work = if store.remote_scheduler().is_some() {
            worktree.work_at(&commit_of(files)?)
        } else {
            worktree.work()
        };
        let message = format!("{}\n\nBasis-Task: {task}", state.task.title);
        sources.push(Source { work: work?, worktree, message });
    }
    let is_done =
        |id: &TaskId| store.load(id).is_ok_and(|(it, _)| it.task_state(false, it.time) == TaskState::Done);
    state.parts().into_iter().filter(is_done).try_for_each(|part| gather(store, &part, spec, sources))
}

/// Reads the instructions again if the worktree's are not those of the checkout's commit. Otherwise those
/// from the checkout stay, which may be in files that are not committed.
pub(super) fn read_instructions(
    store: &dyn Store,
    state: &State,
    worktree: &Worktree,
    env: &Env,
) -> Result<HistoryEvent> {
    let spec = spec_of(state)?;
    let read_at = spec.instructions.as_ref().map_or(&spec.base, |it| &it.commit);
    let changes = worktree.changes(&read_at.parse()?, &spec.base.parse()?)?;
    if !changes.iter().any(|change| instructions::is_source(&change.path)) {
        return Ok(HistoryEvent::InstructionsRead { text: None });
    }
    let data_dir = spec.data_dir().ok_or_else(|| Error::refused("the worktree is in no data dir"))?;
    let sandbox = sandbox_of(&state.settings, data_dir, &store.paths(&state.task.id));
    let text = instructions::gather_in_worktree(&state.settings.workdir, sandbox, env)?;
    Ok(HistoryEvent::InstructionsRead { text: Some(text) })
}
