use std::path::PathBuf;

use basis_tasks_runtime::{BlockKind, Changes, Options, Status, TaskId, TaskState, WaitingOn};

use crate::{
    context::Context,
    exit::{Exit, report},
    input,
    render::{local_time, now, output},
    verbs::machine::warn_if_no_service,
    waiting::explain,
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks resume nightly
  basis-tasks resume nightly --step-budget 200
  basis-tasks resume nightly --at 02:00 --cost-budget 10
  ANTHROPIC_API_KEY=... basis-tasks resume nightly --refresh-env";

/// Let paused or blocked tasks go on in the background, with any settings changed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<String>,
    /// Work in this folder from now on
    #[arg(short = 'C', long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Replace the task's environment and key with this shell's
    #[arg(long)]
    refresh_env: bool,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let mut changes = Changes::default();
        (changes.workdir, changes.refresh_env) = (self.workdir, self.refresh_env);
        changes.options = input::with_absolute_paths(self.options);
        let (mut exit, mut statuses) = (Exit::Done, Vec::new());
        for task in context.find_all(&self.tasks)? {
            match resume(context, &task, &changes) {
                Ok((its_exit, status)) => {
                    exit = exit.max(its_exit);
                    statuses.push(status);
                }
                Err(error) => exit = exit.max(report(&error)),
            }
        }
        context.print_each(&self.tasks, &statuses)?;
        Ok(exit)
    }
}

fn resume(context: &Context, task: &TaskId, changes: &Changes) -> anyhow::Result<(Exit, Status)> {
    let before = context.tasks.status(task)?;
    let after = context.tasks.resume(task, changes)?;
    warn_of_drift(context, task)?;
    if is_still_blocked(&before, &after) || has_found_a_lost_command(&before, &after) {
        // A fork or rewind leaves the task paused as well, and lifting that was all there was to do.
        let exit = explain(context, &after);
        return Ok((
            if before.state == TaskState::Paused && after.pending.is_some() { Exit::Done } else { exit },
            after,
        ));
    }
    // A command that is under way ends before the wait shows.
    let is_put_off = after.waiting_on == Some(WaitingOn::Time)
        || changes.options.at.is_some() && after.state == TaskState::Running;
    if before.state.is_finished() && after.state.is_finished() && after.run == before.run {
        let send = context.command("send", task);
        output::note(format!(
            "Task {task} is {}, with nothing left to do. To give it more: {send} TEXT",
            after.state
        ));
    } else if let Some(time) = after.wake_at.filter(|_| is_put_off) {
        output::note(format!("Task {task} waits until {}.", local_time(time, now())));
        if changes.options.at.is_some() {
            warn_if_no_service(context, time);
        } else if after.checkpoint.is_none() && after.message_id.is_none() {
            output::note(format!("To start it sooner: {} --at now", context.command("resume", task)));
        }
    } else {
        let verb = if after.batch { "report" } else { "attach" };
        output::note(format!("Task {task} goes on. To watch: {}", context.command(verb, task)));
    }
    Ok((Exit::Done, after))
}

pub fn warn_of_drift(context: &Context, task: &TaskId) -> anyhow::Result<()> {
    let changes = context.tasks.drift(task)?;
    if !changes.is_empty() {
        let changes = changes.join("\n  ");
        output::warning(format!(
            "task {task} keeps its recorded prompt and settings, but since its spawn:\n  {changes}"
        ));
    }
    Ok(())
}

/// A command that was lost during a pause blocks the task only now.
fn has_found_a_lost_command(before: &Status, after: &Status) -> bool {
    (before.state, before.blocked_on, after.blocked_on) == (TaskState::Paused, None, Some(BlockKind::Crash))
}

/// A quick task may have met its next block already, and then this one was lifted.
fn is_still_blocked(before: &Status, after: &Status) -> bool {
    after.state == TaskState::Blocked
        && matches!(after.blocked_on, Some(BlockKind::Approval | BlockKind::Question | BlockKind::Budget))
        && (after.blocked_on, &after.pending, after.spent.steps)
            == (before.blocked_on, &before.pending, before.spent.steps)
        && (after.pending.is_some() || after.run == before.run)
}
