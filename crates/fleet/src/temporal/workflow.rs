//! One workflow for each task. A run is one activity; a task at rest has none, and costs Temporal nothing.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::{
    ActivityOptions, ContinueAsNewOptions, SyncWorkflowContext, WorkflowContext, WorkflowResult,
    activities::{ActivityContext, ActivityError},
    workflows::select,
};

use super::Wake;

/// A worker that is silent for this many heartbeats has lost its tasks.
pub(crate) const MISSED_HEARTBEATS: u32 = 3;
/// For a wake from the first release, which names none.
pub(crate) const FIRST_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// Temporal wants a limit. At this one the activity is merely tried again.
const LONGEST_ACTIVITY: Duration = Duration::from_secs(365 * 24 * 3600);
/// Keeps the history of a task that waits, and gets much mail, far below Temporal's cap.
const MAX_SIGNALS: u32 = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub task: String,
    #[serde(rename = "birth")]
    pub incarnation: i64,
    pub wake: Wake,
}

type Work = dyn Fn(ActivityContext, Order) -> BoxFuture<'static, Result<(), ActivityError>> + Send + Sync;

/// The workflow's one activity, as a worker carries it out.
pub struct Activities(pub Box<Work>);

#[activities]
impl Activities {
    #[activity(name = "agent")]
    pub async fn work(self: Arc<Self>, context: ActivityContext, order: Order) -> Result<(), ActivityError> {
        (self.0)(context, order).await
    }
}

#[workflow]
#[derive(Default)]
pub struct TaskWorkflow {
    latest: Wake,
    signals: u32,
}

#[workflow_methods]
impl TaskWorkflow {
    #[run(name = "basis-tasks")]
    pub async fn run(context: &mut WorkflowContext<Self>, order: Order) -> WorkflowResult<()> {
        let Wake { round, route, heartbeat_timeout } = order.wake.clone();
        let retries = RetryPolicy::builder()
            .initial_interval(Duration::from_millis(200))
            .maximum_interval(Duration::from_secs(2))
            .build();
        let options = ActivityOptions::with_start_to_close_timeout(LONGEST_ACTIVITY)
            .task_queue(route.activities.clone())
            .heartbeat_timeout(heartbeat_timeout.unwrap_or(FIRST_HEARTBEAT_TIMEOUT))
            .retry_policy(retries)
            // Else the worker that runs this workflow would take every activity that it schedules.
            .do_not_eagerly_execute(true)
            .build();
        // A task that was cancelled while it waited for a slot must not wait on.
        let is_outdated = move |Self { latest, signals }: &Self| {
            latest.round > round
                && (route.takes_a_slot && !latest.route.takes_a_slot || *signals >= MAX_SIGNALS)
        };
        select! {
            activity = context.execute_activity(Activities::work, order.clone(), options) => activity?,
            outdated = context.wait_condition(is_outdated) => outdated?,
        }
        let latest = context.state(|state| state.latest.clone());
        if latest.round > round {
            context.continue_as_new(Order { wake: latest, ..order }, ContinueAsNewOptions::default())?;
        }
        Ok(())
    }

    #[signal]
    pub fn wake(&mut self, _context: &mut SyncWorkflowContext<Self>, wake: Wake) {
        self.signals += 1;
        if wake.round > self.latest.round {
            self.latest = wake;
        }
    }
}
