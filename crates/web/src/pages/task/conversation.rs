//! A task's feed as entries, which never change once written, and what is still under way after them.

use std::{collections::VecDeque, mem};

use askama::Template;
use basis_tasks_core::headline;
use basis_tasks_runtime::{
    Action, EventKind, FeedItem, Outcome, Pending, Recovery, Remedy, Seq, Span, Subject, TaskEvent, TaskId,
    Timestamp, Verdict,
};
use serde::Deserialize;

use super::{
    call::{CHECK, CallCard},
    text::{Folded, MAX_TEXT_BYTES, Markdown, readable},
};

/// The most that a page gets at once. It asks for earlier ones when it needs them.
pub(super) const PAGE_ENTRIES: usize = 60;
/// An outside agent may have many calls open.
const MAX_RUNNING: usize = 16;
/// Of the end of a running command's output.
const LIVE_OUTPUT_BYTES: usize = 8 << 10;

/// Where an entry stands. One record may give several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Position {
    pub seq: Seq,
    pub index: usize,
}

#[derive(Default)]
pub(super) struct Conversation {
    /// The page has the entries up to this record.
    seen: Seq,
    /// Entries from here on are not wanted.
    end: Option<Position>,
    last: Position,
    /// The newest events that have an entry and have not been taken.
    unsent: VecDeque<(Position, TaskEvent)>,
    has_dropped: bool,
    /// The events that began what has not ended.
    running: VecDeque<TaskEvent>,
    reply: String,
    output: String,
}

impl Conversation {
    pub fn after(seen: Seq) -> Self {
        Self { seen, ..Self::default() }
    }

    pub fn before(end: Position) -> Self {
        Self { end: Some(end), ..Self::default() }
    }

    pub fn add(&mut self, item: FeedItem) {
        match item {
            FeedItem::Event(event) => self.add_event(*event),
            FeedItem::Text(text) if self.reply.len() < MAX_TEXT_BYTES => self.reply.push_str(&text),
            FeedItem::TextDropped => self.reply.clear(),
            FeedItem::Output(text) => {
                self.output.push_str(&text);
                let excess = self.output.len().saturating_sub(LIVE_OUTPUT_BYTES);
                self.output.drain(..self.output.ceil_char_boundary(excess));
            }
            FeedItem::OutputSkipped { .. } => self.output.clear(),
            _ => {}
        }
    }

    fn add_event(&mut self, event: TaskEvent) {
        self.track_running(&event);
        let index = if event.seq == self.last.seq { self.last.index + 1 } else { 0 };
        self.last = Position { seq: event.seq, index };
        if event.seq > self.seen && self.end.is_none_or(|end| self.last < end) && has_entry(&event.kind) {
            self.unsent.push_back((self.last, event));
            if self.unsent.len() > PAGE_ENTRIES {
                self.has_dropped = self.unsent.pop_front().is_some();
            }
        }
    }

    fn track_running(&mut self, event: &TaskEvent) {
        let ended = match &event.kind {
            EventKind::CallStarted { call, .. } | EventKind::Call { call, .. } => Some(call.id),
            EventKind::CheckStarted { .. } | EventKind::Check { .. } => None,
            EventKind::Reply { .. } => return self.reply.clear(),
            EventKind::Message { steered: false, .. } | EventKind::Cancelled => return self.running.clear(),
            _ => return,
        };
        self.output.clear();
        // A check runs alone, so whatever follows it has ended it.
        self.running
            .retain(|it| matches!(&it.kind, EventKind::CallStarted { call, .. } if Some(call.id) != ended));
        if matches!(event.kind, EventKind::CallStarted { .. } | EventKind::CheckStarted { .. }) {
            self.running.truncate(MAX_RUNNING - 1);
            self.running.push_back(event.clone());
        }
    }

    pub fn has_entries(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// The last record that has been read.
    pub fn seq(&self) -> Seq {
        self.seen.max(self.last.seq)
    }

    /// The query that makes a new stream go on from here. It reads again from the start of what still runs.
    pub fn resume_query(&self) -> String {
        let replay = self.running.front().map_or(self.seq(), |event| event.seq - 1);
        format!("after={replay}&seen={}", self.seq())
    }

    /// The HTML of the new entries, and whether some before them were dropped.
    pub fn take_entries(&mut self) -> (String, bool) {
        let entries = self.unsent.drain(..).filter_map(|(position, event)| {
            Some(Entry { position, time: event.time, body: body(&event.kind)? }.to_string())
        });
        (entries.collect(), mem::take(&mut self.has_dropped))
    }

    /// The HTML of what is under way.
    pub fn live(&self) -> String {
        let calls = self.running.iter().enumerate().filter_map(|(at, event)| {
            let card = match &event.kind {
                EventKind::CallStarted { call, .. } => CallCard::folded(call),
                EventKind::CheckStarted { command, .. } => CallCard::named(CHECK, command),
                _ => return None,
            };
            Some((event.seq, card.running(if at + 1 == self.running.len() { &self.output } else { "" })))
        });
        let reply = (!self.reply.trim().is_empty()).then(|| Markdown::new(&self.reply));
        Live { calls: calls.collect(), reply }.to_string()
    }
}

#[derive(Template)]
#[template(path = "task/live.html")]
struct Live {
    calls: Vec<(Seq, CallCard)>,
    reply: Option<Markdown>,
}

#[derive(Template)]
#[template(path = "task/entry.html")]
struct Entry {
    position: Position,
    time: Timestamp,
    body: Body,
}

enum Body {
    Message { label: &'static str, text: Folded },
    Reply(Markdown),
    Call(Box<CallCard>),
    Note(Note),
}

#[derive(Default)]
struct Note {
    /// A class that gives the colour.
    tone: &'static str,
    title: String,
    task: Option<TaskId>,
    detail: Option<Folded>,
}

impl Note {
    fn new(tone: &'static str, title: impl AsRef<str>) -> Self {
        Self { tone, title: readable(title.as_ref()), ..Self::default() }
    }

    fn with(self, detail: &str) -> Self {
        Self { detail: (!detail.trim().is_empty()).then(|| Folded::new(detail, 3, 0)), ..self }
    }

    fn about(self, task: &TaskId) -> Self {
        Self { task: Some(task.clone()), ..self }
    }
}

/// Apart from [`body`], so that a long history is counted without being rendered.
fn has_entry(kind: &EventKind) -> bool {
    match kind {
        EventKind::Reply { text, .. } => !text.trim().is_empty(),
        EventKind::Call { call, success, .. } => !(*success && call.tool == "plan"),
        EventKind::Recovered { after_crash, .. } => *after_crash,
        EventKind::Validated { subject, verdict, .. } => !verdict.passed || *subject == Subject::Answer,
        EventKind::AgentStarted { .. } | EventKind::CallStarted { .. } | EventKind::CheckStarted { .. } => {
            false
        }
        _ => true,
    }
}

/// The card of a call, check or step that has ended.
pub(super) fn card(kind: &EventKind) -> Option<CallCard> {
    Some(match kind {
        EventKind::Call { call, success, duration_ms, output, ending, .. } => {
            CallCard::folded(call).ended(*success, output, ending.as_deref(), *duration_ms)
        }
        EventKind::Check { command, success, duration_ms, output, ending, .. } => {
            CallCard::named(CHECK, command).ended(*success, output, ending.as_deref(), *duration_ms)
        }
        EventKind::Step { step, success, output, .. } => {
            CallCard::named("step", step).ended(*success, output, None, Span::ZERO)
        }
        _ => return None,
    })
}

fn body(kind: &EventKind) -> Option<Body> {
    match kind {
        EventKind::Message { message, text, steered, .. } => {
            let label = if message.is_prompt() { "Prompt" } else { "Message" };
            Some(Body::Message {
                label: if *steered { "Steered" } else { label },
                text: Folded::new(text, 16, 0),
            })
        }
        EventKind::Reply { text, .. } => Some(Body::Reply(Markdown::new(text))),
        _ => card(kind).map(|card| Body::Call(card.into())).or_else(|| note(kind).map(Body::Note)),
    }
}

fn note(kind: &EventKind) -> Option<Note> {
    Some(match kind {
        EventKind::Created { .. } => Note::new("", "Created"),
        EventKind::AgentCrashed { .. } => Note::new("bad", "The agent crashed"),
        EventKind::Recovered { recovery, .. } => recovered(recovery),
        EventKind::Queued { text, .. } => Note::new("", "A message waits for its turn").with(text),
        EventKind::Ended { outcome, .. } => match outcome {
            Outcome::Answered(_) => Note::new("good", "Answered"),
            Outcome::Withdrawn(cause) => Note::new("warn", "A message was withdrawn").with(cause),
            Outcome::Rejected(cause) => Note::new("bad", "A message was rejected").with(cause),
            other => Note::new("bad", "Failed").with(other.text()),
        },
        EventKind::Retry { delay_ms, cause, .. } => {
            Note::new("warn", format!("Asking again in {delay_ms}")).with(cause)
        }
        EventKind::ModelSwitched { model, cause, .. } => {
            Note::new("warn", format!("Switched to {model}")).with(cause)
        }
        EventKind::Compacted { summary, .. } => {
            Note::new("", "The conversation was summarised to make room").with(summary)
        }
        EventKind::Plan { steps, .. } => Note::new("", format!("Plan: {}", super::panels::progress(steps))),
        EventKind::Child { task, .. } => Note::new("", "Started the task").about(task),
        EventKind::StepStarted { step, task, .. } => {
            Note::new("", format!("Step {step} began as")).about(task)
        }
        EventKind::Validated { subject, verdict, .. } => validated(*subject, verdict),
        EventKind::Remedied { remedy: Remedy::Alternative, .. } => {
            Note::new("", "The failure goes to the next model, if there is one")
        }
        EventKind::Remedied { .. } => Note::new("", "The model is shown the failure"),
        EventKind::Paused { .. } => Note::new("warn", "Paused"),
        EventKind::Resumed => Note::new("", "Resumed"),
        EventKind::Blocked { reason, pending, .. } => match pending.as_deref() {
            Some(Pending { question: Some(_), .. }) => Note::new("warn", "Asked a question"),
            Some(Pending { tool, .. }) => {
                Note::new("warn", format!("Asked for approval: {}", headline(tool)))
            }
            None => Note::new("warn", "Blocked").with(reason),
        },
        EventKind::Approved { .. } => Note::new("good", "Approved"),
        EventKind::Cancelled => Note::new("bad", "Cancelled"),
        EventKind::Note { text, .. } => {
            let (title, detail) = text.split_once('\n').unwrap_or((text, ""));
            Note::new("", title).with(detail)
        }
        _ => return None,
    })
}

fn recovered(recovery: &Recovery) -> Note {
    if recovery.restart {
        return Note::new("good", "Recovered: the turn starts afresh");
    }
    let calls = recovery.calls.iter().map(|call| {
        let found = match call.action {
            Action::Adopt => "still ran, and was adopted",
            Action::Collect => "had ended, and its result was collected",
            Action::Run => "is next to run",
            _ => "was cut off, so its outcome is unknown",
        };
        format!("The {} call {} {found}.", call.tool, call.id)
    });
    Note::new("good", "Recovered").with(&calls.collect::<Vec<_>>().join("\n"))
}

fn validated(subject: Subject, verdict: &Verdict) -> Note {
    let title = match subject {
        _ if verdict.passed => return Note::new("good", "The answer passed validation"),
        Subject::Call => "The check after this call failed",
        Subject::StuckLoop => "The model is stuck in a loop",
        _ => "The answer did not pass validation",
    };
    Note::new("warn", title).with(&verdict.issues.join("\n"))
}
