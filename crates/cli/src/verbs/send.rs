use std::path::PathBuf;

use basis_tasks_core::At;
use basis_tasks_runtime::{Message, MessageState, Span, TaskState, cli::Sent};

use crate::{
    context::Context,
    exit::Exit,
    input,
    render::{local_time, now, output},
    verbs::machine::warn_if_no_service,
    waiting::Reply,
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks send nightly \"Also update the docs\"
  basis-tasks send nightly \"Use tabs, not spaces\" --steer
  basis-tasks send nightly \"Check the build again\" --at 06:00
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
    /// Not before this time: 02:00, '2026-12-27 02:00', RFC 3339 or +90m. It holds up no other message
    #[arg(long, value_name = "TIME")]
    at: Option<At>,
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
        (message.id, message.steer, message.at) = (self.id, self.steer, self.at);
        let id = context.tasks.send(&task, message)?;
        // A repeat keeps the time of the first, so it is looked up. The message is queued even if that fails.
        let inbox = self.at.and_then(|_| context.tasks.inbox(&task).ok()).unwrap_or_default();
        let pending = inbox.iter().find(|item| item.id == id && item.state == MessageState::Pending);
        if let Some(time) = pending.and_then(|item| item.at) {
            output::note(format!("Message {id} is for {}.", local_time(time, now())));
            warn_if_no_service(context, time);
        }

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
        if context.json { output::json(&Sent { id, task }) } else { output::line(&id) }?;
        Ok(Exit::Done)
    }
}
