//! An agent's effects on its children: spawning them, watching them and adding up what they spend.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use basis_tasks_core::{
    Event, State, TaskId,
    children::{ChildPurpose, ChildrenEffect, ChildrenEvent},
};
use basis_tasks_store::Store;

use crate::{
    ErrorKind, Result, Spawn, Tasks,
    children::{Logs, Watch, collect_child},
    supervisor::{self, IfAbsent},
    workflow,
};

/// Carries out an agent's effects on its parent and children.
pub(crate) struct Children {
    store: Arc<dyn Store>,
    data_dir: PathBuf,
    logs: Logs,
    watch: Watch,
    outputs: workflow::Outputs,
}

impl Children {
    pub fn new(store: Arc<dyn Store>, data_dir: &Path, id: &TaskId) -> Self {
        let (logs, outputs) = (Logs::new(store.clone()), workflow::Outputs::new(&store.paths(id)));
        Self { store, data_dir: data_dir.to_owned(), logs, watch: Watch::new(), outputs }
    }

    pub async fn perform(&mut self, effect: ChildrenEffect, state: &State) -> Result<Event> {
        Ok(match effect {
            ChildrenEffect::Start { child, purpose } => {
                let outcome = self.start(&child, &purpose, state)?;
                purpose.started(child, outcome)
            }
            ChildrenEffect::Watch(children) => ChildrenEvent::UpdateReceived(Box::new(
                self.watch.silent(&*self.store, state, &children).await,
            ))
            .into(),
            ChildrenEffect::Collect { child, call } => collect_child(&*self.store, &child, call),
            ChildrenEffect::RefreshUsage => {
                ChildrenEvent::UsageRefreshed(self.logs.refresh_usage(state)).into()
            }
        })
    }

    /// The inner error fails the step or the call. The outer one is for a person to fix.
    fn start(
        &mut self,
        child: &TaskId,
        purpose: &ChildPurpose,
        parent: &State,
    ) -> Result<Result<(), String>> {
        let id = &parent.task.id;
        let (store, data_dir) = (self.store.clone(), self.data_dir.clone());
        let tasks = Tasks { env: store.env(id)?, store, data_dir, caller: Some(id.clone()), program: None };
        let draft = match purpose {
            ChildPurpose::Step(unit) => {
                let assignment = match workflow::assignment(parent, unit) {
                    Ok(assignment) => assignment,
                    Err(cause) => return Ok(Err(cause)),
                };
                self.outputs.publish(parent)?;
                let draft = tasks.draft_step(child, parent, unit, assignment);
                draft.map_err(|error| error.about(format!("step `{unit}` cannot start")))?
            }
            ChildPurpose::Call { prompt, .. } => {
                let spawn = Spawn { workdir: Some(parent.settings.workdir.clone()), ..Spawn::new(prompt) };
                match tasks.draft(child, &spawn, Some(parent)) {
                    Err(error) if error.kind() == ErrorKind::Refused => return Ok(Err(error.to_string())),
                    draft => draft?,
                }
            }
        };
        tasks.create(draft)?;
        supervisor::wake(&*self.store, &self.data_dir, child, IfAbsent::Restart).map(Ok)
    }
}
