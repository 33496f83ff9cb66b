//! Checkpoints, worktrees, and going back in time.
//!
//! A checkpoint is the number of a record, and costs no record of its own: [`apply`](crate::apply) notes one
//! when the conversation reaches a resting point and the worktree, if there is one, has been snapshotted.
//! A [`Timeline`] finds them all by replaying the log, and plans the records that return to one.

pub(crate) mod apply;
mod edit;
mod event;
pub(crate) mod next;
mod state;
#[cfg(test)]
mod tests;
mod timeline;
mod travel;

pub use edit::*;
pub use event::*;
pub use state::*;
pub use timeline::*;
pub use travel::*;
