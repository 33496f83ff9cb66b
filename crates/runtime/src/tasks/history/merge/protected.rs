//! `--protect` as one of a task's checks at a merge.

use std::{collections::BTreeSet, path::Path};

use basis_tasks_core::{State, protect};
use basis_tasks_repo::{Merge, Work, Worktree};

use crate::{
    Error, Result,
    tasks::history::files::{commit_of, spec_of},
};

/// The refusal, if the merge would bring a change of the task's to a file that it protects. What the task
/// started with, or has taken from the branch since, is not its change.
pub(super) fn refusal(
    state: &State,
    worktree: &Worktree,
    work: &Work,
    merge: &Merge<'_>,
) -> Result<Option<Error>> {
    let (globs, root) = (state.protected(), &spec_of(state)?.root);
    let landing: BTreeSet<_> = merge.changes.iter().map(|change| &change.path).collect();
    let mut files = BTreeSet::new();
    for (pattern, glob) in &globs.included {
        let Some(start) = state.protected_since(pattern) else { continue };
        for change in worktree.changes(&commit_of(start)?, work.tip())? {
            let path = root.join(&change.path);
            if landing.contains(&change.path)
                && glob.matches(&state.settings.workdir, &path)
                && !globs.excludes(&path)
            {
                files.insert(change.path.display().to_string());
            }
        }
    }
    Ok((!files.is_empty()).then(|| {
        Error::refused(format!("the work changes protected files: {}", protect::some_of(files)))
            .with_hint("--resolve hands this to the task, and --force lands the work in spite of it")
    }))
}

/// The same for the tasks that it came after, whose changes are those that land and are not its own.
pub(super) fn inherited_refusal(
    state: &State,
    sources: &[State],
    worktree: &Worktree,
    work: &Work,
    merge: &Merge<'_>,
) -> Result<Option<Error>> {
    let protecting: Vec<_> = sources.iter().filter(|source| !source.settings.protect.is_empty()).collect();
    let start = state.lifecycle.history.first_files.as_ref().filter(|_| !protecting.is_empty());
    let Some(start) = start else { return Ok(None) };
    let own = worktree.changes(&commit_of(start)?, work.tip())?;
    let own: BTreeSet<_> = own.iter().map(|change| &change.path).collect();
    for source in protecting {
        let (task, globs, root) = (&source.task.id, source.protected(), &spec_of(source)?.root);
        let is_protected = |path: &Path| {
            !globs.excludes(path)
                && globs.included.iter().any(|(_, glob)| glob.matches(&source.settings.workdir, path))
        };
        let files: BTreeSet<_> = (merge.changes.iter().map(|change| &change.path))
            .filter(|path| !own.contains(path) && is_protected(&root.join(path)))
            .map(|path| path.display().to_string())
            .collect();
        if !files.is_empty() {
            let files = protect::some_of(files);
            let error =
                Error::refused(format!("it brings changes to files that task {task} protects: {files}"));
            return Ok(Some(
                error.with_hint("merge the tasks before it first; --force lands it all the same"),
            ));
        }
    }
    Ok(None)
}
