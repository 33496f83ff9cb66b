//! The data dir, and the ways to write in it that survive a crash.

use std::{
    ffi::OsString,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{Disk, DiskFile, FileKind, Open, Result, error::IoResult};

/// No write takes this long, so what is older in the scratch folder is from a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const DOOMED: &str = "removed-";

#[derive(Clone, Debug)]
pub struct DataDir<D> {
    pub disk: D,
    pub path: PathBuf,
}

impl<D: Disk> DataDir<D> {
    pub fn tasks(&self) -> PathBuf {
        self.path.join("tasks")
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
        self.scratch_path("new-")
    }

    fn scratch_path(&self, prefix: &str) -> Result<PathBuf> {
        let scratch = self.scratch();
        if self.stat(&scratch)?.is_none() {
            self.make_folder(&scratch)?;
        }
        Ok(scratch.join(format!("{prefix}{:016x}", self.disk.random())))
    }

    /// Takes `path` out of sight at one stroke, and returns where it is now. [`sweep`](Self::sweep) deletes it.
    pub fn doom(&self, path: &Path) -> Result<PathBuf> {
        let doomed = self.scratch_path(DOOMED)?;
        self.disk.rename(path, &doomed).doing("remove", path)?;
        Ok(doomed)
    }

    /// Deletes what is doomed or abandoned. What it cannot delete waits for the next sweep.
    pub fn sweep(&self) {
        let scratch = self.scratch();
        for name in self.disk.list(&scratch).unwrap_or_default() {
            let path = scratch.join(&name);
            if name.to_string_lossy().starts_with(DOOMED) {
                self.delete(&path);
            } else if let Ok(found) = self.disk.stat(&path)
                && self.disk.now().saturating_sub(found.changed) > ABANDONED_AFTER
                // Renamed first: if the clock misled us, its writer fails and shows no half of it.
                && let Ok(doomed) = self.doom(&path)
            {
                self.delete(&doomed);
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
        let draft = self.draft()?;
        let written = self.write_synced(&draft, bytes).and_then(|()| self.disk.rename(&draft, path));
        written.inspect_err(|_| self.delete(&draft)).doing("write", path)?;
        self.sync_folder(path.parent().unwrap_or(&self.path))
    }

    pub fn write_synced(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.write(path, bytes)?.sync()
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

/// The first `length` bytes, or as many as there are.
pub fn read_start(file: &impl DiskFile, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    let count = file.read_at(&mut bytes, 0)?;
    bytes.truncate(count);
    Ok(bytes)
}
