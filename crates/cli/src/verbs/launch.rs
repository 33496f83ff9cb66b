//! What the verbs that start a task have in common.

use std::path::PathBuf;

use basis_tasks_runtime::{ErrorKind, MessageId, Options, Span, Spawn, Spawned, TaskId};

use super::attach;
use crate::{
    context::Context,
    exit::{Exit, Refused},
    input,
    render::{local_time, now, output},
    verbs::machine::warn_if_no_service,
    view::Keyboard,
    waiting::Reply,
};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Launch {
    /// A name to use in place of the id
    #[arg(long)]
    name: Option<String>,
    /// Spawn at most one task with this key, and print its id each time
    #[arg(long)]
    key: Option<String>,
    /// Add it to this batch, whose budgets and --max-children it shares
    #[arg(long = "in", value_name = "BATCH")]
    batch: Option<String>,
    /// Start when this task is done, with its answer and, in a worktree, from its files; repeatable
    #[arg(long, value_name = "TASK")]
    after: Vec<String>,
    /// Start the worktree from this branch, tag or commit (default: the current commit)
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Work in this folder (default: the current one)
    #[arg(short = 'C', long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Run this once in the new worktree, before any other work
    #[arg(long, value_name = "CMD")]
    setup: Option<String>,
    /// Work in the folder itself, although a profile asks for a worktree
    #[arg(long)]
    no_worktree: bool,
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

impl Launch {
    pub fn complete(&self, context: &Context, mut spawn: Spawn) -> anyhow::Result<Spawn> {
        spawn.batch = self.batch.as_deref().map(|name| find_batch(context, name)).transpose()?;
        (spawn.name, spawn.key, spawn.setup) = (self.name.clone(), self.key.clone(), self.setup.clone());
        spawn.no_worktree = self.no_worktree;
        spawn.after = self.after.iter().map(|task| context.tasks.find(task)).collect::<Result<_, _>>()?;
        spawn.base.clone_from(&self.base);
        (spawn.workdir, spawn.options) =
            (self.workdir.clone(), input::with_absolute_paths(self.options.clone()));
        Ok(spawn)
    }

    pub fn will_wait(&self, context: &Context) -> bool {
        self.wait || self.attach && attach::keyboard(context) == Keyboard::None
    }

    /// Prints the new task's id, or stays for its answer.
    pub fn follow(&self, context: &Context, spawned: &Spawned) -> anyhow::Result<Exit> {
        introduce(context, spawned, &self.after);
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

fn find_batch(context: &Context, name: &str) -> anyhow::Result<TaskId> {
    context.tasks.find(name).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            Refused(format!("--in: there is no batch {name:?}; `basis-tasks batch NAME` makes one")).into()
        }
        _ => error.into(),
    })
}

/// Tells a person where the new task is. Scripts read its id from standard output.
fn introduce(context: &Context, spawned: &Spawned, after: &[String]) {
    let id = &spawned.id;
    let is_for_later = !after.is_empty() || spawned.starts_at.is_some_and(|time| time > now());
    let made = if is_for_later { "Queued" } else { "Started" };
    let first = match &spawned.model {
        _ if !spawned.is_new => format!("Task {id} has that key already, so nothing new was started."),
        Some((provider, model)) => format!("{made} task {id} with {model} ({provider})."),
        None => format!("{made} task {id}."),
    };
    let place = match context.whereabouts(id) {
        Some((words, _)) => format!("worker: {words}"),
        None => format!("inbox: {}", spawned.inbox.display()),
    };
    output::note(format!("{first}\n  {place}\n  watch: {}", context.command("attach", id)));
    if let Some(time) = spawned.starts_at {
        output::note(format!("  not before: {}", local_time(time, now())));
    }
    if spawned.is_new && !after.is_empty() {
        output::note(format!("  after: {}", after.join(", ")));
    }
    spawned.policy.iter().for_each(|line| output::note(format!("  {line}")));
    spawned.warnings.iter().for_each(output::warning);
    spawned.starts_at.inspect(|time| warn_if_no_service(context, *time));
    if spawned.is_new && basis_tasks_runtime::cli::leaves_changes_behind(&context.tasks, id).unwrap_or(false)
    {
        output::warning("the worktree starts from the last commit, without your uncommitted changes");
    }
}
