use std::path::PathBuf;

use super::diff::listing;
use crate::{
    context::Context,
    exit::Exit,
    render::{counted, output},
};

const EXAMPLES: &str = "\
On a conflict nothing is changed, and the files are named.

Examples:
  basis-tasks merge nightly
  basis-tasks merge nightly -m \"Fix the flaky upload test\" && basis-tasks rm nightly";

/// Bring the work in a task's worktree to the current branch
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
    /// The message for what the task left uncommitted (default: the start of its prompt)
    #[arg(long, short)]
    message: Option<String>,
    /// Merge in this checkout
    #[arg(short = 'C', long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        let merged = context.tasks.merge(&task, &self.workdir, self.message.as_deref())?;
        let branch = &merged.branch;
        if context.json {
            output::json(&merged)?;
        } else if merged.files.is_empty() {
            output::note(format!("The branch {branch} has all the work of task {task} already."));
        } else {
            output::line(listing(&merged.files))?;
            output::note(format!(
                "Merged task {task} into {branch}: {}.",
                counted(merged.files.len(), "file")
            ));
        }
        Ok(Exit::Done)
    }
}
