//! Tests against the real `git` program, each in a repository of its own.

mod fixture;
mod merge;
mod snapshot;
mod worktree;
