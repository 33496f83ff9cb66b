//! The file tools. Each result and error is the text that the model is told.

mod edit;
mod losses;
mod read;
mod replace;
mod text;

pub use read::as_image;

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use basis_tasks_core::{
    AccessKind, Digest, Extent, FileAccess, FileChange, Guard, IdlePeriods, Image, MAX_RESULT_BYTES,
    ReadFile, SeenFiles,
};
use rustix::fs::OFlags;

use self::{edit::Edit, text::TextFile};
use crate::{Mask, Sandbox};

/// A file is changed in memory.
const MAX_CHANGED_BYTES: u64 = 64 << 20;
const NOT_TEXT: &str = "it is binary, UTF-32, or UTF-16 without a byte order mark; use the shell";
/// Of one page. Copying any one of them is refused, so more would add little.
const MAX_PLACEHOLDER_LINES: usize = 16;

/// Reads and changes files for one task. Its methods block.
#[derive(Clone, Debug)]
pub struct Files {
    /// Where relative paths start.
    pub workdir: PathBuf,
    pub sandbox: Option<Sandbox>,
    pub mask: Mask,
    pub seen: SeenFiles,
    pub idle_periods: IdlePeriods,
    /// Where a file is copied before a model that has not read it replaces it.
    pub backups: PathBuf,
}

/// What a file tool gives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileResult {
    pub text: String,
    pub image: Option<Image>,
    pub access: Option<FileAccess>,
}

impl Files {
    /// An image, or some lines of a file and the offset to go on from if there are more.
    pub fn read(&self, request: &ReadFile) -> Result<FileResult, String> {
        self.on_file("read", &request.path, |path| {
            let mut file = open(path)?;
            // The hash must be of the very bytes that are shown. A file too large to change needs none.
            let is_huge = file.metadata()?.len() > MAX_CHANGED_BYTES;
            let (mut bytes, limit) = (Vec::new(), if is_huge { 0 } else { MAX_CHANGED_BYTES });
            file.by_ref().take(limit).read_to_end(&mut bytes)?;
            if let Some(image) = as_image(&bytes)? {
                let text = format!(
                    "[{} is an {} of {} bytes]",
                    self.shown(&request.path),
                    image.media_type,
                    bytes.len()
                );
                return Ok(FileResult { text, image: Some(image), access: None });
            }
            let read::Lines { text, first, next } = read::page(bytes.chain(file), request, &self.mask)?;
            let is_exact = str::from_utf8(&bytes).is_ok() && !self.mask.is_in(&bytes);
            let lines = text.lines().map(str::trim).filter(|line| !is_exact && losses::has_placeholder(line));
            let placeholder_lines = lines.take(MAX_PLACEHOLDER_LINES).map(Digest::of).collect();
            let kind = AccessKind::Read { first, next, placeholder_lines };
            let access =
                (!is_huge).then(|| FileAccess { path: self.key(path), digest: Digest::of(&bytes), kind });
            Ok(FileResult { text, image: None, access })
        })
    }

    /// Works out what `change` would do, and refuses one that would lose something. It changes nothing.
    pub fn prepare(&self, change: &FileChange) -> Result<Guard, String> {
        self.on_file(verb(change), change.path(), |path| {
            let before = content(path)?;
            let after = Digest::of(self.changed(before.as_deref(), change)?);
            let guard = Guard { before: before.as_ref().map(Digest::of), after };
            if guard.before.as_ref() != Some(&guard.after) {
                self.check_losses(change, path, before.as_deref())?;
            }
            Ok(guard)
        })
    }

    /// Makes a prepared change, unless it is made already. It is safe to repeat after a crash.
    pub fn change(&self, change: &FileChange, guard: &Guard) -> Result<FileResult, String> {
        self.on_file(verb(change), change.path(), |path| {
            let (before, key) = (content(path)?, self.key(path));
            let (found, backup) = (before.as_ref().map(Digest::of), self.backup(change, &key, guard));
            if found.as_ref() == Some(&guard.after) {
                replace::settle(path, &guard.after)?;
            } else if found == guard.before {
                if let (Some(backup), Some(before), Some(digest)) = (&backup, &before, &found) {
                    replace::put(backup, before, digest)?;
                }
                replace::put(path, &self.changed(before.as_deref(), change)?, &guard.after)?;
            } else {
                return Err(refusal(
                    "outcome unknown: the file was changed meanwhile, and is now neither as it was before \
                     this call nor as the call would leave it; read it again",
                ));
            }
            let text = self.report(change, guard, backup.as_deref());
            let kind = match (change, guard.before.clone()) {
                (FileChange::Edit { .. }, Some(before)) => AccessKind::Edit { before },
                _ => AccessKind::Write,
            };
            Ok(FileResult {
                text,
                image: None,
                access: Some(FileAccess { path: key, digest: guard.after.clone(), kind }),
            })
        })
    }

    /// Runs `work` with no more access to files than the tools have.
    pub fn confined<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        match &self.sandbox {
            Some(sandbox) => sandbox.for_files(work).map_err(io::Error::other),
            None => Ok(work()),
        }
    }

    /// Where `path` leads from the working directory, with links resolved as far as it exists.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let path = self.workdir.join(path);
        let resolved = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
        // Joining nothing adds a slash.
        path.ancestors().find_map(resolved).as_ref().unwrap_or(&path).components().collect()
    }

    /// The one name that a file has in [`SeenFiles`], however a call spells it.
    fn key(&self, path: &Path) -> String {
        let path = self.resolve(path);
        path.strip_prefix(self.resolve(Path::new(""))).unwrap_or(&path).to_string_lossy().into_owned()
    }

    fn changed(&self, before: Option<&[u8]>, change: &FileChange) -> io::Result<Vec<u8>> {
        match (change, before.map(TextFile::decode).transpose()?) {
            (FileChange::Write { content, .. }, None) => Ok(content.clone().into_bytes()),
            (FileChange::Write { content, .. }, Some(file)) => Ok(file.rewrite(content)),
            (FileChange::Edit { old, new, replace_all, .. }, Some(file)) => {
                Ok(file.encode(Edit { old, new, replace_all: *replace_all }.apply(&file.body, &self.mask)?))
            }
            (FileChange::Edit { .. }, None) => Err(refusal("there is no such file; write_file makes one")),
        }
    }

    /// Where to keep what `change` replaces. A model may know a file from the shell, so an unread one is not
    /// refused.
    fn backup(&self, change: &FileChange, key: &str, guard: &Guard) -> Option<PathBuf> {
        let before = guard.before.as_ref().filter(|it| **it != guard.after && **it != Digest::of(""))?;
        let is_unread = self.seen.get(key).is_none_or(|seen| seen.extent == Extent::Unread);
        (is_unread && matches!(change, FileChange::Write { .. })).then(|| self.backups.join(before.as_str()))
    }

    fn report(&self, change: &FileChange, guard: &Guard, backup: Option<&Path>) -> String {
        let path = self.shown(change.path());
        let FileChange::Write { content, .. } = change else { return format!("Edited {path}.") };
        let mut text = format!("Wrote {} bytes to {path}.", content.len());
        if guard.after != Digest::of(content) {
            text += " It keeps its line ends, encoding and byte order mark; the shell can change those.";
        }
        if let Some(backup) = backup {
            text += &format!(" You had not read what it held before, which is kept in {}.", backup.display());
        }
        text
    }

    fn shown(&self, path: &Path) -> String {
        let mut shown = self.mask.text(&path.to_string_lossy());
        shown.truncate(shown.floor_char_boundary(MAX_RESULT_BYTES / 2));
        shown
    }

    /// Runs `work` on the file at `path`, in the sandbox if there is one, and words its failure.
    fn on_file<T: Send>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(&Path) -> io::Result<T> + Send,
    ) -> Result<T, String> {
        self.confined(|| work(&self.locate(path)?)).flatten().map_err(|error| {
            let is_denied =
                matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem);
            let hint = if is_denied && self.sandbox.is_some() { "; this task runs in a sandbox" } else { "" };
            format!("Cannot {verb} {}: {error}{hint}.", self.shown(path))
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

/// The whole of a file, or `None` if there is none.
fn content(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = match open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let mut bytes = Vec::new();
    check_size(file.metadata()?.len())?;
    check_size(file.take(MAX_CHANGED_BYTES + 1).read_to_end(&mut bytes)? as u64)?;
    Ok(Some(bytes))
}

fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > MAX_CHANGED_BYTES {
        let limit = MAX_CHANGED_BYTES >> 20;
        return Err(refusal(format!("it is, or would be, larger than {limit} MiB; use the shell")));
    }
    Ok(())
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
