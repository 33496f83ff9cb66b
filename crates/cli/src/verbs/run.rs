use std::path::PathBuf;

use basis_tasks_runtime::{Spawn, Workflow};

use crate::{
    context::Context,
    exit::Exit,
    input,
    render::{harmless, output},
    verbs::launch::Launch,
};

const EXAMPLES: &str = "\
The model, agent and policy are those of every step, and the budgets are for all steps together.

Examples:
  basis-tasks run release.toml --set version=1.4.0 --attach
  basis-tasks run nightly.toml --worktree --time-budget 2h
  basis-tasks run release.toml --dry-run --mermaid";

/// Start a workflow in the background, and print its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// The workflow, in TOML, or - to read it from standard input
    file: PathBuf,
    /// Give an input its value; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    inputs: Vec<(String, String)>,
    /// Only check the file, and print its graph
    #[arg(long)]
    dry_run: bool,
    /// As --dry-run, with the graph as a Mermaid flowchart
    #[arg(long)]
    mermaid: bool,
    /// Work in a git worktree and branch of its own, with the files saved at each checkpoint
    #[arg(long)]
    worktree: bool,
    #[command(flatten)]
    launch: Launch,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let inputs = self.inputs.into_iter().map(|(key, value)| (key, value.into())).collect();
        let text = input::text(None, Some(&self.file))?;
        let workflow = Workflow::parse(&self.file.display().to_string(), &text, &inputs)?;
        let mut spawn = self.launch.complete(context, Spawn::default())?;
        (spawn.prompt_file, spawn.worktree) = (Some(self.file), self.worktree);
        if !self.dry_run && !self.mermaid {
            return self.launch.follow(context, &context.tasks.run(&workflow, spawn)?);
        }

        context.tasks.check(&workflow, spawn)?;
        match (context.json, self.mermaid) {
            (_, true) => output::line(workflow.to_mermaid().trim_end()),
            (true, _) => output::json(&workflow),
            _ => output::line(harmless(workflow.to_text().trim_end())),
        }?;
        workflow.warnings().iter().for_each(output::warning);
        for name in workflow.missing_inputs() {
            output::note(format!("To run it, add --set {name}=VALUE"));
        }
        Ok(Exit::Done)
    }
}
