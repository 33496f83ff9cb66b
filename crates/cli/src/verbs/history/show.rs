use std::io::Write;

use basis_tasks_runtime::{Entries, EntryKind, Seq, TimelineEntry, Transcript};

use super::checkpoint_id;
use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, Tone, harmless, indented, output},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks show nightly --at 39
  basis-tasks show nightly --at 39 --json | jq .values";

/// Print a task's conversation and values as of a checkpoint
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    task: String,
    /// The checkpoint (default: the present)
    #[arg(long, value_name = "ID", value_parser = checkpoint_id)]
    at: Option<Seq>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let mut transcript = context.tasks.lazy_transcript(&context.tasks.find(&self.task)?, self.at)?;
        transcript.timeline.drop_undone();
        transcript.checkpoints.retain(|checkpoint| !checkpoint.is_undone);
        output::stream(|out| {
            if context.json { output::json_to(out, &transcript) } else { print(out, &transcript) }
        })?;
        Ok(Exit::Done)
    }
}

fn print(out: &mut dyn Write, transcript: &Transcript<Entries>) -> anyhow::Result<()> {
    let screen = Screen::stdout();
    let mut write = |tone, title: &str, text: &str| writeln!(out, "{}", section(screen, tone, title, text));
    transcript.timeline.try_for_each(|entry| write(tone(&entry), &entry.title, &entry.text))??;
    if !transcript.values.is_empty() {
        let values: Vec<_> =
            transcript.values.iter().map(|(key, value)| format!("{key} = {value}")).collect();
        write(Tone::Strong, "Values", &values.join("\n"))?;
    }
    Ok(())
}

fn section(screen: Screen, tone: Tone, title: &str, text: &str) -> String {
    let title = screen.paint(tone, harmless(title));
    match text.trim_end() {
        "" => title,
        text => format!("{title}\n{}", indented(&harmless(text), "  ")),
    }
}

fn tone(entry: &TimelineEntry) -> Tone {
    match entry.kind {
        _ if entry.is_error => Tone::Bad,
        EntryKind::Turn | EntryKind::Reply => Tone::Strong,
        EntryKind::Call => Tone::Busy,
        EntryKind::Outcome => Tone::Good,
        _ => Tone::Faint,
    }
}
