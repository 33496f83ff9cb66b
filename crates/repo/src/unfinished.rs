//! A merge, rebase or cherry-pick that is under way in a worktree.

use std::fs;

use crate::error::removed;
use crate::worktree::Open;
use crate::{Commit, Result};

/// What git keeps while an operation is under way, and the operation's name.
const MARKS: [(&str, &str); 6] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("REVERT_HEAD", "revert"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("sequencer", "cherry-pick"),
];
const OTHER_LEFTOVERS: [&str; 3] = ["MERGE_MSG", "MERGE_MODE", "HEAD.lock"];

impl Open<'_> {
    pub fn unfinished_operation(&self) -> Option<&'static str> {
        MARKS.iter().find(|(mark, _)| self.records.join(mark).exists()).map(|(_, operation)| *operation)
    }

    /// During a rebase `HEAD` lacks the commits that are yet to be applied. This has them all.
    pub fn head_before_rebase(&self) -> Option<Commit> {
        let read = |folder| fs::read_to_string(self.records.join(folder).join("orig-head")).ok();
        read("rebase-merge").or_else(|| read("rebase-apply"))?.trim().parse().ok()
    }

    pub fn forget_unfinished_operation(&self) -> Result<()> {
        let names = MARKS.iter().map(|(mark, _)| *mark).chain(OTHER_LEFTOVERS);
        names.map(|name| self.records.join(name)).try_for_each(|path| {
            removed(&path, if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) })
        })
    }
}
