//! A workflow's steps, a line each.

use basis_tasks_runtime::{StepReport, StepState, WorkflowReport};

use super::{Tone, counted, one_line};

/// At most `room` lines, each harmless. Steps that have passed give way first.
pub fn step_lines(workflow: &WorkflowReport, room: usize) -> Vec<(Tone, String)> {
    let all = &workflow.steps;
    let fit = if all.len() <= room { room } else { room.saturating_sub(1) };
    let urgency = |step: &StepReport| match step.state {
        StepState::Failed | StepState::Held | StepState::Running => 0,
        StepState::Ready => 1,
        StepState::Waiting => 2,
        _ => 3,
    };
    let mut shown: Vec<_> = (0..all.len()).collect();
    shown.sort_by_cached_key(|at| urgency(&all[*at]));
    shown.truncate(fit);
    shown.sort_unstable();

    let label = |step: &StepReport| format!("{}{}", if step.group.is_some() { "  " } else { "" }, step.name);
    let width = shown.iter().map(|at| label(&all[*at]).chars().count()).max().unwrap_or_default();
    let line = |step: &StepReport| {
        let (tone, mark) = look(step.state);
        let text =
            format!("{mark} {:width$}  {:7}  {}", label(step), step.state, one_line(&details(step), 100));
        (tone, text.trim_end().to_owned())
    };
    let mut lines: Vec<_> = shown.iter().map(|at| line(&all[*at])).collect();
    if shown.len() < all.len() && room > 0 {
        lines.push((Tone::Faint, format!("… and {} more", all.len() - shown.len())));
    }
    lines
}

/// Where each group stands, as in "iteration 2 of 3, review pass 0 of 1".
pub fn rounds(workflow: &WorkflowReport) -> String {
    let describe =
        |step: &StepReport| Some(format!("{} {}", step.name.as_str().replace('_', " "), step.round?));
    workflow.steps.iter().filter_map(describe).collect::<Vec<_>>().join(", ")
}

fn look(state: StepState) -> (Tone, char) {
    match state {
        StepState::Running => (Tone::Busy, '▸'),
        StepState::Held => (Tone::Warning, '?'),
        StepState::Done => (Tone::Good, '✓'),
        StepState::Failed => (Tone::Bad, '✗'),
        StepState::Skipped => (Tone::Faint, '-'),
        _ => (Tone::Faint, '·'),
    }
}

fn details(step: &StepReport) -> String {
    let waits_for: Vec<_> = step.waits_for.iter().map(|need| need.as_str()).collect();
    let parts = [
        step.round.filter(|round| round.at > 0).map(|round| format!("round {round}")),
        step.items.map(|items| format!("{items} items")),
        (!waits_for.is_empty()).then(|| format!("waits for {}", waits_for.join(", "))),
        (step.runs > 1 && step.items.is_none()).then(|| counted(step.runs as usize, "run")),
        step.task.as_ref().filter(|_| step.items.is_none()).map(|task| format!("task {task}")),
        step.reason.clone(),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
