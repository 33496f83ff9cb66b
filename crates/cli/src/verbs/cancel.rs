use basis_tasks_runtime::MessageId;

use crate::{context::Context, exit::Exit};

const EXAMPLES: &str = "\
Examples:
  basis-tasks cancel nightly
  basis-tasks cancel triage --message alert-1042";

/// End a task for good, with every process that its commands started
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
    /// Only withdraw this message, or end its turn
    #[arg(long, value_name = "ID")]
    message: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        match self.message.map(MessageId::from) {
            Some(id) => {
                context.confirm(&context.tasks.withdraw(&task, &id)?, format!("Message {id} is withdrawn."))
            }
            None => context.confirm(&context.tasks.cancel(&task)?, format!("Task {task} is cancelled.")),
        }
    }
}
