use std::collections::{HashMap, HashSet};

use basis_tasks_runtime::{Filter, Span, Status, TaskState};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::status::warn_if_stranded;
use crate::{
    context::Context,
    exit::Exit,
    marks::Marks,
    render::{Screen, Table, Tone, ago, cost, now, one_line, output, progress, short_number, tone_of},
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks list --state paused,blocked
  basis-tasks list --search changelog --since 7d
  basis-tasks list --json | jq -r '.[].id'";

/// List tasks, newest first
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, visible_alias = "ls", allow_negative_numbers = true)]
pub struct Args {
    /// Only tasks with this text in their id, name, messages or last answer
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only tasks in these states, with commas between
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = state_parser())]
    state: Vec<TaskState>,
    /// Only tasks that something has happened to within this long
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    /// Only the newest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let is_filtered =
            self.search.is_some() || !self.state.is_empty() || self.limit.is_some() || self.since.is_some();
        let mut filter = Filter::default();
        (filter.search, filter.states, filter.limit) = (self.search, self.state, self.limit);
        (filter.since, filter.short_answers) = (self.since, !context.json);
        let tasks = context.tasks.list(&filter)?;
        match &tasks[..] {
            _ if context.json => output::json(&tasks)?,
            [] if is_filtered => output::note("No task matches."),
            [] => output::note("No tasks yet. To start one: basis-tasks spawn \"PROMPT\""),
            _ => output::line(marked_table(
                &tasks,
                &Marks::of(&context.tasks, tasks.iter().map(|task| &task.report)),
            ))?,
        }
        warn_if_stranded(context, &tasks);
        Ok(Exit::Done)
    }
}

fn state_parser() -> impl TypedValueParser<Value = TaskState> {
    PossibleValuesParser::new(TaskState::VARIANTS.iter().map(|state| state.name())).try_map(|name| {
        TaskState::VARIANTS
            .iter()
            .copied()
            .find(|state| state.name().eq_ignore_ascii_case(&name))
            .ok_or("no such state")
    })
}

pub fn table(tasks: &[Status]) -> String {
    marked_table(tasks, &Marks::default())
}

fn marked_table(tasks: &[Status], marks: &Marks) -> String {
    let now = now();
    let mut table =
        Table::new(["ID", "NAME", "STATE", "RESULT", "STARTED", "TOKENS", "COST", "PROGRESS", "PROMPT"]);
    for (branch, task) in as_tree(tasks) {
        let tokens = Some(task.spent.tokens()).filter(|tokens| *tokens > 0).map(short_number);
        let progress = task.progress.as_ref().map(|it| one_line(&progress(it), 44));
        let about = task.reason.as_ref().filter(|_| task.state == TaskState::Damaged).unwrap_or(&task.title);
        table.row([
            (Tone::Strong, &format!("{branch}{}", task.id)),
            (Tone::Plain, task.name.as_deref().unwrap_or_default()),
            (tone_of(task.state), task.state.name()),
            (Tone::Good, marks.get(&task.id)),
            (Tone::Plain, &ago(task.created, now)),
            (Tone::Plain, &tokens.unwrap_or_default()),
            (Tone::Plain, &cost(&task.spent).unwrap_or_default()),
            (Tone::Plain, &progress.unwrap_or_default()),
            (Tone::Plain, about),
        ]);
    }
    table.render(Screen::stdout())
}

/// Each task after its parent, if that is listed, and older siblings first; with the lines that show it.
fn as_tree(tasks: &[Status]) -> Vec<(String, &Status)> {
    let listed: HashSet<_> = tasks.iter().map(|task| &task.id).collect();
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for task in tasks {
        children.entry(task.parent.as_ref().filter(|parent| listed.contains(parent))).or_default().push(task);
    }
    let roots = children.remove(&None).unwrap_or_default();
    let mut stack: Vec<_> = roots.into_iter().rev().map(|task| (0, String::new(), task)).collect();
    let mut rows = Vec::new();
    while let Some((depth, branch, task)) = stack.pop() {
        rows.push((branch, task));
        let twig = |is_last| format!("{}{} ", "│ ".repeat(depth), if is_last { '└' } else { '├' });
        let newest_first = children.remove(&Some(&task.id)).unwrap_or_default().into_iter().enumerate();
        stack.extend(newest_first.map(|(age, child)| (depth + 1, twig(age == 0), child)));
    }
    rows
}
