//! Workflows: tasks whose effects are to start a child and to collect one.
//!
//! A file is read into a [`Workflow`], which the log records. A [`Flow`] is how far it has come.

mod condition;
mod decide;
mod definition;
mod file;
mod flow;
mod graph;
mod names;
mod picture;
mod report;
mod task;
mod template;
#[cfg(test)]
mod tests;

pub use condition::Condition;
pub use decide::*;
pub use definition::*;
pub use file::*;
pub use flow::*;
pub use graph::*;
pub use names::StepTasks;
pub use report::*;
pub use task::*;
pub use template::*;
