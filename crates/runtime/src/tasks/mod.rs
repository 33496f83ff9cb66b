//! The tasks of one data dir, and all that can be done with them.

mod advice;
mod batch;
mod board;
mod children;
mod control;
mod feed;
pub(crate) mod history;
mod housekeeping;
mod inbox;
mod index;
mod report;
mod spawn;
mod status;
mod step_names;
mod summary;
mod wait;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use advice::{Advice, shell_word};
use basis_tasks_core::{Program, TaskId};
use basis_tasks_store::Store;
pub use board::Board;
pub use control::{Changes, TakenUp};
pub use feed::Feed;
pub use housekeeping::{Sweep, Swept};
pub(crate) use inbox::check_text;
pub use inbox::{InboxItem, Message, MessageState};
pub use report::{Report, ReportEntry, ReportQuery, ReportSection, ReportTotals};
pub(crate) use spawn::Draft;
pub use spawn::{Spawn, Spawned};
pub(crate) use spawn::{check_name, unique_seed};
pub(crate) use status::with_places;
pub use status::{Filter, Places, Status};
pub(crate) use summary::save_summary_if_large;
pub(crate) use wait::{POLL_INTERVAL, ReplyWait, TaskWait, Wait};
pub use wait::{Replied, Waited};

use crate::{
    Config, Env, Result,
    supervisor::{self, IfAbsent},
    variables::TASK_ID_VARIABLE,
};

/// A handle on a data dir. It holds no lock and no state, and its calls block.
#[derive(Clone)]
pub struct Tasks {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) data_dir: PathBuf,
    pub(crate) env: Env,
    /// The task whose command this process is.
    pub(crate) caller: Option<TaskId>,
    /// What this program adds to the tasks that it spawns.
    pub(crate) program: Option<Arc<Program>>,
}

impl Tasks {
    /// The tasks of any store. `data_dir` holds what stays on this machine.
    #[doc(hidden)]
    pub fn on(store: Arc<dyn Store>, data_dir: PathBuf, env: Env) -> Self {
        // A task of another data dir is nothing to this one.
        let named = env.get(std::ffi::OsStr::new(TASK_ID_VARIABLE)).and_then(|id| id.to_str()?.parse().ok());
        let caller = named.filter(|id| store.paths(id).folder.exists());
        Self { store, data_dir, env, caller, program: None }
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The task with this id, unique start of an id, or name. `WORKFLOW/STEP` names a step's task.
    pub fn find(&self, task: &str) -> Result<TaskId> {
        match self.store.find(task) {
            Err(error @ basis_tasks_store::Error::NoSuchTask(_)) => Ok(self.find_step(task)?.ok_or(error)?),
            found => Ok(found?),
        }
    }

    /// Runs the supervisor in this process, until SIGTERM, SIGINT or the removal of the data dir.
    pub fn supervise(&self) -> Result<()> {
        supervisor::run_here(self.store.clone(), &self.data_dir, Config::find_max_running(&self.env)?)
    }

    /// As [`supervise`](Self::supervise), in place of a supervisor that runs, unless that is of a newer release.
    pub fn take_over(&self) -> Result<()> {
        supervisor::take_over(self.store.clone(), &self.data_dir, Config::find_max_running(&self.env)?)
    }

    /// Stops the supervisor and the agents, and tells whether any ran. Commands go on under their keepers.
    pub fn shutdown(&self) -> Result<bool> {
        supervisor::shutdown(&*self.store, &self.data_dir)
    }

    /// Sees that the task gets an agent when it needs one, and starts a supervisor for that if none runs.
    pub(crate) fn wake(&self, id: &TaskId) -> Result<()> {
        self.wake_with(id, IfAbsent::Start(&self.env))
    }

    /// A task's command never starts a supervisor, which would be one of the task's processes.
    pub(crate) fn wake_with(&self, id: &TaskId, if_absent: IfAbsent<'_>) -> Result<()> {
        let if_absent = if self.caller.is_some() { IfAbsent::Leave } else { if_absent };
        supervisor::wake(&*self.store, &self.data_dir, id, if_absent)
    }
}

/// Without the environment, which holds keys.
impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("data_dir", &self.data_dir).finish_non_exhaustive()
    }
}
