//! The activity: it starts agents for one task, for as long as the task needs one now.

use std::{
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use basis_tasks_core::{
    TaskId,
    schedule::{AgentExit, Demand, Restart, Restarts},
};
use basis_tasks_runtime::{
    engine::{Clock, SystemClock},
    scheduling,
};
use basis_tasks_store::{self as store, RemoteScheduler};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdout, Command},
    time::{sleep, timeout},
};

use super::{Phase, RETRY_INTERVAL, WorkerState, maintenance, metrics::Count};
use crate::{
    Epoch, Error, Result, agent,
    postgres::Claim,
    temporal::{Activities, FIRST_HEARTBEAT_TIMEOUT, MISSED_HEARTBEATS, Order, Route},
};

/// How long an agent gets to leave in good order.
const EXIT_GRACE: Duration = Duration::from_secs(3);

pub(super) fn activities(worker: Arc<WorkerState>) -> Activities {
    Activities(Box::new(move |context, order| Box::pin(work(worker.clone(), context, order))))
}

/// It succeeds when the task needs no agent now, or is a later activity's. After an error it is tried again.
async fn work(worker: Arc<WorkerState>, context: ActivityContext, order: Order) -> Result<(), ActivityError> {
    let Ok(id) = order.task.parse() else { return Ok(()) };
    let epoch = Epoch { round: order.wake.round, attempt: context.info().attempt.into() };
    let _counted = worker.metrics.during(Count::Activities);
    let activity = Activity { worker: &worker, context: &context, id, incarnation: order.incarnation, epoch };
    let interval = context.info().heartbeat_timeout.unwrap_or(FIRST_HEARTBEAT_TIMEOUT) / MISSED_HEARTBEATS;
    let beat = async {
        loop {
            sleep(interval).await;
            let _ = context.record_heartbeat(()).await;
        }
    };
    let outcome = tokio::select! { outcome = activity.run() => outcome, () = beat => Ok(()) };
    if context.is_cancelled() {
        // If the workflow was ended by hand, nothing else would take the task up again.
        let (store, id) = (worker.fleet.store.clone(), activity.id.clone());
        tokio::task::spawn_blocking(move || store.count_wake(&id).is_ok());
    }
    Ok(outcome.inspect_err(|error| tracing::warn!(task = %activity.id, %error, "the activity ends"))?)
}

struct Activity<'a> {
    worker: &'a Arc<WorkerState>,
    context: &'a ActivityContext,
    id: TaskId,
    incarnation: i64,
    epoch: Epoch,
}

impl Activity<'_> {
    async fn run(&self) -> Result<()> {
        let (mut slot, mut restarts, mut exit) = (None, Restarts::default(), None);
        loop {
            let wanted = async {
                loop {
                    let Some((demand, route)) = self.inspect().await else { return Ok(false) };
                    match restarts.decide(&demand, exit.take(), SystemClock.steady()) {
                        Restart::Block(exit) => self.block(exit).await?,
                        Restart::At(time) if time > SystemClock.steady() => {
                            sleep(RETRY_INTERVAL.min(time.minus(SystemClock.steady()).into())).await
                        }
                        Restart::At(_) => {
                            // Temporal counts the slots of the shared queue. Tasks that stay here come by another.
                            if route.takes_a_slot() && slot.is_none() {
                                slot = self.worker.slots.acquire().await.ok();
                            }
                            return Ok::<_, Error>(true);
                        }
                    }
                }
            };
            tokio::select! {
                biased;
                () = self.worker.reaches(Phase::Draining) => return Err(Error::System("the worker drains".into())),
                () = self.context.cancelled() => return Err(Error::System("Temporal has taken it back".into())),
                is_wanted = wanted => if !is_wanted? { return Ok(()) },
            }
            exit = Some(match self.run_agent().await {
                Ok(status) if status.success() => AgentExit::Clean,
                Ok(status) => {
                    if *self.worker.phase.borrow() == Phase::Working && !self.context.is_cancelled() {
                        self.worker.metrics.add(Count::Deaths);
                        tracing::warn!(task = %self.id, %status, "agent died");
                    }
                    AgentExit::Died
                }
                Err(error) => AgentExit::NotStarted(format!("{error}, on {}", self.worker.host.name)),
            });
        }
    }

    /// Claims the task, and gives its demand if it needs an agent here and now. It waits for the database.
    async fn inspect(&self) -> Option<(Demand, Route)> {
        loop {
            maintenance::clean_up_before_claim(self.worker, &self.id).await;
            let (worker, id, incarnation, epoch) =
                (self.worker.clone(), self.id.clone(), self.incarnation, self.epoch);
            let looked = self.worker.with_store(move |store| {
                match store.claim(&id, incarnation, epoch, &worker.host.name)? {
                    Claim::Granted => store.route(&id, epoch.round),
                    Claim::Elsewhere => store.wake(&id).map(|()| None),
                    Claim::Stale => {
                        worker.metrics.add(Count::Stale);
                        Ok(None)
                    }
                }
            });
            match looked.await {
                Ok(route) => return route,
                Err(store::Error::NoSuchTask(_)) => return None,
                // A newer worker may be able to read what this one cannot, and `status` names the flaw.
                Err(error @ store::Error::Unreadable { .. }) => {
                    (self.worker.tell)(&format!("Task {} cannot run here: {error}", self.id));
                    return None;
                }
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    /// Runs one agent. A byte on its input tells it to drain, and the end of its input to leave.
    async fn run_agent(&self) -> Result<ExitStatus> {
        let WorkerState { fleet, host, metrics, .. } = &**self.worker;
        let command = agent::command(&fleet.store.data_dir, &self.id, self.epoch, &host.name);
        let mut command = Command::from(command.map_err(Error::cannot("find this program"))?);
        command
            .env_clear()
            .envs(fleet.env())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn().map_err(Error::cannot("start an agent"))?;
        let _counted = metrics.during(Count::Agents);
        metrics.add(Count::Started);
        self.worker.local_tasks().insert(self.id.clone(), true);
        child.stdout.take().map(|hints| tokio::spawn(pass_on_wakes(self.worker.clone(), hints)));

        let mut input = child.stdin.take();
        let drain = async {
            self.worker.reaches(Phase::Draining).await;
            if let Some(input) = &mut input {
                let _ = input.write_all(b"\n").await;
            }
            self.worker.reaches(Phase::Stopping).await;
        };
        tokio::select! {
            _ = child.wait() => {}
            () = drain => {}
            () = self.context.cancelled() => metrics.add(Count::Lost),
        }
        drop(input);
        if timeout(EXIT_GRACE, child.wait()).await.is_err() {
            let _ = child.start_kill();
        }
        let status = child.wait().await.map_err(Error::cannot("wait for an agent"));
        self.worker.local_tasks().insert(self.id.clone(), true);
        status
    }

    async fn block(&self, exit: AgentExit) -> Result<()> {
        let (id, diagnostics) = (self.id.clone(), format!("diagnostics.log on {}", self.worker.host.name));
        let block = move |store: &crate::PgStore| {
            scheduling::block(store, &id, &exit, &SystemClock, &diagnostics);
            Ok(())
        };
        Ok(self.worker.with_store(block).await?)
    }
}

/// An agent names the other tasks that it has given work, one a line.
async fn pass_on_wakes(worker: Arc<WorkerState>, hints: ChildStdout) {
    let mut lines = BufReader::new(hints).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Ok(id) = line.parse::<TaskId>() {
            let _ = worker.with_store(move |store| store.wake(&id)).await;
        }
    }
}
