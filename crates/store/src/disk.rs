//! The narrow way to the disk, the clock and chance, so that a simulator can stand in for them.

use std::{ffi::OsString, io, path::Path, time::Duration};

use basis_tasks_core::Record;
pub use basis_tasks_sys::Writers;

use crate::{Audience, Flaw, Subscription};

/// A POSIX file system. A write is durable once its file is synced, and a new, renamed or removed name
/// once its folder is. Errors are told apart by their [`io::ErrorKind`].
pub trait Disk: Clone + Send + Sync + 'static {
    type File: DiskFile;

    fn open(&self, path: &Path, mode: Open) -> io::Result<Self::File>;

    /// Does not follow a link.
    fn stat(&self, path: &Path) -> io::Result<Stat>;

    /// The names in a folder, in any order.
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;

    /// Makes one owner-only folder.
    fn make_folder(&self, path: &Path) -> io::Result<()>;

    /// Takes away what group and others may do with a folder.
    fn make_private(&self, folder: &Path) -> io::Result<()>;

    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// Syncs all files at one go, if there is a way, and says whether it did.
    fn sync_everything(&self, _near: &Path) -> bool {
        false
    }

    /// Replaces `to`, unless that is a folder with something in it.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Fails with `AlreadyExists` if `to` does.
    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove_file(&self, path: &Path) -> io::Result<()>;

    fn remove_tree(&self, folder: &Path) -> io::Result<()>;

    /// The wall clock, as time since 1970. It may jump.
    fn now(&self) -> Duration;

    fn random(&self) -> u64;

    fn sleep(&self, time: Duration);

    /// A subscription that [`notify`](Self::notify) with the same arguments reaches, from any process.
    fn listen(&self, folder: &Path, audience: Audience) -> io::Result<Subscription>;

    fn notify(&self, folder: &Path, audience: Audience);
}

/// An open file. Dropping it frees its lock. No child process inherits it.
pub trait DiskFile: Send + 'static {
    fn stat(&self) -> io::Result<Stat>;

    /// Fills `buffer`, or as much of it as the file has.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Writes all of `bytes`. A failure may leave some of them written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    fn truncate(&self, length: u64) -> io::Result<()>;

    /// After a failure, the unsynced bytes may still be read back, though no later sync saves them.
    fn sync(&self) -> io::Result<()>;

    /// Has reads from `offset` on show what the disk holds. Called right after a sync.
    fn forget_cache(&self, offset: u64);

    /// The record in a line of this file whose checksum matches. A simulator may remember it.
    #[doc(hidden)]
    fn decode(&self, line: &mut [u8]) -> Result<Record, Flaw> {
        crate::log::decode(line)
    }

    /// Takes the file's lock without waiting, and says whether it did.
    fn try_lock(&mut self, lock: Lock) -> io::Result<bool>;

    /// Asked only of a file opened with [`Open::Foreign`].
    fn writers(&self) -> Writers;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Read,
    /// Reads a file that anyone may have put there: it follows no link, and waits for no pipe.
    Foreign,
    /// Reads and writes a file that exists.
    Update,
    /// Like `Update`, but makes an owner-only file if there is none.
    Create,
    /// Like `Create`, and empties the file.
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub kind: FileKind,
    pub length: u64,
    /// Tells files apart across renames: the inode number.
    pub identity: u64,
    /// The modification time, which the file's owner can set.
    pub modified: Duration,
    /// When the file last changed in any way, by the clock of [`Disk::now`].
    pub changed: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
    Link,
    /// A pipe, socket or device.
    Special,
}
