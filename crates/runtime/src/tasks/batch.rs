//! Making a batch and adding to it, and the verbs that treat a batch in their own way.

use basis_tasks_core::{Created, Event, ModelContext, State, TaskId, children::Lineage};

use super::{Changes, Draft, Spawned, Tasks, check_name};
use crate::{
    Error, Options, Result, children,
    engine::{Clock, SystemClock},
    options,
};

impl Tasks {
    /// Makes a parent with no work of its own, whose children share its budgets and `max_children`.
    /// [`Spawn::batch`](crate::Spawn::batch) adds them. Of the other options it takes only `notify`.
    pub fn batch(&self, name: &str, options: &Options) -> Result<Spawned> {
        self.require_person("make a batch, as that would be outside its rules and budgets")?;
        check_name(name)?;
        let settings = options::for_batch(options, &self.env, SystemClock.now())?;
        let draft = |id: &TaskId, _: Option<&State>| {
            let created = Created::new(id.clone(), "a batch of tasks", settings, ModelContext::default());
            let created = Created { name: Some(name.to_owned()), ..created };
            Ok(Draft {
                created,
                events: Vec::new(),
                prompt: None,
                env: self.env.clone(),
                warnings: Vec::new(),
            })
        };
        self.spawn_with(None, draft).map_err(|error| self.explain_name_in_use(name, error))
    }

    fn explain_name_in_use(&self, name: &str, error: Error) -> Error {
        let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
        let Some(basis_tasks_store::Error::NameTaken { by, .. }) = cause else { return error };
        let Some(old) = self.status(by).ok().filter(|status| status.batch) else { return error };
        let another = "to keep it, choose another name, such as one with the date";
        let hint = if old.state.is_finished() {
            format!("`basis-tasks rm {by}` removes it with its tasks, and frees the name; {another}")
        } else {
            format!(
                "`basis-tasks spawn --in {by}` adds to it, and `basis-tasks resume {by}` changes its budgets; \
                     for a new one, choose another name, such as one with the date"
            )
        };
        Error::refused(format!("there is a batch named {name:?} already, and it is {}", old.state))
            .with_hint(hint)
    }

    /// Makes `child` one of the batch's, with its own settings. Gives the events that it must start with.
    pub(super) fn join_batch(&self, batch: &TaskId, child: &mut Created) -> Result<Vec<Event>> {
        self.require_person("add to a batch, as that would be outside its rules and budgets").map_err(
            |error| error.with_hint("without --in, the new task is a child of the one that runs this"),
        )?;
        let (batch, _) = self.store.load(batch)?;
        let id = &batch.task.id;
        if !batch.is_batch() {
            return Err(Error::refused(format!("--in: task {id} is not a batch"))
                .with_hint("`basis-tasks batch NAME` makes one"));
        }
        let lineage = batch.lineage_of_child().map_err(|_| {
            Error::refused(format!("the batch {id} is cancelled, so it takes no more tasks"))
                .with_hint("`basis-tasks batch NAME` makes a new one")
        })?;
        // A budget may be set later, while this task has no work and so hears nothing of it.
        (child.parent, child.lineage) = (Some(id.clone()), Lineage { is_budgeted: true, ..lineage });
        children::require_countable(&child.settings, batch.has_budget_on_replies())?;
        options::price_for_batch(&mut child.settings, &batch.settings, &self.env)?;
        // The batch's order to pause would come only after the child has begun.
        Ok(Vec::from_iter(batch.lifecycle.paused.then_some(Event::Paused { now: false })))
    }

    /// Refuses a change that a batch cannot hold, or a budget that one of its children could not keep.
    pub(super) fn check_batch_changes(&self, batch: &State, changes: &Changes) -> Result<()> {
        let settings = &Options { at: None, ..changes.options.clone() };
        options::check_for_batch(settings)?;
        if changes.refresh_env || changes.workdir.is_some() {
            return Err(Error::refused("the tasks of a batch keep their own environment and folder")
                .with_hint("name those tasks, which `basis-tasks list` shows"));
        }
        let mut amended = batch.clone();
        amended.settings =
            options::amend(&batch.settings, &changes.options, None, &self.env, SystemClock.now())?;
        if amended.settings.budgets == batch.settings.budgets {
            return Ok(());
        }
        for id in &batch.lifecycle.children.unsettled {
            let Ok((mut child, _)) = self.store.load(id) else { continue };
            children::require_countable(&child.settings, amended.has_budget_on_replies())
                .and_then(|()| {
                    Ok(options::price_for_batch(&mut child.settings, &amended.settings, &self.env)?)
                })
                .map_err(|error| error.about(format!("its task {id}")))?;
        }
        Ok(())
    }

    /// `what` completes "so it cannot be …".
    pub(crate) fn refuse_batch(&self, task: &TaskId, what: &str) -> Result<()> {
        if !self.store.load(task)?.0.is_batch() {
            return Ok(());
        }
        let hint = format!(
            "name one of its tasks, which `basis-tasks list` shows; `basis-tasks wait {task}` waits for them all"
        );
        Err(Error::refused(format!(
            "task {task} is a batch, which has no conversation, so it cannot be {what}"
        ))
        .with_hint(hint))
    }

    /// Whether a child has been given work that the batch has not heard of yet, as right after `send`.
    pub(super) fn has_unreported_work(&self, batch: &State) -> bool {
        let is_working = |child| self.status(child).is_ok_and(|status| status.state.is_working());
        batch.is_batch() && batch.lifecycle.children.by_id.keys().any(is_working)
    }

    /// Removes the children of a batch, or none if one has unmerged work. Other tasks' children stay.
    pub(super) fn remove_children_of_batch(&self, task: &TaskId, force: bool) -> Result<()> {
        let Some((batch, _)) = self.store.load(task).ok().filter(|(state, _)| state.is_batch()) else {
            return Ok(());
        };
        let mut children = batch.lifecycle.children.child_ids();
        children.retain(|id| !matches!(self.store.load(id), Err(basis_tasks_store::Error::NoSuchTask(_))));
        for id in children.iter().filter(|_| !force) {
            self.require_removable(id, self.store.load(id).ok().map(|(state, _)| state).as_ref())?;
        }
        // Newest first, since a task can wait only for an older one.
        children.iter().rev().try_for_each(|id| self.remove(id, force))
    }
}
