//! Gives a file new content, so that a crash leaves the old or the new.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Write},
    os::unix::fs::{FileExt, MetadataExt, fchown},
    path::{Path, PathBuf},
};

use basis_tasks_core::Digest;
use basis_tasks_sys::Draft;

use super::{refusal, without_waiting};

const MAX_LINKS: usize = 40;

/// Writes `content`, whose hash is `digest`, to the file that `path` leads to, and syncs it.
pub fn put(path: &Path, content: &[u8], digest: &Digest) -> io::Result<()> {
    let target = Target::of(path, digest)?;
    // A rename would replace even a file that we may not write.
    match without_waiting().write(true).open(&target.path) {
        Ok(file) => target.replace(&file, content),
        Err(error) if error.kind() == ErrorKind::NotFound => target.create(content),
        Err(error) => Err(error),
    }
}

/// Finishes a [`put`] that a crash may have cut short once the content was in place.
pub fn settle(path: &Path, digest: &Digest) -> io::Result<()> {
    let target = Target::of(path, digest)?;
    if let Ok(file) = super::open(&target.path) {
        let _ = file.sync_all();
    }
    let _ = fs::remove_file(&target.draft);
    sync_folder(&target.folder)
}

struct Target {
    path: PathBuf,
    folder: PathBuf,
    /// The same for each try of one change, so that a repeat clears away what a crash left.
    draft: PathBuf,
}

impl Target {
    fn of(path: &Path, digest: &Digest) -> io::Result<Self> {
        let mut path = path.to_owned();
        // By hand, since the last link may lead to a file that is yet to be made.
        for _ in 0..MAX_LINKS {
            let Ok(destination) = fs::read_link(&path) else { break };
            path.pop();
            path.push(destination);
        }
        let names_a_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), names_a_folder) else {
            return Err(refusal("the path names a folder, not a file"));
        };
        let unique = Digest::of([name.as_encoded_bytes(), digest.as_str().as_bytes()].concat());
        Ok(Self { draft: folder.join(format!(".{unique}.tmp")), folder: folder.to_owned(), path })
    }

    fn create(&self, content: &[u8]) -> io::Result<()> {
        let missing = self.folder.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(&self.folder)?;
        self.write_draft(content, None)?.rename_to(&self.path)?;
        self.folder.ancestors().take(missing + 1).try_for_each(sync_folder)
    }

    fn replace(&self, file: &File, content: &[u8]) -> io::Result<()> {
        let old = file.metadata()?;
        let drafted = self.write_draft(content, Some(&old));
        if old.nlink() > 1 && drafted.is_ok() {
            // A rename would part it from its other names. The draft has shown that there is room, and
            // keeps the content through a crash.
            return overwrite(file, content);
        }
        // It outlives a rename that fails, for the same reason.
        let mut kept = None;
        match drafted.and_then(|draft| kept.insert(draft).rename_to(&self.path)) {
            Ok(()) => sync_folder(&self.folder),
            // The file is ours to write but not to replace: its folder or owner forbids, or it is mounted.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ResourceBusy) => {
                overwrite(file, content)
            }
            Err(error) => Err(error),
        }
    }

    fn write_draft(&self, content: &[u8], like: Option<&Metadata>) -> io::Result<Draft<'_>> {
        let mut draft = Draft::create(&self.draft, if like.is_some() { 0o600 } else { 0o666 })?;
        draft.file.write_all(content)?;
        if let Some(old) = like {
            let made = draft.file.metadata()?;
            if (made.uid(), made.gid()) != (old.uid(), old.gid()) {
                fchown(&draft.file, Some(old.uid()), Some(old.gid()))?;
            }
            draft.file.set_permissions(old.permissions())?;
        }
        draft.file.sync_all().map(|()| draft)
    }
}

fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    file.write_all_at(content, 0)?;
    file.set_len(content.len() as u64)?;
    file.sync_all()
}

/// Some folders cannot be opened, and some file systems cannot sync one. Neither undoes the change.
fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder).map(|folder| folder.sync_all()) {
        Ok(Err(error)) if !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
