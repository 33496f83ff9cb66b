use crate::{context::Context, exit::Exit, render::output, verbs::machine::service};

const EXAMPLES: &str = "\
Example:
  basis-tasks shutdown";

/// Stop the supervisor and its agents, losing nothing; commands go on
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        match context.tasks.shutdown()? {
            stopped if context.json => output::json(&serde_json::json!({ "stopped": stopped }))?,
            true if service::is_installed_for(context.tasks.data_dir()) => output::note(
                "Stopped. The service starts it again; `basis-tasks service uninstall` ends that.",
            ),
            true => output::note("Stopped. Tasks go on at the next spawn, attach, send, wait or resume."),
            false => output::note("Nothing was running."),
        }
        Ok(Exit::Done)
    }
}
