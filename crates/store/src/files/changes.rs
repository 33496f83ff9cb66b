//! Which tasks may have changed since the index of tasks last read them: an empty file for each.
//!
//! Nothing here is synced. The index checks every task again after a reboot.

use std::{
    io,
    path::{Path, PathBuf},
};

use basis_tasks_core::TaskId;

use super::Folder;
use crate::{Disk, Open, RealDisk};

pub const INDEX: &str = "index";
const CHANGED: &str = "changed";
/// While this file is there, no change has gone unnoted. Without it none is noted.
const COMPLETE: &str = "complete";

/// Call it on taking the task's lock, and after any change that needs no lock.
pub fn note(folder: &Folder<impl Disk>) {
    let (disk, changed) = (folder.disk(), folder.data.path.join(INDEX).join(CHANGED));
    let complete = changed.join(COMPLETE);
    if disk.stat(&complete).is_ok() && disk.open(&changed.join(folder.id.as_str()), Open::Create).is_err() {
        // This needs neither room nor a descriptor.
        let _ = disk.remove_file(&complete);
    }
}

/// The index's side of the notes.
#[derive(Clone, Debug)]
pub struct ChangedTasks(PathBuf);

impl ChangedTasks {
    pub fn new(index: &Path) -> Self {
        Self(index.join(CHANGED))
    }

    /// `None` if changes have gone unnoted.
    pub fn list(&self) -> Option<Vec<TaskId>> {
        let names = RealDisk.list(&self.0).ok()?;
        let ids = names.iter().filter_map(|name| name.to_str()?.parse().ok());
        names.iter().any(|name| name == COMPLETE).then(|| ids.collect())
    }

    /// Has changes noted from now on.
    pub fn start(&self) -> io::Result<()> {
        // If the folder cannot be made, neither can the file.
        let _ = RealDisk.make_folder(&self.0);
        RealDisk.open(&self.0.join(COMPLETE), Open::Create).map(drop)
    }

    /// A note that stays only has its task read again.
    pub fn clear(&self, id: &TaskId) {
        let _ = RealDisk.remove_file(&self.0.join(id.as_str()));
    }
}
