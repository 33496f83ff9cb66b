//! What every verb is given.

use std::path::Path;

use basis_tasks_runtime::{Status, TaskId, Tasks};
use serde::Serialize;

use crate::{
    exit::Exit,
    render::{output, shell_word},
};

pub struct Context {
    pub tasks: Tasks,
    pub json: bool,
    pub fleet: Option<crate::verbs::fleet::Membership>,
    /// How a command that we suggest begins.
    pub program: String,
}

impl Context {
    pub fn open(data_dir: Option<&Path>, json: bool) -> anyhow::Result<Self> {
        let tasks = Tasks::open(data_dir)?;
        let program = match data_dir {
            Some(_) => format!("basis-tasks --data-dir {}", shell_word(&tasks.data_dir().to_string_lossy())),
            None => "basis-tasks".to_owned(),
        };
        Ok(Self { tasks, json, fleet: None, program })
    }

    /// A line for the user to type, such as `basis-tasks attach ID`.
    pub fn command(&self, verb: &str, task: &TaskId) -> String {
        format!("{} {verb} {task}", self.program)
    }

    /// Where a fleet's task runs, in words and as JSON.
    pub fn whereabouts(&self, task: &TaskId) -> Option<(String, serde_json::Value)> {
        self.fleet.as_ref()?.whereabouts(task)
    }

    /// Finds all before anything is done to one, so that a typo changes nothing. A repeat counts once.
    pub fn find_all(&self, names: &[String]) -> anyhow::Result<Vec<TaskId>> {
        let mut found = Vec::new();
        for name in names {
            let id = self.tasks.find(name)?;
            if !found.contains(&id) {
                found.push(id);
            }
        }
        Ok(found)
    }

    /// Ends a verb that changed a task: with its status under `--json`, and otherwise with a sentence.
    pub fn confirm(&self, status: &Status, sentence: impl std::fmt::Display) -> anyhow::Result<Exit> {
        if self.json {
            output::json(status)?;
        } else {
            output::note(sentence);
        }
        Ok(Exit::Done)
    }

    /// Under `--json`: an object if the user named one task, and an array if several.
    pub fn print_each(&self, named: &[String], results: &[impl Serialize]) -> anyhow::Result<()> {
        match (named, results) {
            _ if !self.json => {}
            ([_], []) => {}
            ([_], [result]) => output::json(result)?,
            _ => output::json(&results)?,
        }
        Ok(())
    }
}
