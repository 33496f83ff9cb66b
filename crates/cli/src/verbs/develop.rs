use std::{collections::BTreeMap, path::PathBuf};

use basis_tasks_runtime::{Spawn, Workflow};
use serde_json::{Value, json};

use crate::{
    context::Context,
    exit::{Exit, Refused},
    input,
    render::output,
    verbs::launch::Launch,
};

const EXAMPLES: &str = "\
It works in a worktree, and `merge` brings the result to your branch. Each --check must pass before a commit,
and again at the end.

Examples:
  basis-tasks develop --iterations 3 --reviews 2 --check \"cargo test\" --attach
  basis-tasks develop --developer-agent claude --reviewer-agent codex --rebase
  basis-tasks develop --print > develop.toml";

/// Build what PROMPT.md describes: plan, develop, check and commit, then review and fix
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// What to build, or - for standard input (default: PROMPT.md in the working directory)
    prompt_file: Option<PathBuf>,
    /// The same, as `spawn` takes it
    #[arg(long, short, conflicts_with = "prompt_file", hide = true)]
    file: Option<PathBuf>,
    /// Rounds of plan, develop, check and commit
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(0..=10_000))]
    iterations: u32,
    /// Passes of review, fix and commit; they end when a review finds nothing
    #[arg(long, value_name = "M", default_value_t = 1, value_parser = clap::value_parser!(u32).range(0..=10_000))]
    reviews: u32,
    /// Rebase before and after: onto the branch that --base names, or else the current one
    #[arg(long)]
    rebase: bool,
    /// Only print the workflow file, to adapt for `run`
    #[arg(long)]
    print: bool,
    /// It always works in one
    #[arg(long, hide = true)]
    worktree: bool,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    roles: Roles,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Developer and reviewer (default: --model, --agent and their fallbacks)")]
struct Roles {
    /// The model that plans, develops and fixes
    #[arg(long, value_name = "NAME")]
    developer_model: Option<String>,
    /// The agent that plans, develops and fixes
    #[arg(long, value_name = "AGENT")]
    developer_agent: Option<String>,
    /// A model for when the developer's is down; repeatable
    #[arg(long, value_name = "MODEL")]
    developer_fallback_model: Vec<String>,
    /// An agent for when the developer's is down; repeatable
    #[arg(long, value_name = "AGENT")]
    developer_fallback_agent: Vec<String>,
    /// The model that reviews
    #[arg(long, value_name = "NAME")]
    reviewer_model: Option<String>,
    /// The agent that reviews
    #[arg(long, value_name = "AGENT")]
    reviewer_agent: Option<String>,
    /// A model for when the reviewer's is down; repeatable
    #[arg(long, value_name = "MODEL")]
    reviewer_fallback_model: Vec<String>,
    /// An agent for when the reviewer's is down; repeatable
    #[arg(long, value_name = "AGENT")]
    reviewer_fallback_agent: Vec<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        if self.print {
            output::line(Workflow::DEVELOP.trim_end())?;
            return Ok(Exit::Done);
        }
        let mut spawn = self.launch.complete(context, Spawn::default())?;
        let workdir = spawn.workdir.clone().unwrap_or_default();
        let file = self.prompt_file.or(self.file).unwrap_or_else(|| workdir.join("PROMPT.md"));
        let advice = "write there what to build, or name another file";
        let prompt =
            input::text(None, Some(&file)).map_err(|Refused(cause)| Refused(format!("{cause}; {advice}")))?;
        if prompt.trim().is_empty() {
            return Err(Refused(format!("{} is blank; {advice}", file.display())).into());
        }
        // With --rebase, the checkout's commits are rebased onto it.
        let named = spawn.base.take_if(|_| self.rebase);
        let base = self
            .rebase
            .then(|| basis_tasks_runtime::cli::base_branch(&context.tasks, &spawn, named.as_deref()))
            .transpose()?;

        let roles = self.roles;
        let inputs: BTreeMap<String, Value> = serde_json::from_value(json!({
            "prompt": prompt,
            "iterations": self.iterations,
            "reviews": self.reviews,
            // They stay the workflow's own checks too, so that its answer and `merge` are held to them.
            "check": spawn.options.check,
            "rebase_onto": base,
            "developer_model": roles.developer_model,
            "developer_agent": roles.developer_agent,
            "developer_fallback_model": roles.developer_fallback_model,
            "developer_fallback_agent": roles.developer_fallback_agent,
            "reviewer_model": roles.reviewer_model,
            "reviewer_agent": roles.reviewer_agent,
            "reviewer_fallback_model": roles.reviewer_fallback_model,
            "reviewer_fallback_agent": roles.reviewer_fallback_agent,
        }))?;
        let workflow = Workflow::parse("develop", Workflow::DEVELOP, &inputs)?;
        (spawn.prompt, spawn.prompt_file, spawn.worktree) = (prompt, Some(file), true);
        self.launch.follow(context, &context.tasks.run(&workflow, spawn)?)
    }
}
