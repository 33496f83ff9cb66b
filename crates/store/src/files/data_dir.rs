//! The data dir, and the ways to write in it that survive a crash.

use std::{
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use basis_tasks_core::TaskId;

use super::folder::{LOCK, LOG, STAGING};
use crate::{Disk, DiskFile, FileKind, Open, RealDisk, Result, error::IoResult};

/// No write takes this long, so what is older in the scratch folder is from a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const DRAFT: &str = "new-";
const TRASH: &str = "removed-";

#[derive(Clone, Debug)]
pub struct DataDir<D> {
    pub disk: D,
    pub path: PathBuf,
}

impl<D: Disk> DataDir<D> {
    pub fn tasks(&self) -> PathBuf {
        self.path.join("tasks")
    }

    /// In order.
    pub fn task_ids(&self) -> Result<Vec<TaskId>> {
        let names = self.list(&self.tasks())?;
        let mut ids: Vec<TaskId> = names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub fn names(&self) -> PathBuf {
        self.path.join("names")
    }

    /// Where files and tasks are put together before a rename shows them, and taken apart after one.
    fn scratch(&self) -> PathBuf {
        self.path.join("scratch")
    }

    /// The scratch folder is made last, so it proves that the rest is durable.
    pub fn prepare(&self) -> Result<()> {
        if self.stat(&self.scratch())?.is_some() && self.stat(&self.tasks())?.is_some() {
            self.sweep();
            return Ok(());
        }
        self.make_with_parents(&self.path)?;
        // A folder with other things in it is not ours to close. Ours inside it are private anyway.
        if self.list(&self.path)?.is_empty()
            && let Err(error) = self.disk.make_private(&self.path)
        {
            tracing::warn!(%error, "the data dir cannot be closed to other users");
        }
        self.make_folder(&self.names())?;
        self.make_folder(&self.tasks())?;
        self.sync_folder(&self.path)?;
        self.make_folder(&self.scratch())
    }

    fn make_with_parents(&self, path: &Path) -> Result<()> {
        let Some(parent) = path.parent().filter(|parent| !parent.as_os_str().is_empty()) else {
            return self.make_folder(path);
        };
        if self.stat(parent)?.is_none() {
            self.make_with_parents(parent)?;
        }
        self.make_folder(path)?;
        match self.disk.sync_folder(parent) {
            // We may enter it but not read it.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            result => result.doing("sync", parent),
        }
    }

    /// An unused path in the scratch folder.
    pub fn draft(&self) -> Result<PathBuf> {
        self.scratch_path(DRAFT)
    }

    fn scratch_path(&self, prefix: &str) -> Result<PathBuf> {
        let scratch = self.scratch();
        if self.stat(&scratch)?.is_none() {
            self.make_folder(&scratch)?;
        }
        Ok(scratch.join(format!("{prefix}{:016x}", self.disk.random())))
    }

    /// Takes `path` out of sight at one stroke, and returns where it is now. [`sweep`](Self::sweep) deletes it.
    pub fn move_to_trash(&self, path: &Path) -> Result<PathBuf> {
        let trash = self.scratch_path(TRASH)?;
        self.disk.rename(path, &trash).doing("remove", path)?;
        Ok(trash)
    }

    /// Deletes trash and abandoned drafts. What it cannot delete waits for the next sweep.
    pub fn sweep(&self) {
        let scratch = self.scratch();
        for name in self.disk.list(&scratch).unwrap_or_default() {
            let path = scratch.join(&name);
            if is_scratch_name(&name, TRASH) {
                self.delete(&path);
            } else if is_scratch_name(&name, DRAFT)
                && let Ok(found) = self.disk.stat(&path)
                && self.disk.now().saturating_sub(found.changed) > ABANDONED_AFTER
                // Renamed first: if the clock misled us, its writer fails and shows no half of it.
                && let Ok(trash) = self.move_to_trash(&path)
            {
                self.delete(&trash);
            }
        }
    }

    /// Sweeps, and deletes the tasks that a removal on a full disk had renamed to `tasks/.<id>`.
    pub fn finish_removals(&self) {
        self.sweep();
        for name in self.disk.list(&self.tasks()).unwrap_or_default() {
            let id = name.to_str().and_then(|name| name.strip_prefix('.'));
            let path = self.tasks().join(&name);
            let has = |file| self.disk.stat(&path.join(file)).is_ok();
            if id.is_some_and(|id| id.parse::<TaskId>().is_ok()) && [LOG, LOCK, STAGING].into_iter().any(has)
            {
                self.delete(&path);
            }
        }
    }

    /// For what is worth nothing: a failure only costs space.
    pub fn delete(&self, path: &Path) {
        let result = self.disk.stat(path).and_then(|found| match found.kind {
            FileKind::Folder => self.disk.remove_tree(path),
            _ => self.disk.remove_file(path),
        });
        if let Err(error) = result.if_found() {
            tracing::debug!(%error, path = %path.display(), "not deleted");
        }
    }

    /// Writes or replaces a file, whole and durably.
    pub fn put(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        put(&self.disk, &self.draft()?, path, D::rename, bytes).doing("write", path)
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<D::File> {
        let file = self.disk.open(path, Open::Replace)?;
        file.write_at(bytes, 0)?;
        Ok(file)
    }

    /// All of one of our own files.
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.disk.open(path, Open::Read)?;
        read_start(&file, file.stat()?.length)
    }

    pub fn stat(&self, path: &Path) -> Result<Option<crate::Stat>> {
        self.disk.stat(path).if_found().doing("look at", path)
    }

    /// A missing folder is an empty one.
    pub fn list(&self, folder: &Path) -> Result<Vec<OsString>> {
        Ok(self.disk.list(folder).if_found().doing("list", folder)?.unwrap_or_default())
    }

    /// It may be there already.
    pub fn make_folder(&self, path: &Path) -> Result<()> {
        match self.disk.make_folder(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result.doing("make the folder", path),
        }
    }

    pub fn sync_folder(&self, folder: &Path) -> Result<()> {
        self.disk.sync_folder(folder).doing("sync", folder)
    }
}

/// Whether we gave this name. A folder that was made the data dir by mistake may have its own `scratch/`.
fn is_scratch_name(name: &OsStr, prefix: &str) -> bool {
    let digits = name.as_encoded_bytes().strip_prefix(prefix.as_bytes());
    digits.is_some_and(|digits| digits.len() == 16 && digits.iter().all(u8::is_ascii_hexdigit))
}

/// Writes or replaces a file, whole and durably. Only one process at a time may do so in a folder.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A fixed name, so that the next write clears away what a crash left.
    let draft = path.with_file_name(".new");
    // Made here for its mode, which follows the umask. The store's own files are owner-only.
    std::fs::File::create(&draft)?;
    put(&RealDisk, &draft, path, RealDisk::rename, bytes)
}

/// [`Disk::rename`], or [`Disk::rename_new`] to keep a file that is there.
type Rename<D> = fn(&D, &Path, &Path) -> io::Result<()>;

/// The store's atomic write: `fill` writes `draft`, which then becomes `path` or is removed. Nothing is synced.
///
/// It is [`basis_tasks_sys::Draft`] over a [`Disk`], so that the simulator can crash each step.
pub fn replace<D: Disk, T>(
    disk: &D,
    draft: &Path,
    path: &Path,
    rename: Rename<D>,
    fill: impl FnOnce(D::File) -> io::Result<T>,
) -> io::Result<T> {
    let filled = disk.open(draft, Open::Replace).and_then(fill);
    filled.and_then(|it| rename(disk, draft, path).map(|()| it)).inspect_err(|_| _ = disk.remove_file(draft))
}

/// As [`replace`], and durable.
pub fn put<D: Disk>(disk: &D, draft: &Path, path: &Path, rename: Rename<D>, bytes: &[u8]) -> io::Result<()> {
    replace(disk, draft, path, rename, |file| file.write_at(bytes, 0).and_then(|()| file.sync()))?;
    disk.sync_folder(path.parent().unwrap_or(path))
}

/// The first `length` bytes, or as many as there are.
pub fn read_start(file: &impl DiskFile, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    let count = file.read_at(&mut bytes, 0)?;
    bytes.truncate(count);
    Ok(bytes)
}
