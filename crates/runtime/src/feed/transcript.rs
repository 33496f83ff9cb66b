//! Task events as titled entries, which `show` and `export` print.

use std::ops::ControlFlow;

use basis_tasks_core::{Agent, Records, Seq, Timeline, Timestamp, headline};
use serde::Serialize;

use super::{
    event::{Detail, EntryKind, EventKind},
    project::{Projector, has_only_details},
};

/// One entry of a [`Transcript`](crate::Transcript).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TimelineEntry {
    /// The number of its record.
    pub seq: Seq,
    pub time: Timestamp,
    pub kind: EntryKind,
    /// One line.
    pub title: String,
    /// What was said, run or printed. It may be empty.
    pub text: String,
    pub is_error: bool,
    /// A rewind has undone it.
    pub is_undone: bool,
}

/// Shows `visit` each entry, oldest first and with the checkpoints among them, until it breaks.
pub(crate) fn entries<R: Records>(
    timeline: &Timeline<R>,
    mut visit: impl FnMut(TimelineEntry) -> ControlFlow<()>,
) -> Result<(), R::Error> {
    let agent = &timeline.state().settings.agent;
    let (mut projector, mut above) = (Projector::default(), String::new());
    timeline.preview(|before, record| {
        let (seq, time, is_undone) = (record.seq, record.time, timeline.is_undone(record.seq));
        let events = before.map(|before| projector.project(before, record));
        let checkpoint = timeline.checkpoint(seq).ok().map(|checkpoint| {
            entry(EntryKind::Checkpoint, format!("Checkpoint {seq} ({})", checkpoint.phase), "")
        });
        let is_shown =
            |kind: &EventKind| matches!(kind, EventKind::Detail(_)) || !has_only_details(&record.event);
        let described = events
            .into_iter()
            .flatten()
            .filter(|event| is_shown(&event.kind))
            .filter_map(|event| describe(event.kind, agent));
        described.chain(checkpoint).try_for_each(|Detail { kind, title, mut text, is_error }| {
            // An answer is most often the reply, or the output, that stands just above it.
            if kind == EntryKind::Outcome && text == above {
                text.clear();
            } else if !text.is_empty() {
                above.clone_from(&text);
            }
            visit(TimelineEntry { seq, time, kind, title: headline(&title), text, is_error, is_undone })
        })
    })
}

fn describe(event: EventKind, agent: &Agent) -> Option<Detail> {
    use EntryKind::{Call, Crash, Note, Outcome, Recovery, Reply, Result, Turn};
    let is_external = matches!(agent, Agent::Outside(_));
    let failed = |is_error, detail| Detail { is_error, ..detail };
    Some(match event {
        EventKind::Detail(detail) => detail,
        EventKind::AgentCrashed { .. } => failed(true, entry(Crash, "The agent crashed", "")),
        EventKind::Recovered { recovery, .. } => {
            let calls =
                recovery.calls.iter().map(|it| format!("{} {}: {}", it.tool, it.id, it.action.name()));
            entry(
                Recovery,
                format!("Recovery: {}", recovery.decision.name()),
                calls.collect::<Vec<_>>().join("\n"),
            )
        }
        EventKind::Message { message, text, steered: true } => {
            entry(Note, format!("Message {message} joined the turn"), text)
        }
        EventKind::Message { message, text, .. } if message.is_prompt() => entry(Turn, "Prompt", text),
        EventKind::Message { message, text, .. } => entry(Turn, format!("Message {message}"), text),
        EventKind::Ended { message, outcome } if outcome.is_answer() => {
            entry(Outcome, format!("Answered {message}"), outcome.text())
        }
        EventKind::Ended { message, outcome } => {
            failed(true, entry(Outcome, format!("No answer to {message}"), outcome.text()))
        }
        EventKind::Reply { text, .. } if !text.trim().is_empty() => {
            entry(Reply, if is_external { "Agent" } else { "Model" }, text)
        }
        EventKind::ModelSwitched { cause, .. } => entry(Note, "Switched to another model", cause),
        EventKind::Compacted { summary } => entry(Note, "The context was compacted", summary),
        // A model's calls are listed with its reply, since some never start.
        EventKind::CallStarted { call } if is_external => {
            entry(Call, format!("Call {}: {}", call.id, call.tool), call.args)
        }
        EventKind::Call { call, success: true, output, .. } if call.tool == "ask_user" => {
            entry(Result, format!("Answer to {}", call.id), output)
        }
        EventKind::Call { call, success, output, ending, .. } => {
            // The output of a shell task's command is its answer, and stands alone.
            let ending = ending.filter(|_| !success || *agent != Agent::Shell).map(|it| format!("[{it}]"));
            let text = output + &ending.unwrap_or_default();
            failed(!success, entry(Result, format!("Result of {}", call.id), text))
        }
        EventKind::StepStarted { step, task } => entry(Call, format!("Step {step}: task {task}"), ""),
        EventKind::Step { step, success, output } => {
            failed(!success, entry(Result, format!("End of step {step}"), output))
        }
        EventKind::CheckStarted { command } => entry(Call, "Check", command),
        EventKind::Paused { .. } => entry(Note, "Paused", ""),
        EventKind::Resumed => entry(Note, "Resumed", ""),
        EventKind::Cancelled => entry(Note, "Cancelled", ""),
        EventKind::Blocked { reason, .. } => entry(Note, "Blocked", reason),
        EventKind::Approved { call } => entry(Note, format!("Approved {call}"), ""),
        EventKind::Note { text } => {
            let (title, text) = text.split_once(": ").unwrap_or((text.trim_end_matches('.'), ""));
            entry(Note, title, text)
        }
        _ => return None,
    })
}

fn entry(kind: EntryKind, title: impl Into<String>, text: impl ToString) -> Detail {
    Detail { kind, title: title.into(), text: text.to_string(), is_error: false }
}
