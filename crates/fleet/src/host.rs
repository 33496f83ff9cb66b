//! What a machine keeps of a fleet. To the fleet a host is a data dir, so one machine can be several.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use basis_tasks_core::TaskId;
use basis_tasks_runtime::internal;
use basis_tasks_store::{FileStore, Store, write_atomically};
use basis_tasks_sys::{self as sys, Signal};

use crate::{Error, Result, postgres::random};

/// A data dir that has had a worker.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub queue: String,
}

fn file(data_dir: &Path, name: &str) -> PathBuf {
    internal::local_files(data_dir).tasks_folder().with_file_name(name)
}

impl Host {
    pub fn of(data_dir: &Path) -> Option<Self> {
        let text = fs::read_to_string(file(data_dir, "host")).ok()?;
        let (name, queue) = text.trim().split_once(' ')?;
        Some(Self { name: name.to_owned(), queue: queue.to_owned() })
    }

    /// Makes this process the data dir's only worker, for as long as it keeps the file.
    pub fn register(data_dir: &Path, queue: &str) -> Result<(Self, File)> {
        FileStore::new(data_dir).prepare()?;
        internal::local_files(data_dir).prepare()?;
        let path = file(data_dir, "worker.lock");
        let lock = try_lock(&path).map_err(Error::at(&path))?.ok_or_else(|| {
            let advice = "give each worker its own --data-dir";
            Error::Refused(format!("a worker already runs in {}; {advice}", data_dir.display()))
        })?;
        let host =
            Self { name: Self::of(data_dir).map_or_else(new_name, |it| it.name), queue: queue.to_owned() };
        let path = file(data_dir, "host");
        write_atomically(&path, format!("{} {queue}\n", host.name).as_bytes()).map_err(Error::at(&path))?;
        Ok((host, lock))
    }
}

fn new_name() -> String {
    let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "host".to_owned());
    let machine: String =
        machine.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
    format!("{machine}-{:08x}", random() as u32)
}

fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).write(true).truncate(false).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// For a caller without a runtime.
pub fn end_commands(data_dir: &Path, id: &TaskId) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let ended = runtime.and_then(|runtime| runtime.block_on(internal::end_commands(data_dir, id)));
    ended.map_err(Error::cannot("end the task's earlier commands"))
}

/// Clears away the commands of a removed task that had this id, whose results would pass for this one's.
pub fn clear_earlier_incarnation(data_dir: &Path, id: &TaskId, incarnation: i64) -> Result<()> {
    let paths = internal::local_files(data_dir).paths(id);
    let (mark, incarnation) = (paths.folder.join("birth"), incarnation.to_string());
    match fs::read_to_string(&mark) {
        Ok(known) if known == incarnation => return Ok(()),
        Ok(_) => {
            end_commands(data_dir, id)?;
            for folder in [internal::outputs_folder(&paths), paths.calls].iter().filter(|it| it.exists()) {
                fs::remove_dir_all(folder).map_err(Error::at(folder))?;
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(Error::at(&mark)(error)),
    }
    write_atomically(&mark, incarnation.as_bytes()).map_err(Error::at(&mark))
}

/// The right to touch a task's commands and files on this host.
///
/// The database keeps a fenced agent from writing, but not from starting the command that it has
/// already logged. Its successor on the same host would find that command unstarted, and run it too.
pub struct LocalLock(File);

impl LocalLock {
    fn path(data_dir: &Path, id: &TaskId) -> PathBuf {
        internal::local_files(data_dir).paths(id).folder.join("agent.lock")
    }

    pub fn try_take(data_dir: &Path, id: &TaskId) -> io::Result<Option<Self>> {
        Ok(try_lock(&Self::path(data_dir, id))?.map(Self))
    }

    /// Kills an earlier agent that has it. Any other holder is ending commands, which takes seconds.
    pub fn seize(data_dir: &Path, id: &TaskId) -> io::Result<Self> {
        let (path, boot) = (Self::path(data_dir, id), sys::boot_id().unwrap_or_default());
        path.parent().map(fs::create_dir_all).transpose()?;
        loop {
            if let Some(lock) = Self::try_take(data_dir, id)? {
                let pid = std::process::id();
                let holder = format!("{pid} {} {boot}", sys::process_start(pid).unwrap_or_default());
                lock.0.write_all_at(format!("{holder:<100}\n").as_bytes(), 0)?;
                return Ok(lock);
            }
            if let [pid, start, its_boot] =
                fs::read_to_string(&path)?.split_whitespace().collect::<Vec<_>>()[..]
                && let (Ok(pid), Ok(start), true) = (pid.parse(), start.parse(), its_boot == boot)
            {
                sys::signal_if_same(pid, start, Signal::Kill);
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}
