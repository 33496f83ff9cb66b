//! The verbs that start a workflow.

pub mod develop;
pub mod run;
