use basis_tasks_runtime::{BackgroundProcess, Status, StepReport, StepState, TaskState, Timestamp, Verdict};

use crate::{
    context::Context,
    exit::Exit,
    render::{
        Screen, Tone, activity, ago, cached_share, counted, harmless, indented, now, one_line, output,
        progress, rounds, step_lines, tone_of, totals,
    },
    waiting::advice,
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks status nightly
  basis-tasks status nightly --json | jq -r .state";

const LABEL_WIDTH: usize = 12;
/// `wait` and `--json` have the whole answer.
const ANSWER_LINES: usize = 20;
const STEP_LINES: usize = 40;
const ADVISED_STEPS: usize = 5;

/// Show a task's state, progress, spending and last answer
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let status = context.tasks.status(&context.tasks.find(&self.task)?)?;
        if !context.json {
            output::line(describe(context, &status))?;
        } else if let Some((_, fleet)) = context.whereabouts(&status.id) {
            output::json(&InFleet { status: &status, fleet })?;
        } else {
            output::json(&status)?;
        }
        warn_if_stranded(context, std::slice::from_ref(&status));
        Ok(Exit::Done)
    }
}

#[derive(serde::Serialize)]
struct InFleet<'a> {
    #[serde(flatten)]
    status: &'a Status,
    fleet: serde_json::Value,
}

pub fn warn_if_stranded(context: &Context, tasks: &[Status]) {
    if context.fleet.is_some() {
        return;
    }
    let waits = |task: &&Status| task.state.is_working() && (task.places.pid.is_none() || task.queued > 0);
    if let Some(task) = tasks.iter().filter(|task| task.places.supervisor_pid.is_none()).find(waits) {
        let command = context.command("resume", &task.id);
        output::warning(format!("work waits, but no supervisor runs. To start one: {command}"));
    }
}

fn describe(context: &Context, status: &Status) -> String {
    let screen = Screen::stdout();
    let row = |(label, text): (&str, String)| {
        let text = indented(&harmless(text.trim_end()), &" ".repeat(LABEL_WIDTH));
        let tone = if label == "state" { tone_of(status.state) } else { Tone::Plain };
        screen.paint(Tone::Faint, format!("{label:LABEL_WIDTH$}")) + &screen.paint(tone, &text[LABEL_WIDTH..])
    };
    let filled = fields(context, status, now()).into_iter().filter_map(|(label, text)| Some((label, text?)));
    let mut lines: Vec<_> = filled.filter(|(_, text)| !text.is_empty()).map(row).collect();
    let advice = [advice(context, status), advice_on_steps(context, status)].concat();
    if !advice.is_empty() {
        lines.push(format!("\n{}", harmless(&advice.join("\n"))));
    }
    lines.join("\n")
}

/// The workflow's own advice covers only the step that blocks it.
fn advice_on_steps(context: &Context, status: &Status) -> Vec<String> {
    let steps = status.workflow.iter().flat_map(|workflow| &workflow.steps);
    let blocked = steps.filter(|step| step.state == StepState::Blocked && step.task != status.blocked_by);
    let for_step = |step: &StepReport| {
        let task = context.tasks.status(step.task.as_ref()?).ok()?;
        let lines = advice(context, &task);
        (!lines.is_empty()).then(|| format!("Step `{}` is blocked:\n{}", step.name, lines.join("\n")))
    };
    blocked.take(ADVISED_STEPS).filter_map(for_step).collect()
}

fn fields(context: &Context, status: &Status, now: Timestamp) -> Vec<(&'static str, Option<String>)> {
    let places = &status.places;
    let path = |path: &std::path::Path| Some(path.display().to_string());
    let name = status.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let workflow = status.workflow.as_ref();
    let steps =
        |workflow| step_lines(workflow, STEP_LINES).into_iter().map(|(_, line)| line + "\n").collect();
    let children = status.children.iter().filter(|_| workflow.is_none()).map(|child| child.as_str());
    vec![
        ("task", Some(format!("{}{name}", status.id))),
        ("prompt", Some(one_line(&status.title, 120))),
        ("state", Some(state(status, now))),
        ("until", status.wake_at.map(|time| crate::render::local_time(time, now))),
        ("reason", status.reason.clone()),
        ("progress", status.progress.as_ref().map(|it| one_line(&progress(it), 120))),
        ("rounds", workflow.map(rounds)),
        ("next", workflow.map(|it| some_of(it.next.iter().map(|step| step.as_str())))),
        ("steps", workflow.map(steps)),
        ("step runs", workflow.map(|it| it.runs.to_string())),
        ("answering", status.message_id.as_ref().filter(|id| !id.is_prompt()).map(ToString::to_string)),
        ("queued", (status.queued > 0).then(|| counted(status.queued, "message"))),
        ("background", Some(places.background.iter().map(process).collect())),
        ("model", status.model.clone()),
        ("spent", Some(totals(status).collect::<Vec<_>>().join(", "))),
        ("cached", cached_share(&status.spent)),
        (
            "deadline",
            status.budgets.deadline.filter(|_| !status.listener).map(|deadline| deadline.at.to_string()),
        ),
        ("validation", validation(status)),
        ("parent", status.parent.as_ref().map(ToString::to_string)),
        ("children", Some(some_of(children))),
        ("started", Some(format!("{}, {}", status.created, ago(status.created, now)))),
        ("run", run(status)),
        ("recoveries", recoveries(status, now)),
        ("origin", status.origin.as_ref().map(ToString::to_string)),
        ("checkpoint", status.checkpoint.map(|id| id.to_string())),
        ("branch", status.branch.clone()),
        ("worker", context.whereabouts(&status.id).map(|(words, _)| words)),
        ("workdir", path(&status.workdir)),
        ("inbox", path(&places.inbox).filter(|_| context.fleet.is_none())),
        ("outbox", path(&places.outbox).filter(|_| context.fleet.is_none())),
        ("log", path(&places.log).filter(|_| context.fleet.is_none())),
        ("trace", places.trace.clone()),
        ("answer", status.answer.as_deref().map(|answer| start_of(context, status, answer))),
    ]
}

fn process(process: &BackgroundProcess) -> String {
    format!("pid {}, of command {}: {}\n", process.pid, process.id, one_line(&process.command, 100))
}

fn some_of<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let shown = names.by_ref().take(8).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn state(status: &Status, now: Timestamp) -> String {
    let (state, activity) = (status.state.name(), activity(status, now));
    let text = if activity.starts_with(state) { activity } else { format!("{state}: {activity}") };
    match status.state {
        TaskState::Paused if status.interrupted_by_user => format!("{text} (interrupted by the user)"),
        TaskState::Done | TaskState::Failed if status.listener => format!("{text}; listening for messages"),
        _ => text,
    }
}

fn validation(status: &Status) -> Option<String> {
    let verdict = status.validation.as_ref();
    let outcome = match (verdict, status.checks_passed) {
        (Some(Verdict { passed: false, confidence, .. }), _) => {
            format!("failed, with confidence {confidence}")
        }
        // A pass belongs to the last answer, and says nothing of a turn that came after it.
        _ if status.state != TaskState::Done || status.answer.is_none() => return None,
        (_, Some(false)) => "unchecked: its checks have not run on this answer".to_owned(),
        (Some(verdict), _) if status.is_reviewed => {
            format!("passed review, with confidence {}", verdict.confidence)
        }
        (_, Some(true)) => "passed its checks".to_owned(),
        (_, None) => "unchecked: it has no --check".to_owned(),
    };
    let points = verdict.into_iter().flat_map(|verdict| {
        let issues = verdict.issues.iter().map(|issue| ("issue", issue));
        issues.chain(verdict.suggestions.iter().map(|suggestion| ("suggestion", suggestion)))
    });
    Some(points.fold(outcome, |text, (label, point)| format!("{text}\n{label}: {}", one_line(point, 200))))
}

fn run(status: &Status) -> Option<String> {
    let run = status.run.as_ref()?;
    let parts = [
        Some(run.id.to_string()),
        run.parent_id.map(|parent| format!("after run {parent}")),
        Some(format!("resume count {}", run.resume_count)),
        status.places.pid.map(|pid| format!("agent pid {pid}")),
    ];
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// A turn is also taken up after an approval or a pause, when nothing went wrong.
fn recoveries(status: &Status, now: Timestamp) -> Option<String> {
    let after_crashes: Vec<_> = status.recoveries.iter().filter(|it| it.after_crash).collect();
    let last = after_crashes.last()?;
    Some(format!(
        "{}; the last was {}, {}",
        counted(after_crashes.len(), "time"),
        last.decision.name(),
        ago(last.time, now)
    ))
}

fn start_of(context: &Context, status: &Status, answer: &str) -> String {
    let lines: Vec<_> = answer.trim_end().lines().take(ANSWER_LINES).collect();
    let start = lines.join("\n");
    let shown = &start[..start.floor_char_boundary(ANSWER_LINES * 200)];
    if shown.len() == start.len() && answer.trim_end().lines().nth(ANSWER_LINES).is_none() {
        return start;
    }
    format!("{shown}\n… the rest: {}", context.command("logs", &status.id))
}
