use basis_tasks_runtime::Verified;

use crate::{
    context::Context,
    exit::Exit,
    render::{Tone, counted, output},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks verify
  basis-tasks verify nightly --json";

/// Check every record of a task's log, or of all logs, and change nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Default: every task
    #[arg(value_name = "TASK")]
    tasks: Vec<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let results = if self.tasks.is_empty() {
            context.tasks.verify_all()?
        } else {
            let tasks = context.find_all(&self.tasks)?;
            tasks.iter().map(|task| context.tasks.verify(task)).collect::<Result<_, _>>()?
        };
        context.print_each(&self.tasks, &results)?;
        let mut sound = 0;
        for Verified { id, log, problem, .. } in &results {
            let Some(problem) = problem else {
                sound += 1;
                continue;
            };
            let line = problem.line.map(|line| format!(", line {line}")).unwrap_or_default();
            let cause = format!("{}{line}: {}", log.display(), problem.cause);
            let hint = format!("`{}` keeps a copy and saves what is sound", context.command("repair", id));
            output::error(Tone::Bad, "error:", &cause, problem.repairable.then_some(&hint));
        }
        if !context.json {
            output::line(format!("Checked {}: {sound} sound.", counted(results.len(), "log")))?;
        }
        Ok(if sound == results.len() { Exit::Done } else { Exit::Broken })
    }
}
