//! Checkpoints, and the verbs that use them.

mod checkpoints;
mod diff;
mod export;
mod fork;
mod merge;
mod rewind;
mod show;
mod update;

use basis_tasks_runtime::{Seq, Status, TaskId, TaskState};

use crate::{context::Context, exit::Exit, render::output, waiting::advice};

#[derive(clap::Subcommand)]
pub enum Verb {
    Checkpoints(checkpoints::Args),
    Show(show::Args),
    Diff(diff::Args),
    Fork(fork::Args),
    Rewind(rewind::Args),
    Update(update::Args),
    Merge(merge::Args),
    Export(export::Args),
}

impl Verb {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match self {
            Self::Checkpoints(args) => args.run(context),
            Self::Show(args) => args.run(context),
            Self::Diff(args) => args.run(context),
            Self::Fork(args) => args.run(context),
            Self::Rewind(args) => args.run(context),
            Self::Update(args) => args.run(context),
            Self::Merge(args) => args.run(context),
            Self::Export(args) => args.run(context),
        }
    }
}

fn checkpoint_id(text: &str) -> Result<Seq, &'static str> {
    text.parse().map_err(|_| "unknown checkpoint; `basis-tasks checkpoints TASK` lists their numbers")
}

/// Warns of the files in the task's worktree that no checkpoint holds. The verb has done its work by now.
fn warn_of_left_out(context: &Context, task: &TaskId, consequence: &str) {
    match context.tasks.files_left_out(task) {
        Ok(None) => {}
        Ok(Some(files)) => output::warning(format!("{consequence}: {files}")),
        Err(error) => output::warning(format!("cannot tell whether checkpoints hold all the files: {error}")),
    }
}

/// What became of the files in a fork or rewind, and what to type next.
fn aftermath(context: &Context, status: &Status) -> String {
    let files = match &status.branch {
        Some(_) => format!("Its files are as they were then, in {}.", status.workdir.display()),
        None => "It has no worktree, so the files stay as they are.".to_owned(),
    };
    let next = match status.state {
        TaskState::Done if status.workflow.is_none() => {
            vec![format!("To go on from there: {} TEXT", context.command("send", &status.id))]
        }
        _ => advice(context, status),
    };
    [files].into_iter().chain(next).collect::<Vec<_>>().join("\n")
}
