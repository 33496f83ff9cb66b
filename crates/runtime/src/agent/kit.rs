//! The model client and the keepers, as a task's saved environment makes them.

use std::path::Path;

use basis_tasks_core::{ModelSpec, Seq, State, TaskId};
use basis_tasks_model::{Client, Keys};
use basis_tasks_store::Store;
use basis_tasks_tools::{KeeperSetup, Keepers, Mask};

use crate::{Error, Result, mcp::McpTools, options::Connections, roles, umask};

pub(crate) const TASK_ID_VARIABLE: &str = "BASIS_TASKS_TASK_ID";

pub(super) struct Kit {
    pub client: Client,
    pub keepers: Keepers,
    pub mask: Mask,
    pub mcp: McpTools,
    env_edition: u32,
    models: Vec<ModelSpec>,
}

impl Kit {
    pub fn new(store: &dyn Store, data_dir: &Path, state: &State) -> Result<Self> {
        let id = &state.task.id;
        let mut env = store.env(id)?;
        let keys = Keys::new(&state.settings.models, &env);
        let mask = Mask::new(keys.secrets());
        let client = Client::new(keys.clone(), &env);

        umask::adopt(&env);
        let saved = env.clone();
        env.retain(|name, value| {
            !keys.is_withheld(name, value) && name != Connections::VARIABLE && name != umask::VARIABLE
        });
        env.insert(TASK_ID_VARIABLE.into(), id.as_str().into());
        env.insert("BASIS_TASKS_DATA_DIR".into(), data_dir.into());
        let mcp = McpTools::new(&saved, &env, &store.paths(id).calls, state, mask.clone());
        let launch =
            roles::keeper(data_dir).map_err(|cause| Error::system("find the keeper's program", cause))?;
        let keepers =
            Keepers::new(KeeperSetup { calls_dir: store.paths(id).calls, launch, env, mask: mask.clone() });
        Ok(Self {
            client,
            keepers,
            mask,
            mcp,
            env_edition: state.life.env_edition,
            models: state.settings.models.clone(),
        })
    }

    /// For ending another task's processes. They start no command.
    pub fn keepers_to_end(store: &dyn Store, data_dir: &Path, id: &TaskId) -> Result<Keepers> {
        let launch =
            roles::keeper(data_dir).map_err(|cause| Error::system("find the keeper's program", cause))?;
        let (calls_dir, env, mask) = (store.paths(id).calls, Default::default(), Mask::new(Vec::new()));
        Ok(Keepers::new(KeeperSetup { calls_dir, launch, env, mask }))
    }

    /// False once `resume` has brought another environment or model.
    pub fn fits(&self, state: &State) -> bool {
        self.env_edition == state.life.env_edition && self.models == state.settings.models
    }
}

/// The folders of the commands that the log has not ended.
pub(super) fn open_folders(state: &State) -> Vec<Seq> {
    state.life.commands().map(|command| command.folder).collect()
}
