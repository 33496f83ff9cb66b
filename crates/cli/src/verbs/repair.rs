use std::ops::RangeInclusive;

use basis_tasks_runtime::Repaired;

use crate::{
    context::Context,
    exit::Exit,
    render::{counted, harmless, output},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks verify nightly || basis-tasks repair nightly";

/// Keep a copy of a damaged log, save what is sound, and say what was lost
///
/// A command that may have run in the lost part is not run again unasked.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        let repaired = context.tasks.repair(&task)?;
        if context.json {
            output::json(&repaired)?;
            return Ok(Exit::Done);
        }
        let Repaired { copy: Some(copy), kept, restored, lost, notes, .. } = repaired else {
            output::line(format!("The log of task {task} is sound, so nothing was changed."))?;
            return Ok(Exit::Done);
        };
        let mut lines =
            vec![format!("Repaired the log of task {task}, and kept {}.", counted(kept, "record"))];
        lines.extend(
            restored
                .iter()
                .map(|seq| format!("Record {seq} had one wrong byte, which its checksum set right.")),
        );
        lines.extend(lost.iter().map(loss));
        if lost.is_empty() {
            lines.push("No record was lost.".to_owned());
        }
        lines.extend(notes);
        lines.push(format!("A copy of the damaged log is {}", copy.display()));
        output::line(harmless(&lines.join("\n")))?;
        output::note(format!("`{}` shows where the task stands.", context.command("status", &task)));
        Ok(Exit::Done)
    }
}

fn loss(records: &RangeInclusive<u64>) -> String {
    match (records.start(), records.end()) {
        (first, last) if first == last => format!("Record {first} was lost."),
        (first, last) => format!("Records {first} to {last} were lost."),
    }
}
