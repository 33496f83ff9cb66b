//! Reads a log as it grows, with the state that it adds up to.

use std::{
    collections::BTreeSet,
    ops::ControlFlow,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use basis_tasks_core::{Record, ReplayError, Replayer, Seq, State, TaskId};
use basis_tasks_store::{self as store, Audience, Position, Store, Subscription};

use crate::{Error, ErrorKind, Result};

pub(crate) struct Follower {
    store: Arc<dyn Store>,
    id: TaskId,
    replayer: Replayer,
    position: Position,
    subscription: Option<Subscription>,
}

impl Follower {
    /// Stands after the last record.
    pub fn from_now(store: &Arc<dyn Store>, id: &TaskId) -> Result<Self> {
        let (state, position) = store.load(id)?;
        Ok(Self::at(store, id, Replayer::from_state(state), position))
    }

    /// Stands shortly before the end of a long log, and at the start of any other.
    pub fn from_near_end(store: &Arc<dyn Store>, id: &TaskId) -> Result<Self> {
        match store.load_near_end(id)? {
            Some((state, position)) => Ok(Self::at(store, id, Replayer::from_state(state), position)),
            None => Self::from_start(store, id),
        }
    }

    /// Stands after the first record, the task's creation.
    pub fn from_start(store: &Arc<dyn Store>, id: &TaskId) -> Result<Self> {
        let (replayer, position) = replay(&**store, id, Replayer::new(), 1)?;
        Ok(Self::at(store, id, replayer, position))
    }

    fn at(store: &Arc<dyn Store>, id: &TaskId, replayer: Replayer, position: Position) -> Self {
        Self { store: store.clone(), id: id.clone(), replayer, position, subscription: None }
    }

    pub fn state(&self) -> &State {
        self.replayer.state().expect("a follower is made only from a log's first record or a state")
    }

    /// Shows `visit` each new record with the state before it.
    pub fn catch_up(&mut self, mut visit: impl FnMut(&State, &Record)) -> Result<()> {
        loop {
            let mut stopped = None;
            let read = self.store.read(&self.id, self.position, &mut |record| {
                self.replayer.state().inspect(|state| visit(state, &record));
                stopped = self.replayer.feed(&record).err();
                if stopped.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            match (read, stopped) {
                (Ok(position), None) => {
                    self.position = position;
                    return Ok(());
                }
                (Ok(position), Some(ReplayError::NeedsHistory(_))) => {
                    (self.replayer, self.position) =
                        replay_with_history(&*self.store, &self.id, position.seq)?;
                }
                (Ok(_), Some(error)) => return Err(damaged(&*self.store, &self.id, &error)),
                (Err(store::Error::Rewritten(_)), _) => {
                    let (state, position) = self.store.load(&self.id)?;
                    (self.replayer, self.position) = (Replayer::from_state(state), position);
                }
                (Err(error), _) => return Err(error.into()),
            }
        }
    }

    /// Becomes readable when the log grows, until [`clear`](Self::clear) or [`sleep`](Self::sleep).
    pub fn subscribe(&mut self) -> Option<BorrowedFd<'_>> {
        if self.subscription.is_none() {
            self.subscription = self.store.listen(&self.id, Audience::Viewers).ok();
        }
        self.subscription.as_ref().map(Subscription::as_fd)
    }

    pub fn clear(&self) {
        self.subscription.as_ref().map(Subscription::drain);
    }

    /// Waits for the log to grow, `limit` at most. False if the time passed first.
    ///
    /// Without a subscription it only subscribes, so read the log again after each call.
    pub fn sleep(&mut self, limit: Duration) -> bool {
        if let Some(subscription) = &self.subscription {
            return subscription.wait(Some(limit));
        }
        let is_subscribed = self.subscribe().is_some();
        if !is_subscribed {
            std::thread::sleep(limit.min(Duration::from_millis(50)));
        }
        is_subscribed
    }
}

/// A replayer that stands after record `last`, and can follow every return to an earlier record.
pub(crate) fn replay_with_history(store: &dyn Store, id: &TaskId, last: Seq) -> Result<(Replayer, Position)> {
    let mut returned_to = BTreeSet::new();
    store.read(id, Position::START, &mut |record| {
        returned_to.extend(record.event.returns_to());
        ControlFlow::Continue(())
    })?;
    replay(store, id, Replayer::keeping(returned_to), last)
}

fn replay(store: &dyn Store, id: &TaskId, mut replayer: Replayer, last: Seq) -> Result<(Replayer, Position)> {
    let mut outcome = Err(ReplayError::NoBeginning);
    let position = store.read(id, Position::START, &mut |record| {
        outcome = replayer.feed(&record);
        if outcome.is_err() || record.seq >= last {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    outcome.map_err(|error| damaged(store, id, &error))?;
    Ok((replayer, position))
}

fn damaged(store: &dyn Store, id: &TaskId, error: &ReplayError) -> Error {
    Error::new(ErrorKind::Damaged, format!("{}: {error}", store.paths(id).log.display()))
}
