use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::error::removed;
use crate::git::Call;
use crate::worktree::Open;
use crate::{Error, Result};

/// An index under construction. It takes the place of a real one in a single rename, or is dropped.
pub(crate) struct ScratchIndex<'a> {
    open: &'a Open<'a>,
    path: PathBuf,
}

impl<'a> ScratchIndex<'a> {
    /// Starts as the private index, or empty where there is none.
    pub fn new(open: &'a Open<'a>) -> Result<Self> {
        let path = open.records.join("basis-tasks-scratch");
        for leftover in [&path, &path.with_extension("lock")] {
            removed(leftover, fs::remove_file(leftover))?;
        }
        let source = open.private_index();
        // Git never writes an index in place, so a link is as good as a copy.
        if source.exists() && fs::hard_link(&source, &path).is_err() {
            copy_with_time(&source, &path).map_err(Error::io(&path))?;
        }
        Ok(Self { open, path })
    }

    pub fn call(&self, args: &[&str]) -> Call {
        self.open.call(args).env("GIT_INDEX_FILE", &self.path)
    }

    /// Forgets all entries: the way out of an index that a power cut has damaged.
    pub fn clear(&self) -> Result<()> {
        removed(&self.path, fs::remove_file(&self.path))
    }

    pub fn install_as(self, index: &Path) -> Result<()> {
        fs::rename(&self.path, index).map_err(Error::io(index))
    }
}

/// Git compares the index's own time with its entries to see which of them it can trust.
fn copy_with_time(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::copy(from, to)?;
    File::options().write(true).open(to)?.set_modified(fs::metadata(from)?.modified()?)
}
