//! `--protect` as one of a task's checks at a merge.

use std::collections::BTreeSet;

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
