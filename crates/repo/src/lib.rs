//! Git worktrees and snapshots of their files, through the `git` program (2.38 or later).
//!
//! A [`Checkout`] is a person's own folder, which only [`Worktree::merge_into`] changes. A [`Worktree`]
//! belongs to one task. Its snapshots are commits that no branch holds: the first parent is the
//! worktree's `HEAD` at the time, the second is the snapshot before, and one private ref keeps them all.
//!
//! Every call blocks. One that was cut short by a crash is finished by making it again.

mod checkout;
mod diff;
mod error;
mod git;
mod merge;
mod objects;
mod scratch;
mod snapshot;
mod unfinished;
mod worktree;

pub use checkout::Checkout;
pub use diff::{Change, ChangeKind};
pub use error::{Error, Result};
pub use git::Git;
pub use merge::Merged;
pub use objects::{Commit, Identity};
pub use snapshot::Snapshot;
pub use worktree::Worktree;
