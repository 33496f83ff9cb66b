use basis_tasks_runtime::Span;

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
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let removed = context.tasks.gc(self.older_than.into(), self.dry_run)?;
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
