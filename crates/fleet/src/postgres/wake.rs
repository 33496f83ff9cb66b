//! The fleet's `wake`. Temporal gets a task that needs an agent now, and the database keeps the timers.

use std::{io::Write, sync::Arc};

use basis_tasks_core::{
    Span, TaskId,
    schedule::{Demand, Need, Pool},
};
use basis_tasks_runtime::{
    Env,
    engine::{Clock, SystemClock},
    scheduling,
};
use basis_tasks_store::{Error, RemoteScheduler, Result};

use super::{PgStore, Placement};
use crate::temporal::{Route, Temporal};

/// How often a task that waits for others is inspected, since one that is removed or damaged cannot say so.
const RECHECK: Span = Span::from_secs(5);
/// A wake whose sender dies is sent with the task's timer, so no timer is set further off than this.
const LONGEST_TIMER: Span = Span::from_secs(60);

#[derive(Clone)]
pub(crate) struct Member {
    /// The environment of every task that this process runs.
    pub env: Env,
    /// For the tasks that it makes.
    pub placement: Placement,
    /// `None` in an agent, which leaves Temporal to its worker.
    pub temporal: Option<Arc<Temporal>>,
}

impl PgStore {
    /// The task's demand and queue, if it needs an agent now. If it waits, this sets its timer.
    pub(crate) fn route(&self, id: &TaskId, round: i64) -> Result<Option<(Demand, Route)>> {
        let Some(demand) = scheduling::demand(self, id, &SystemClock)? else { return Ok(None) };
        let longest = if demand.awaits_others { RECHECK } else { LONGEST_TIMER };
        let delay = match demand.need {
            Need::Idle => return Ok(None),
            Need::At(time) => time.since(SystemClock.now()).min(longest),
            Need::OnInput => longest,
            Need::Now
                if !demand.is_urgent
                    && matches!(demand.pool, Some(Pool::ChildrenOf(_)))
                    && basis_tasks_runtime::internal::must_queue_in_batch(self, id, SystemClock.now()) =>
            {
                RECHECK
            }
            Need::Now => {
                let takes_a_slot = demand.pool == Some(Pool::TopLevel) && !demand.is_urgent;
                let Placement { queue, home, .. } = self.assignment(id)?.placement;
                return Ok(Some((demand, Route::new(&queue, home.as_deref(), takes_a_slot))));
            }
        };
        self.wake_after(id, round, delay).map(|()| None)
    }
}

impl RemoteScheduler for PgStore {
    fn wake(&self, id: &TaskId) -> Result<()> {
        let Some(temporal) = self.member.as_ref().and_then(|member| member.temporal.clone()) else {
            // Only a hint to the worker: whatever gave the task work has also counted a wake.
            let _ = writeln!(std::io::stdout(), "{id}");
            return Ok(());
        };
        let counted = self.count_wake(id)?;
        let route = match (!counted.has_agent).then(|| self.route(id, counted.round)) {
            // No agent could read it either.
            Some(Err(Error::Unreadable { .. })) | None => None,
            Some(route) => route?,
        };
        if let Some((_, route)) = route {
            let id = id.clone();
            let sent = self
                .db
                .run(async move { temporal.signal(&id, counted.incarnation, counted.round, route).await });
            sent.unwrap_or_else(|| Err("the wake was cut short".to_owned())).map_err(Error::Backend)?;
        }
        self.settle_wakes(id, counted.round);
        Ok(())
    }
}
