use basis_tasks_runtime::Options;

use crate::{context::Context, exit::Exit};

const EXAMPLES: &str = "\
Examples:
  claude mcp add tasks -- basis-tasks mcp
  basis-tasks mcp --time-budget 1h --sandbox workspace    for every task that the client spawns";

/// Serve spawn, send, status, wait and list as MCP tools, on standard input and output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        context.tasks.serve_mcp(self.options)?;
        Ok(Exit::Done)
    }
}
