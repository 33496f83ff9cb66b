//! Time, and word from outside.

use std::{
    cell::RefCell,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::{Duration, Instant, SystemTime},
};

use basis_tasks_core::{Control, Process, Span, TaskId, Timestamp};
use basis_tasks_store::{Audience, Bell, Store};
use tokio::{
    net::unix::pipe,
    signal::unix::{Signal, SignalKind, signal},
};

use crate::{Error, Result};

pub trait Clock {
    fn now(&self) -> Timestamp;

    /// Time since any fixed instant, on a clock that nobody can set.
    fn steady(&self) -> Span;
}

/// All that the loop needs besides its log and its handler.
pub trait World: Clock {
    fn process(&self) -> Process;

    /// Waits for mail, for a request to leave, or for `limit` at most. Dropping the future loses nothing.
    fn sleep(&self, limit: Option<Span>) -> impl Future<Output = Wake>;

    /// Stages a control for another task, durably, and sees that it is taken. A missing task is no error.
    fn post(&self, to: &TaskId, control: Control) -> basis_tasks_store::Result<()>;

    /// Stages the inbox's files, which is otherwise the supervisor's job.
    fn gather_mail(&self) {}

    /// Keeps the latest effects and events, after a panic or at a turn's cap.
    fn keep_trace(&self, _trace: &str) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wake {
    Mail,
    Alarm,
    Shutdown,
}

#[derive(Clone, Copy, Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn steady(&self) -> Span {
        static START: OnceLock<Instant> = OnceLock::new();
        START.get_or_init(Instant::now).elapsed().into()
    }
}

/// The real clock and a store's bell. It needs a tokio runtime with I/O and time.
pub struct SystemWorld {
    store: Arc<dyn Store>,
    id: TaskId,
    bell: Bell,
    /// The bell's descriptor again, in the form that tokio can wait on.
    ringing: pipe::Receiver,
    /// Where there is a supervisor to tell of mail for other tasks.
    data_dir: Option<PathBuf>,
    terminate: RefCell<Option<Signal>>,
}

impl SystemWorld {
    /// The steady clock stands still while a machine sleeps, so long waits look at the time again.
    const LONGEST_WAIT: Duration = Duration::from_secs(10);

    pub fn new(store: Arc<dyn Store>, id: TaskId) -> Result<Self> {
        let bell = store.listen(&id, Audience::Holder)?;
        let ringing = (bell.as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd_unchecked))
            .map_err(|cause| Error::system("listen for mail", cause))?;
        Ok(Self { store, id, bell, ringing, data_dir: None, terminate: RefCell::new(None) })
    }

    /// For an agent under the supervisor of `data_dir`, whose SIGTERM is a request to leave.
    pub(crate) fn be_supervised(&mut self, data_dir: &Path) -> Result<()> {
        self.data_dir = Some(data_dir.to_owned());
        let terminate =
            signal(SignalKind::terminate()).map_err(|cause| Error::system("catch SIGTERM", cause))?;
        self.terminate.replace(Some(terminate));
        Ok(())
    }

    async fn rung(&self) {
        let drain = || if self.bell.drain() { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) };
        while self.ringing.readable().await.is_ok() {
            if self.ringing.try_io(drain).is_ok() {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Clock for SystemWorld {
    fn now(&self) -> Timestamp {
        SystemClock.now()
    }

    fn steady(&self) -> Span {
        SystemClock.steady()
    }
}

impl World for SystemWorld {
    fn process(&self) -> Process {
        crate::process::this_process()
    }

    async fn sleep(&self, limit: Option<Span>) -> Wake {
        let terminated = std::future::poll_fn(|context| match &mut *self.terminate.borrow_mut() {
            Some(terminate) => terminate.poll_recv(context),
            None => std::task::Poll::Pending,
        });
        let wait = limit.map(|limit| Duration::from(limit).min(Self::LONGEST_WAIT));
        tokio::select! {
            biased;
            _ = terminated => Wake::Shutdown,
            () = self.rung() => Wake::Mail,
            () = async { tokio::time::sleep(wait.unwrap_or_default()).await }, if wait.is_some() => Wake::Alarm,
        }
    }

    fn post(&self, to: &TaskId, control: Control) -> basis_tasks_store::Result<()> {
        crate::family::post(&*self.store, self.data_dir.as_deref(), &self.id, to, control)
    }

    fn gather_mail(&self) {
        if let Err(error) = self.store.accept(&self.id) {
            tracing::warn!(task = %self.id, %error, "cannot accept the inbox's files");
        }
    }

    fn keep_trace(&self, trace: &str) {
        if let Err(error) = std::fs::write(crate::layout::trace_file(&self.store.paths(&self.id)), trace) {
            tracing::warn!(task = %self.id, %error, "cannot write the trace");
        }
    }
}
