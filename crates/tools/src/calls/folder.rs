//! A command's folder.
//!
//! An agent makes it as a spare. The keeper locks both files and renames it to the command's number,
//! which marks the command as started. It holds the lock of `state` until the end is recorded, and that
//! of `output` for as long as any process of the command lives. Nothing here is synced: after a reboot
//! a folder proves nothing.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use basis_tasks_core::{Exit, Finished, MAX_RESULT_BYTES, Span, Trace};
use basis_tasks_sys as sys;
use serde::{Deserialize, Serialize};

use super::Excerpt;

const SPARE: &str = "spare-";
const VOID: &str = "void-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder(pub PathBuf);

/// A line of `state`. All fit in the disk block that the first takes, so a full disk loses no end.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Keeper { process: Identity, boot: Option<String> },
    Shell(Identity),
    End(End),
}

/// Names a process within one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    pub start: u64,
}

#[derive(Serialize, Deserialize)]
pub struct End {
    pub exit: Exit,
    pub duration_ms: Span,
    /// The length of the output, and how much of the file is about it. Background processes may add more.
    pub printed: u64,
    pub stored: u64,
    /// Whether the result points to the file.
    pub is_cut: bool,
    /// Whether the file `stdout` is whole.
    pub has_stdout: bool,
    /// Why the files lack some of the output.
    pub write_error: Option<String>,
}

/// What `state` says. It names no process of an earlier boot.
#[derive(Default)]
pub struct State {
    pub keeper: Option<Identity>,
    pub shell: Option<Identity>,
    pub end: Option<End>,
}

impl Identity {
    pub fn of(pid: u32) -> Option<Self> {
        sys::process_start(pid).map(|start| Self { pid, start })
    }

    pub fn signal(self, signal: sys::Signal) {
        sys::signal_if_same(self.pid, self.start, signal);
    }
}

impl Folder {
    pub fn of(calls_dir: &Path, number: u64) -> Self {
        Self(calls_dir.join(number.to_string()))
    }

    /// The numbers of the folders that exist.
    pub fn numbers(calls_dir: &Path) -> io::Result<Vec<u64>> {
        Ok(names(calls_dir)?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub fn make_spare(calls_dir: &Path) -> io::Result<Self> {
        let spare = Self(calls_dir.join(format!("{SPARE}{:016x}", fastrand::u64(..))));
        DirBuilder::new().mode(0o700).create(&spare.0)?;
        let made =
            [spare.state_file(), spare.output()].iter().try_for_each(|file| File::create_new(file).map(drop));
        made.inspect_err(|_| spare.remove())?;
        Ok(spare)
    }

    /// Takes away every spare but `ours`, so that an order still on its way to a keeper can start nothing.
    pub fn fence(calls_dir: &Path, ours: &[&Self]) -> io::Result<()> {
        for name in names(calls_dir)? {
            let folder = Self(calls_dir.join(&name));
            if name.starts_with(VOID) {
                folder.remove();
            } else if name.starts_with(SPARE) && !ours.contains(&&folder) {
                folder.revoke()?;
            }
        }
        Ok(())
    }

    /// Removes a spare that a keeper may be claiming, and says whether it was still there. Only one of
    /// the two renames can succeed.
    pub fn revoke(&self) -> io::Result<bool> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        let void = Self(self.0.with_file_name(format!("{VOID}{name}")));
        let was_there = if_present(fs::rename(&self.0, &void.0))?.is_some();
        void.remove();
        Ok(was_there)
    }

    /// What cannot be removed now is left to the next sweep.
    pub fn remove(&self) {
        if let Err(error) = if_present(fs::remove_dir_all(&self.0)) {
            tracing::warn!(folder = %self.0.display(), %error, "cannot remove a command's folder");
        }
    }

    pub fn state_file(&self) -> PathBuf {
        self.0.join("state")
    }

    pub fn output(&self) -> PathBuf {
        self.0.join("output")
    }

    pub fn stdout(&self) -> PathBuf {
        self.0.join("stdout")
    }

    pub fn script(&self) -> PathBuf {
        self.0.join("script")
    }

    pub fn trace(&self) -> io::Result<Trace> {
        if !fs::exists(&self.0)? {
            return Ok(Trace::Unmarked);
        }
        // In this order, since a keeper records the end before it lets go.
        let is_kept = is_locked(&self.state_file())?;
        Ok(match self.end()? {
            Some(_) => Trace::Exited,
            None if is_kept => Trace::KeeperAlive,
            None => Trace::Abandoned,
        })
    }

    /// Whether a keeper still looks after processes of this command.
    pub fn has_processes(&self) -> io::Result<bool> {
        is_locked(&self.output())
    }

    pub fn state(&self) -> io::Result<State> {
        let (mut state, mut is_this_boot) = (State::default(), false);
        for entry in self.entries()? {
            match entry {
                Entry::Keeper { process, boot } => {
                    is_this_boot = boot == sys::boot_id();
                    state.keeper = is_this_boot.then_some(process);
                }
                Entry::Shell(process) => state.shell = is_this_boot.then_some(process),
                Entry::End(end) => state.end = Some(end),
            }
        }
        Ok(state)
    }

    fn end(&self) -> io::Result<Option<End>> {
        Ok(if let Some(Entry::End(end)) = self.entries()?.pop() { Some(end) } else { None })
    }

    fn entries(&self) -> io::Result<Vec<Entry>> {
        let text = if_present(fs::read(self.state_file()))?.unwrap_or_default();
        Ok(text.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }

    /// Whether a process still writes here, or the result points here.
    pub fn is_needed(&self) -> io::Result<bool> {
        Ok(self.has_processes()?
            || match self.end()? {
                Some(end) => end.is_cut,
                None => Excerpt::of_file(&self.output(), u64::MAX)?.is_cut(),
            })
    }

    /// The result, from the files alone. Without a recorded end it is [`Exit::Unknown`].
    pub fn collect(&self, wants_stdout: bool) -> io::Result<Finished> {
        let Some(end) = self.end()? else {
            let output = Excerpt::of_file(&self.output(), u64::MAX)?.text(&self.output());
            return Ok(Finished { exit: Exit::Unknown, output, stdout: None, duration_ms: Span::ZERO });
        };
        let mut excerpt = Excerpt::of_file(&self.output(), end.stored)?;
        if end.write_error.is_none() && excerpt.total == end.stored {
            excerpt.total = end.printed;
        }
        let mut output = excerpt.text(&self.output());
        if let Some(error) = end.write_error {
            let note = format!("\n[some output could not be kept: {error}]");
            output.truncate(output.floor_char_boundary(MAX_RESULT_BYTES.saturating_sub(note.len())));
            output += &note;
        }
        let stdout = if wants_stdout && end.has_stdout { if_present(fs::read(self.stdout()))? } else { None };
        let stdout = stdout.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Finished { exit: end.exit, output, stdout, duration_ms: end.duration_ms })
    }
}

fn is_locked(path: &Path) -> io::Result<bool> {
    let Some(file) = if_present(File::open(path))? else { return Ok(false) };
    match file.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn names(calls_dir: &Path) -> io::Result<Vec<String>> {
    let entries = if_present(fs::read_dir(calls_dir))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
