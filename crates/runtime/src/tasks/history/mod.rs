//! Checkpoints, worktrees, forks and rewinds.
//!
//! A verb writes its record first, and an agent then brings the files in line. So the record is the one
//! step at which the old state becomes the new, and a crash on either side of it loses nothing.

mod files;
mod merge;
mod reach;
mod read;
mod start;
mod timeline;
mod travel;
mod work;

pub use files::worktree_for;
pub(crate) use files::{keep_to_worktree, perform};
pub use merge::{MergeOptions, MergeProgress, Merged};
pub use read::{Diff, FileChange, Transcript};
pub use timeline::Entries;
pub use travel::Rewound;
pub use work::Work;

use crate::{Error, ErrorKind};

impl From<basis_tasks_core::HistoryRefusal> for Error {
    fn from(refusal: basis_tasks_core::HistoryRefusal) -> Self {
        Self::refused(refusal)
    }
}

impl From<basis_tasks_core::ReplayError> for Error {
    fn from(error: basis_tasks_core::ReplayError) -> Self {
        Self::new(ErrorKind::Damaged, &error).with_source(error)
    }
}

impl From<basis_tasks_repo::Error> for Error {
    fn from(error: basis_tasks_repo::Error) -> Self {
        use basis_tasks_repo::Error::{Failed, Io};
        let kind =
            if matches!(error, Failed { .. } | Io { .. }) { ErrorKind::System } else { ErrorKind::Refused };
        Self::new(kind, &error).with_hint(error.hint()).with_source(error)
    }
}
