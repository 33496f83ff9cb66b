//! Names for steps' tasks: `night/docs`, `night/test.3` for an item, and `night/docs@2` for a second run.
//!
//! They are paths through the workflow and are in no index, so they cannot be taken, and go with the workflow.
//! A step's own name has no `/`, `.` or `@`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Unit;
use crate::{State, TaskId};

/// Each unit's tasks, oldest first: one for each round and each attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepTasks(BTreeMap<String, Vec<TaskId>>);

impl StepTasks {
    pub(super) fn add(&mut self, unit: &Unit, task: &TaskId) {
        self.0.entry(key(unit)).or_default().push(task.clone());
    }

    /// The task that the part of a name after its last `/` means. With no `@`, that is the latest run.
    pub fn find(&self, name: &str) -> Option<&TaskId> {
        match name.split_once('@') {
            Some((unit, run)) => self.0.get(unit)?.get(run.parse::<usize>().ok()?.checked_sub(1)?),
            None => self.0.get(name)?.last(),
        }
    }

    /// How many tasks the unit has had.
    pub fn count(&self, unit: &Unit) -> usize {
        self.0.get(&key(unit)).map_or(0, Vec::len)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.keys().map(String::as_str)
    }
}

fn key(unit: &Unit) -> String {
    unit.item.map_or_else(|| unit.step.to_string(), |item| format!("{}.{}", unit.step, item + 1))
}

impl State {
    /// The name of the unit's latest task. A group's steps are numbered from their first run.
    pub fn name_for_step(&self, unit: &Unit) -> String {
        let workflow = self.task.name.as_deref().unwrap_or(self.task.id.as_str());
        let is_repeated = self.flow().is_some_and(|flow| {
            let workflow = flow.workflow();
            workflow.position(unit.step.as_str()).is_some_and(|at| workflow.links[at].group.is_some())
        });
        match self.lifecycle.step_tasks.count(unit) {
            run if run > 1 || is_repeated => format!("{workflow}/{}@{run}", key(unit)),
            _ => format!("{workflow}/{}", key(unit)),
        }
    }
}
