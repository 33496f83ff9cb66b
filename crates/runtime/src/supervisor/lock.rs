//! The supervisor's lock: what it tells other processes, and the FIFO and signals that its holder waits on.

use std::{
    collections::BTreeSet,
    fs::{self, File, OpenOptions},
    io::{self, Read, Write},
    os::unix::{
        fs::{FileExt as _, FileTypeExt, MetadataExt, OpenOptionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use basis_tasks_core::{FORMAT, Process, TaskId};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::{
    Error, Result, layout,
    process::{is_alive, this_process},
};

/// Probes hold the lock for an instant, so one refusal does not show that a supervisor runs.
const LOCK_TIMEOUT: Duration = Duration::from_millis(100);
const LINE_BYTES: usize = 13;
const NO_HOLDER: [u8; 200] = [b' '; 200];

/// What the lock file holds, from a supervisor's start until it leaves in good order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder {
    #[serde(flatten)]
    pub process: Process,
    /// The stored format, and then the parts of the version. The first release did not record it.
    #[serde(default)]
    release: Vec<u32>,
    pub max_running: Option<u32>,
}

impl Holder {
    pub fn is_older_release(&self) -> bool {
        self.release < this_release()
    }

    pub fn is_newer_release(&self) -> bool {
        self.release > this_release()
    }
}

fn this_release() -> Vec<u32> {
    let version = env!("CARGO_PKG_VERSION").split(['.', '-']).map_while(|part| part.parse().ok());
    [FORMAT].into_iter().chain(version).collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    /// The holder is unknown for the instant after it has taken the lock.
    Running(Option<Holder>),
    /// The last one was shut down, or there has been none.
    Stopped,
    Died(Holder),
}

impl Presence {
    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Running(Some(holder)) => Some(holder.process.pid),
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
    match serde_json::from_reader::<_, Holder>(io::BufReader::new(&lock).take(4096)).ok() {
        holder if is_held => Presence::Running(holder.filter(|holder| is_alive(&holder.process))),
        Some(holder) => Presence::Died(holder),
        None => Presence::Stopped,
    }
}

pub(super) struct SupervisorLock {
    lock: File,
    lock_path: PathBuf,
    /// `None` on a file system without FIFOs.
    fifo: Option<File>,
    /// Both ends of what signals and the watcher's thread write to.
    wake: (UnixStream, UnixStream),
    must_stop: Arc<AtomicBool>,
    child_ended: Arc<AtomicBool>,
}

pub(super) struct Wakeup {
    pub woken: BTreeSet<TaskId>,
    pub child_ended: bool,
    pub must_stop: bool,
}

/// Ends a [`SupervisorLock::wait`] from another thread.
pub(super) struct Waker(UnixStream);

impl Waker {
    pub fn wake(&self) {
        // If it is full, the wait has ended already.
        let _ = (&self.0).write(&[0]);
    }
}

impl SupervisorLock {
    /// `None` if another supervisor has it.
    pub fn take(data_dir: &Path, max_running: u32) -> Result<Option<Self>> {
        let lock_path = layout::supervisor_lock(data_dir);
        let action = format!("take the supervisor's lock {}", lock_path.display());
        Self::try_take(data_dir, lock_path, max_running).map_err(|cause| Error::system(action, cause))
    }

    fn try_take(data_dir: &Path, lock_path: PathBuf, max_running: u32) -> io::Result<Option<Self>> {
        let lock = File::options().write(true).create(true).truncate(false).mode(0o600).open(&lock_path)?;
        let give_up = Instant::now() + LOCK_TIMEOUT;
        while let Err(error) = fs2::FileExt::try_lock_exclusive(&lock) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error);
            } else if Instant::now() >= give_up {
                return Ok(None);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let wake = UnixStream::pair()?;
        wake.0.set_nonblocking(true)?;
        wake.1.set_nonblocking(true)?;
        let (must_stop, child_ended) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        for (signal, flag) in
            [(SIGTERM, &must_stop), (SIGINT, &must_stop), (SIGHUP, &must_stop), (SIGCHLD, &child_ended)]
        {
            signal_hook::flag::register(signal, flag.clone())?;
            signal_hook::low_level::pipe::register(signal, wake.1.try_clone()?)?;
        }
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;

        let fifo = open_fifo(&layout::supervisor_fifo(data_dir));
        let fifo = fifo.inspect_err(|error| tracing::warn!(%error, "no FIFO; every task is polled")).ok();
        let holder =
            Holder { process: this_process(), release: this_release(), max_running: Some(max_running) };
        // Padded and written in place, so that it needs no new block on a full disk.
        lock.write_all_at(format!("{:<200}\n", serde_json::to_string(&holder)?).as_bytes(), 0)?;
        Ok(Some(Self { lock, lock_path, fifo, wake, must_stop, child_ended }))
    }

    pub fn waker(&self) -> Result<Waker> {
        self.wake.1.try_clone().map(Waker).map_err(|cause| Error::system("start the supervisor", cause))
    }

    pub fn has_fifo(&self) -> bool {
        self.fifo.is_some()
    }

    /// False if the data dir has been removed, or replaced by another.
    pub fn is_in_place(&self) -> bool {
        match (fs::metadata(&self.lock_path), self.lock.metadata()) {
            (Ok(there), Ok(ours)) => (there.dev(), there.ino()) == (ours.dev(), ours.ino()),
            (Err(error), _) => error.kind() != io::ErrorKind::NotFound,
            _ => true,
        }
    }

    pub fn wait(&self, until: Instant) -> Wakeup {
        let mut sources = vec![PollFd::new(&self.wake.0, PollFlags::IN)];
        sources.extend(self.fifo.iter().map(|fifo| PollFd::new(fifo, PollFlags::IN)));
        let limit = Timespec::try_from(until.saturating_duration_since(Instant::now())).unwrap_or_default();
        // An interrupted wait is as good as any other.
        let _ = poll(&mut sources, Some(&limit));

        // Whole lines only, since each is written at one stroke. What is left ends the next wait at once.
        let mut buffer = [0; LINE_BYTES * 256];
        let _ = (&self.wake.0).read(&mut buffer);
        let count = self.fifo.as_ref().and_then(|mut fifo| fifo.read(&mut buffer).ok()).unwrap_or(0);
        Wakeup {
            woken: String::from_utf8_lossy(&buffer[..count])
                .lines()
                .filter_map(|line| line.parse().ok())
                .collect(),
            child_ended: self.child_ended.swap(false, Ordering::SeqCst),
            must_stop: self.must_stop.load(Ordering::SeqCst),
        }
    }

    /// Shows that no crash ended this supervisor, so that those who wait do not start another.
    pub fn release(self) {
        let _ = self.lock.write_all_at(&NO_HOLDER, 0);
    }
}

/// Has a supervisor that died count as shut down, so that no agent starts another.
pub(super) fn forget_dead(data_dir: &Path) {
    if let Ok(lock) = File::options().write(true).open(layout::supervisor_lock(data_dir))
        && fs2::FileExt::try_lock_shared(&lock).is_ok()
    {
        let _ = lock.write_all_at(&NO_HOLDER, 0);
    }
}

/// Open for writing too, so that it never reads as ended.
fn open_fifo(path: &Path) -> io::Result<File> {
    match basis_tasks_sys::make_fifo(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => open_without_waiting(File::options().read(true).write(true), path),
    }
}

pub(super) fn open_without_waiting(options: &mut OpenOptions, fifo: &Path) -> io::Result<File> {
    let file = options.custom_flags(rustix::fs::OFlags::NONBLOCK.bits().cast_signed()).open(fifo)?;
    // A copy of the data dir may have a plain file in its place.
    if file.metadata()?.file_type().is_fifo() { Ok(file) } else { Err(io::Error::other("it is no FIFO")) }
}
