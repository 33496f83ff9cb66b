use std::path::PathBuf;

use crate::{context::Context, exit::Exit, input};

const EXAMPLES: &str = "\
Example:
  basis-tasks answer nightly \"Use the staging server\"";

/// Answer the question that a task has asked
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    task: String,
    /// The answer, or - to read it from standard input
    #[arg(required_unless_present = "file")]
    text: Option<String>,
    /// Read the answer from this file
    #[arg(long, short, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// Refuse if the call that waits is not this one
    #[arg(long, value_name = "ID")]
    call: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        let text = input::text(self.text, self.file.as_deref())?;
        context.confirm(&context.tasks.answer(&task, self.call.as_deref(), &text)?, "Answered.")
    }
}
