//! When the worktree needs work.

use crate::{Effect, Event, FilesEffect, FilesState, Purpose, Stage, State, Step};

/// A restore comes before all else, and a snapshot as soon as nothing is changing the files.
pub(crate) fn update_files(state: &State) -> Option<Step> {
    let effect = match &state.lifecycle.history.files {
        _ if state.is_stuck() => return None,
        FilesState::ToRestore(files) => FilesEffect::Restore(files.clone()),
        FilesState::MayHaveChanged if is_quiet(state) => FilesEffect::Snapshot,
        _ => return None,
    };
    Some(Effect::Files(effect).into())
}

/// What the first turn does before its own work.
pub(crate) fn prepare_worktree(state: &State) -> Option<Step> {
    let history = &state.lifecycle.history;
    let worktree = history.worktree.as_ref()?;
    if state.lifecycle.dependencies.lacks_files {
        return Some(Effect::Files(FilesEffect::MergePredecessors).into());
    }
    if history.first_files.is_none() {
        return Some(Effect::Files(FilesEffect::Create).into());
    }
    if worktree.instructions.is_some() {
        return Some(Effect::Files(FilesEffect::ReadInstructions).into());
    }
    let setup =
        worktree.setup.clone().filter(|_| history.needs_setup || !state.conversation.worktree.is_set_up)?;
    Some(Event::CommandStarted { purpose: Purpose::Setup(setup) }.into())
}

/// No command, file change or added tool is under way.
fn is_quiet(state: &State) -> bool {
    state.lifecycle.command.is_none()
        && state
            .conversation
            .calls()
            .is_none_or(|calls| !matches!(calls.stage, Stage::Prepared(_) | Stage::Started))
}
