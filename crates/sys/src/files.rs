//! File calls that the standard library lacks, or that not every Unix or file system has.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// A temporary file that replaces another in one step, or is removed. Syncing is left to the caller.
#[derive(Debug)]
pub struct Draft<'a> {
    pub file: File,
    /// `None` once it is renamed.
    path: Option<&'a Path>,
}

impl<'a> Draft<'a> {
    /// Removes what a crash left at `path`, and follows no link there. The umask applies to `mode`.
    pub fn create(path: &'a Path, mode: u32) -> io::Result<Self> {
        let _ = fs::remove_file(path);
        let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        Ok(Self { file, path: Some(path) })
    }

    pub fn rename_to(&mut self, to: &Path) -> io::Result<()> {
        fs::rename(self.path.ok_or(io::ErrorKind::NotFound)?, to).inspect(|()| self.path = None)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = self.path.map(fs::remove_file);
    }
}

/// Renames, but fails with `AlreadyExists` if `to` does. Where the system cannot promise that, it
/// looks first.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_vendor = "apple"))]
    {
        use rustix::{
            fs::{CWD, RenameFlags},
            io::Errno,
        };
        match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            result => return Ok(result?),
        }
    }
    if fs::symlink_metadata(to).is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    fs::rename(from, to)
}

/// Makes a named pipe for its owner alone.
pub fn make_fifo(path: &Path) -> io::Result<()> {
    crate::raw::make_fifo(path)
}

/// Syncs every file of the file system that `folder` is on, and says whether it did. Only Linux can.
pub fn sync_file_system(folder: &Path) -> bool {
    #[cfg(target_os = "linux")]
    return File::open(folder).is_ok_and(|folder| rustix::fs::syncfs(folder).is_ok());
    #[cfg(not(target_os = "linux"))]
    return {
        let _ = folder;
        false
    };
}

/// Starts writing the file out from `offset` on, and drops what of that is clean from the page cache.
/// It is advice, which only Linux takes.
pub fn forget_cache(file: &File, offset: u64) {
    #[cfg(target_os = "linux")]
    {
        // A page that the range only partly covers would stay. None is larger than this.
        const PAGE: u64 = 2 << 20;
        let _ = rustix::fs::fadvise(file, offset - offset % PAGE, None, rustix::fs::Advice::DontNeed);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, offset);
}

/// Removes a folder with all that is in it, and follows no link. Unlike [`fs::remove_dir_all`] it also
/// removes the read-only folders that build tools leave, as Go's module cache does.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    match fs::remove_dir_all(top) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        result => return result,
    }
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        if fs::symlink_metadata(&folder).is_ok_and(|entry| entry.is_dir())
            && fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).is_ok()
        {
            folders.extend(fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    fs::remove_dir_all(top)
}
