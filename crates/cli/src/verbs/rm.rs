use crate::{
    context::Context,
    exit::{Exit, report},
    render::output,
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks rm nightly
  basis-tasks rm stuck-1 stuck-2 --force";

/// Remove finished tasks, with their logs, replies and worktrees
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<String>,
    /// Cancel a task first if it is not finished, and drop unmerged work in its worktree
    #[arg(long, short)]
    force: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let (mut exit, mut removed) = (Exit::Done, Vec::new());
        for task in context.find_all(&self.tasks)? {
            match context.tasks.remove(&task, self.force) {
                Ok(()) => {
                    output::note(format!("Removed task {task}."));
                    removed.push(serde_json::json!({ "id": task }));
                }
                Err(error) => exit = exit.max(report(&error.into())),
            }
        }
        context.print_each(&self.tasks, &removed)?;
        Ok(exit)
    }
}
