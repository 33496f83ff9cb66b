//! What goes with mail between relatives, and the verbs' part in it.

use basis_tasks_core::{
    Control, State, TaskId,
    family::{Order, Tidings},
};
use basis_tasks_store::{self as store, Store};

use super::birth::keep_key_at_home;
use crate::{
    Result, Tasks,
    engine::{Clock, SystemClock},
    family,
    options::Connections,
};

/// Does for a child what the verbs do for the task that a person names.
pub fn prepare_for(
    store: &dyn Store,
    parent: &TaskId,
    child: &TaskId,
    control: &Control,
) -> store::Result<()> {
    if let Control::FromParent(Order::Resume { env_refreshed: true, change, .. }) = control
        && let (Ok((parent_state, _)), Ok((child_state, _))) = (store.load(parent), store.load(child))
    {
        let saved = store.env(parent)?;
        let mut env = saved.clone();
        let settings = child_state.settings;
        let settings =
            change.as_ref().map_or(settings.clone(), |change| settings.following(&change.0, &change.1));
        keep_key_at_home(&parent_state.settings.models, &saved, &settings.models, &mut env);
        Connections::of(&store.env(child)?).save_in(&mut env);
        store.set_env(child, &env)?;
    }
    if matches!(control, Control::FromParent(Order::Resume { .. } | Order::Cancel)) {
        store.clear_storage_block(child)?;
    }
    Ok(())
}

impl Tasks {
    /// Brings a verb's effect to the task's ancestors before the verb returns, so that the next verb
    /// sees it there too. The task's agent sends the same, so a failure here loses nothing.
    pub(crate) fn inform_parent(&self, child: &State) {
        let Some(parent) =
            child.task.parent.as_ref().filter(|_| !child.has_told_parent() || child.has_work())
        else {
            return;
        };
        let told = self.tell(parent, Control::FromChild(Box::new(Tidings::of(child))));
        if let Err(error) = told {
            tracing::debug!(task = %child.task.id, %error, "cannot inform the parent");
        }
    }

    /// The task itself, or the descendant whose block it shares.
    pub(crate) fn source_of_block(&self, task: &TaskId) -> Result<State> {
        let (state, _) = self.store.load(task)?;
        match state.blocking_child() {
            Some(child) => self.source_of_block(child),
            None => Ok(state),
        }
    }

    /// The task to give more, when `task` is blocked on a budget: itself, an ancestor or a descendant.
    pub fn owner_of_spent_budget(&self, task: &TaskId) -> Result<TaskId> {
        let source = self.source_of_block(task)?;
        let is_spent = |state: &State| {
            state.spent_own_budget(family::with_true_spending(&self.store, state), SystemClock.now())
        };
        let ancestors =
            source.task.lineage.ancestors.iter().filter_map(|id| Some(self.store.load(id).ok()?.0));
        let owner = [source.clone()].into_iter().chain(ancestors).find(|state| is_spent(state).is_some());
        Ok(owner.unwrap_or(source).task.id)
    }

    /// Removes the tasks that did a workflow's steps. One that a person has given more work stays.
    pub(crate) fn remove_steps(&self, workflow: &State, force: bool) {
        for (step, _) in workflow.life.family.children.iter().filter(|(_, child)| child.is_step) {
            if let Err(error) = self.remove(step, force) {
                tracing::debug!(task = %step, %error, "a step's task stays");
            }
        }
    }

    /// Whether this process is a command of `task`, or of one of its descendants.
    pub(crate) fn is_within(&self, task: &TaskId) -> bool {
        let descends =
            |caller| self.store.load(caller).is_ok_and(|(it, _)| it.task.lineage.ancestors.contains(task));
        self.caller.as_ref().is_some_and(|caller| caller == task || descends(caller))
    }
}
