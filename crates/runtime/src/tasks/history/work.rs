//! How much a task has changed in its worktree, and whether that has been merged.

use std::collections::HashSet;

use basis_tasks_core::{FilesState, TaskId, TaskReport};
use basis_tasks_repo::{Checkout, Git};

use super::{
    FileChange,
    files::{commit_of, unless_missing},
};
use crate::{Result, Tasks};

/// A task's own changes. What it started from, as with `--after`, is not among them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Work {
    pub files: Vec<FileChange>,
    /// There are changes, and a branch of the person's has them all.
    pub is_merged: bool,
    /// The files are not those that passed the task's checks.
    pub has_changed_since_checks: bool,
}

impl Work {
    /// Whether the present files passed the task's checks. `None` if it has no check.
    pub fn checked(&self, task: &TaskReport) -> Option<bool> {
        task.checks_passed.map(|passed| passed && !self.has_changed_since_checks)
    }
}

impl Tasks {
    /// `None` for a task that has no worktree yet. It runs git many times, so it is no call for a long list.
    pub fn work(&self, task: &TaskId) -> Result<Option<Work>> {
        let state = &self.store.load(task)?.0;
        let history = &state.lifecycle.history;
        let (Some(spec), Some(first)) = (&history.worktree, &history.first_files) else { return Ok(None) };
        let worktree = self.worktree(state)?;
        let last_stored = || commit_of(state.conversation.worktree.files.as_ref().unwrap_or(first));
        // Files that an agent is changing are taken as of its last checkpoint.
        let is_at_rest =
            self.agent_pid(state)?.is_none() && !matches!(history.files, FilesState::ToRestore(_));
        let fresh = if is_at_rest { unless_missing(worktree.snapshot())? } else { None };
        let present = fresh.map_or_else(last_stored, Ok)?;

        let mut files = FileChange::between(&worktree, &commit_of(first)?, &present)?;
        let checkout = Checkout::find(&Git::new(&self.env), &spec.checkout).ok();
        // It fails for work that no merge brings along, such as a nested repository.
        let is_merged = is_at_rest
            && !files.is_empty()
            && !worktree.has_unmerged_work(&spec.base.parse()?, checkout.as_ref()).unwrap_or(true);
        // What the task took in from the person's branch is not its own work.
        let to_merge = checkout.filter(|_| !is_merged && !files.is_empty());
        if let Some((from, to)) = to_merge.and_then(|checkout| worktree.to_merge(&checkout, &present).ok()) {
            let changes = worktree.changes(&from, &to)?;
            let unmerged: HashSet<_> = changes.iter().map(|it| it.path.display().to_string()).collect();
            if files.iter().any(|file| unmerged.contains(&file.path)) {
                files.retain(|file| unmerged.contains(&file.path));
            }
        }
        let has_changed_since_checks =
            match state.conversation.passed_checks.as_ref().and_then(|it| it.files.as_ref()) {
                Some(passed) => !worktree.changes(&commit_of(passed)?, &present)?.is_empty(),
                None => false,
            };
        Ok(Some(Work { files, is_merged, has_changed_since_checks }))
    }
}
