//! How a control gets from a verb into a task's log. The simulator runs it unchanged.

use std::{sync::Arc, time::Duration};

use basis_tasks_core::{
    Control, Event, Mail, MessageId, Receipt, Record, Resume, SettingsChange, Span, State, TaskId, decide,
};
use basis_tasks_store::Store;

use crate::{
    Error, ErrorKind, Result,
    engine::{self, Clock},
    follow::Follower,
};

/// An agent takes mail within milliseconds, unless it is frozen.
const RESPONSE_TIMEOUT: Span = Span::from_secs(30);
/// Nobody is notified when the holder of a lock dies.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Submits controls on behalf of one process.
pub struct Submitter<'a> {
    pub store: &'a Arc<dyn Store>,
    pub clock: &'a dyn Clock,
    /// Runs before a control is staged, and can stop that.
    pub prepare: Box<dyn Fn() -> Result<()> + 'a>,
    /// Runs when this process takes a task's lock, before it writes.
    pub on_locked: Box<dyn Fn(&TaskId) + 'a>,
    /// Replaces the wait for a change in the log, where time is simulated.
    pub sleep: Option<&'a dyn Fn(Duration)>,
}

/// A control that the log records as granted.
pub struct Granted {
    pub receipt: Receipt,
    pub(crate) follower: Follower,
}

impl Submitter<'_> {
    /// Returns once the log has the control's outcome. One that the present state refuses is not recorded.
    pub fn submit(&self, task: &TaskId, control: Control) -> Result<Granted> {
        let follower = Follower::from_now(self.store, task)?;
        decide(follower.state(), control.clone())?;
        self.stage(follower, control)
    }

    /// Withdraws a message. If it may still be in the mail, only the holder of the lock can judge that.
    pub fn withdraw(&self, task: &TaskId, message: &MessageId) -> Result<Granted> {
        self.store.accept(task)?;
        let control = Control::Withdraw(message.clone());
        if self.store.has_mail(task)? {
            self.stage(Follower::from_now(self.store, task)?, control)
        } else {
            self.submit(task, control)
        }
    }

    pub fn cancel(&self, task: &TaskId) -> Result<Granted> {
        let granted = self.submit(task, Control::Cancel)?;
        self.store.clear_storage_block(task)?;
        Ok(granted)
    }

    /// Submits `resume` if it would change anything, and then lifts a block on storage.
    pub fn resume(
        &self,
        state: &State,
        resume: Resume,
        change: Option<SettingsChange>,
    ) -> Result<Option<Granted>> {
        let task = &state.task.id;
        let is_marked = self.store.storage_block(task)?.is_some();
        let is_timed = resume.at.or(resume.start_at).is_some();
        let is_needed = is_marked
            || is_timed
            || state.is_halted()
            || resume.explicit && state.is_worth_resuming()
            || change.is_some()
            || resume.env_refreshed;
        // An older release would ignore the time in a `Resume`, and cannot read an `Amend`.
        let control = match change.or(is_timed.then(SettingsChange::default)) {
            Some(change) => Control::Amend { resume, change },
            None => Control::Resume(resume),
        };
        let granted = is_needed.then(|| self.submit(task, control)).transpose()?;
        if is_marked {
            self.store.clear_storage_block(task)?;
        }
        Ok(granted)
    }

    fn stage(&self, mut follower: Follower, control: Control) -> Result<Granted> {
        let task = follower.state().task.id.clone();
        (self.prepare)()?;
        let receipt = self.store.post(&task, &Mail::Control(control))?;
        let give_up = self.clock.steady() + RESPONSE_TIMEOUT;
        loop {
            engine::take_mail(&**self.store, &task, self.clock, || (self.on_locked)(&task))?;
            let mut outcome = None;
            follower
                .catch_up(|_, record| outcome = outcome.take().or_else(|| outcome_in(record, &receipt)))?;
            // A follower skips records when an unsynced end of the log is dropped and written anew.
            if outcome.is_none() && follower.state().lifecycle.receipts.contains(&receipt) {
                outcome = self.store.records(&task)?.iter().find_map(|record| outcome_in(record, &receipt));
            }
            if let Some(outcome) = outcome {
                return outcome.map(|()| Granted { receipt, follower });
            } else if self.clock.steady() > give_up {
                let cause =
                    format!("the agent of task {task} does not respond; the request stays queued for it");
                return Err(Error::new(ErrorKind::System, cause)
                    .with_hint("`basis-tasks shutdown` ends it, and loses nothing"));
            }
            match self.sleep {
                Some(sleep) => sleep(POLL_INTERVAL),
                None => _ = follower.sleep(POLL_INTERVAL),
            }
        }
    }
}

fn outcome_in(record: &Record, receipt: &Receipt) -> Option<Result<()>> {
    (record.receipt.as_ref() == Some(receipt)).then(|| match &record.event {
        Event::Refused { reason } => Err(Error::refused(reason)),
        // An agent of an older release takes a control that it cannot read for a bad message.
        Event::Rejected { reason, .. } => {
            Err(Error::new(ErrorKind::System, format!("the task's agent did not take the request: {reason}"))
                .with_hint("`basis-tasks shutdown` ends it, and loses nothing; then try again"))
        }
        _ => Ok(()),
    })
}
