//! What the fleet and the simulator need of the runtime, beside [`Tasks::on`](crate::Tasks::on). It is no stable API.

use std::{io, path::Path, sync::Arc};

use basis_tasks_core::{State, TaskId};
use basis_tasks_store::Store;
use basis_tasks_tools::{KeeperSetup, Keepers, Mask};

use crate::{Result, agent, diagnostics, launch, options::Connections, process, variables, workflow};
pub use crate::{
    children::{collect_child, must_queue_in_batch, unsent_update},
    delivery::prepare_for,
    dependencies::end_of_wait,
    layout::local_files,
    submit::{Granted, Submitter},
    tasks::history::worktree_for,
};

/// The variable of a saved environment that holds the task's MCP servers and outside agents.
pub const CONNECTIONS_VARIABLE: &str = Connections::VARIABLE;
pub const OUTPUTS_VARIABLE: &str = variables::OUTPUTS_VARIABLE;

pub fn start_diagnostics(data_dir: &Path) {
    diagnostics::start(data_dir);
}

/// The ordinary agent. Commands that another `host` began are to it as those of another boot.
pub fn run_agent(
    store: Arc<dyn Store>,
    data_dir: &Path,
    id: TaskId,
    host: &str,
    may_leave: bool,
) -> Result<()> {
    process::qualify_boot(host);
    agent::main(store, &Default::default(), data_dir, id, may_leave)
}

/// Writes a workflow's outputs into the folder of `reader`.
pub fn publish_outputs(store: &dyn Store, workflow: &State, reader: &TaskId) -> Result<()> {
    workflow::Outputs::new(&store.paths(reader)).publish(workflow)
}

pub fn outputs_folder(task: &basis_tasks_store::Paths) -> std::path::PathBuf {
    workflow::Outputs::folder(task)
}

/// Ends every process that the task's commands started on this machine.
pub async fn end_commands(data_dir: &Path, id: &TaskId) -> io::Result<()> {
    let (calls_dir, launch) = (local_files(data_dir).paths(id).calls, launch::keeper(data_dir)?);
    Keepers::new(KeeperSetup { calls_dir, launch, env: Default::default(), mask: Mask::default() })
        .end_all()
        .await
}
