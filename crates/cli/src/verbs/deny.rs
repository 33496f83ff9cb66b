use crate::{context::Context, exit::Exit};

const EXAMPLES: &str = "\
Example:
  basis-tasks deny nightly \"Do not touch the production database\"";

/// Refuse the call that waits; the model is told why
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
    /// What the model is told
    reason: Option<String>,
    /// Refuse if the call that waits is not this one
    #[arg(long, value_name = "ID")]
    call: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        let status = context.tasks.deny(&task, self.call.as_deref(), &self.reason.unwrap_or_default())?;
        context.confirm(&status, "Denied.")
    }
}
