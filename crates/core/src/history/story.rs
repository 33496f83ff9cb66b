//! A log retold for people: turns, calls, crashes and recoveries, in the order they happened.

use serde::Serialize;

use super::timeline::replay;
use crate::{
    CallEnd, CallId, Entry, Event, HistoryEvent, Intent, OutsideEvent, PromptEnd, Purpose, Report, Seq,
    State, Timeline, Timestamp, ToolCall, calls_of,
    family::FamilyEvent,
    text_of,
    workflow::{StepEvent, StepOutcome},
};

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Moment {
    /// The number of its record.
    pub seq: Seq,
    pub time: Timestamp,
    pub kind: MomentKind,
    /// One line.
    pub title: String,
    /// What was said, run or printed. It may be empty.
    pub text: String,
    pub is_error: bool,
    /// A rewind has undone it.
    pub is_undone: bool,
}

/// The kinds of [`Moment`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MomentKind {
    /// A message's turn begins.
    Turn,
    Reply,
    Call,
    Result,
    /// A turn ends.
    Outcome,
    Crash,
    Recovery,
    Checkpoint,
    /// A pause, a block, an edit, a rewind and the like.
    Note,
}

impl MomentKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Turn => "turn",
            Self::Reply => "reply",
            Self::Call => "call",
            Self::Result => "result",
            Self::Outcome => "outcome",
            Self::Crash => "crash",
            Self::Recovery => "recovery",
            Self::Checkpoint => "checkpoint",
            Self::Note => "note",
        }
    }
}

impl Timeline<'_> {
    pub fn story(&self) -> Vec<Moment> {
        let mut moments = Vec::new();
        let mut was_running = false;
        // The same records have been replayed before, so this cannot fail.
        let _ = replay(self.records, |record, state| {
            let mut told = Told::default();
            if was_running && matches!(record.event, Event::RunStarted(_) | Event::RunLost) {
                told.add(MomentKind::Crash, "The agent crashed", "").failed(true);
            }
            was_running = state.life.run.as_ref().is_some_and(|run| run.is_open);
            told.event(&record.event, state);
            if let Ok(checkpoint) = self.checkpoint(record.seq) {
                told.add(
                    MomentKind::Checkpoint,
                    format!("Checkpoint {} ({})", checkpoint.id, checkpoint.phase),
                    "",
                );
            }
            let (seq, time, is_undone) = (record.seq, record.time, self.is_undone(record.seq));
            moments.extend(told.0.into_iter().map(|(kind, title, text, is_error)| Moment {
                seq,
                time,
                kind,
                title: headline(&title),
                text,
                is_error,
                is_undone,
            }));
        });
        drop_repeated_answers(&mut moments);
        moments
    }
}

/// An answer is most often the reply, or the output, that stands just above it.
fn drop_repeated_answers(moments: &mut [Moment]) {
    let mut above = "";
    for Moment { kind, text, .. } in moments {
        if *kind == MomentKind::Outcome && text == above {
            text.clear();
        } else if !text.is_empty() {
            above = text;
        }
    }
}

/// The moments of one record: kind, title, text, and whether it is an error.
#[derive(Default)]
struct Told(Vec<(MomentKind, String, String, bool)>);

impl Told {
    fn add(&mut self, kind: MomentKind, title: impl Into<String>, text: &str) -> &mut Self {
        self.0.push((kind, title.into(), text.to_owned(), false));
        self
    }

    fn note(&mut self, title: impl Into<String>, text: &str) -> &mut Self {
        self.add(MomentKind::Note, title, text)
    }

    fn failed(&mut self, is_error: bool) -> &mut Self {
        if let Some(last) = self.0.last_mut() {
            last.3 = is_error;
        }
        self
    }

    fn event(&mut self, event: &Event, state: &State) -> &mut Self {
        let turn = state.thread.turn.as_ref();
        let last_message =
            || turn.and_then(|turn| turn.letters().next_back()).map_or("", |letter| &letter.text);
        match event {
            Event::TurnStarted { message } if message.is_prompt() => {
                self.add(MomentKind::Turn, "Prompt", last_message())
            }
            Event::TurnStarted { message } => {
                self.add(MomentKind::Turn, format!("Message {message}"), last_message())
            }
            Event::Steered { message } => {
                self.note(format!("Message {message} joined the turn"), last_message())
            }
            Event::Replied(reply) => {
                let text = text_of(&reply.parts);
                if !text.trim().is_empty() {
                    self.add(MomentKind::Reply, "Model", &text);
                }
                for (index, call) in calls_of(&reply.parts).enumerate() {
                    let id = CallId { reply: state.seq, index };
                    self.add(MomentKind::Call, format!("Call {id}: {}", call.name), &text_of_call(call));
                }
                self
            }
            Event::CallEnded(result) => {
                let text = result.output.as_ref().unwrap_or(&result.text);
                self.add(MomentKind::Result, format!("Result of {}", result.call), text)
                    .failed(result.is_error)
            }
            Event::CallLost { call, text } => {
                self.add(MomentKind::Result, format!("Result of {call}"), text).failed(true)
            }
            Event::Answered { call, text } => self.add(MomentKind::Result, format!("Answer to {call}"), text),
            Event::TurnEnded { message, outcome, .. } if outcome.is_answer() => {
                self.add(MomentKind::Outcome, format!("Answered {message}"), outcome.text())
            }
            Event::TurnEnded { message, outcome, .. } => {
                self.add(MomentKind::Outcome, format!("No answer to {message}"), outcome.text()).failed(true)
            }
            Event::Recovered(recovery) => {
                let calls = recovery
                    .calls
                    .iter()
                    .map(|call| format!("{} {}: {}", call.tool, call.id, call.action.name()));
                let title = format!("Recovery: {}", recovery.decision.name());
                self.add(MomentKind::Recovery, title, &calls.collect::<Vec<_>>().join("\n"))
            }
            Event::Restarted { note } => self.add(MomentKind::Recovery, "The turn began afresh", note),
            Event::CommandStarted { purpose: Purpose::Check(command) } => {
                self.add(MomentKind::Call, "Check", command)
            }
            Event::CommandStarted { purpose: Purpose::Setup(command) } => {
                self.add(MomentKind::Call, "Setup", command)
            }
            Event::CommandEnded { finished, .. } => {
                let has_failed = finished.exit != crate::Exit::Code(0);
                self.add(MomentKind::Result, "Output", &finished.describe()).failed(has_failed)
            }
            Event::Remedied { note, .. } => self.note("Validation failed", note).failed(true),
            Event::ModelFailed(fault) => self.note("A model request failed", &fault.cause).failed(true),
            Event::ModelSwitched { cause, .. } => self.note("Switched to another model", cause),
            Event::Compacted { summary, .. } => self.note("The context was compacted", summary),
            Event::Paused { .. } => self.note("Paused", ""),
            Event::Resumed(_) => self.note("Resumed", ""),
            Event::Cancelled => self.note("Cancelled", ""),
            Event::Blocked(block) => self.note("Blocked", &block.reason),
            Event::Approved { call } => self.note(format!("Approved {call}"), ""),
            Event::Denied { call, note } => self.note(format!("Denied {call}"), note),
            Event::Outside { outside: OutsideEvent::Heard { folder, report } } => {
                self.outside(*folder, report)
            }
            Event::Step(StepEvent::Started { unit, child }) => {
                self.add(MomentKind::Call, format!("Step {unit}: task {child}"), "")
            }
            Event::Step(StepEvent::Ended { unit, outcome: StepOutcome::Skipped(reason) }) => {
                self.note(format!("Skipped step {unit}"), reason)
            }
            Event::Step(StepEvent::Ended { unit, outcome }) => {
                let has_failed = matches!(outcome, StepOutcome::Failed(_));
                self.add(MomentKind::Result, format!("End of step {unit}"), outcome.output())
                    .failed(has_failed)
            }
            Event::Family(FamilyEvent::Heard(tidings)) if let Some(outcome) = &tidings.outcome => {
                let title = format!("Result of task {}", tidings.child);
                self.add(MomentKind::Result, title, outcome.text()).failed(!outcome.is_answer())
            }
            Event::History(HistoryEvent::Continued { task, conversation }) => {
                self.note(format!("Continues task {task}"), "");
                conversation.iter().fold(self, |told, entry| told.inherited(entry))
            }
            Event::History(event) => match event.describe() {
                Some((title, text)) => self.note(title, &text),
                None => self,
            },
            _ => self,
        }
    }

    fn outside(&mut self, folder: Seq, report: &Report) -> &mut Self {
        match report {
            Report::Said(text) => self.add(MomentKind::Reply, "Agent", text),
            Report::Called(call) => {
                let title = format!("Call {}: {}", CallId::outside(folder, call.number), call.tool);
                self.add(MomentKind::Call, title, &call.shown_arguments().to_string())
            }
            Report::Returned { call, outcome, text } => {
                let title = format!("Result of {}", CallId::outside(folder, *call));
                self.add(MomentKind::Result, title, text).failed(*outcome != CallEnd::Done)
            }
            Report::Ended(PromptEnd::Lost(cause)) => {
                self.add(MomentKind::Crash, "The outside agent was lost", cause).failed(true)
            }
            _ => self,
        }
    }

    fn inherited(&mut self, entry: &Entry) -> &mut Self {
        match entry {
            Entry::User(text) => self.note("Earlier message", text),
            Entry::ToolResult { text, is_error } => self.note("Earlier result", text).failed(*is_error),
            Entry::Assistant(parts) => {
                let lines = [text_of(parts)].into_iter().chain(calls_of(parts).map(summary_of_call));
                self.note("Earlier reply", lines.collect::<Vec<_>>().join("\n").trim())
            }
        }
    }
}

impl HistoryEvent {
    /// A title and details for a person, unless it is mere bookkeeping.
    pub fn describe(&self) -> Option<(String, String)> {
        Some(match self {
            Self::WorktreePlanned(worktree) => {
                (format!("Works on the branch {}", worktree.branch), String::new())
            }
            Self::Snapshotted { left_out, .. } => {
                ("The snapshot leaves files out".to_owned(), left_out.clone()?)
            }
            Self::FilesFailed { cause } => ("Blocked".to_owned(), cause.clone()),
            Self::Rewound(rewind) => {
                (format!("Rewound to checkpoint {}", rewind.to.checkpoint), String::new())
            }
            Self::Forked(fork) => (
                format!("Forked from task {} at checkpoint {}", fork.task, fork.at.checkpoint),
                String::new(),
            ),
            Self::Continued { task, .. } => (format!("Continues task {task}"), String::new()),
            Self::Updated { edits, .. } => {
                ("Updated".to_owned(), edits.iter().map(crate::Edit::describe).collect::<Vec<_>>().join("\n"))
            }
            Self::Restored | Self::Saved { .. } => return None,
        })
    }
}

/// A command as it is typed, and any other call's arguments as they were given.
fn text_of_call(call: &ToolCall) -> String {
    match Intent::of(call, &[]) {
        Ok(Intent::Shell { command, .. }) => command,
        _ => call.arguments.clone(),
    }
}

/// The tool, and what it works on.
pub fn summary_of_call(call: &ToolCall) -> String {
    let subject = match Intent::of(call, &[]) {
        Ok(Intent::Read(file)) => file.path.display().to_string(),
        Ok(Intent::Change(change)) => change.path().display().to_string(),
        Ok(Intent::Question(question)) => question,
        _ => text_of_call(call),
    };
    format!("{}: {subject}", call.name)
}

/// The start of `text`, on one line.
pub(super) fn headline(text: &str) -> String {
    const WIDTH: usize = 100;
    let mut letters = text.split_whitespace().flat_map(|word| [" ", word]).skip(1).flat_map(str::chars);
    let start: String = letters.by_ref().take(WIDTH).collect();
    if letters.next().is_some() { start + "…" } else { start }
}
