use std::io::{self, IsTerminal};

use basis_tasks_runtime::{Diff, ErrorKind, FileChange, Seq, TaskId, TaskState};
use clap::ColorChoice;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::{checkpoint_id, warn_of_left_out};
use crate::{
    context::Context,
    exit::{Exit, report},
    render::{Screen, Tone, counted, exactly, output},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks diff nightly
  basis-tasks diff nightly --stat
  basis-tasks diff nightly --color always | less -R
  basis-tasks diff nightly --from 31 --to 39 --name-status";

/// Show what `merge` would bring, or what changed between two checkpoints
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    task: String,
    /// The checkpoint to compare from (default with --to: the worktree as it was made)
    #[arg(long, value_name = "ID", value_parser = checkpoint_id)]
    from: Option<Seq>,
    /// The checkpoint to compare to (default: the files as they are now)
    #[arg(long, value_name = "ID", value_parser = checkpoint_id)]
    to: Option<Seq>,
    /// Only list the files
    #[arg(long)]
    name_status: bool,
    /// Only count the changed lines of each file
    #[arg(long, conflicts_with = "name_status")]
    stat: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        let is_whole = self.from.is_none() && self.to.is_none();
        let parts = if is_whole { context.tasks.with_worktrees(&task)? } else { vec![task.clone()] };
        if parts != [task.clone()] {
            return self.show_each(context, &parts);
        }
        self.show(context, &task, &context.tasks.diff(&task, self.from, self.to)?)?;
        Ok(Exit::Done)
    }

    /// The tasks of a batch or a workflow. The JSON has them together, as for one task, and each under `tasks`.
    fn show_each(&self, context: &Context, tasks: &[TaskId]) -> anyhow::Result<Exit> {
        let (mut exit, mut files, mut patch, mut each) = (Exit::Done, Vec::new(), String::new(), Vec::new());
        for task in tasks {
            let status = context.tasks.status(task).ok();
            let name = status.as_ref().and_then(|it| it.name.clone());
            if !context.json {
                let state = status.map_or(TaskState::Damaged, |it| it.state);
                output::note(format!("== {} ({state})", name.as_deref().unwrap_or(task.as_str())));
            }
            match context.tasks.diff(task, None, None) {
                Ok(diff) if context.json => {
                    let text = String::from_utf8_lossy(&diff.patch);
                    each.push(json!({"task": task, "name": name, "files": diff.files, "patch": text}));
                    patch += &text;
                    files.extend(diff.files);
                }
                Ok(diff) => self.show(context, task, &diff)?,
                // As one that has not started.
                Err(error) if error.kind() == ErrorKind::Refused => {
                    output::warning(format!("task {task}: {error}"))
                }
                Err(error) => exit = exit.max(report(&error.into())),
            }
        }
        if context.json {
            output::json(&json!({"files": files, "patch": patch, "tasks": each}))?;
        }
        Ok(exit)
    }

    fn show(&self, context: &Context, task: &TaskId, diff: &Diff) -> anyhow::Result<()> {
        let mut screen = Screen::stdout();
        screen.has_colour =
            self.color == ColorChoice::Always || screen.has_colour && self.color == ColorChoice::Auto;
        if context.json {
            output::json(diff)?;
        } else if diff.files.is_empty() {
            output::note("No file differs.");
        } else if self.name_status {
            output::line(listing(&diff.files))?;
        } else if self.stat {
            output::line(stat(screen, &diff.files))?;
        } else if screen.has_colour || io::stdout().is_terminal() {
            output::write(painted(screen, &String::from_utf8_lossy(&diff.patch)))?;
        } else {
            // Byte for byte, so that `git apply` takes it.
            output::write(&diff.patch)?;
        }
        if self.to.is_none() {
            warn_of_left_out(context, task, "this is not shown");
        }
        Ok(())
    }
}

pub(super) fn listing(files: &[FileChange]) -> String {
    let line = |file: &FileChange| format!("{:8}  {}", file.change, shown_path(file));
    files.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn shown_path(file: &FileChange) -> String {
    exactly(&file.path).replace('\n', "\\n")
}

pub(super) fn stat(screen: Screen, files: &[FileChange]) -> String {
    const LONGEST_BAR: u64 = 40;
    let counts = |file: &FileChange| file.insertions.zip(file.deletions);
    let most = files.iter().filter_map(counts).map(|(added, removed)| added + removed).max().unwrap_or(0);
    let bar = |tone, mark: &str, lines: u64| {
        screen.paint(tone, mark.repeat((lines * LONGEST_BAR).div_ceil(most.max(LONGEST_BAR)) as usize))
    };
    let width = files.iter().map(|file| shown_path(file).width()).max().unwrap_or(0);
    let digits = most.to_string().len();
    let line = |file: &FileChange| {
        let change = counts(file).map_or("binary".to_owned(), |(added, removed)| {
            format!(
                "{:digits$} {}{}",
                added + removed,
                bar(Tone::Good, "+", added),
                bar(Tone::Bad, "-", removed)
            )
        });
        let path = shown_path(file);
        format!("{path}{} | {}\n", " ".repeat(width - path.width()), change.trim_end())
    };
    let total = |lines: fn(&FileChange) -> Option<u64>| files.iter().filter_map(lines).sum::<u64>() as usize;
    format!(
        "{}{} changed, {}(+), {}(-)",
        files.iter().map(line).collect::<String>(),
        counted(files.len(), "file"),
        counted(total(|file| file.insertions), "insertion"),
        counted(total(|file| file.deletions), "deletion"),
    )
}

fn painted(screen: Screen, patch: &str) -> String {
    let tone = |line: &str| match line.bytes().next() {
        _ if line.starts_with("+++ ") || line.starts_with("--- ") => Tone::Strong,
        Some(b'+') => Tone::Good,
        Some(b'-') => Tone::Bad,
        Some(b'@') => Tone::Busy,
        Some(b' ') => Tone::Plain,
        _ => Tone::Strong,
    };
    patch.lines().map(|line| screen.paint(tone(line), exactly(line)) + "\n").collect()
}
