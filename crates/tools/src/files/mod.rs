//! The file tools. Each result and error is the text that the model is told.

mod edit;
mod read;
mod replace;

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use basis_tasks_core::{Digest, FileChange, Guard, MAX_RESULT_BYTES, ReadFile};
use rustix::fs::OFlags;

use crate::{Mask, Sandbox};

/// A file is changed in memory.
const MAX_CHANGED_BYTES: u64 = 64 << 20;

/// Reads and changes files for one task. Its methods block.
#[derive(Clone, Debug)]
pub struct Files {
    /// Where relative paths start.
    pub workdir: PathBuf,
    pub sandbox: Option<Sandbox>,
    pub mask: Mask,
}

impl Files {
    /// Some lines of a file, and the offset to go on from if there are more.
    pub fn read(&self, request: &ReadFile) -> Result<String, String> {
        self.on_file("read", &request.path, |path| read::page(open(path)?, request, &self.mask))
    }

    /// Works out what `change` would do, and changes nothing.
    pub fn prepare(&self, change: &FileChange) -> Result<Guard, String> {
        self.on_file(verb(change), change.path(), |path| {
            let before = content(path)?;
            let after = Digest::of(changed(before.as_deref(), change)?);
            Ok(Guard { before: before.map(Digest::of), after })
        })
    }

    /// Makes a prepared change, unless it is made already. It is safe to repeat after a crash.
    pub fn change(&self, change: &FileChange, guard: &Guard) -> Result<String, String> {
        self.on_file(verb(change), change.path(), |path| {
            let before = content(path)?;
            let found = before.as_ref().map(Digest::of);
            if found.as_ref() == Some(&guard.after) {
                replace::settle(path, &guard.after)
            } else if found == guard.before {
                replace::put(path, &changed(before.as_deref(), change)?, &guard.after)
            } else {
                Err(refusal(
                    "outcome unknown: the file was changed meanwhile, and is now neither as it was before \
                     this call nor as the call would leave it; read it again",
                ))
            }
        })?;
        Ok(self.mask.text(&match change {
            FileChange::Write { path, content } => {
                format!("Wrote {} bytes to {}.", content.len(), path.display())
            }
            FileChange::Edit { path, .. } => format!("Edited {}.", path.display()),
        }))
    }

    /// Runs `work` on the file at `path`, in the sandbox if there is one, and words its failure.
    fn on_file<T: Send>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(&Path) -> io::Result<T> + Send,
    ) -> Result<T, String> {
        let work = || work(&self.locate(path)?);
        let result = match &self.sandbox {
            Some(sandbox) => sandbox.for_files(work).unwrap_or_else(|error| Err(io::Error::other(error))),
            None => work(),
        };
        result.map_err(|error| {
            let is_denied = self.sandbox.is_some() && error.kind() == io::ErrorKind::PermissionDenied;
            let hint = if is_denied { "; this task runs in a sandbox" } else { "" };
            let mut shown = self.mask.text(&path.to_string_lossy());
            shown.truncate(shown.floor_char_boundary(MAX_RESULT_BYTES / 2));
            format!("Cannot {verb} {shown}: {error}{hint}.")
        })
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        if path.as_os_str().is_empty() {
            Err(refusal("the path is empty"))
        } else if path.starts_with("~") {
            Err(refusal("only the shell expands ~; give the full path"))
        } else if path.is_relative() && !self.workdir.is_dir() {
            Err(refusal(format!("the working directory {} is missing", self.workdir.display())))
        } else {
            Ok(self.workdir.join(path))
        }
    }
}

fn verb(change: &FileChange) -> &'static str {
    match change {
        FileChange::Write { .. } => "write",
        FileChange::Edit { .. } => "edit",
    }
}

fn changed(before: Option<&[u8]>, change: &FileChange) -> io::Result<Vec<u8>> {
    match (change, before) {
        (FileChange::Write { content, .. }, _) => Ok(content.clone().into_bytes()),
        (FileChange::Edit { old, new, .. }, Some(before)) => edit::apply(before, old, new),
        (FileChange::Edit { .. }, None) => Err(refusal("there is no such file; write_file makes one")),
    }
}

/// The whole of a file, or `None` if there is none.
fn content(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = match open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let mut bytes = Vec::new();
    if file.metadata()?.len() > MAX_CHANGED_BYTES
        || file.take(MAX_CHANGED_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_CHANGED_BYTES
    {
        return Err(refusal(format!("it is larger than {} MiB; use the shell", MAX_CHANGED_BYTES >> 20)));
    }
    Ok(Some(bytes))
}

/// Opens a regular file for reading, and never waits.
fn open(path: &Path) -> io::Result<File> {
    let check = |found: fs::Metadata| match found.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(refusal("it is a folder; list it with the shell")),
        _ => Err(refusal("it is a pipe, socket or device, not a regular file")),
    };
    // Before, since opening a device can have effects; after, since the path can change in between.
    check(fs::metadata(path)?)?;
    let file = without_waiting().read(true).open(path)?;
    check(file.metadata()?)?;
    Ok(file)
}

fn without_waiting() -> fs::OpenOptions {
    let mut options = File::options();
    options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed());
    options
}

fn refusal(cause: impl Into<String>) -> io::Error {
    io::Error::other(cause.into())
}
