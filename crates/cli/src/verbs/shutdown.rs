use crate::{context::Context, exit::Exit, render::output};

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
            true => output::note("Stopped. Tasks go on at the next spawn, attach, send, wait or resume."),
            false => output::note("Nothing was running."),
        }
        Ok(Exit::Done)
    }
}
