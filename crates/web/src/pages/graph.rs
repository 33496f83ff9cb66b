//! A workflow's steps or a batch's tasks as a graph, each to the right of those that it needs.

use std::collections::BTreeSet;

use askama::Template;
use basis_tasks_runtime::{Result, StepName, TaskId, TaskReport, Tasks, WorkflowReport, cli};

use super::{label, shortened};

/// A larger picture tells nothing, and each task of a batch costs a read of its log.
const MAX_STEPS: usize = 200;
const BOX_WIDTH: usize = 156;
const BOX_HEIGHT: usize = 48;
const COLUMN_WIDTH: usize = BOX_WIDTH + 36;
const ROW_HEIGHT: usize = BOX_HEIGHT + 12;
/// Room for the focus ring.
const MARGIN: usize = 4;
const LABEL_CHARS: usize = 17;

#[derive(Default)]
struct Step {
    name: String,
    state: String,
    detail: String,
    reason: Option<String>,
    task: Option<TaskId>,
    /// Positions in the list of steps.
    needs: Vec<usize>,
}

impl Step {
    fn label(&self) -> String {
        shortened(&self.name, LABEL_CHARS)
    }
}

#[derive(Template)]
#[template(path = "graph.html")]
struct Graph {
    width: usize,
    height: usize,
    /// Each with its top left corner.
    steps: Vec<(Step, (usize, usize))>,
    /// SVG paths.
    edges: Vec<String>,
    left_out: usize,
}

/// The HTML of the graph, or `None` if the task is no workflow and no batch with tasks.
pub(crate) fn render(tasks: &Tasks, task: &TaskReport) -> Result<Option<String>> {
    let (steps, count) = match &task.workflow {
        Some(workflow) => (workflow_steps(tasks, &task.id, workflow)?, workflow.steps.len()),
        None if task.batch => (batch_steps(tasks, task), task.children.len()),
        None => return Ok(None),
    };
    Ok((!steps.is_empty()).then(|| Graph::new(steps, count.saturating_sub(MAX_STEPS)).to_string()))
}

/// A group is drawn after its steps, since it ends when they have.
fn workflow_steps(tasks: &Tasks, id: &TaskId, workflow: &WorkflowReport) -> Result<Vec<Step>> {
    let needs = cli::step_needs(tasks, id)?;
    let shown = &workflow.steps[..workflow.steps.len().min(MAX_STEPS)];
    let position = |name: &StepName| shown.iter().position(|step| step.name == *name);
    let steps = shown.iter().map(|step| {
        let before = step.group.iter().chain([&step.name]).filter_map(|name| needs.get(name)).flatten();
        let members = shown.iter().filter(|it| it.group.as_ref() == Some(&step.name)).map(|it| &it.name);
        let round = step.round.filter(|round| round.at > 0).map(|round| format!(", round {round}"));
        Step {
            name: step.name.to_string(),
            state: step.state.to_string(),
            detail: round.or(step.items.map(|items| format!(", {items}"))).unwrap_or_default(),
            reason: step.reason.clone(),
            task: step.task.clone(),
            needs: before.chain(members).filter_map(position).collect(),
        }
    });
    Ok(steps.collect())
}

fn batch_steps(tasks: &Tasks, batch: &TaskReport) -> Vec<Step> {
    let read = |id: &TaskId| match tasks.status(id) {
        Ok(status) => Some(status.report),
        Err(error) if error.kind() == basis_tasks_runtime::ErrorKind::NotFound => None,
        Err(error) => Some(TaskReport::damaged(id.clone(), error.to_string(), batch.updated)),
    };
    let members: Vec<_> = batch.children.iter().take(MAX_STEPS).filter_map(read).collect();
    let position = |id: &TaskId| members.iter().position(|member| member.id == *id);
    let steps = members.iter().map(|member| Step {
        name: label(member).to_owned(),
        state: member.state.to_string(),
        detail: String::new(),
        reason: member.reason.as_deref().map(|reason| shortened(reason, 200)),
        task: Some(member.id.clone()),
        needs: member.after.iter().filter_map(position).collect(),
    });
    steps.collect()
}

impl Graph {
    fn new(steps: Vec<Step>, left_out: usize) -> Self {
        let columns = columns(&steps);
        let row = |at: usize| columns[..at].iter().filter(|column| **column == columns[at]).count();
        let corner = |at: usize| (MARGIN + columns[at] * COLUMN_WIDTH, MARGIN + row(at) * ROW_HEIGHT);
        let corners: Vec<_> = (0..steps.len()).map(corner).collect();
        let path = |(from, to): (usize, usize)| {
            let (x1, y1) = (corners[from].0 + BOX_WIDTH, corners[from].1 + BOX_HEIGHT / 2);
            let (x2, y2) = (corners[to].0, corners[to].1 + BOX_HEIGHT / 2);
            let route = if columns[to] == columns[from] + 1 {
                curve((x1, y1), (x2, y2))
            } else {
                // Between two rows, since behind a box it would look like that step's edge.
                let (y, gap) = (y1 + ROW_HEIGHT / 2, COLUMN_WIDTH - BOX_WIDTH);
                format!("{}H{}{}", curve((x1, y1), (x1 + gap, y)), x2 - gap, curve((x2 - gap, y), (x2, y2)))
            };
            format!("M{x1} {y1}{route}m-5 -4l5 4l-5 4")
        };
        Self {
            width: corners.iter().map(|(x, _)| x + BOX_WIDTH + MARGIN).max().unwrap_or(0),
            height: corners.iter().map(|(_, y)| y + ROW_HEIGHT).max().unwrap_or(0),
            edges: direct_edges(&steps, &columns).into_iter().map(path).collect(),
            steps: steps.into_iter().zip(corners).collect(),
            left_out,
        }
    }
}

/// The part of an SVG path that leaves one point and reaches the other, both to the right.
fn curve((x1, y1): (usize, usize), (x2, y2): (usize, usize)) -> String {
    let middle = x1.midpoint(x2);
    format!("C{middle} {y1} {middle} {y2} {x2} {y2}")
}

/// For each step, the length of the longest chain of needs that leads to it.
fn columns(steps: &[Step]) -> Vec<usize> {
    let mut columns = vec![0; steps.len()];
    // No chain is longer than the list.
    for _ in steps {
        let before = columns.clone();
        for (at, step) in steps.iter().enumerate() {
            columns[at] = step.needs.iter().map(|need| columns[*need] + 1).max().unwrap_or(0);
        }
        if columns == before {
            break;
        }
    }
    columns
}

/// Leaves out an edge that others imply, which would only run behind their steps.
fn direct_edges(steps: &[Step], columns: &[usize]) -> BTreeSet<(usize, usize)> {
    let mut order: Vec<_> = (0..steps.len()).collect();
    order.sort_by_key(|at| columns[*at]);
    let mut earlier = vec![BTreeSet::new(); steps.len()];
    let mut edges = BTreeSet::new();
    for at in order {
        let needs = &steps[at].needs;
        let mut implied: BTreeSet<usize> = needs.iter().flat_map(|need| &earlier[*need]).copied().collect();
        edges.extend(needs.iter().filter(|need| !implied.contains(need)).map(|need| (*need, at)));
        implied.extend(needs);
        earlier[at] = implied;
    }
    edges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_stands_after_all_its_needs_and_implied_edges_are_left_out() {
        let needs = [vec![1, 2, 3], vec![], vec![1], vec![1], vec![]];
        let steps = needs.map(|needs| Step { needs, ..Step::default() });

        let columns = columns(&steps);

        assert_eq!(columns, [2, 0, 1, 1, 0]);
        assert_eq!(direct_edges(&steps, &columns), [(1, 2), (1, 3), (2, 0), (3, 0)].into());
    }
}
