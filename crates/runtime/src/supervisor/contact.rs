//! How other processes find, start and nudge the supervisor.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::Path,
};

use basis_tasks_core::{Process, TaskId};

use crate::{
    Config, Env, Error, ErrorKind, Result,
    engine::{self, SystemClock},
    layout,
    process::is_alive,
    roles,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    /// Its process is unknown for the instant after it has taken the lock.
    Running(Option<Process>),
    /// The last one was shut down, or there has been none.
    Stopped,
    Died,
}

impl Presence {
    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Running(Some(process)) => Some(process.pid),
            _ => None,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self, Self::Running(_))
    }
}

pub(crate) fn presence(data_dir: &Path) -> Presence {
    let Ok(lock) = File::open(layout::supervisor_lock(data_dir)) else { return Presence::Stopped };
    let is_held = fs2::FileExt::try_lock_shared(&lock).is_err();
    let mut text = String::new();
    let process =
        (&lock).take(4096).read_to_string(&mut text).ok().and_then(|_| serde_json::from_str(&text).ok());
    match process {
        _ if is_held => Presence::Running(process.filter(is_alive)),
        Some(_) => Presence::Died,
        None => Presence::Stopped,
    }
}

/// Has the supervisor look at the task. False if none listens.
pub(crate) fn nudge(data_dir: &Path, id: &TaskId) -> bool {
    let bell = open_without_waiting(File::options().write(true), &layout::supervisor_bell(data_dir));
    bell.and_then(|mut bell| bell.write_all(format!("{id}\n").as_bytes())).is_ok()
}

/// Sees that the task takes its mail. With no supervisor it gets an agent, so that a cancel still spreads.
pub(crate) fn deliver(store: &dyn basis_tasks_store::Store, data_dir: &Path, id: &TaskId) {
    // A task at rest is spared an agent that would only take this mail.
    let has_taken = engine::take_mail(store, id, &SystemClock, || ()).unwrap_or(false);
    if let Some(crew) = store.crew() {
        let _ = crew.wake(id);
    } else if !nudge(data_dir, id) && has_taken && store.load(id).is_ok_and(|(state, _)| state.is_halted()) {
        let _ = roles::start_agent(data_dir, id).map(roles::reap_later);
    }
}

/// Starts a supervisor unless one runs, and returns when it does.
pub(crate) fn ensure_running(data_dir: &Path, env: &Env) -> Result<()> {
    if presence(data_dir).is_running() {
        return Ok(());
    }
    let mut child = roles::start_supervisor(data_dir, Config::find_max_running(env)?)?;
    let mut complaint = String::new();
    if let Some(output) = child.stdout.take() {
        let _ = output.take(4096).read_to_string(&mut complaint);
    }
    roles::reap_later(child);
    if complaint.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::System, complaint)) }
}

pub(super) fn open_without_waiting(options: &mut OpenOptions, fifo: &Path) -> io::Result<File> {
    let file = options.custom_flags(rustix::fs::OFlags::NONBLOCK.bits().cast_signed()).open(fifo)?;
    // A copy of the data dir may have a plain file in its place.
    if file.metadata()?.file_type().is_fifo() { Ok(file) } else { Err(io::Error::other("it is no FIFO")) }
}
