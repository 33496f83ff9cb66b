//! Git worktrees and snapshots of their files, through the `git` program (2.38 or later).
//!
//! A [`Checkout`] is a person's own folder, which only [`Merge::land`] changes. A [`Worktree`]
//! belongs to one task. Its snapshots are commits that no branch holds: the first parent is the
//! worktree's `HEAD` at the time, the second is the snapshot before, and their objects are kept in a store
//! beside the worktree until [`Worktree::publish`] copies some into the person's repository.
//!
//! Every call blocks. One that was cut short by a crash is finished by making it again.

mod checkout;
mod confinement;
mod error;
mod files;
mod git;
mod index;
mod inherit;
mod isolated;
mod landings;
mod merge;
mod refs;
mod restore;
mod snapshot;
mod store;
mod submodules;
mod target;
mod work;
mod worktree;

pub use checkout::Checkout;
pub use error::{Error, Result};
pub use git::{Commit, Git, Identity};
pub use inherit::{Source, Start};
pub use merge::{Commits, Hooks, Merge, Merged, Runner, Style, reset_trial};
pub use snapshot::{Change, ChangeKind, Snapshot};
pub use target::Target;
pub use work::Work;
pub use worktree::Worktree;
