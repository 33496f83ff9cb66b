use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use basis_tasks_runtime::{Checkpoint, Seq};

use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, Tone, one_line, output},
};

const EXAMPLES: &str = "\
Marks: ◉ where the task is now, ● on the way there, ○ undone by a rewind.

Examples:
  basis-tasks checkpoints nightly
  basis-tasks checkpoints nightly --json | jq '.[] | select(.is_final).id'";

/// Branches that are nested deeper than this are drawn at this depth.
const MAX_DEPTH: usize = 12;
const NARROWEST_SUMMARY: usize = 20;

/// Draw the points that a task can go back to, as a tree
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let task = context.tasks.find(&self.task)?;
        let checkpoints = context.tasks.checkpoints(&task)?;
        if context.json {
            output::stream(|out| output::json_to(out, &checkpoints))?;
        } else if checkpoints.is_empty() {
            output::note(format!("Task {task} has no checkpoint yet."));
        } else {
            output::stream(|out| Ok(draw(out, &checkpoints, Screen::stdout())?))?;
        }
        Ok(Exit::Done)
    }
}

/// A checkpoint's place in the drawing.
struct Row<'a> {
    checkpoint: &'a Checkpoint,
    depth: usize,
    starts_branch: bool,
}

/// Oldest first. The line that the task is on runs straight down, and the others branch off it.
fn rows(checkpoints: &[Checkpoint]) -> Vec<Row<'_>> {
    let mut children: BTreeMap<Option<Seq>, Vec<&Checkpoint>> = BTreeMap::new();
    for checkpoint in checkpoints {
        children.entry(checkpoint.parent_id).or_default().push(checkpoint);
    }
    let mut below = |parent: Option<&Checkpoint>, depth| {
        let mut siblings = children.remove(&parent.map(|parent| parent.id)).unwrap_or_default();
        siblings.sort_by_key(|it| std::cmp::Reverse((!it.is_undone, it.id)));
        let is_on_side_branch = parent.is_some_and(|parent| parent.is_undone);
        let rows = siblings.into_iter().enumerate().map(move |(rank, checkpoint)| {
            let starts_branch = rank > 0 || checkpoint.is_undone && !is_on_side_branch;
            Row { checkpoint, depth: depth + usize::from(starts_branch), starts_branch }
        });
        rows.collect::<Vec<_>>()
    };
    let (mut to_draw, mut drawn) = (below(None, 0), Vec::new());
    while let Some(row) = to_draw.pop() {
        to_draw.extend(below(Some(row.checkpoint), row.depth));
        drawn.push(row);
    }
    drawn
}

fn draw(out: &mut dyn Write, checkpoints: &[Checkpoint], screen: Screen) -> io::Result<()> {
    let rows = rows(checkpoints);
    let lanes = |depth: usize| "│ ".repeat(depth.min(MAX_DEPTH));
    let graph_width = rows.iter().map(|row| row.depth.min(MAX_DEPTH) * 2 + 1).max().unwrap_or(1);
    let id_width = checkpoints.last().map_or(0, |last| last.id.to_string().len());
    for Row { checkpoint, depth, starts_branch } in rows {
        let Checkpoint { id, phase, time, summary, .. } = checkpoint;
        let (mark, tone, remark) = match (checkpoint.is_current, checkpoint.is_undone) {
            (true, _) => ('◉', Tone::Strong, " (now)"),
            (_, true) => ('○', Tone::Faint, " (undone)"),
            _ => ('●', Tone::Plain, ""),
        };
        let graph = if starts_branch {
            format!("{}├─{mark}", lanes(depth.min(MAX_DEPTH) - 1))
        } else {
            format!("{}{mark}", lanes(depth))
        };
        let start = format!("{graph:graph_width$}  {id:>id_width$}  {time}  {phase:9}  ");
        let room = screen.columns.map_or(200, |all| all.saturating_sub(start.chars().count() + remark.len()));
        let summary = one_line(summary, room.max(NARROWEST_SUMMARY));
        writeln!(out, "{}", screen.paint(tone, format!("{start}{summary}{remark}")))?;
        for fork in &checkpoint.forks {
            writeln!(out, "{}", screen.paint(Tone::Busy, format!("{}├─▸ fork {fork}", lanes(depth))))?;
        }
    }
    Ok(())
}
