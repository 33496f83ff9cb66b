use std::path::PathBuf;

use basis_tasks_runtime::Spawn;

use super::launch::Launch;
use crate::{
    context::Context,
    exit::{Exit, Refused},
    input,
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks spawn \"Fix the failing tests\" --check \"cargo test\" --time-budget 2h
  basis-tasks spawn --file job.md --name nightly --profile night
  git diff | basis-tasks spawn - --wait
  basis-tasks spawn --agent shell \"make release\"";

/// Start a task in the background, and print its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// What to do, or - to read it from standard input
    #[arg(required_unless_present = "file")]
    prompt: Option<String>,
    /// Read the prompt from this file
    #[arg(long, short, conflicts_with = "prompt")]
    file: Option<PathBuf>,
    /// Work in a git worktree and branch of its own, with the files saved at each checkpoint
    #[arg(long, conflicts_with = "no_worktree")]
    worktree: bool,
    /// Start with this task's conversation
    #[arg(long = "continue", value_name = "TASK")]
    continues: Option<String>,
    #[command(flatten)]
    launch: Launch,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let mut spawn =
            self.launch.complete(context, Spawn::new(input::text(self.prompt, self.file.as_deref())?))?;
        if self.launch.will_wait(context) && spawn.options.listener == Some(true) {
            let problem = "a listener's prompt gets no answer to wait for; leave out --wait or --attach, and use `send --wait`";
            return Err(Refused(problem.into()).into());
        }
        (spawn.prompt_file, spawn.worktree) = (self.file, self.worktree);
        if let Some(checkout) = context.fleet.as_ref().and_then(|fleet| fleet.checkout()) {
            (spawn.workdir, spawn.worktree) = (Some(checkout.to_owned()), true);
        }
        spawn.continues = self.continues.map(|task| context.tasks.find(&task)).transpose()?;
        self.launch.follow(context, &context.tasks.spawn(spawn)?)
    }
}
