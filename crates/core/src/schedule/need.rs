//! What one task asks of the scheduler, from its state and the time alone.

use crate::{
    Effect, FilesState, PendingEnd, Receipt, Seq, Span, State, Step, TaskId, Timestamp,
    background::BackgroundEffect, children::ChildrenEffect, hold, next, next::budgets,
};

/// How long an agent stays in a wait. Most waits end sooner, and are spared the start of a process.
pub const LINGER: Span = Span::from_secs(2);

/// When a task needs an agent. Input brings any of these forward to [`Now`](Self::Now).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It is finished, or waits for a person without a time limit.
    Idle,
    Now,
    /// At this time on the wall clock.
    At(Timestamp),
    /// It is in the middle of work, and waits for other tasks.
    OnInput,
}

/// For a task that has no agent. `has_input` tells of mail, of a change in a task that it [`awaits`], or of
/// the end of one of its [`awaited_commands`].
pub fn need(state: &State, has_input: bool, now: Timestamp) -> Need {
    let has_crashed = state.lifecycle.run.as_ref().is_some_and(|run| run.is_open);
    let due = match next(state, now) {
        _ if has_input => return Need::Now,
        Step::Rest => return state.ask_expires_at().map_or(Need::Idle, Need::At),
        _ if has_crashed => return Need::Now,
        Step::WaitUntil(time) if state.is_held() => Some(time),
        // The clock was set back. An agent's first record moves the end of the wait back with it.
        Step::WaitUntil(_) if state.time.since(now) > LINGER => return Need::Now,
        Step::Perform(Effect::Background(BackgroundEffect::Watch(_))) => match state.open_wait() {
            Some((_, until)) if state.time.since(now) <= LINGER => {
                budgets::end(state).into_iter().chain([until]).min()
            }
            _ => return Need::Now,
        },
        Step::WaitUntil(time) => budgets::end(state).into_iter().chain([time]).min(),
        Step::Perform(effect) if effect.is_wait() && state.is_held() => None,
        Step::Perform(effect) if effect.is_wait() => budgets::end(state),
        _ => return Need::Now,
    };
    match due.into_iter().chain(hold::deadline(state)).min() {
        Some(time) if time <= now => Need::Now,
        Some(time) => Need::At(time),
        None => Need::OnInput,
    }
}

/// The tasks that this one waits for.
pub fn awaits(state: &State, now: Timestamp) -> Vec<TaskId> {
    match next(state, now) {
        Step::Perform(Effect::Children(ChildrenEffect::Watch(children))) => children,
        Step::Perform(Effect::AwaitTasks(tasks)) => tasks,
        _ => Vec::new(),
    }
}

/// The folders of the background commands that the task waits for.
pub fn awaited_commands(state: &State, now: Timestamp) -> Vec<Seq> {
    match state.open_wait().map(|_| next(state, now)) {
        Some(Step::Perform(Effect::Background(BackgroundEffect::Watch(folders)))) => folders,
        _ => Vec::new(),
    }
}

impl Effect {
    /// Whether it only waits for input, so that its agent may leave after [`LINGER`].
    pub fn is_wait(&self) -> bool {
        matches!(
            self,
            Self::Children(ChildrenEffect::Watch(_))
                | Self::Background(BackgroundEffect::Watch(_))
                | Self::AwaitTasks(_)
        )
    }
}

/// Whether a timer will let a halted task work again.
fn has_timer(state: &State) -> bool {
    state.ask_expires_at().or(state.resumes_at()).is_some()
}

/// Tasks that share a limit on how many work at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    TopLevel,
    ChildrenOf(TaskId),
}

impl Pool {
    /// `None` for a task that only stops or takes mail, and for a step, whose workflow keeps the limit.
    pub fn of(state: &State) -> Option<Self> {
        let goes_on = !state.is_halted() || has_timer(state);
        // Under a batch, it is a workflow's steps that count, since the workflow has no agent while they work.
        if let Some(batch) = &state.task.lineage.batch {
            return (goes_on && state.flow().is_none()).then(|| Self::ChildrenOf(batch.clone()));
        }
        let takes_a_slot = goes_on && state.task.lineage.step.is_none() && !state.is_batch();
        takes_a_slot.then(|| state.task.parent.clone().map_or(Self::TopLevel, Self::ChildrenOf))
    }
}

/// Orders a pool's queue: tasks with an open turn first, then the longest waiting.
pub type Rank = (bool, Timestamp);

/// All that the scheduler knows of a task that has no agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub need: Need,
    /// It waits for other tasks, and one that is removed or damaged cannot say so.
    pub awaits_others: bool,
    /// The tasks that it comes after, while it waits for them.
    pub after: Vec<TaskId>,
    /// The background commands that it waits for. The scheduler's caller wakes it when one ends.
    pub commands: Vec<Seq>,
    pub parent: Option<TaskId>,
    pub pool: Option<Pool>,
    /// The limit of its pool, if that is its parent's. The parent's log has it.
    pub max_siblings: u32,
    pub rank: Rank,
    /// It finishes what a person asked for, such as a cancel or a rewind, and so waits for no slot.
    pub is_urgent: bool,
    pub is_halted: bool,
    /// The last record that a crash loop would not have written.
    pub progress: Seq,
    pub last_mail: Option<Receipt>,
}

impl Demand {
    pub fn of(state: &State, has_input: bool, now: Timestamp) -> Self {
        let turn = state.conversation.turn.as_ref();
        let need = need(state, has_input, now);
        let awaited =
            if matches!(need, Need::At(_) | Need::OnInput) { awaits(state, now) } else { Vec::new() };
        Self {
            need,
            awaits_others: !awaited.is_empty(),
            after: if state.lifecycle.dependencies.is_waiting { awaited } else { Vec::new() },
            commands: if need == Need::Now { Vec::new() } else { awaited_commands(state, now) },
            parent: state.task.parent.clone(),
            pool: Pool::of(state),
            max_siblings: u32::MAX,
            rank: (turn.is_none(), if has_input { now } else { state.time }),
            is_urgent: state.is_halted() && (has_input || !has_timer(state))
                || !has_input && !state.has_work()
                || turn.is_some_and(|turn| matches!(turn.pending_end, Some(PendingEnd::End(_))))
                || matches!(state.lifecycle.history.files, FilesState::ToRestore(_)),
            is_halted: state.is_halted(),
            progress: state.lifecycle.progress,
            last_mail: state.lifecycle.receipts.back().cloned(),
        }
    }
}
