use basis_tasks_runtime::Options;

use crate::{
    context::Context,
    exit::Exit,
    render::{output, shell_word},
};

const EXAMPLES: &str = "\
Its tasks keep their own settings. wait, pause, resume, cancel, report, diff, merge and rm on it reach them.

Examples:
  basis-tasks batch tonight --cost-budget 20 --max-children 3
  basis-tasks spawn --in tonight --profile night \"Add the export endpoint\"
  basis-tasks resume tonight --cost-budget 30";

/// Make a batch, whose tasks share one budget and one limit, and print its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true, mut_args = hide_unless_for_batch)]
pub struct Args {
    /// The name to give to --in
    name: String,
    #[command(flatten)]
    options: Options,
}

/// The others are still read, so that their refusal can say where they belong.
fn hide_unless_for_batch(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "max_children" | "notify" => flag.help_heading("Batch"),
        _ if flag.is_positional() || flag.get_help_heading() == Some("Budgets") => flag,
        _ => flag.hide(true),
    }
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let id = context.tasks.batch(&self.name, &self.options)?.id;
        let add = context.command("spawn --in", &id).replace(id.as_str(), &shell_word(&self.name));
        output::note(format!("Made batch {id}. To add a task: {add} PROMPT"));
        if context.json { output::json(&context.tasks.status(&id)?) } else { output::line(id) }?;
        Ok(Exit::Done)
    }
}
