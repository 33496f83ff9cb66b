//! Waiting for a task or a message.

use std::time::{Duration, Instant};

use basis_tasks_core::{Event, MessageId, Outcome, Record, State, TaskId, TaskState};

use super::{Status, Tasks};
use crate::{
    Error, ErrorKind, Result,
    follow::Follower,
    supervisor::{Presence, presence},
};

/// A wait is woken when the log grows. This only bounds how long the death of the supervisor goes unseen.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The bounds of the pause that a wait makes after it has read the log.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// How a wait for a task ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Waited {
    pub status: Status,
    /// The task goes on.
    pub timed_out: bool,
    /// The first turn that ended without an answer during the wait, and why.
    pub failure: Option<(MessageId, String)>,
}

/// How a wait for a message ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Replied {
    /// Its reply file is in place.
    Outcome(Outcome),
    /// The task is paused or blocked.
    NeedsPerson(Box<Status>),
    TimedOut,
}

/// A wait that is under way. Blocking and async callers differ only in how they sleep between polls.
pub(crate) trait Wait {
    type Output;

    /// Reads what is new. It does not wait.
    fn poll(&mut self, tasks: &Tasks) -> Result<Option<Self::Output>>;

    fn follower(&mut self) -> &mut Follower;
}

pub(crate) struct TaskWait {
    follower: Follower,
    failure: Option<(MessageId, String)>,
}

impl TaskWait {
    pub fn begin(tasks: &Tasks, task: &TaskId) -> Result<Self> {
        Ok(Self { follower: tasks.begin_wait(task)?, failure: None })
    }
}

impl Wait for TaskWait {
    type Output = Waited;

    fn poll(&mut self, tasks: &Tasks) -> Result<Option<Waited>> {
        let status = tasks.catch_up(&mut self.follower, |_, record| {
            if let Event::TurnEnded { message, outcome, .. } = &record.event
                && !outcome.is_answer()
            {
                self.failure.get_or_insert_with(|| (message.clone(), outcome.text().to_string()));
            }
        })?;
        Ok(status.map(|status| Waited { status, timed_out: false, failure: self.failure.take() }))
    }

    fn follower(&mut self) -> &mut Follower {
        &mut self.follower
    }
}

pub(crate) struct ReplyWait {
    follower: Follower,
    message: MessageId,
    outcome: Option<Outcome>,
}

impl ReplyWait {
    pub fn begin(tasks: &Tasks, task: &TaskId, message: &MessageId) -> Result<Self> {
        let is_staged = tasks.is_in_the_mail(task, message)?;
        let mut wait = Self { follower: tasks.begin_wait(task)?, message: message.clone(), outcome: None };
        let state = wait.follower.state();
        if !is_open(state, message) {
            match &state.conversation.last {
                Some((id, outcome)) if id == message => wait.outcome = Some(outcome.clone()),
                _ if is_staged && tasks.store.taken(task, message)?.is_none() => {}
                _ => wait.search_log(tasks, task)?,
            }
        }
        Ok(wait)
    }

    /// For a message that is not under way: it has ended, has a numbered id that is still to come, or is unknown.
    fn search_log(&mut self, tasks: &Tasks, task: &TaskId) -> Result<()> {
        let Self { follower, message, outcome } = self;
        let is_to_come =
            tasks.store.has_mail(task)? && tasks.inbox(task)?.iter().any(|item| item.id == *message);
        *follower = Follower::from_start(&tasks.store, task)?;
        follower.catch_up(|state, record| *outcome = written(state, record, message).or(outcome.take()))?;
        if outcome.is_some() || is_to_come || is_open(follower.state(), message) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::NotFound, format!("task {task} has no message {:?}", message.as_str()))
            .with_hint(format!("`basis-tasks inbox {task}` lists its messages")))
    }
}

impl Wait for ReplyWait {
    type Output = Replied;

    fn poll(&mut self, tasks: &Tasks) -> Result<Option<Replied>> {
        let Self { follower, message, outcome } = self;
        if outcome.is_none() {
            let status = tasks.catch_up(follower, |state, record| {
                *outcome = written(state, record, message).or(outcome.take());
            })?;
            match status.filter(|_| outcome.is_none()) {
                Some(status) if !status.state.is_finished() => {
                    return Ok(Some(Replied::NeedsPerson(Box::new(status))));
                }
                Some(status)
                    if !is_open(follower.state(), message) && !tasks.store.has_mail(&status.id)? =>
                {
                    self.search_log(tasks, &status.id)?;
                }
                _ => {}
            }
        }
        Ok(self.outcome.take().map(Replied::Outcome))
    }

    fn follower(&mut self) -> &mut Follower {
        &mut self.follower
    }
}

impl Tasks {
    /// Waits until nothing is left to do, inbox included, or a person is needed.
    /// It waits through an ask that will expire.
    pub fn wait(&self, task: &TaskId, timeout: Option<Duration>) -> Result<Waited> {
        self.wait_on(TaskWait::begin(self, task)?, deadline(timeout))
    }

    /// [`wait`](Self::wait) for each, within one timeout.
    pub fn wait_all(&self, tasks: &[TaskId], timeout: Option<Duration>) -> Result<Vec<Waited>> {
        let deadline = deadline(timeout);
        let waits = tasks.iter().map(|task| TaskWait::begin(self, task)).collect::<Result<Vec<_>>>()?;
        waits.into_iter().map(|wait| self.wait_on(wait, deadline)).collect()
    }

    /// Waits for the outcome of one message. The prompt's id is `prompt`.
    pub fn wait_for_message(
        &self,
        task: &TaskId,
        message: &MessageId,
        timeout: Option<Duration>,
    ) -> Result<Replied> {
        let deadline = deadline(timeout);
        Ok(self.block_on(&mut ReplyWait::begin(self, task, message)?, deadline)?.unwrap_or(Replied::TimedOut))
    }

    fn begin_wait(&self, task: &TaskId) -> Result<Follower> {
        let follower = Follower::from_now(&self.store, task)?;
        if self.is_within(task) {
            return Err(Error::refused(
                "a task cannot wait for itself or an ancestor: it would wait for ever",
            ));
        }
        self.wake(task)?;
        Ok(follower)
    }

    fn wait_on(&self, mut wait: TaskWait, deadline: Option<Instant>) -> Result<Waited> {
        if let Some(waited) = self.block_on(&mut wait, deadline)? {
            return Ok(waited);
        }
        let status = self.status(&wait.follower.state().task.id)?;
        Ok(Waited { status, timed_out: true, failure: wait.failure })
    }

    /// `None` if the deadline passed first.
    fn block_on<W: Wait>(&self, wait: &mut W, deadline: Option<Instant>) -> Result<Option<W::Output>> {
        let began = Instant::now();
        loop {
            let output = wait.poll(self)?;
            if output.is_some() {
                return Ok(output);
            }
            // Waking for each record would slow a busy agent. This makes a wait 2% longer at most.
            let pause = (began.elapsed() / 50).min(LONGEST_PAUSE);
            if pause >= SHORTEST_PAUSE && deadline.is_none_or(|deadline| Instant::now() + pause < deadline) {
                std::thread::sleep(pause);
            }
            if !self.sleep(wait.follower(), deadline)? {
                return Ok(None);
            }
        }
    }

    fn is_in_the_mail(&self, task: &TaskId, message: &MessageId) -> Result<bool> {
        Ok(self
            .store
            .peek(task)?
            .iter()
            .any(|waiting| super::inbox::wanted_id(&waiting.mail) == Some(message)))
    }

    /// Reads what is new, and gives the status if the task has stopped.
    pub(crate) fn catch_up(
        &self,
        follower: &mut Follower,
        mut visit: impl FnMut(&State, &Record),
    ) -> Result<Option<Status>> {
        let id = follower.state().task.id.clone();
        follower.catch_up(&mut visit)?;
        let is_busy = |state: &State| state.has_work() && !state.is_halted();
        if is_busy(follower.state()) && self.store.storage_block(&id)?.is_none() {
            return Ok(None);
        }
        // Mail first and the log second, so that a message on its way from one to the other is seen.
        let has_mail = self.store.has_mail(&id)?;
        follower.catch_up(&mut visit)?;
        let state = follower.state();
        let status =
            self.status_of(state, has_mail, self.agent_pid(state)?, presence(&self.data_dir).pid())?;
        let has_pending_replies = !state.lifecycle.pending_replies.is_empty() && status.state.is_finished();
        let will_expire = status.state == TaskState::Blocked
            && status.pending.as_ref().is_some_and(|pending| pending.expires_at.is_some());
        Ok((!status.state.is_working() && !will_expire && !has_pending_replies).then_some(status))
    }

    /// Sleeps until the log may have grown. False once the deadline has passed.
    fn sleep(&self, follower: &mut Follower, deadline: Option<Instant>) -> Result<bool> {
        let left =
            deadline.map_or(POLL_INTERVAL, |deadline| deadline.saturating_duration_since(Instant::now()));
        if !left.is_zero() && !follower.sleep(left.min(POLL_INTERVAL)) {
            self.restart_supervisor(&follower.state().task.id)?;
        }
        Ok(!left.is_zero())
    }

    /// Replaces a supervisor that died. One that was shut down is meant to stay down.
    pub(crate) fn restart_supervisor(&self, task: &TaskId) -> Result<()> {
        let has_died =
            self.store.remote_scheduler().is_none() && matches!(presence(&self.data_dir), Presence::Died(_));
        if has_died { self.wake(task) } else { Ok(()) }
    }
}

fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

fn is_open(state: &State, id: &MessageId) -> bool {
    let mut messages =
        state.conversation.turn.iter().flat_map(|turn| turn.messages()).chain(state.lifecycle.queue.iter());
    messages.any(|message| message.id == *id)
        || state.lifecycle.pending_replies.iter().any(|reply| reply.id == *id)
}

/// The message's outcome, if this is the record that marks its reply as written.
fn written(before: &State, record: &Record, message: &MessageId) -> Option<Outcome> {
    matches!(&record.event, Event::ReplyWritten { id } if id == message).then_some(())?;
    before
        .lifecycle
        .pending_replies
        .iter()
        .find(|reply| reply.id == *message)
        .map(|reply| reply.outcome.clone())
}
