//! Small file operations, for folders in which a task may have left anything.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use basis_tasks_sys::Draft;

use crate::error::removed;
use crate::{Error, Result};

/// The most that is read of one of git's text files: the packed refs of the largest repositories fit.
const MAX_TEXT_BYTES: u64 = 128 << 20;

/// The text of a regular file.
pub(crate) fn read_text(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Replaces `path` in one step, and makes its folder if need be.
pub(crate) fn replace(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace_with(path, |file| file.write_all(contents.as_ref()))
}

fn replace_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    // Git skips a name that ends like this when it lists refs.
    let draft = path.with_added_extension("basis-tasks.lock");
    remove_entry(&draft)?;
    path.parent().map_or(Ok(()), make_folder)?;
    let mut draft = Draft::create(&draft, 0o666).map_err(Error::io(path))?;
    fill(&mut draft.file).and_then(|()| draft.rename_to(path)).map_err(Error::io(path))
}

pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::io(folder))
}

/// Makes a symbolic link, unless something has that name.
pub(crate) fn ensure_link(target: &Path, link: &Path) -> Result<()> {
    match std::os::unix::fs::symlink(target, link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(Error::io(link)(error)),
        _ => Ok(()),
    }
}

/// A folder, and not a link to one.
pub(crate) fn is_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|entry| entry.is_dir())
}

/// All below `top` that is not a folder, as paths from there. It follows no link.
pub(crate) fn files_below(top: &Path) -> Vec<PathBuf> {
    let (mut folders, mut files) = (Vec::from_iter(is_folder(top).then(PathBuf::new)), Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(top.join(&folder)).into_iter().flatten().flatten() {
            let list =
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) { &mut folders } else { &mut files };
            list.push(folder.join(entry.file_name()));
        }
    }
    files
}

/// Gives `to` a hard link to each regular file in `names` below `from`, or a copy where there can be none.
pub(crate) fn link_files(from: &Path, to: &Path, names: &[PathBuf]) -> Result<()> {
    for name in names {
        let (source, link) = (from.join(name), to.join(name));
        link.parent().map_or(Ok(()), make_folder)?;
        match fs::hard_link(&source, &link) {
            Ok(()) if fs::symlink_metadata(&link).is_ok_and(|entry| entry.is_file()) => {}
            Ok(()) => remove_entry(&link)?,
            Err(error) if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound) => {}
            Err(_) => copy_file(&source, &link)?,
        }
    }
    Ok(())
}

/// Copies a regular file, and passes over anything else. An index needs its time, to tell which entries to trust.
pub(crate) fn copy_file(from: &Path, to: &Path) -> Result<()> {
    let Some(entry) = fs::symlink_metadata(from).ok().filter(fs::Metadata::is_file) else { return Ok(()) };
    replace_with(to, |file| {
        io::copy(&mut File::open(from)?, file)?;
        file.set_modified(entry.modified()?)
    })
}

/// Removes a file, a link or a folder, if there is one.
pub(crate) fn remove_entry(path: &Path) -> Result<()> {
    if is_folder(path) { remove_folder(path) } else { removed(path, fs::remove_file(path)) }
}

pub(crate) fn remove_folder(folder: &Path) -> Result<()> {
    removed(folder, basis_tasks_sys::remove_tree(folder))
}
