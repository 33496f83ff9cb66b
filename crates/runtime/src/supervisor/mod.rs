//! The supervisor: the local shell round the core's scheduler. It watches inboxes, and starts processes.
//!
//! All that it knows is in the tasks' logs and locks, so its successor goes on where it died.

mod commands;
mod inboxes;
mod lock;
mod stop;
mod wake;

use std::{
    collections::BTreeMap,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::Child,
    sync::Arc,
    time::{Duration, Instant},
};

use basis_tasks_core::{
    TaskId,
    schedule::{AgentExit, Scheduler},
};
use basis_tasks_store::{FileStore, Store};
use commands::Commands;
use inboxes::Inboxes;
use lock::SupervisorLock;
pub(crate) use lock::{Presence, presence};
pub(crate) use stop::shutdown;
pub(crate) use wake::{IfAbsent, notify, replace_older, wake};

use crate::{
    Error, Result,
    engine::{Clock, SystemClock},
    launch, layout, process, scheduling,
};

/// How often it reads the wall clock, checks that the data dir is still there, and scans some inboxes.
const TICK: Duration = Duration::from_secs(1);
/// The inboxes that it looks at in a tick, in case an event was lost or a sender was killed before its wake.
/// The number is fixed, so that an idle supervisor costs the same among any number of tasks.
const SCANNED_PER_TICK: usize = 16;
/// The tasks that it reads at its start before it turns to fresh wakes again.
const STARTUP_BATCH: usize = 64;
/// When to look again at an inbox with a file that is still being written.
const UNSETTLED_WAIT: Duration = Duration::from_millis(200);

/// The background supervisor. Whoever started it reads its standard output to the end.
pub(crate) fn main(store: Result<Arc<dyn Store>>, data_dir: &Path, max_running: u32) -> Result<()> {
    let supervisor = store.and_then(|store| Supervisor::open(store, data_dir, max_running));
    if let Err(error) = &supervisor {
        let _ = write!(std::io::stdout(), "{error}").and_then(|()| std::io::stdout().flush());
    }
    if let Ok(null) = std::fs::File::create("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
    supervisor?.map_or(Ok(()), Supervisor::serve)
}

/// Supervises in this process until SIGTERM, SIGINT or the removal of the data dir.
pub(crate) fn run_here(store: Arc<dyn Store>, data_dir: &Path, max_running: u32) -> Result<()> {
    let taken = || {
        Error::refused("a supervisor already runs for this data dir")
            .with_hint("`basis-tasks shutdown` stops it, and loses nothing")
    };
    let supervisor = Supervisor::open(store, data_dir, max_running)?.ok_or_else(taken)?;
    crate::diagnostics::start(data_dir);
    supervisor.serve()
}

/// As [`run_here`], but it first stops a supervisor that runs, unless that is of a newer release.
pub(crate) fn take_over(store: Arc<dyn Store>, data_dir: &Path, max_running: u32) -> Result<()> {
    if let Presence::Running(Some(holder)) = presence(data_dir)
        && !holder.is_newer_release()
    {
        stop::end(&[holder.process], stop::SUPERVISOR_GRACE);
    }
    run_here(store, data_dir, max_running)
}

struct Supervisor {
    store: Arc<dyn Store>,
    data_dir: PathBuf,
    lock: SupervisorLock,
    inboxes: Inboxes,
    commands: Commands,
    child_limits: scheduling::ChildLimits,
    scheduler: Scheduler,
    agents: BTreeMap<TaskId, Child>,
    /// Tasks that have not been looked at since the start.
    unread: Vec<TaskId>,
    /// The rest of the slow scan of all inboxes.
    scan: Vec<TaskId>,
    /// Inboxes to look at again, and when.
    postponed: BTreeMap<TaskId, Instant>,
    next_tick: Instant,
}

impl Supervisor {
    /// `None` if another one runs.
    fn open(store: Arc<dyn Store>, data_dir: &Path, max_running: u32) -> Result<Option<Self>> {
        let files = FileStore::new(data_dir);
        files.prepare()?;
        let Some(lock) = SupervisorLock::take(data_dir, max_running)? else { return Ok(None) };
        Ok(Some(Self {
            inboxes: Inboxes::new(&files.tasks_folder(), lock.waker()?),
            commands: Commands::new(store.clone(), lock.waker()?),
            child_limits: Default::default(),
            store,
            data_dir: data_dir.to_owned(),
            lock,
            scheduler: Scheduler::new(max_running),
            agents: BTreeMap::new(),
            unread: Vec::new(),
            scan: Vec::new(),
            postponed: BTreeMap::new(),
            next_tick: Instant::now() + TICK,
        }))
    }

    fn serve(mut self) -> Result<()> {
        tracing::info!(pid = std::process::id(), "supervisor started");
        self.unread = self.store.ids()?;
        // Agents that still run count against the limit before any other is started.
        for id in self.unread.iter().filter(|id| self.store.is_locked(id).unwrap_or(false)) {
            self.scheduler.wake(id);
        }
        loop {
            self.start_agents();
            let wakeup = self.lock.wait(self.next_due());
            if wakeup.must_stop || !self.tick() {
                break;
            }
            let batch = self.unread.split_off(self.unread.len().saturating_sub(STARTUP_BATCH));
            for id in wakeup.woken.iter().chain(&batch) {
                self.look_at(id);
            }
            self.handle_inboxes();
            self.commands.take_ended().iter().for_each(|id| self.scheduler.wake(id));
            if wakeup.child_ended {
                self.reap_agents();
            }
        }
        tracing::info!("supervisor stops");
        self.stop_agents();
        self.lock.release();
        Ok(())
    }

    fn next_due(&self) -> Instant {
        let at_once = (!self.unread.is_empty()).then(Instant::now);
        let timer = self.scheduler.timeout(SystemClock.read()).map(|span| Instant::now() + span.into());
        let times = [at_once, self.inboxes.next_poll(), timer];
        times.into_iter().flatten().chain(self.postponed.values().copied()).fold(self.next_tick, Instant::min)
    }

    fn start_agents(&mut self) {
        let diagnostics = layout::diagnostics(&self.data_dir).display().to_string();
        while let Some(id) = scheduling::next_to_start(
            &mut self.scheduler,
            &*self.store,
            &mut self.commands,
            &mut self.child_limits,
            &SystemClock,
            &diagnostics,
        ) {
            match launch::start_agent(&self.data_dir, &id) {
                Ok(child) => drop(self.agents.insert(id, child)),
                Err(error) => {
                    tracing::error!(task = %id, %error);
                    self.scheduler.handle_exit(&id, AgentExit::NotStarted(error.to_string()));
                }
            }
        }
    }

    fn reap_agents(&mut self) {
        self.agents.retain(|id, child| {
            let Some(status) = child.try_wait().transpose() else { return true };
            let is_clean = status.as_ref().is_ok_and(|status| status.success());
            if !is_clean {
                tracing::warn!(task = %id, ?status, "agent died");
            }
            self.scheduler.handle_exit(id, if is_clean { AgentExit::Clean } else { AgentExit::Died });
            false
        });
    }

    /// Asks every agent to leave, and returns when they have. Their commands go on.
    fn stop_agents(&mut self) {
        let adopted = self.scheduler.locked().filter_map(|id| stop::agent_of(&*self.store, id));
        let processes: Vec<_> = self.agents.values().filter_map(process::of_child).chain(adopted).collect();
        stop::end(&processes, stop::AGENT_GRACE);
        self.agents.values_mut().for_each(|child| drop(child.try_wait()));
    }

    fn look_at(&mut self, id: &TaskId) {
        self.inboxes.watch(id, &self.store.paths(id).inbox);
        self.accept(id, false);
        self.scheduler.wake(id);
    }

    fn handle_inboxes(&mut self) {
        let changes = self.inboxes.changes();
        if changes.may_have_missed {
            self.unread = self.store.ids().unwrap_or_default();
        }
        for id in &changes.made_or_removed {
            self.inboxes.forget(id);
            self.look_at(id);
        }
        for id in &changes.touched {
            // Accepting waits for the disk about as long as an agent takes to start, so they overlap.
            if FileStore::new(&self.data_dir).has_finished_file(id) {
                self.scheduler.wake(id);
                self.start_agents();
            }
            self.accept(id, false);
        }
        let now = Instant::now();
        for (id, _) in self.postponed.extract_if(.., |_, time| *time <= now).collect::<Vec<_>>() {
            self.accept(&id, true);
        }
    }

    /// Stages the task's dropped files, and wakes it if there were any.
    ///
    /// The store makes a missing inbox anew, which would get in the way of whoever is removing the task's
    /// folder. So that waits for a second look, and for a task that still has its log.
    fn accept(&mut self, id: &TaskId, is_second_look: bool) {
        let paths = self.store.paths(id);
        match paths.inbox.read_dir().map(|mut files| files.next().is_some()) {
            Ok(false) => return,
            Err(_) if !paths.log.exists() => return,
            Err(error) if error.kind() == ErrorKind::NotFound && !is_second_look => {
                self.postponed.entry(id.clone()).or_insert(Instant::now() + TICK);
                return;
            }
            _ => {}
        }
        let accepted =
            self.store.accept(id).inspect_err(|error| tracing::debug!(task = %id, %error, "cannot accept"));
        if accepted.as_ref().map_or_else(|error| error.is_full_disk(), |accepted| accepted.unsettled > 0) {
            self.postponed.insert(id.clone(), Instant::now() + UNSETTLED_WAIT);
        }
        if accepted.is_ok_and(|accepted| accepted.moved > 0) {
            self.scheduler.wake(id);
        }
    }

    /// False once the data dir is gone.
    fn tick(&mut self) -> bool {
        if Instant::now() < self.next_tick {
            return true;
        }
        self.next_tick = Instant::now() + TICK;
        let has_fifo = self.lock.has_fifo();
        if self.scan.is_empty() {
            self.scan = self.store.ids().unwrap_or_default();
        }
        let share = if has_fifo { SCANNED_PER_TICK } else { self.scan.len() };
        for id in self.scan.split_off(self.scan.len().saturating_sub(share)) {
            if !has_fifo || !self.inboxes.knows(&id) || self.store.has_mail(&id).unwrap_or(false) {
                self.look_at(&id);
            }
        }
        self.lock.is_in_place()
    }
}
