//! Work that may not begin yet: a message with a [`Hold`], and a task that is to resume at a time.
//!
//! A record with a late enough time ends a hold on time, so no later change of the clock brings it back.

use serde::{Deserialize, Serialize};

use crate::{BlockKind, Event, Resume, State, Step, Timestamp, WaitingOn, dependencies, is_default};

/// What must happen before a message may start a turn or steer one. With nothing left, the message is ready.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Timestamp>,
}

impl Hold {
    pub fn is_over(&self) -> bool {
        is_default(self)
    }
}

impl State {
    /// When a pause ends by itself, after `resume --at`.
    pub fn resumes_at(&self) -> Option<Timestamp> {
        self.lifecycle.resumes_at.filter(|_| self.lifecycle.paused && !self.lifecycle.cancelled)
    }

    /// What `resume` asks for with this time. A task with nothing to do has nothing to put off.
    pub fn resume_for(&self, time: Option<Timestamp>) -> Resume {
        let has_more = self.has_work()
            || self.is_halted()
            || self.is_worth_resuming()
            || self.settings.listener
            || !self.lifecycle.children.unsettled.is_empty();
        match self.lifecycle.queue.held_prompt() {
            Some(_) => Resume { start_at: time, ..Resume::default() },
            None => Resume { at: time.filter(|_| has_more), ..Resume::default() },
        }
    }

    /// Paused until a person says otherwise.
    pub fn is_paused_indefinitely(&self) -> bool {
        self.lifecycle.paused && self.resumes_at().is_none()
    }

    /// When the next hold on time ends. A halted task's messages need no timer: its next record releases them.
    pub(crate) fn next_release(&self) -> Option<Timestamp> {
        if self.is_halted() { self.resumes_at() } else { self.lifecycle.queue.next_release() }
    }

    /// Whether a turn is open or could start.
    pub fn has_ready_work(&self) -> bool {
        self.conversation.turn.is_some()
            || self.lifecycle.queue.next_ready().is_some() && !self.lifecycle.dependencies.is_waiting
    }

    /// Whether only holds keep the task from working.
    pub(crate) fn is_held(&self) -> bool {
        if self.is_halted() { self.resumes_at().is_some() } else { self.has_work() && !self.has_ready_work() }
    }
}

/// The cause of a held task's wait, and its end if that is a time.
pub(crate) fn waiting_on(state: &State, now: Timestamp) -> Option<(WaitingOn, Option<Timestamp>)> {
    let time = state.next_release().filter(|time| state.is_held() && now < *time);
    let on_time = time.map(|time| (WaitingOn::Time, Some(time)));
    on_time.or_else(|| dependencies::wait(state).map(|_| (WaitingOn::Task, None)))
}

/// What a held task does once nothing else is left.
pub(crate) fn wait(state: &State) -> Option<Step> {
    dependencies::wait(state).or_else(|| deadline(state).filter(|_| state.is_held()).map(Step::WaitUntil))
}

/// When [`on_time`] next has an event.
pub(crate) fn deadline(state: &State) -> Option<Timestamp> {
    state.next_release().into_iter().chain(deadline_before_start(state)).min()
}

pub(crate) fn on_time(state: &State, now: Timestamp) -> Option<Event> {
    if deadline_before_start(state).is_some_and(|deadline| now >= deadline) {
        return Some(Event::blocked(BlockKind::Budget, state.spent_budget(now)?));
    }
    state.next_release().filter(|time| now >= *time)?;
    Some(if state.is_halted() { Event::Resumed(Resume::default()) } else { Event::Tick })
}

/// `--deadline` passes for a task that has not begun, too. A listener's runs only from each message's start.
fn deadline_before_start(state: &State) -> Option<Timestamp> {
    let is_waiting = !state.is_halted() && state.lifecycle.queue.held_prompt().is_some()
        || dependencies::wait(state).is_some();
    Some(state.settings.budgets.deadline.filter(|_| is_waiting && !state.settings.listener)?.at)
}

/// Takes in an event, after the rest of the state has.
pub(crate) fn follow(state: &mut State, event: &Event) {
    let lifecycle = &mut state.lifecycle;
    match event {
        Event::Resumed(resume) => {
            if let Some(time) = resume.start_at {
                lifecycle.queue.change_prompt_hold(|hold| hold.until = Some(time));
            }
            lifecycle.resumes_at = resume.at.filter(|time| *time > state.time);
            lifecycle.paused = lifecycle.resumes_at.is_some();
        }
        Event::Paused { .. } => lifecycle.resumes_at = None,
        _ if event.returns_to().is_some() => lifecycle.resumes_at = None,
        _ => {}
    }
    lifecycle.queue.release(state.time);
}
