//! The kinds of task, each with the state that only it has.

use serde::{Deserialize, Serialize};

use crate::{Agent, Outside, workflow::WorkflowState};

/// Fixed at spawn, by [`Settings::agent`](crate::Settings::agent).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum TaskKind {
    /// A model with our tools.
    #[default]
    Model,
    /// Each message is a command.
    Shell {
        /// Commands whose outcome was lost, since a person last resumed the task.
        lost_commands: u32,
    },
    Outside(Box<Outside>),
    /// `None` until the record that defines it.
    Workflow(Option<Box<WorkflowState>>),
    /// It has no turns. All that it knows is of its children.
    Batch,
}

impl TaskKind {
    pub(crate) fn of(agent: &Agent) -> Self {
        match agent {
            Agent::Builtin => Self::Model,
            Agent::Shell => Self::Shell { lost_commands: 0 },
            Agent::Outside(_) => Self::Outside(Box::default()),
            Agent::Workflow => Self::Workflow(None),
            Agent::Batch => Self::Batch,
        }
    }

    pub fn is_shell(&self) -> bool {
        matches!(self, Self::Shell { .. })
    }

    pub fn workflow(&self) -> Option<&WorkflowState> {
        if let Self::Workflow(workflow) = self { workflow.as_deref() } else { None }
    }

    pub(crate) fn workflow_mut(&mut self) -> Option<&mut WorkflowState> {
        if let Self::Workflow(workflow) = self { workflow.as_deref_mut() } else { None }
    }

    pub(crate) fn outside(&self) -> Option<&Outside> {
        if let Self::Outside(outside) = self { Some(outside) } else { None }
    }

    pub(crate) fn outside_mut(&mut self) -> Option<&mut Outside> {
        if let Self::Outside(outside) = self { Some(outside) } else { None }
    }
}
