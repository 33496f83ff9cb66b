use std::io::{self, IsTerminal};

use basis_tasks_runtime::{FileChange, Seq};

use super::checkpoint_id;
use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, Tone, exactly, output},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks diff nightly
  basis-tasks diff nightly --from 31 --to 39 --name-status";

/// Show what changed in the files of a task's worktree
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    task: String,
    /// The checkpoint to compare from (default: the worktree as it was made)
    #[arg(long, value_name = "ID", value_parser = checkpoint_id)]
    from: Option<Seq>,
    /// The checkpoint to compare to (default: the files as they are now)
    #[arg(long, value_name = "ID", value_parser = checkpoint_id)]
    to: Option<Seq>,
    /// Only list the files
    #[arg(long)]
    name_status: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let diff = context.tasks.diff(&context.tasks.find(&self.task)?, self.from, self.to)?;
        if context.json {
            output::json(&diff)?;
        } else if diff.files.is_empty() {
            output::note("No file differs.");
        } else if self.name_status {
            output::line(listing(&diff.files))?;
        } else if io::stdout().is_terminal() {
            output::write(painted(&String::from_utf8_lossy(&diff.patch)))?;
        } else {
            // Byte for byte, so that `git apply` takes it.
            output::write(&diff.patch)?;
        }
        Ok(Exit::Done)
    }
}

pub(super) fn listing(files: &[FileChange]) -> String {
    let line = |file: &FileChange| format!("{:8}  {}", file.change, exactly(&file.path).replace('\n', "\\n"));
    files.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn painted(patch: &str) -> String {
    let screen = Screen::stdout();
    let tone = |line: &str| match line.bytes().next() {
        Some(b'+') => Tone::Good,
        Some(b'-') => Tone::Bad,
        Some(b'@') => Tone::Busy,
        Some(b' ') => Tone::Plain,
        _ => Tone::Strong,
    };
    patch.lines().map(|line| screen.paint(tone(line), exactly(line)) + "\n").collect()
}
