use crate::{context::Context, exit::Exit, render::output};

const EXAMPLES: &str = "\
Example:
  BASIS_TASKS_MAX_RUNNING=8 basis-tasks supervise";

/// Run the supervisor in the foreground, as a service manager would
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Take the place of a supervisor that runs, unless it is of a newer release
    #[arg(long)]
    replace: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        output::note(format!(
            "Starting the supervisor of {}. Ctrl+C stops it, and loses nothing.",
            context.tasks.data_dir().display()
        ));
        if self.replace { context.tasks.take_over() } else { context.tasks.supervise() }?;
        Ok(Exit::Done)
    }
}
