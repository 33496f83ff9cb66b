//! The supervisor's post: its lock, its bell and its signals.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::{
        fs::{FileExt as _, MetadataExt, OpenOptionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use basis_tasks_core::TaskId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::{Error, Result, layout, process::this_process};

/// Probes hold the lock for an instant, so one refusal does not show that a supervisor runs.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);
const LINE_BYTES: usize = 13;

pub(super) struct Post {
    lock: File,
    lock_path: PathBuf,
    /// `None` on a file system without FIFOs.
    bell: Option<File>,
    /// Both ends of what signals and the watcher's thread write to.
    wake: (UnixStream, UnixStream),
    must_stop: Arc<AtomicBool>,
    child_ended: Arc<AtomicBool>,
}

pub(super) struct News {
    pub nudged: BTreeSet<TaskId>,
    pub child_ended: bool,
    pub must_stop: bool,
}

/// Ends a [`Post::wait`] from another thread.
pub(super) struct Waker(UnixStream);

impl Waker {
    pub fn wake(&self) {
        // If it is full, the wait has ended already.
        let _ = (&self.0).write(&[0]);
    }
}

impl Post {
    /// `None` if another supervisor has it.
    pub fn take(data_dir: &Path) -> Result<Option<Self>> {
        let lock_path = layout::supervisor_lock(data_dir);
        let action = format!("take the supervisor's lock {}", lock_path.display());
        Self::try_take(data_dir, lock_path).map_err(|cause| Error::system(action, cause))
    }

    fn try_take(data_dir: &Path, lock_path: PathBuf) -> io::Result<Option<Self>> {
        let lock = File::options().write(true).create(true).truncate(false).mode(0o600).open(&lock_path)?;
        let give_up = Instant::now() + LOCK_PATIENCE;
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

        let bell = open_bell(&layout::supervisor_bell(data_dir));
        let bell = bell.inspect_err(|error| tracing::warn!(%error, "no bell; every task is polled")).ok();
        // Padded and written in place, so that it needs no new block on a full disk.
        lock.write_all_at(format!("{:<200}\n", serde_json::to_string(&this_process())?).as_bytes(), 0)?;
        Ok(Some(Self { lock, lock_path, bell, wake, must_stop, child_ended }))
    }

    pub fn waker(&self) -> Result<Waker> {
        self.wake.1.try_clone().map(Waker).map_err(|cause| Error::system("start the supervisor", cause))
    }

    pub fn has_bell(&self) -> bool {
        self.bell.is_some()
    }

    /// False if the data dir has been removed, or replaced by another.
    pub fn is_in_place(&self) -> bool {
        match (fs::metadata(&self.lock_path), self.lock.metadata()) {
            (Ok(there), Ok(ours)) => (there.dev(), there.ino()) == (ours.dev(), ours.ino()),
            (Err(error), _) => error.kind() != io::ErrorKind::NotFound,
            _ => true,
        }
    }

    pub fn wait(&self, until: Instant) -> News {
        let mut sources = vec![PollFd::new(&self.wake.0, PollFlags::IN)];
        sources.extend(self.bell.iter().map(|bell| PollFd::new(bell, PollFlags::IN)));
        let limit = Timespec::try_from(until.saturating_duration_since(Instant::now())).unwrap_or_default();
        // An interrupted wait is as good as any other.
        let _ = poll(&mut sources, Some(&limit));

        // Whole lines only, since each is written at one stroke. What is left ends the next wait at once.
        let mut buffer = [0; LINE_BYTES * 256];
        let _ = (&self.wake.0).read(&mut buffer);
        let count = self.bell.as_ref().and_then(|mut bell| bell.read(&mut buffer).ok()).unwrap_or(0);
        News {
            nudged: String::from_utf8_lossy(&buffer[..count])
                .lines()
                .filter_map(|line| line.parse().ok())
                .collect(),
            child_ended: self.child_ended.swap(false, Ordering::SeqCst),
            must_stop: self.must_stop.load(Ordering::SeqCst),
        }
    }

    /// Shows that no crash ended this supervisor, so that those who wait do not start another.
    pub fn leave(self) {
        let _ = self.lock.write_all_at(&[b' '; 200], 0);
    }
}

/// Open for writing too, so that it never reads as ended.
fn open_bell(path: &Path) -> io::Result<File> {
    match basis_tasks_sys::make_fifo(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => super::contact::open_without_waiting(File::options().read(true).write(true), path),
    }
}
