use std::{path::PathBuf, sync::atomic::Ordering};

use basis_tasks_runtime::{
    MergeOptions, MergeProgress, Merged, TaskId,
    cli::{self, MergeRow},
};
use signal_hook::{consts::SIGINT, flag};

use super::diff::listing;
use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, Table, Tone, counted, harmless, one_line, output},
};

const EXAMPLES: &str = "\
Each merged result must pass your git hooks and the task's checks first, apart from your checkout.
A task that conflicts or fails changes nothing, and the others land. It exits 2 if any was left.
A batch or a workflow stands for its tasks that are done, oldest first.

Examples:
  basis-tasks merge api ui --check \"make test\"
  basis-tasks merge api ui --squash --branch tonight
  basis-tasks merge nightly -m \"Fix the flaky upload test\" && basis-tasks rm nightly";

/// Bring the work in tasks' worktrees to the current branch, in order
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(id = "task", required = true, value_name = "TASK")]
    tasks: Vec<String>,
    /// The message for what the task left uncommitted, or for --squash (default: from its answer)
    #[arg(long, short)]
    message: Option<String>,
    /// Merge in this checkout
    #[arg(short = 'C', long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// A command that must pass on each merged result, beside the task's own checks; repeatable
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// Make one commit for each task
    #[arg(long)]
    squash: bool,
    /// Run no check, and land in spite of conflict markers, ignored files and work left in a submodule
    #[arg(long)]
    force: bool,
    /// Run no git hook
    #[arg(long)]
    no_verify: bool,
    /// Hand a conflict or failed check to the task, wait, and try again
    #[arg(long)]
    resolve: bool,
    /// Only tell what would land
    #[arg(long)]
    dry_run: bool,
    /// Land on this new branch, and leave the current one alone
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let named = context.find_all(&self.tasks)?;
        let options = self.options();
        // The first Ctrl+C ends the running check and tidies up, and the second exits at once.
        flag::register_conditional_shutdown(SIGINT, Exit::Interrupted.code().into(), options.stop.clone())?;
        flag::register(SIGINT, options.stop.clone())?;

        let label = |task: &TaskId| {
            context.tasks.status(task).ok().and_then(|it| it.name.clone()).unwrap_or_else(|| task.to_string())
        };
        let is_one = self.tasks.len() == 1 && context.tasks.with_worktrees(&named[0])? == named;
        let mut outcomes =
            cli::merge_each(&context.tasks, &named, &options, |task, progress| match progress {
                MergeProgress::Step(_) if context.json => {}
                MergeProgress::Step(text) => {
                    output::note(format!("{}: {}", label(task), one_line(text, 200)))
                }
                MergeProgress::Warning(text) => output::warning(format!("task {}: {text}", label(task))),
                MergeProgress::Ended(Ok(merged)) if !is_one => {
                    output::note(self.sentence(&label(task), merged))
                }
                MergeProgress::Ended(Err(error)) if !is_one => {
                    output::labelled(Tone::Bad, "left:", format!("task {}: {error}", label(task)));
                }
                _ => {}
            })?;
        let exit = match outcomes.iter().all(|(_, outcome)| outcome.is_ok()) {
            true => Exit::Done,
            false if options.stop.load(Ordering::Relaxed) => Exit::Interrupted,
            false => Exit::Refused,
        };
        if is_one && let Some((_, Err(error))) = outcomes.pop_if(|(_, outcome)| outcome.is_err()) {
            return Ok(crate::exit::report(&error.into()).max(exit));
        }
        let rows: Vec<_> =
            outcomes.iter().map(|(task, outcome)| MergeRow::new(task, outcome, self.dry_run)).collect();
        match &rows[..] {
            [row] if context.json && is_one => output::json(row)?,
            _ if context.json => output::json(&rows)?,
            [MergeRow { task, merged: Some(merged), .. }] if is_one => {
                if !merged.files.is_empty() {
                    output::line(listing(&merged.files))?;
                }
                output::note(self.sentence(task.as_str(), merged));
            }
            _ => output::line(table(context, &rows, label))?,
        }
        Ok(exit)
    }

    fn options(&self) -> MergeOptions {
        let mut options = MergeOptions::new(&self.workdir);
        options.message = self.message.clone();
        options.checks = self.check.clone();
        options.squash = self.squash;
        options.force = self.force;
        options.no_verify = self.no_verify;
        options.resolve = self.resolve;
        options.dry_run = self.dry_run;
        options.branch = self.branch.clone();
        options
    }

    fn sentence(&self, task: &str, Merged { branch, files, .. }: &Merged) -> String {
        let verb = if self.dry_run { "Would merge" } else { "Merged" };
        match files.len() {
            0 => format!("The branch {branch} has all the work of task {task} already."),
            count => format!("{verb} task {task} into {branch}: {}.", counted(count, "file")),
        }
    }
}

/// The next steps come below it, since a terminal would cut them off in a column.
fn table(context: &Context, rows: &[MergeRow<'_>], label: impl Fn(&TaskId) -> String) -> String {
    let mut table = Table::new(["TASK", "RESULT", "DETAIL"]);
    let mut steps = String::new();
    for row in rows {
        let (tone, detail) = match (row.merged, &row.reason) {
            (Some(merged), _) => {
                (Tone::Good, format!("{} into {}", counted(merged.files.len(), "file"), merged.branch))
            }
            (_, reason) => {
                let first_line = reason.iter().flat_map(|reason| reason.lines()).next().unwrap_or_default();
                (Tone::Bad, first_line.trim_end_matches(':').to_owned())
            }
        };
        let label = label(row.task);
        table.row([(Tone::Plain, &label), (tone, &row.result.replace('_', " ")), (Tone::Plain, &detail)]);
        let next = match (row.result, row.hint) {
            ("would_merge", _) => "to land it, leave --dry-run out".to_owned(),
            (_, Some(hint)) => hint.to_owned(),
            ("left", None) => format!("to look at it: {}", context.command("status", row.task)),
            _ => format!("to remove it: {}", context.command("rm", row.task)),
        };
        steps += &format!("\n  {label}: {next}");
    }
    format!("{}\n\nNext:{}", table.render(Screen::stdout()), harmless(&steps))
}
