//! The environment variables that our own processes pass to each other.

/// Names the task of a command.
pub(crate) const TASK_ID_VARIABLE: &str = "BASIS_TASKS_TASK_ID";
/// The folder in which a step finds the outputs of earlier steps.
pub(crate) const OUTPUTS_VARIABLE: &str = "BASIS_TASKS_OUTPUTS";
/// `poll` turns watches off, for file systems that send no events for other machines' writes.
pub(crate) const WATCH_VARIABLE: &str = "BASIS_TASKS_WATCH";
/// For a notify command: the page of its task, if a public URL is set.
pub(crate) const URL_VARIABLE: &str = "BASIS_TASKS_TASK_URL";
