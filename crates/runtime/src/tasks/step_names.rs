//! Finding a step's task by a name such as `night/docs`.

use std::collections::BTreeSet;

use basis_tasks_core::{State, TaskId};

use super::{Status, Tasks};
use crate::{Error, ErrorKind, Result};

const SHOWN: usize = 20;

impl Tasks {
    /// `None` if what stands before the last `/` is no workflow.
    pub(super) fn find_step(&self, name: &str) -> Result<Option<TaskId>> {
        let Some((workflow, step)) = name.rsplit_once('/') else { return Ok(None) };
        let state = match self.store.find(workflow) {
            Err(basis_tasks_store::Error::NoSuchTask(_)) => return Ok(None),
            found => self.store.load(&found?)?.0,
        };
        let Some(flow) = state.flow() else { return Ok(None) };
        let tasks = &state.lifecycle.step_tasks;
        if let Some(task) = tasks.find(step) {
            return Ok(Some(task.clone()));
        }
        let message = match flow.workflow().step(step) {
            Some(_) => format!("step `{step}` of {workflow} has no task of its own so far"),
            None => format!("there is no task {name:?}"),
        };
        let known: Vec<_> = tasks.names().take(SHOWN).map(|step| format!("{workflow}/{step}")).collect();
        let hint = match known.as_slice() {
            [] => "no step of the workflow has started".to_owned(),
            known => format!("the workflow's tasks include {}", known.join(", ")),
        };
        Err(Error::new(ErrorKind::NotFound, message).with_hint(hint))
    }

    /// Once a step has run again, its plain name means the later run, so the first is shown with `@1`.
    pub(super) fn number_if_superseded(&self, status: &mut Status, state: &State) {
        let is_superseded = || {
            let unit = state.task.lineage.step.as_ref()?;
            let (workflow, _) = self.store.load(state.task.parent.as_ref()?).ok()?;
            Some(workflow.lifecycle.step_tasks.count(unit) > 1)
        };
        if let Some(name) = status.report.name.as_mut().filter(|_| state.task.name.is_none())
            && name.rsplit_once('/').is_some_and(|(_, step)| !step.contains('@'))
            && is_superseded() == Some(true)
        {
            name.push_str("@1");
        }
    }
}

/// A numbered run's name without its number.
pub(super) fn plain_name(status: &Status) -> Option<String> {
    let (plain, _) = status.name.as_deref().filter(|_| status.step.is_some())?.rsplit_once('@')?;
    Some(plain.to_owned())
}

/// [`Tasks::number_if_superseded`] for a list, which has seen every later run and need read no workflow again.
pub(super) fn number_if_among(status: &mut Status, numbered: &BTreeSet<String>) {
    let report = &mut status.report;
    if let Some(name) = report.name.as_mut().filter(|name| report.step.is_some() && numbered.contains(*name))
    {
        name.push_str("@1");
    }
}
