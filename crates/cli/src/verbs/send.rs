use std::path::PathBuf;

use basis_tasks_runtime::{Message, Span, TaskState};

use crate::{context::Context, exit::Exit, input, render::output, waiting::Reply};

const EXAMPLES: &str = "\
Examples:
  basis-tasks send nightly \"Also update the docs\"
  basis-tasks send nightly \"Use tabs, not spaces\" --steer
  basis-tasks send triage --file alert.txt --id alert-1042 --wait";

/// Queue a message for a task, and print its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    task: String,
    /// The message, or - to read it from standard input
    #[arg(required_unless_present = "file")]
    text: Option<String>,
    /// Read the message from this file
    #[arg(long, short, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// The message's id; sending it again does nothing
    #[arg(long, value_name = "KEY")]
    id: Option<String>,
    /// Deliver it before the running turn's next model request
    #[arg(long)]
    steer: bool,
    /// Stay, and print the reply in place of the id
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long; the message stays queued
    #[arg(long, value_name = "DURATION", requires = "wait")]
    timeout: Option<Span>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        let mut message = Message::new(input::text(self.text, self.file.as_deref())?);
        (message.id, message.steer) = (self.id, self.steer);
        let id = context.tasks.send(&task, message)?;

        if self.wait {
            let reply = Reply::wait(context, &task, &id, self.timeout.map(Into::into))?;
            if matches!(reply.exit, Exit::NeedsPerson | Exit::TimedOut) {
                let command = context.command("wait", &task);
                output::note(format!("The message is kept. For its reply: {command} --message {id}"));
            }
            return reply.print(context);
        }
        let state = context.tasks.status(&task).map(|status| status.state);
        if let Ok(state @ (TaskState::Paused | TaskState::Blocked)) = state {
            output::note(format!("Task {task} is {state}, so the message waits until it goes on."));
        }
        if context.json {
            output::json(&serde_json::json!({ "id": id, "task": task }))
        } else {
            output::line(&id)
        }?;
        Ok(Exit::Done)
    }
}
