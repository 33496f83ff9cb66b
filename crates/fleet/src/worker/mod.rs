//! A worker: it takes activities from Temporal, and runs an agent for each.

mod activity;
mod maintenance;
mod metrics;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use basis_tasks_core::TaskId;
use basis_tasks_runtime::internal;
use basis_tasks_store::{self as store, Store};
use metrics::Metrics;
use temporalio_client::Client;
use temporalio_sdk::{
    Runtime, Worker,
    runtime::{
        PollerBehavior,
        worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
    },
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Semaphore, watch},
};

use crate::{
    Error, Fleet, PgStore, Result,
    error::with_causes,
    host::Host,
    settings::queue_name,
    temporal::{Route, TaskWorkflow, Temporal},
};

/// The most activities of a queue whose tasks take no slot, or wait here for one.
const UNSLOTTED: usize = 1000;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// By default the one in the fleet's settings.
    pub queue: Option<String>,
    /// How many top-level tasks work here at once.
    pub slots: u32,
    /// Where to serve Prometheus metrics. By default on loopback: port 9464, or any if that is taken.
    pub metrics: Option<SocketAddr>,
    /// How long running commands get to end after SIGTERM.
    pub drain_timeout: Duration,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self { queue: None, slots: 16, metrics: None, drain_timeout: Duration::from_secs(60) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    /// No new task and no new command.
    Draining,
    Stopping,
}

/// What all parts of a worker share.
struct WorkerState {
    fleet: Fleet,
    host: Host,
    slots: Semaphore,
    phase: watch::Sender<Phase>,
    /// The tasks that have a folder here, and whether processes of theirs may be left.
    local_tasks: Mutex<BTreeMap<TaskId, bool>>,
    metrics: Metrics,
    tell: Box<dyn Fn(&str) + Send + Sync>,
}

impl Fleet {
    /// Works until SIGTERM or SIGINT, then drains. `tell` gets what an operator should know.
    ///
    /// The program must call [`serve_role`](crate::serve_role) at its start.
    pub fn work(&self, options: &WorkerOptions, tell: impl Fn(&str) + Send + Sync + 'static) -> Result<()> {
        let queue = queue_name(options.queue.as_deref().unwrap_or(&self.settings.queue))?;
        let (host, _lock) = Host::register(&self.store.data_dir, &queue)?;
        internal::start_diagnostics(&self.store.data_dir);
        let local_tasks = internal::local_files(&self.store.data_dir).ids()?.into_iter().map(|id| (id, true));
        let worker = Arc::new(WorkerState {
            fleet: self.clone(),
            host,
            slots: Semaphore::new(options.slots as usize),
            phase: watch::Sender::new(Phase::Working),
            local_tasks: Mutex::new(local_tasks.collect()),
            metrics: Metrics::new(options.slots),
            tell: Box::new(tell),
        });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        let runtime = runtime.map_err(Error::cannot("start the worker"))?;
        let outcome = runtime.block_on(worker.run(options));
        runtime.shutdown_background();
        outcome
    }
}

impl WorkerState {
    async fn run(self: Arc<Self>, options: &WorkerOptions) -> Result<()> {
        self.handle_signals(options.drain_timeout)?;
        let address = metrics::serve(self.clone(), options.metrics).await?;
        let (Host { name, queue }, slots) = (&self.host, options.slots);
        (self.tell)(&format!(
            "Worker {name}: queue {queue}, {slots} slots, metrics at http://{address}/metrics"
        ));
        let runtime =
            Runtime::from_current_tokio(Default::default()).map_err(Error::cannot("start the worker"))?;
        maintenance::start(&self);
        let mut last_complaint = String::new();
        while *self.phase.borrow() == Phase::Working {
            let client = tokio::select! {
                client = self.connect() => client,
                () = self.reaches(Phase::Draining) => break,
            };
            let outcome = match client {
                Ok(client) => self.poll(&runtime, client, slots as usize).await,
                Err(cause) => Err(cause),
            };
            if let Err(cause) = outcome {
                if cause != last_complaint {
                    (self.tell)(&format!("Waiting: {cause}"));
                }
                last_complaint = cause;
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
        (self.tell)("Drained.");
        Ok(())
    }

    /// It takes no task that it could not look at.
    async fn connect(&self) -> Result<Client, String> {
        self.with_store(|store| store.removed(&[])).await.map_err(|error| error.to_string())?;
        Temporal::new(&self.fleet.settings).connect_worker(&self.host.name).await
    }

    async fn poll(self: &Arc<Self>, runtime: &Runtime, client: Client, slots: usize) -> Result<(), String> {
        let Host { name, queue } = &self.host;
        let mut workers = Vec::new();
        for (route, activities, has_workflows) in [
            (Route::for_slots(queue), slots, true),
            (Route::for_the_rest(queue), UNSLOTTED, false),
            (Route::for_host(name), UNSLOTTED, false),
        ] {
            let tuner = TunerHolder::builder()
                .activity_task_slot_supplier(FixedSizeSlotSupplier::new(activities))
                .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(32))
                .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
                .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
                .build();
            let mut options = temporalio_sdk::WorkerOptions::new(route)
                .tuner(tuner)
                // Each open poll of a frozen worker can swallow one attempt, and so delay a failover.
                .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
                .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(2))
                // A history is a few events. A cache would only tie its workflow to a worker that may die.
                .max_cached_workflows(0)
                // The activity sets the pace, and the SDK must hold none back.
                .max_heartbeat_throttle_interval(Duration::from_millis(500))
                .register_activities(activity::activities(self.clone()))
                .build();
            if has_workflows {
                options.register_workflow::<TaskWorkflow>().map_err(|error| with_causes(&error))?;
            }
            workers.push(Worker::new(runtime, client.clone(), options).map_err(|error| with_causes(&error))?);
        }
        let stoppers: Vec<_> = workers.iter().map(Worker::shutdown_handle).collect();
        let stop = || stoppers.iter().for_each(|stop| stop());
        let drain = async {
            self.reaches(Phase::Draining).await;
            stop();
            // With Temporal away, a poller never hears the end.
            self.metrics.until_idle().await;
            tokio::time::sleep(2 * RETRY_INTERVAL).await;
        };
        let runs = workers.iter_mut().map(|worker| async { worker.run().await.inspect_err(|_| stop()) });
        (self.tell)("Ready.");
        tokio::select! {
            outcomes = futures::future::join_all(runs) => {
                outcomes.into_iter().collect::<Result<(), _>>().map_err(|error| with_causes(&error))
            }
            () = drain => Ok(()),
        }
    }

    /// The first signal drains. A second, or the timeout, stops the agents; their commands go on.
    fn handle_signals(self: &Arc<Self>, timeout: Duration) -> Result<()> {
        let catch = |kind| signal(kind).map_err(Error::cannot("catch signals"));
        let (mut terminate, mut interrupt) =
            (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
        let worker = self.clone();
        tokio::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            worker.phase.send_replace(Phase::Draining);
            (worker.tell)("Draining: running commands may end, and no new ones start.");
            tokio::select! {
                _ = terminate.recv() => {},
                _ = interrupt.recv() => {},
                () = tokio::time::sleep(timeout) => {},
            }
            worker.phase.send_replace(Phase::Stopping);
        });
        Ok(())
    }

    async fn reaches(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    /// The store blocks, and heartbeats must go on meanwhile.
    async fn with_store<T: Send + 'static>(
        &self,
        question: impl FnOnce(&PgStore) -> store::Result<T> + Send + 'static,
    ) -> store::Result<T> {
        let store = self.fleet.store.clone();
        let answer = tokio::task::spawn_blocking(move || question(&store)).await;
        answer.unwrap_or_else(|panic| Err(store::Error::Backend(panic.to_string())))
    }

    fn local_tasks(&self) -> std::sync::MutexGuard<'_, BTreeMap<TaskId, bool>> {
        self.local_tasks.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
