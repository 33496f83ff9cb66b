//! The activity: this worker's time with one task.

use std::{
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use basis_tasks_core::{Block, BlockKind, Control, Mail, TaskId};
use basis_tasks_runtime::{
    engine::{self, SystemClock},
    seam::{CRASH_LOOP, Deaths},
};
use basis_tasks_store::{self as store, Crew, Store};
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdout, Command},
    time::{sleep, timeout},
};

use super::{BETWEEN_TRIES, Phase, Site, metrics::Count};
use crate::{
    Epoch, Error, Result, agent,
    postgres::Claim,
    temporal::{HEARTBEAT_TIMEOUT, Order},
};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(HEARTBEAT_TIMEOUT.as_secs() / 5);
/// How long an agent gets to leave in good order.
const LEAVING: Duration = Duration::from_secs(3);

pub struct Shifts(pub(super) Arc<Site>);

#[activities]
impl Shifts {
    /// It succeeds when the task has nothing to do, or is a later activity's. After an error it is tried again.
    #[activity(name = "agent")]
    pub async fn work(self: Arc<Self>, context: ActivityContext, order: Order) -> Result<(), ActivityError> {
        let Ok(id) = order.task.parse() else { return Ok(()) };
        let epoch = Epoch { round: order.wake.round, attempt: context.info().attempt.into() };
        let _counted = self.0.metrics.during(Count::Activities);
        let shift = Shift { site: &self.0, context: &context, id, birth: order.birth, epoch };
        let beat = async {
            loop {
                let _ = context.record_heartbeat(()).await;
                sleep(HEARTBEAT / 2).await;
            }
        };
        let outcome = tokio::select! { outcome = shift.run() => outcome, () = beat => Ok(()) };
        if context.is_cancelled() {
            // If the workflow was ended by hand, nothing else would take the task up again.
            let (store, id) = (self.0.fleet.store.clone(), shift.id.clone());
            tokio::task::spawn_blocking(move || store.count_wake(&id).is_ok());
        }
        Ok(outcome.inspect_err(|error| tracing::warn!(task = %shift.id, %error, "the activity ends"))?)
    }
}

struct Shift<'a> {
    site: &'a Arc<Site>,
    context: &'a ActivityContext,
    id: TaskId,
    birth: i64,
    epoch: Epoch,
}

impl Shift<'_> {
    async fn run(&self) -> Result<()> {
        let (mut slot, mut deaths) = (None, Deaths::default());
        loop {
            let wanted = async {
                let Some(takes_a_slot) = self.look().await else { return false };
                // Temporal counts the slots of the shared queue. Tasks that stay here come by another.
                if takes_a_slot && slot.is_none() {
                    slot = self.site.slots.acquire().await.ok();
                }
                true
            };
            tokio::select! {
                biased;
                () = self.site.reaches(Phase::Draining) => return Err(Error::System("the worker drains".into())),
                () = self.context.cancelled() => return Err(Error::System("Temporal has taken it back".into())),
                is_wanted = wanted => if !is_wanted { return Ok(()) },
            }
            let status = self.attend().await?;
            if !status.success()
                && *self.site.phase.borrow() == Phase::Working
                && !self.context.is_cancelled()
            {
                self.note_death(status, &mut deaths).await?;
            }
        }
    }

    /// Claims the task. If it needs an agent here, whether that takes a slot. It waits for the database.
    async fn look(&self) -> Option<bool> {
        loop {
            let (site, id, birth, epoch) = (self.site.clone(), self.id.clone(), self.birth, self.epoch);
            let looked =
                self.site.ask(move |store| match store.claim(&id, birth, epoch, &site.host.name)? {
                    Claim::Granted => store.route(&id),
                    Claim::Elsewhere => store.wake(&id).map(|()| None),
                    Claim::Stale => {
                        site.metrics.add(Count::Stale);
                        Ok(None)
                    }
                });
            match looked.await {
                Ok(route) => return route.map(|route| route.takes_a_slot()),
                Err(store::Error::NoSuchTask(_)) => return None,
                // A newer worker may be able to read what this one cannot, and `status` names the flaw.
                Err(error @ store::Error::Unreadable { .. }) => {
                    (self.site.tell)(&format!("Task {} cannot run here: {error}", self.id));
                    return None;
                }
                Err(_) => sleep(BETWEEN_TRIES).await,
            }
        }
    }

    /// Runs one agent. A byte on its input tells it to drain, and the end of its input to leave.
    async fn attend(&self) -> Result<ExitStatus> {
        let Site { fleet, host, metrics, .. } = &**self.site;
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
        self.site.guests().insert(self.id.clone(), true);
        child.stdout.take().map(|hints| tokio::spawn(pass_on_wakes(self.site.clone(), hints)));

        let mut input = child.stdin.take();
        let drain = async {
            self.site.reaches(Phase::Draining).await;
            if let Some(input) = &mut input {
                let _ = input.write_all(b"\n").await;
            }
            self.site.reaches(Phase::Stopping).await;
        };
        tokio::select! {
            _ = child.wait() => {}
            () = drain => {}
            () = self.context.cancelled() => metrics.add(Count::Lost),
        }
        drop(input);
        if timeout(LEAVING, child.wait()).await.is_err() {
            let _ = child.start_kill();
        }
        let status = child.wait().await.map_err(Error::cannot("wait for an agent"));
        self.site.guests().insert(self.id.clone(), true);
        status
    }

    /// Waits longer after each death without progress, and at last blocks the task.
    async fn note_death(&self, status: ExitStatus, deaths: &mut Deaths) -> Result<()> {
        self.site.metrics.add(Count::Deaths);
        let id = self.id.clone();
        let (state, _) = self.site.ask(move |store| store.load(&id)).await?;
        deaths.add(state.life.progress);
        let deaths = deaths.count;
        tracing::warn!(task = %self.id, %status, in_a_row = deaths, "agent died");
        if deaths >= CRASH_LOOP && !state.is_halted() {
            let (id, host) = (self.id.clone(), &self.site.host.name);
            let reason = format!(
                "crash loop: the agent died {deaths} times in a row without progress; \
                 diagnostics.log on {host} may tell why"
            );
            let block = Mail::Control(Control::Block(Block::new(BlockKind::Crash, reason)));
            let post = move |store: &crate::PgStore| {
                store.post(&id, &block)?;
                engine::take_mail(store, &id, &SystemClock, || ())
            };
            self.site.ask(post).await?;
        } else if deaths > 1 {
            sleep(Duration::from_millis(25 << (deaths - 1).min(11))).await;
        }
        Ok(())
    }
}

/// An agent names the relatives that it has given work, one a line.
async fn pass_on_wakes(site: Arc<Site>, hints: ChildStdout) {
    let mut lines = BufReader::new(hints).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Ok(id) = line.parse::<TaskId>() {
            let _ = site.ask(move |store| store.wake(&id)).await;
        }
    }
}
