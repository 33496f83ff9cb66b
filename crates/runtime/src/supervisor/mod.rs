//! The supervisor: it watches inboxes, and keeps an agent on each task that has work.
//!
//! All that it knows is in the tasks' logs and locks, so its successor goes on where it died.

mod agents;
mod contact;
mod inboxes;
mod line;
mod post;
pub(crate) mod restarts;
mod stop;

use std::{
    collections::BTreeMap,
    io::Write,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use agents::Agents;
use basis_tasks_core::TaskId;
use basis_tasks_store::{FileStore, Store};
pub(crate) use contact::{Presence, deliver, ensure_running, nudge, presence};
use inboxes::Inboxes;
pub(crate) use inboxes::WATCH_VARIABLE;
use post::Post;
pub(crate) use stop::shutdown;

use crate::{Error, Result};

/// How often it checks that the data dir is still there, and looks at some tasks unasked.
const TICK: Duration = Duration::from_secs(1);
/// The ticks in which it looks at every inbox, in case word of a file was lost.
const TICKS_A_ROUND: usize = 60;
/// The tasks that it reads at its start before it turns to fresh news again.
const SURVEY_BATCH: usize = 64;
const UNSETTLED_WAIT: Duration = Duration::from_millis(200);

/// The background supervisor. Whoever started it reads its standard output to the end.
pub(crate) fn main(data_dir: &Path, max_running: u32) -> Result<()> {
    let supervisor = Supervisor::open(data_dir, max_running);
    if let Err(error) = &supervisor {
        let _ = write!(std::io::stdout(), "{error}").and_then(|()| std::io::stdout().flush());
    }
    if let Ok(null) = std::fs::File::create("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(null);
    }
    supervisor?.map_or(Ok(()), Supervisor::serve)
}

/// Supervises in this process until SIGTERM, SIGINT or the removal of the data dir.
pub(crate) fn run_here(data_dir: &Path, max_running: u32) -> Result<()> {
    let taken = || {
        Error::refused("a supervisor already runs for this data dir")
            .with_hint("`basis-tasks shutdown` stops it, and loses nothing")
    };
    let supervisor = Supervisor::open(data_dir, max_running)?.ok_or_else(taken)?;
    crate::diagnostics::start(data_dir);
    supervisor.serve()
}

struct Supervisor {
    store: Arc<dyn Store>,
    post: Post,
    inboxes: Inboxes,
    agents: Agents,
    /// Tasks that have not been looked at since the start.
    unsurveyed: Vec<TaskId>,
    /// The rest of the slow round over all inboxes, and how many of them a tick takes.
    round: (Vec<TaskId>, usize),
    /// Inboxes with a file that is still being written, and when to look again.
    unsettled: BTreeMap<TaskId, Instant>,
    next_tick: Instant,
}

impl Supervisor {
    /// `None` if another one runs.
    fn open(data_dir: &Path, max_running: u32) -> Result<Option<Self>> {
        let files = FileStore::new(data_dir);
        files.prepare()?;
        let Some(post) = Post::take(data_dir)? else { return Ok(None) };
        let inboxes = Inboxes::new(&files.tasks_folder(), post.waker()?);
        let store: Arc<dyn Store> = Arc::new(files);
        let agents = Agents::new(store.clone(), data_dir, max_running);
        let (unsurveyed, round, unsettled) = Default::default();
        Ok(Some(Self {
            store,
            post,
            inboxes,
            agents,
            unsurveyed,
            round,
            unsettled,
            next_tick: Instant::now() + TICK,
        }))
    }

    fn serve(mut self) -> Result<()> {
        tracing::info!(pid = std::process::id(), "supervisor started");
        self.unsurveyed = self.store.ids()?;
        // Agents that still run count against the limit before any other is started.
        self.agents.find_running(&self.unsurveyed);
        loop {
            let news = self.post.wait(self.next_due());
            if news.must_stop || !self.tick() {
                break;
            }
            let surveyed = self.unsurveyed.split_off(self.unsurveyed.len().saturating_sub(SURVEY_BATCH));
            for id in news.nudged.iter().chain(&surveyed) {
                self.look_at(id);
            }
            self.heed_inboxes();
            self.agents.tend(news.child_ended);
        }
        tracing::info!("supervisor stops");
        self.agents.stop_all();
        self.post.leave();
        Ok(())
    }

    fn next_due(&self) -> Instant {
        let at_once = (!self.unsurveyed.is_empty()).then(Instant::now);
        let times = [at_once, self.inboxes.next_poll(), self.agents.next_due()];
        times.into_iter().flatten().chain(self.unsettled.values().copied()).fold(self.next_tick, Instant::min)
    }

    fn look_at(&mut self, id: &TaskId) {
        self.inboxes.watch(id, &self.store.paths(id).inbox);
        self.accept(id);
        self.agents.consider(id);
    }

    fn heed_inboxes(&mut self) {
        let news = self.inboxes.news();
        if news.may_have_missed {
            self.unsurveyed = self.store.ids().unwrap_or_default();
        }
        for id in &news.came_or_went {
            self.inboxes.forget(id);
            self.look_at(id);
        }
        let now = Instant::now();
        let due: Vec<_> = self.unsettled.extract_if(.., |_, time| *time <= now).map(|(id, _)| id).collect();
        for id in news.touched.iter().chain(&due) {
            if self.accept(id) {
                self.agents.consider(id);
            }
        }
    }

    /// Stages the task's dropped files, and tells whether there were any.
    fn accept(&mut self, id: &TaskId) -> bool {
        let accepted =
            self.store.accept(id).inspect_err(|error| tracing::debug!(task = %id, %error, "cannot accept"));
        if accepted.as_ref().map_or_else(|error| error.is_full_disk(), |accepted| accepted.unsettled > 0) {
            self.unsettled.insert(id.clone(), Instant::now() + UNSETTLED_WAIT);
        }
        accepted.is_ok_and(|accepted| accepted.moved > 0)
    }

    /// False once the data dir is gone.
    fn tick(&mut self) -> bool {
        if Instant::now() < self.next_tick {
            return true;
        }
        self.next_tick = Instant::now() + TICK;
        let has_bell = self.post.has_bell();
        let (left, share) = &mut self.round;
        if left.is_empty() {
            *left = self.store.ids().unwrap_or_default();
            *share = if has_bell { left.len().div_ceil(TICKS_A_ROUND).max(16) } else { left.len() };
        }
        for id in left.split_off(left.len().saturating_sub(*share)) {
            if !has_bell || !self.inboxes.knows(&id) || self.store.has_mail(&id).unwrap_or(false) {
                self.look_at(&id);
            }
        }
        self.post.is_in_place()
    }
}
