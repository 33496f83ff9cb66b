use basis_tasks_runtime::{InboxItem, MessageState};

use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, Table, Tone, local_time, now, output},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks inbox triage
  cp alert.txt \"$(basis-tasks inbox triage --path)\"";

/// List a task's messages, in order of delivery
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
    /// Print only the folder to drop files into
    #[arg(long)]
    path: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        if self.path {
            let folder = context.tasks.status(&task)?.places.inbox;
            if context.json { output::json(&folder.to_string_lossy()) } else { output::path(&folder) }?;
            return Ok(Exit::Done);
        }
        match &context.tasks.inbox(&task)?[..] {
            items if context.json => output::json(&items)?,
            [] => output::note(format!("No messages. To send one: {} TEXT", context.command("send", &task))),
            items => output::line(table(items))?,
        }
        Ok(Exit::Done)
    }
}

fn table(items: &[InboxItem]) -> String {
    let mut table = Table::new(["ID", "STATE", "READ AS", "TEXT OR REASON"]);
    for item in items {
        let tone = match item.state {
            MessageState::Answered => Tone::Good,
            MessageState::Pending | MessageState::InFlight => Tone::Busy,
            MessageState::Withdrawn => Tone::Faint,
            _ => Tone::Bad,
        };
        let time = item.at.filter(|time| item.state == MessageState::Pending && *time > now());
        let state =
            time.map_or(item.state.name().to_owned(), |time| format!("for {}", local_time(time, now())));
        table.row([
            (Tone::Strong, item.id.as_str()),
            (tone, state.as_str()),
            (Tone::Plain, item.encoding.as_deref().unwrap_or_default()),
            (Tone::Plain, item.reason.as_ref().unwrap_or(&item.preview)),
        ]);
    }
    table.render(Screen::stdout())
}
