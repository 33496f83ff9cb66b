use std::path::PathBuf;

use basis_tasks_runtime::{MessageId, Options, Span, Spawn, Spawned};

use super::attach;
use crate::{
    context::Context,
    exit::{Exit, Refused},
    input,
    render::output,
    view::Keyboard,
    waiting::Reply,
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks spawn \"Fix the failing tests\" --check \"cargo test\" --time-budget 2h
  basis-tasks spawn --file job.md --name nightly --ask-before shell
  git diff | basis-tasks spawn - --wait
  basis-tasks spawn --agent shell \"make release\"";

/// Start a task in the background, and print its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// What to do, or - to read it from standard input
    #[arg(required_unless_present = "file")]
    prompt: Option<String>,
    /// Read the prompt from this file
    #[arg(long, short, conflicts_with = "prompt")]
    file: Option<PathBuf>,
    /// A name to use in place of the id
    #[arg(long)]
    name: Option<String>,
    /// Spawn at most one task with this key, and print its id each time
    #[arg(long)]
    key: Option<String>,
    /// Work in this folder (default: the current one)
    #[arg(short = 'C', long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Work in a git worktree and branch of its own, with the files saved at each checkpoint
    #[arg(long)]
    worktree: bool,
    /// Run this once in the new worktree, before any other work
    #[arg(long, value_name = "CMD", requires = "worktree")]
    setup: Option<String>,
    /// Start with this task's conversation
    #[arg(long = "continue", value_name = "TASK")]
    continues: Option<String>,
    /// Stay, and print the answer in place of the id
    #[arg(long)]
    wait: bool,
    /// Stay, and follow it live as `attach` does
    #[arg(long, conflicts_with = "wait")]
    attach: bool,
    /// Stop waiting after this long; the task goes on
    #[arg(long, value_name = "DURATION", requires = "wait")]
    timeout: Option<Span>,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let will_wait = self.wait || self.attach && attach::keyboard(context) == Keyboard::None;
        if will_wait && self.options.listener == Some(true) {
            let problem = "a listener's prompt gets no answer to wait for; leave out --wait or --attach, and use `send --wait`";
            return Err(Refused(problem.into()).into());
        }
        let mut spawn = Spawn::new(input::text(self.prompt, self.file.as_deref())?);
        (spawn.prompt_file, spawn.name, spawn.key) = (self.file, self.name, self.key);
        (spawn.workdir, spawn.options) = (self.workdir, input::with_absolute_paths(self.options));
        (spawn.worktree, spawn.setup) = (self.worktree, self.setup);
        spawn.continues = self.continues.map(|task| context.tasks.find(&task)).transpose()?;
        let spawned = context.tasks.spawn(spawn)?;
        introduce(context, &spawned);

        let id = &spawned.id;
        if self.attach {
            if let Some(exit) = attach::to_prompt(context, id)? {
                return Ok(exit);
            }
        } else if !self.wait {
            if context.json { output::json(&context.tasks.status(id)?) } else { output::line(id) }?;
            return Ok(Exit::Done);
        }
        let reply = Reply::wait(context, id, &MessageId::prompt(), self.timeout.map(Into::into))?;
        if !context.json {
            return reply.print(context);
        }
        let mut status = context.tasks.status(id)?;
        status.report.answer = reply.answer;
        output::json(&status)?;
        Ok(reply.exit)
    }
}

/// Tells a person where the new task is. Scripts read its id from standard output.
pub fn introduce(context: &Context, spawned: &Spawned) {
    let id = &spawned.id;
    let first = match &spawned.model {
        _ if !spawned.is_new => format!("Task {id} has that key already, so nothing new was started."),
        Some((provider, model)) => format!("Started task {id} with {model} ({provider})."),
        None => format!("Started task {id}."),
    };
    let (inbox, attach) = (spawned.inbox.display(), context.command("attach", id));
    output::note(format!("{first}\n  inbox: {inbox}\n  watch: {attach}"));
    if spawned.is_new && context.tasks.leaves_changes_behind(id).unwrap_or(false) {
        output::warning("the worktree starts from the last commit, without your uncommitted changes");
    }
}
