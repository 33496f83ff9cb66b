//! Which tasks have an agent, and which wait for one.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Child,
    sync::Arc,
    time::{Duration, Instant},
};

use basis_tasks_core::{Block, BlockKind, Control, Mail, State, Step, TaskId, next};
use basis_tasks_store::Store;

use super::{
    line::{Lines, Pool},
    restarts::{CRASH_LOOP, Deaths},
};
use crate::{
    Result,
    engine::{self, Clock, SystemClock},
    roles,
};

/// How often the locks of agents that are not our children are probed, and what each adds to that.
const PROBE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_micros(500));
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct Agents {
    store: Arc<dyn Store>,
    data_dir: PathBuf,
    max_running: usize,
    working: BTreeMap<TaskId, Worker>,
    waiting: Lines,
    deaths: BTreeMap<TaskId, Deaths>,
    /// Tasks to consider again at a time, and not before.
    delayed: BTreeMap<TaskId, Instant>,
    next_probe: Instant,
}

struct Worker {
    /// `None` if someone else holds the lock: an earlier supervisor's agent, or a verb.
    child: Option<Child>,
    pool: Option<Pool>,
}

impl Agents {
    pub fn new(store: Arc<dyn Store>, data_dir: &Path, max_running: u32) -> Self {
        let (working, waiting, deaths, delayed) = Default::default();
        let (data_dir, max_running) = (data_dir.to_owned(), max_running as usize);
        Self { store, data_dir, max_running, working, waiting, deaths, delayed, next_probe: Instant::now() }
    }

    pub fn find_running(&mut self, ids: &[TaskId]) {
        for id in ids {
            if self.store.is_locked(id).unwrap_or(false) {
                self.consider(id);
            }
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        let probe = self.working.values().any(|worker| worker.child.is_none()).then_some(self.next_probe);
        self.delayed.values().copied().chain(probe).min()
    }

    /// Gives the task an agent, now or when there is room, if it needs one.
    pub fn consider(&mut self, id: &TaskId) {
        self.weigh(id, false);
    }

    /// Notes the agents that have left, and fills the free slots.
    pub fn tend(&mut self, has_child_ended: bool) {
        let now = Instant::now();
        let is_probing = now >= self.next_probe;
        let mut left = Vec::new();
        for (id, worker) in &mut self.working {
            match &mut worker.child {
                Some(child) if has_child_ended => {
                    if let Some(status) = child.try_wait().transpose() {
                        left.push((id.clone(), !status.is_ok_and(|status| status.success())));
                    }
                }
                None if is_probing && !self.store.is_locked(id).unwrap_or(false) => {
                    left.push((id.clone(), false))
                }
                _ => {}
            }
        }
        if is_probing {
            self.next_probe = now + PROBE.0 + PROBE.1 * self.working.len().try_into().unwrap_or(u32::MAX);
        }
        for (id, has_died) in left {
            self.working.remove(&id);
            self.weigh(&id, has_died);
        }
        for (id, _) in self.delayed.extract_if(.., |_, time| *time <= now).collect::<Vec<_>>() {
            self.consider(&id);
        }
        while let Some((id, pool)) =
            self.waiting.pop(|pool| self.working.values().filter(|it| it.pool.as_ref() == Some(pool)).count())
        {
            self.start(&id, Some(pool));
        }
    }

    fn limit(&self, pool: &Pool) -> usize {
        let Pool::ChildrenOf(parent) = pool else { return self.max_running };
        let settings = self.store.load(parent).map(|(parent, _)| parent.settings);
        settings.unwrap_or_default().max_children as usize
    }

    fn weigh(&mut self, id: &TaskId, has_died: bool) {
        if self.working.contains_key(id) {
            return;
        }
        if let Err(error) = self.try_weigh(id, has_died) {
            self.waiting.leave(id);
            match error.kind() {
                crate::ErrorKind::NotFound => _ = self.deaths.remove(id),
                crate::ErrorKind::System => {
                    _ = self.delayed.insert(id.clone(), Instant::now() + AFTER_FAILURE * 10)
                }
                _ => {}
            }
            tracing::debug!(task = %id, %error, "cannot supervise");
        }
    }

    fn try_weigh(&mut self, id: &TaskId, has_died: bool) -> Result<()> {
        if self.store.is_locked(id)? {
            let pool = self.store.load(id).ok().and_then(|(state, _)| Pool::of(&state));
            self.waiting.leave(id);
            self.working.insert(id.clone(), Worker { child: None, pool });
            return Ok(());
        }
        let has_mail = self.store.has_mail(id)?;
        let (state, _) = self.store.load(id)?;
        let has_work = has_mail || next(&state, SystemClock.now()) != Step::Rest;
        if !has_work || self.store.storage_block(id)?.is_some() {
            self.waiting.leave(id);
            self.deaths.remove(id);
            return Ok(());
        }
        if has_died {
            self.note_death(&state);
        } else if self.deaths.get(id).is_none_or(|deaths| deaths.are_past(state.life.progress)) {
            self.delayed.remove(id);
        }
        if self.delayed.contains_key(id) {
            // Its time will come.
        } else if let Some(pool) = Pool::of(&state) {
            let rank = (state.thread.turn.is_none(), if has_mail { SystemClock.now() } else { state.time });
            let limit = self.limit(&pool);
            self.waiting.join(id, pool, limit, rank);
        } else {
            self.waiting.leave(id);
            self.start(id, None);
        }
        Ok(())
    }

    fn note_death(&mut self, state: &State) {
        let id = &state.task.id;
        let deaths = self.deaths.entry(id.clone()).or_default();
        deaths.add(state.life.progress);
        tracing::warn!(task = %id, in_a_row = deaths.count, "agent died");
        if !deaths.delay().is_zero() {
            self.delayed.insert(id.clone(), Instant::now() + deaths.delay());
        }
        if deaths.count >= CRASH_LOOP && !state.is_halted() {
            let reason = format!(
                "crash loop: the agent died {} times in a row without progress; {} may tell why",
                deaths.count,
                crate::layout::diagnostics(&self.data_dir).display()
            );
            let posted =
                self.store.post(id, &Mail::Control(Control::Block(Block::new(BlockKind::Crash, reason))));
            match posted.and_then(|_| engine::take_mail(&*self.store, id, &SystemClock, || ())) {
                // At once, since there may be someone to notify.
                Ok(_) => _ = self.delayed.insert(id.clone(), Instant::now()),
                Err(error) => drop(self.store.mark_storage_block(id, &error.to_string())),
            }
        }
    }

    fn start(&mut self, id: &TaskId, pool: Option<Pool>) {
        match roles::start_agent(&self.data_dir, id) {
            Ok(child) => drop(self.working.insert(id.clone(), Worker { child: Some(child), pool })),
            Err(error) => {
                tracing::error!(task = %id, %error);
                self.delayed.insert(id.clone(), Instant::now() + AFTER_FAILURE);
            }
        }
    }

    /// Asks every agent to leave, and returns when they have. Their commands go on.
    pub fn stop_all(&mut self) {
        let mut processes = Vec::new();
        for (id, worker) in &self.working {
            processes.extend(match &worker.child {
                Some(child) => crate::process::of_child(child),
                None => super::stop::agent_of(&*self.store, id),
            });
        }
        super::stop::end(&processes, super::stop::AGENT_GRACE);
        for mut child in std::mem::take(&mut self.working).into_values().filter_map(|worker| worker.child) {
            let _ = child.try_wait();
        }
    }
}
