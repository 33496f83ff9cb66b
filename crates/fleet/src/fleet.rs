//! A process's membership of a fleet: its store, and the way in which it wakes tasks.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use basis_tasks_core::{Step, TaskId, next};
use basis_tasks_runtime::{
    Env, Tasks,
    engine::{Clock, SystemClock},
};
use basis_tasks_store::{self as store, Crew, Store};
use serde::Serialize;

use crate::{
    Error, PgStore, Result, Settings,
    clone::Remote,
    host::Host,
    postgres::{Database, Placement},
    settings::queue_name,
    temporal::{Route, Temporal, Wake},
};

/// How often bells ring by themselves, in case a notification was lost.
const POLL: Duration = Duration::from_secs(1);

/// A handle on a fleet. It connects at first use.
#[derive(Clone)]
pub struct Fleet {
    pub(crate) settings: Settings,
    pub(crate) store: PgStore,
    member: Arc<Member>,
}

#[derive(Clone)]
pub(crate) struct Member {
    /// The environment of every task that this process runs.
    pub env: Env,
    /// For the tasks that it makes.
    pub placement: Placement,
    /// `None` in an agent, which leaves Temporal to its worker.
    temporal: Option<Arc<Temporal>>,
}

/// How a task's files get to its worker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Files {
    /// They do not: the task stays with one host.
    OnOneHost,
    /// Every worker sees the working directory.
    Shared,
    /// Through this git repository.
    Repo(String),
}

/// Where a task runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Whereabouts {
    pub queue: String,
    /// The host that it waits for, or that had it last.
    pub host: Option<String>,
    /// Whether another host may take it over.
    pub can_move: bool,
}

impl Fleet {
    /// The fleet that `env` or the config file names, if any.
    pub fn open(data_dir: &Path, env: &Env) -> Result<Option<Self>> {
        Settings::find(env)?.map(|settings| Self::join(settings, data_dir, env, false)).transpose()
    }

    pub(crate) fn join(settings: Settings, data_dir: &Path, env: &Env, is_agent: bool) -> Result<Self> {
        let store = PgStore::on(Database::new(&settings, is_agent)?, data_dir);
        store.db.poll_every(POLL);
        let member = Member {
            env: env.clone(),
            placement: on_one_host(data_dir, settings.queue.clone()),
            temporal: (!is_agent).then(|| Arc::new(Temporal::new(&settings))),
        };
        Ok(Self::of(settings, store, member))
    }

    fn of(settings: Settings, mut store: PgStore, member: Member) -> Self {
        let member = Arc::new(member);
        store.member = Some(member.clone());
        Self { settings, store, member }
    }

    /// The fleet's tasks, with all that one machine's have.
    pub fn tasks(&self) -> Tasks {
        // Workers have the keys, so a machine that only spawns must not be refused for having none.
        let mut env = self.member.env.clone();
        for name in ["BASIS_TASKS_API_KEY", "BASIS_TASKS_FALLBACK_API_KEY"] {
            env.entry(name.into()).or_insert_with(|| "the-worker's".into());
        }
        Tasks::on(Arc::new(self.store.clone()), self.store.data_dir.clone(), env)
    }

    /// A handle whose new tasks go to `queue`, with their files as given.
    ///
    /// For a repository it also gives a fresh checkout: spawn there, with a worktree.
    pub fn placing(&self, queue: Option<&str>, files: &Files) -> Result<(Self, Option<PathBuf>)> {
        let (data_dir, queue) = (&self.store.data_dir, queue_name(queue.unwrap_or(&self.settings.queue))?);
        let (placement, checkout) = match files {
            Files::OnOneHost => (on_one_host(data_dir, queue), None),
            Files::Shared => (Placement { queue, ..Placement::default() }, None),
            Files::Repo(url) => {
                let remote = Remote::new(url, data_dir)?;
                let checkout = remote.fresh_checkout()?;
                (Placement { queue, repo: Some(remote.url), ..Placement::default() }, Some(checkout))
            }
        };
        let member = Member { placement, ..Member::clone(&self.member) };
        Ok((Self::of(self.settings.clone(), self.store.clone(), member), checkout))
    }

    pub fn whereabouts(&self, task: &TaskId) -> Result<Whereabouts> {
        let duty = self.store.duty(task)?;
        let Placement { queue, stays, home, .. } = duty.placement;
        Ok(Whereabouts { queue, host: home.or(duty.host), can_move: !stays })
    }

    /// Refuses unless the task stays with this host, so that its worktree here is the only one.
    pub fn require_files_here(&self, task: &TaskId) -> Result<()> {
        let Placement { home, repo, .. } = self.store.duty(task)?.placement;
        let here = Host::of(&self.store.data_dir).map(|host| host.name);
        Err(Error::Refused(match (repo, home) {
            (Some(url), _) => format!("the work of task {task} is on the branch basis-tasks/{task} of {url}"),
            (None, home @ Some(_)) if home == here => return Ok(()),
            (None, Some(home)) => {
                format!("the files of task {task} are on {home}; run this there, in the worker's data dir")
            }
            (None, None) => format!("task {task} has no worktree, or no worker has made it yet"),
        }))
    }

    pub(crate) fn env(&self) -> &Env {
        &self.member.env
    }
}

/// This host, where the files are, if it has a worker for the queue. Otherwise the first that takes the task.
fn on_one_host(data_dir: &Path, queue: String) -> Placement {
    let home = Host::of(data_dir).filter(|host| host.queue == queue).map(|host| host.name);
    Placement { queue, stays: true, home, repo: None }
}

impl PgStore {
    /// Where the task must go for an agent, or `None` if it needs none.
    pub(crate) fn route(&self, id: &TaskId) -> store::Result<Option<Route>> {
        // Mail first and the log second, so that a message on its way from one to the other is seen.
        let has_mail = self.has_mail(id)?;
        let (state, _) = self.load(id)?;
        if !has_mail && next(&state, SystemClock.now()) == Step::Rest || self.storage_block(id)?.is_some() {
            return Ok(None);
        }
        // As on one machine. A parent that waited for its children's slots would wait for ever.
        let takes_a_slot = state.task.parent.is_none() && !state.is_halted();
        let Placement { queue, home, .. } = self.duty(id)?.placement;
        Ok(Some(Route::new(&queue, home.as_deref(), takes_a_slot)))
    }
}

impl Crew for PgStore {
    fn wake(&self, id: &TaskId) -> store::Result<()> {
        let Some(temporal) = self.member.as_ref().and_then(|member| member.temporal.clone()) else {
            // Only a hint to the worker: whatever gave the task work has also counted a wake.
            let _ = writeln!(std::io::stdout(), "{id}");
            return Ok(());
        };
        let call = self.count_wake(id)?;
        let route = match (!call.has_agent).then(|| self.route(id)) {
            // No agent could read it either.
            Some(Err(store::Error::Unreadable { .. })) | None => None,
            Some(route) => route?,
        };
        if let Some(route) = route {
            let (id, wake) = (id.clone(), Wake { round: call.round, route });
            let sent = self.db.run(async move { temporal.signal(&id, call.birth, wake).await });
            sent.unwrap_or_else(|| Err("the wake was cut short".to_owned()))
                .map_err(store::Error::Backend)?;
        }
        self.settle_wakes(id, call.round);
        Ok(())
    }
}
