//! Following one task: its past events, then new ones, with replies and output as they come.

use std::{os::fd::BorrowedFd, time::Duration};

use basis_tasks_core::{Seq, TaskId};

use super::{Status, Tasks};
use crate::{
    Result,
    feed::{EventKind, FeedItem, Projector, Tails, TaskEvent},
    follow::Follower,
    supervisor::presence,
};

/// Follows one task. Reading changes nothing and starts nothing.
pub struct Feed {
    tasks: Tasks,
    follower: Follower,
    projector: Projector,
    tails: Tails,
    /// Events up to this record are left out.
    after: Seq,
    is_new: bool,
}

impl Tasks {
    /// Follows the task from its beginning.
    pub fn feed(&self, task: &TaskId) -> Result<Feed> {
        self.feed_after(task, 0)
    }

    /// Follows the task from the record after `seq`. A reader that has seen every event with that number
    /// goes on with no gap and no repeat.
    pub fn feed_after(&self, task: &TaskId, seq: Seq) -> Result<Feed> {
        // An event depends on the records before it, so those are replayed all the same.
        Ok(self.feed_from(Follower::from_start(&self.store, task)?, seq))
    }

    /// As [`feed`](Self::feed), but of a log over 4 MiB it gives only about the last 256 KiB, and
    /// takes no longer for a longer one. [`Feed::skipped`] tells what is left out.
    pub fn recent_feed(&self, task: &TaskId) -> Result<Feed> {
        let follower = Follower::from_near_end(&self.store, task)?;
        let skipped = Some(follower.state().seq).filter(|seq| *seq > 1);
        Ok(self.feed_from(follower, skipped.unwrap_or(0)))
    }

    fn feed_from(&self, follower: Follower, after: Seq) -> Feed {
        let tails = Tails::new(self.store.paths(&follower.state().task.id));
        Feed { tasks: self.clone(), follower, projector: Projector::default(), tails, after, is_new: true }
    }
}

impl Feed {
    /// How many records at the start of the log give no events.
    pub fn skipped(&self) -> Seq {
        self.after
    }

    /// Shows `visit` all that is new. It does not wait.
    pub fn poll(&mut self, mut visit: impl FnMut(FeedItem)) -> Result<()> {
        let Self { follower, projector, tails, after, is_new, .. } = self;
        follower.clear();
        if std::mem::take(is_new) && *after == 0 {
            visit(FeedItem::Event(TaskEvent::creation(follower.state()).into()));
        }
        follower.catch_up(|before, record| {
            tails.close(record, &mut visit);
            for event in projector.project(before, record) {
                if event.seq > *after && !matches!(event.kind, EventKind::Detail(_)) {
                    visit(FeedItem::Event(event.into()));
                }
            }
        })?;
        tails.read(follower.state(), &mut visit);
        Ok(())
    }

    /// As of the last [`poll`](Self::poll).
    pub fn status(&self) -> Result<Status> {
        let (tasks, state) = (&self.tasks, self.follower.state());
        let has_mail = !state.has_work() && tasks.store.has_mail(&state.task.id)?;
        tasks.status_of(state, has_mail, tasks.agent_pid(state)?, presence(&tasks.data_dir).pid())
    }

    /// Becomes readable when the log grows, until the next [`poll`](Self::poll).
    ///
    /// Streamed text and output do not count, so poll again soon while the task works.
    pub fn subscribe(&mut self) -> Option<BorrowedFd<'_>> {
        self.follower.subscribe()
    }

    /// Waits until the log grows, `limit` at most.
    pub fn sleep(&mut self, limit: Duration) {
        self.subscribe();
        self.follower.sleep(limit);
    }

    pub(crate) fn is_working(&self) -> bool {
        self.follower.state().is_working()
    }

    /// Replaces a supervisor that has died, as `wait` does. This alone starts something.
    pub fn ensure_supervisor(&self) -> Result<()> {
        self.tasks.restart_supervisor(&self.follower.state().task.id)
    }
}
