use basis_tasks_runtime::{Span, Sweep, Swept};

use super::list;
use crate::{
    context::Context,
    exit::Exit,
    render::{counted, output},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks gc --older-than 7d --dry-run
  basis-tasks gc --older-than 7d";

/// Remove old tasks that are done, failed or cancelled and have an empty inbox
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Only tasks that nothing has happened to for this long
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    older_than: Span,
    /// Only list what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Also remove tasks with unmerged work in their worktrees
    #[arg(long, short)]
    force: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let mut sweep = Sweep::older_than(self.older_than.into());
        (sweep.dry_run, sweep.force) = (self.dry_run, self.force);
        let Swept { removed, unmerged, .. } = context.tasks.gc(&sweep)?;
        for task in &unmerged {
            let merge = context.command("merge", task);
            output::note(format!(
                "Kept task {task}, which has unmerged work: `{merge}` keeps it, and --force drops it."
            ));
        }
        if context.json {
            output::json(&removed)?;
        } else if !removed.is_empty() {
            output::line(list::table(&removed))?;
        }
        let did = if self.dry_run { "Would remove" } else { "Removed" };
        output::note(format!(
            "{did} {} older than {}.",
            counted(removed.len(), "finished task"),
            self.older_than
        ));
        Ok(Exit::Done)
    }
}
