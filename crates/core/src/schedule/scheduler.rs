//! Which agents start, and when: slots, queues, timers and restarts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Demand, Need, Pool, Rank};
use crate::{Backoff, Receipt, Seq, Span, TaskId, Timestamp};

/// For a task that cannot be read now, or that waits for others.
const RECHECK: Backoff = Backoff::new(Span::from_secs(1), Span::from_secs(15));
/// A difference between the two clocks that scheduling delays cannot explain.
pub const CLOCK_JUMP: Span = Span::from_secs(2);

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// For the times in logs. It can be set, and runs on while the machine sleeps.
    pub wall: Timestamp,
    /// For the scheduler's own delays. Nobody can set it.
    pub steady: Span,
}

/// What the scheduler asks of its caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Read the task, and answer with [`Scheduler::handle_observation`].
    Inspect(TaskId),
    /// Start an agent, and call [`Scheduler::handle_exit`] when it has ended or could not start.
    Start(TaskId),
    /// See whether the task's lock is still held, and answer with [`Scheduler::handle_probe`].
    Probe(TaskId),
    /// Record a block, as [`Restart::Block`] asks.
    Block(TaskId, AgentExit),
}

/// What an [`Action::Inspect`] found.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    Free(Demand),
    /// Another process holds the lock: an earlier scheduler's agent, or a verb.
    Locked(Option<Pool>),
    /// It is removed, damaged or blocked on storage, so an agent could do nothing.
    Unusable,
    /// It cannot be read at the moment.
    Unavailable,
}

/// Decides which agents start, and when. It has no clock and no I/O, and all that it knows can be read again
/// from the tasks, so a new one goes on where another died.
///
/// After any input, call [`poll`](Self::poll) until it gives `None`, and again by [`timeout`](Self::timeout).
#[derive(Debug, Default)]
pub struct Scheduler {
    max_running: u32,
    /// An idle task has no entry.
    tasks: BTreeMap<TaskId, Task>,
    actions: VecDeque<Action>,
    pools: BTreeMap<Pool, Slots>,
    wall_timers: Timers<Timestamp>,
    steady_timers: Timers<Span>,
    /// For each task, those that wait until it is done. They are woken once, and enter again if they still wait.
    dependants: BTreeMap<TaskId, BTreeSet<TaskId>>,
    last_poll: Now,
}

#[derive(Debug, Default)]
struct Task {
    stage: Stage,
    parent: Option<TaskId>,
    restarts: Restarts,
    rechecks: u32,
}

#[derive(Debug, Default)]
enum Stage {
    /// For a timer or a wake.
    #[default]
    Waiting,
    /// With the exit that led to it, or the rank that it had in its queue.
    Inspecting(Option<AgentExit>, Option<Rank>),
    Queued(Pool, Rank),
    Running(Option<Pool>),
    Locked(Option<Pool>),
}

#[derive(Debug, Default)]
struct Slots {
    limit: u32,
    taken: u32,
    queue: BTreeSet<(Rank, TaskId)>,
}

impl Scheduler {
    /// `max_running` limits the top-level tasks that work at once.
    pub fn new(max_running: u32) -> Self {
        Self { max_running, ..Self::default() }
    }

    /// The task may need an agent. One that has a process is inspected when that ends, so no wake is lost.
    pub fn wake(&mut self, id: &TaskId) {
        let rank = match self.tasks.get(id).map(|task| &task.stage) {
            None | Some(Stage::Waiting) => None,
            Some(Stage::Queued(_, rank)) => Some(*rank),
            // A verb wakes a task as it lets go of the lock, so the next probe is brought forward.
            Some(Stage::Locked(_)) if self.steady_timers.by_task.contains_key(id) => {
                return self.steady_timers.set(id, Span::ZERO);
            }
            Some(Stage::Inspecting(..) | Stage::Running(_) | Stage::Locked(_)) => return,
        };
        self.enter(id, Stage::Inspecting(None, rank));
    }

    pub fn handle_exit(&mut self, id: &TaskId, exit: AgentExit) {
        self.enter(id, Stage::Inspecting(Some(exit), None));
    }

    pub fn handle_probe(&mut self, id: &TaskId, is_locked: bool, now: Now) {
        if !is_locked {
            return self.handle_exit(id, AgentExit::Unknown);
        }
        // Less often the more there is to do, which keeps probing to a small share of a core.
        let interval = 10 + (self.steady_timers.by_task.len() as u64 / 2).min(240);
        self.steady_timers.set(id, now.steady + Span::from_millis(interval));
    }

    pub fn handle_observation(&mut self, id: &TaskId, observation: Observation, now: Now) {
        let Stage::Inspecting(exit, rank) = self.enter(id, Stage::Waiting) else {
            panic!("task {id} was observed unasked")
        };
        let task = self.task(id);
        // A child that cannot write to its parent is noticed when the parent is inspected.
        let parent = task.parent.clone().filter(|_| exit.is_some() || observation == Observation::Unusable);
        let may_have_ended = exit.is_some()
            || matches!(
                observation,
                Observation::Unusable | Observation::Free(Demand { need: Need::Idle, .. })
            );
        match observation {
            Observation::Free(demand) if demand.need == Need::Now => {
                self.handle_demand(id, Demand { rank: rank.unwrap_or(demand.rank), ..demand }, exit, now);
            }
            Observation::Free(Demand { need: Need::Idle, .. }) | Observation::Unusable => {
                self.tasks.remove(id);
            }
            Observation::Free(Demand { need, awaits_others, parent, after, .. }) => {
                *task = Task { parent, rechecks: task.rechecks, ..Task::default() };
                if let Need::At(time) = need {
                    self.wall_timers.set(id, time);
                }
                for predecessor in after {
                    self.dependants.entry(predecessor).or_default().insert(id.clone());
                }
                if awaits_others {
                    self.recheck(id, now);
                }
            }
            Observation::Locked(pool) => {
                self.enter(id, Stage::Locked(pool));
                self.handle_probe(id, true, now);
            }
            Observation::Unavailable => self.recheck(id, now),
        }
        if let Some(parent) = parent.filter(|parent| self.tasks.contains_key(parent)) {
            self.wake(&parent);
        }
        if may_have_ended {
            self.dependants.remove(id).iter().flatten().for_each(|dependant| self.wake(dependant));
        }
    }

    /// Queued tasks start last, so that a free slot goes to the first of all that have been woken.
    pub fn poll(&mut self, now: Now) -> Option<Action> {
        let last = std::mem::replace(&mut self.last_poll, now);
        let was_set_back = (last.wall + now.steady.minus(last.steady)).since(now.wall) > CLOCK_JUMP;
        let due = if was_set_back { Timestamp::from_unix_millis(i64::MAX) } else { now.wall };
        while let Some(id) = self.wall_timers.pop(due).or_else(|| self.steady_timers.pop(now.steady)) {
            if matches!(self.task(&id).stage, Stage::Locked(_)) {
                self.actions.push_back(Action::Probe(id));
            } else {
                self.wake(&id);
            }
        }
        if self.actions.is_empty()
            && let Some((id, pool)) = self.pools.iter().find_map(|(pool, slots)| {
                let (_, id) = slots.queue.first().filter(|_| slots.taken < slots.limit)?;
                Some((id.clone(), pool.clone()))
            })
        {
            self.enter(&id, Stage::Running(Some(pool)));
        }
        self.actions.pop_front()
    }

    /// The time to the next timer. Poll sooner than that if the wall clock may be set or the machine may sleep.
    pub fn timeout(&self, now: Now) -> Option<Span> {
        let wall = self.wall_timers.first().map(|time| time.since(now.wall));
        wall.into_iter().chain(self.steady_timers.first().map(|time| time.minus(now.steady))).min()
    }

    /// The tasks whose lock another process holds.
    pub fn locked(&self) -> impl Iterator<Item = &TaskId> {
        self.tasks.iter().filter(|(_, task)| matches!(task.stage, Stage::Locked(_))).map(|(id, _)| id)
    }

    /// For a task that needs an agent now.
    fn handle_demand(&mut self, id: &TaskId, demand: Demand, exit: Option<AgentExit>, now: Now) {
        let task = self.task(id);
        let restart = task.restarts.decide(&demand, exit, now.steady);
        (task.parent, task.rechecks) = (demand.parent, 0);
        match (restart, demand.pool) {
            (Restart::Block(exit), _) => {
                self.actions.push_back(Action::Block(id.clone(), exit));
                // The block is progress, so a notify command gets its agent at once.
                self.wake(id);
            }
            (Restart::At(time), _) if now.steady < time => self.steady_timers.set(id, time),
            (_, Some(pool)) if !demand.is_urgent => {
                let limit = if pool == Pool::TopLevel { self.max_running } else { demand.max_siblings };
                self.pools.entry(pool.clone()).or_default().limit = limit;
                self.enter(id, Stage::Queued(pool, demand.rank));
            }
            (_, pool) => drop(self.enter(id, Stage::Running(pool))),
        }
    }

    fn recheck(&mut self, id: &TaskId, now: Now) {
        let task = self.task(id);
        task.rechecks = task.rechecks.saturating_add(1);
        let delay = RECHECK.delay(task.rechecks);
        self.steady_timers.set(id, now.steady + delay);
    }

    fn task(&mut self, id: &TaskId) -> &mut Task {
        self.tasks.entry(id.clone()).or_default()
    }

    /// The only place where a stage changes, so that slots, queues and timers follow it. Gives the old stage.
    fn enter(&mut self, id: &TaskId, stage: Stage) -> Stage {
        self.wall_timers.cancel(id);
        self.steady_timers.cancel(id);
        match &stage {
            Stage::Inspecting(..) => self.actions.push_back(Action::Inspect(id.clone())),
            Stage::Running(_) => self.actions.push_back(Action::Start(id.clone())),
            Stage::Waiting | Stage::Queued(..) | Stage::Locked(_) => {}
        }
        match &stage {
            Stage::Queued(pool, rank) => self.update(pool, |it| _ = it.queue.insert((*rank, id.clone()))),
            Stage::Running(Some(pool)) | Stage::Locked(Some(pool)) => self.update(pool, |it| it.taken += 1),
            _ => {}
        }
        let old = std::mem::replace(&mut self.task(id).stage, stage);
        match &old {
            Stage::Queued(pool, rank) => self.update(pool, |it| _ = it.queue.remove(&(*rank, id.clone()))),
            Stage::Running(Some(pool)) | Stage::Locked(Some(pool)) => self.update(pool, |it| it.taken -= 1),
            _ => {}
        }
        old
    }

    fn update(&mut self, pool: &Pool, change: impl FnOnce(&mut Slots)) {
        let slots = self.pools.entry(pool.clone()).or_default();
        change(slots);
        if slots.taken == 0 && slots.queue.is_empty() {
            self.pools.remove(pool);
        }
    }
}

/// One timer at most for each task.
#[derive(Debug, Default)]
struct Timers<T> {
    by_time: BTreeSet<(T, TaskId)>,
    by_task: BTreeMap<TaskId, T>,
}

impl<T: Copy + Ord> Timers<T> {
    fn set(&mut self, id: &TaskId, time: T) {
        self.cancel(id);
        self.by_time.insert((time, id.clone()));
        self.by_task.insert(id.clone(), time);
    }

    fn cancel(&mut self, id: &TaskId) {
        if let Some(time) = self.by_task.remove(id) {
            self.by_time.remove(&(time, id.clone()));
        }
    }

    fn first(&self) -> Option<T> {
        self.by_time.first().map(|(time, _)| *time)
    }

    fn pop(&mut self, now: T) -> Option<TaskId> {
        let id = self.by_time.first().filter(|(time, _)| *time <= now)?.1.clone();
        self.cancel(&id);
        Some(id)
    }
}

/// Failures in a row, with no progress in the log between them, after which a task is blocked.
pub const MAX_FAILURES: u32 = 8;
/// From the second failure on: the first is retried at once.
pub const RESTART: Backoff = Backoff::new(Span::from_millis(50), Span::from_secs(600));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AgentExit {
    Clean,
    Died,
    NotStarted(String),
    /// The holder of the lock was no agent of this scheduler's.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Restart {
    /// On the steady clock. The time may have passed.
    At(Span),
    /// [`MAX_FAILURES`] agents in a row got nowhere, the last in this way.
    Block(AgentExit),
}

/// One task's failures since it last needed no agent.
#[derive(Debug, Default)]
pub struct Restarts {
    progress: Seq,
    last_mail: Option<Receipt>,
    failures: u32,
    not_before: Span,
}

impl Restarts {
    /// Call it before each start. `exit` is that of the agent that has ended since the last call.
    pub fn decide(&mut self, demand: &Demand, exit: Option<AgentExit>, steady: Span) -> Restart {
        // Mail that arrives as an agent leaves is no failure. It proves nothing after a death, though.
        let has_taken_mail = exit == Some(AgentExit::Clean) && demand.last_mail != self.last_mail;
        let has_advanced = demand.progress != self.progress || has_taken_mail;
        if has_advanced {
            *self = Self::default();
        }
        (self.progress, self.last_mail) = (demand.progress, demand.last_mail.clone());
        let failure = exit.filter(|exit| match exit {
            AgentExit::Died | AgentExit::NotStarted(_) => true,
            AgentExit::Clean => !has_advanced,
            AgentExit::Unknown => false,
        });
        if let Some(exit) = failure {
            self.not_before = steady + RESTART.delay(self.failures);
            self.failures = self.failures.saturating_add(1);
            if self.failures >= MAX_FAILURES && !demand.is_halted {
                return Restart::Block(exit);
            }
        }
        Restart::At(self.not_before)
    }
}
