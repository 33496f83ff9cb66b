//! Phrases about a task, and the lines of its steps, that several verbs share.

use std::time::SystemTime;

use basis_tasks_runtime::{
    Pending, Progress, Span, Spent, StepReport, StepState, TaskReport, TaskState, Timestamp, WaitingOn,
    WorkflowReport,
};
use jiff::tz::TimeZone;
use serde_json::Value;

use super::{Tone, bar, counted, exactly, indented, one_line, short_number};

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// As in `Sun 2026-12-27 02:00 CET, in 7h12m`.
pub fn local_time(time: Timestamp, now: Timestamp) -> String {
    let local = jiff::Timestamp::from(time).to_zoned_datetime(TimeZone::system());
    let shown = local.strftime(if local.second() == 0 { "%a %F %H:%M %Z" } else { "%a %F %T %Z" });
    match time.since(now).millis().div_ceil(1000) {
        0 => format!("{shown}, which has passed"),
        seconds => format!("{shown}, in {}", Span::from_secs(seconds)),
    }
}

/// As in `02:00 CET`, with the date unless it is today's.
pub fn clock_time(time: Timestamp, now: Timestamp) -> String {
    let [local, today] =
        [time, now].map(|it| jiff::Timestamp::from(it).to_zoned_datetime(TimeZone::system()));
    local.strftime(if local.date() == today.date() { "%H:%M %Z" } else { "%a %F %H:%M %Z" }).to_string()
}

pub fn tone_of(state: TaskState) -> Tone {
    match state {
        TaskState::Done => Tone::Good,
        TaskState::Queued | TaskState::Running | TaskState::Waiting => Tone::Busy,
        TaskState::Failed | TaskState::Crashed | TaskState::Damaged => Tone::Bad,
        TaskState::Cancelled => Tone::Faint,
        _ => Tone::Warning,
    }
}

/// The state with its phase, such as "paused while running a command".
pub fn activity(task: &TaskReport, now: Timestamp) -> String {
    let until = |time: Timestamp| Span::from_secs(time.since(now).millis().div_ceil(1000));
    match (task.state, task.phase.as_deref(), task.retry_at) {
        (TaskState::Running, Some(phase), _) if task.interrupted_by_user => format!("pausing after {phase}"),
        (TaskState::Running, Some(phase), _) => phase.to_owned(),
        (state @ (TaskState::Paused | TaskState::Crashed), Some(phase), _) => {
            format!("{state} while {phase}")
        }
        (TaskState::Blocked, Some(phase), _) if task.pending.is_some() => phase.to_owned(),
        (TaskState::Retrying, _, Some(at)) => format!("retrying in {}", until(at)),
        (TaskState::Waiting, ..) => match (task.waiting_on, task.wake_at) {
            (Some(WaitingOn::Command), _) => "waiting for a background command".to_owned(),
            (Some(WaitingOn::Task), _) => "waiting for another task".to_owned(),
            (_, Some(at)) => format!("waiting for {}", until(at)),
            _ => task.state.to_string(),
        },
        (state, ..) => state.to_string(),
    }
}

/// In its largest unit only: `40s`, `5m`, `3h`, `2d`.
pub fn ago(time: Timestamp, now: Timestamp) -> String {
    let seconds = now.since(time).millis() / 1000;
    let unit = [86_400, 3600, 60].into_iter().find(|unit| seconds >= *unit).unwrap_or(1);
    format!("{} ago", Span::from_secs(seconds / unit * unit))
}

/// The bar, the count and the current action, which is not yet harmless.
pub fn progress(progress: &Progress) -> String {
    let (done, total) = (progress.done_steps, progress.total_steps);
    let action = progress.current_action.as_deref().unwrap_or_default();
    format!("{} {done}/{total} {action}", bar(done, total)).trim_end().to_owned()
}

/// With a `+` if some replies had no price.
pub fn cost(spent: &Spent) -> Option<String> {
    let (cost, more) = (spent.cost?, if spent.unpriced_steps > 0 { "+" } else { "" });
    Some(if cost > 0.0 && cost < 0.01 { format!("${cost:.4}{more}") } else { format!("${cost:.2}{more}") })
}

/// How much of the input came from the provider's cache, once there has been a request that could use it.
pub fn cached_share(spent: &Spent) -> Option<String> {
    let share = 100.0 * spent.cache_read_tokens as f64 / spent.input_tokens as f64;
    (spent.input_tokens > 0 && (spent.steps > 1 || share > 0.0)).then(|| format!("{share:.0}% of the input"))
}

/// What has been spent, each with its budget if it has one: `3/50 steps`, `12.3k tokens`, `$0.12/$5`.
pub fn totals(task: &TaskReport) -> impl Iterator<Item = String> + use<> {
    let (spent, budgets) = (&task.spent, &task.budgets);
    let total = |used: Option<String>, zero: &str, limit: Option<String>, unit: &str| match (used, limit) {
        (used, Some(limit)) => Some(format!("{}/{limit}{unit}", used.as_deref().unwrap_or(zero))),
        (used, None) => Some(format!("{}{unit}", used?)),
    };
    let count = |number: u64| (number > 0).then(|| short_number(number));
    let steps = if spent.steps == 1 && budgets.steps.is_none() { " step" } else { " steps" };
    [
        total(count(spent.steps), "0", budgets.steps.map(short_number), steps),
        total(count(spent.tokens()), "0", budgets.tokens.map(short_number), " tokens"),
        total(cost(spent), "$0", budgets.cost.map(|limit| format!("${limit}")), ""),
        budgets.time_ms.map(|limit| format!("{}/{limit} of work", spent.time_ms)),
    ]
    .into_iter()
    .flatten()
}

/// Every argument of the call that waits, whole: what is shown is what will run.
pub fn pending_call(pending: &Pending) -> String {
    let field = |name: &str, value: &Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        // The margin keeps a line of the text from passing for another argument.
        let (name, text) = (name.escape_debug(), exactly(&text));
        if text.contains('\n') {
            format!("  {name}:\n{}", indented(&text, "  | "))
        } else {
            format!("  {name}: {text}")
        }
    };
    let mut lines = vec![format!("{} (call {})", exactly(&pending.tool), pending.id)];
    match &pending.args {
        Value::Object(args) => lines.extend(args.iter().map(|(name, value)| field(name, value))),
        other => lines.push(field("arguments", other)),
    }
    lines.extend(pending.result.as_ref().map(|result| field("its result", &result.trim_end().into())));
    lines.join("\n")
}

/// At most `room` lines, each harmless. Steps that have passed give way first.
pub fn step_lines(workflow: &WorkflowReport, room: usize) -> Vec<(Tone, String)> {
    let all = &workflow.steps;
    let fit = if all.len() <= room { room } else { room.saturating_sub(1) };
    let urgency = |step: &StepReport| match step.state {
        StepState::Failed | StepState::Held | StepState::Blocked | StepState::Running => 0,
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
        StepState::Held | StepState::Blocked => (Tone::Warning, '?'),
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
        step.task
            .as_ref()
            .filter(|_| step.items.is_none() || step.state == StepState::Blocked)
            .map(|task| format!("task {task}")),
        step.reason.clone(),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
