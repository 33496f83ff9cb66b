//! All the checkpoints of a log, as a tree.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use serde::Serialize;

use crate::{
    CheckpointPhase, Event, HistoryEvent, HistoryRefusal, Intent, Record, ReplayError, Replayer, Seq,
    SnapshotId, State, TaskId, Timestamp, ToolCall, calls_of,
    children::ChildrenEvent,
    text_of,
    workflow::{StepEvent, Unit},
};

/// A position in a task's log to which it can return.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The number of its record.
    pub id: Seq,
    pub parent_id: Option<Seq>,
    pub time: Timestamp,
    pub phase: CheckpointPhase,
    pub summary: String,
    /// It ends a turn.
    pub is_final: bool,
    /// The task has last reached or returned to this one.
    pub is_current: bool,
    /// A rewind has left the branch that it is on.
    pub is_undone: bool,
    /// The snapshot of the worktree.
    pub files: Option<SnapshotId>,
    /// The tasks that were forked here. The log does not know them.
    pub forks: Vec<TaskId>,
}

/// A whole log, replayed.
pub struct Timeline<'a> {
    pub(super) records: &'a [Record],
    checkpoints: Vec<Checkpoint>,
    state: State,
    /// The records that are no longer part of the task's past.
    undone: Vec<Range<Seq>>,
}

impl<'a> Timeline<'a> {
    pub fn of(records: &'a [Record]) -> Result<Self, ReplayError> {
        let mut checkpoints = Vec::new();
        let (mut parent_id, mut summary, mut steps) = (None, String::new(), BTreeMap::new());
        let state = replay(records, |record, state| {
            if let Some(newer) = summarise(&record.event, state, &mut steps) {
                summary = headline(&newer);
            }
            if let Some((id, rest)) = state.lifecycle.history.newest.filter(|(id, _)| *id == record.seq) {
                checkpoints.push(Checkpoint {
                    id,
                    parent_id,
                    time: record.time,
                    phase: rest.phase,
                    summary: summary.clone(),
                    is_final: rest.is_final,
                    is_current: false,
                    is_undone: false,
                    files: state.conversation.worktree.files.clone(),
                    forks: Vec::new(),
                });
            }
            parent_id = state.lifecycle.history.current;
        })?;
        let undone = undone_spans(records, state.seq);
        for checkpoint in &mut checkpoints {
            checkpoint.is_current = Some(checkpoint.id) == state.lifecycle.history.current;
            checkpoint.is_undone = covers(&undone, checkpoint.id);
        }
        Ok(Self { records, checkpoints, state, undone })
    }

    /// The state after the last record.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn records(&self) -> &'a [Record] {
        self.records
    }

    /// Oldest first.
    pub fn checkpoints(&self) -> &[Checkpoint] {
        &self.checkpoints
    }

    pub fn checkpoint(&self, id: Seq) -> Result<&Checkpoint, HistoryRefusal> {
        let found = self.checkpoints.binary_search_by_key(&id, |checkpoint| checkpoint.id);
        found.map(|index| &self.checkpoints[index]).map_err(|_| HistoryRefusal::UnknownCheckpoint(id))
    }

    /// The state as of a checkpoint.
    pub fn state_of(&self, id: Seq) -> Result<State, HistoryRefusal> {
        self.state_at(self.checkpoint(id)?.id).ok_or(HistoryRefusal::UnknownCheckpoint(id))
    }

    /// The timeline as it was when a checkpoint was reached.
    pub fn until(&self, id: Seq) -> Result<Self, HistoryRefusal> {
        let records = self.up_to(self.checkpoint(id)?.id);
        records.and_then(|records| Self::of(records).ok()).ok_or(HistoryRefusal::UnknownCheckpoint(id))
    }

    pub(super) fn state_at(&self, seq: Seq) -> Option<State> {
        replay(self.up_to(seq)?, |_, _| {}).ok()
    }

    pub(super) fn up_to(&self, seq: Seq) -> Option<&'a [Record]> {
        self.records.get(..usize::try_from(seq).ok()?)
    }

    /// Whether a rewind has undone this record.
    pub fn is_undone(&self, seq: Seq) -> bool {
        covers(&self.undone, seq)
    }
}

pub(super) fn replay(records: &[Record], mut see: impl FnMut(&Record, &State)) -> Result<State, ReplayError> {
    let returns: BTreeSet<_> = records.iter().filter_map(|record| record.event.returns_to()).collect();
    let mut replayer = Replayer::keeping(returns);
    for record in records {
        replayer.feed(record)?;
        see(record, replayer.state().ok_or(ReplayError::NoBeginning)?);
    }
    replayer.into_state().ok_or(ReplayError::NoBeginning)
}

/// The records that did not lead to record `tip`, newest first.
pub(super) fn undone_spans(records: &[Record], tip: Seq) -> Vec<Range<Seq>> {
    let mut spans = Vec::from([Range { start: tip + 1, end: Seq::MAX }]);
    let mut reached = tip;
    for record in records.iter().rev() {
        if let Some(to) = record.event.returns_to().filter(|_| record.seq <= reached) {
            spans.push(to + 1..record.seq);
            reached = to;
        }
    }
    spans
}

pub(super) fn covers(spans: &[Range<Seq>], seq: Seq) -> bool {
    spans.get(spans.partition_point(|span| span.start > seq)).is_some_and(|span| span.contains(&seq))
}

/// What to say of a checkpoint, if `event` is the last before it that has something to say.
fn summarise(event: &Event, state: &State, steps: &mut BTreeMap<TaskId, Unit>) -> Option<String> {
    let waiting = || state.conversation.calls()?.current().map(summary_of_call);
    let calls = |calls: Vec<String>| (!calls.is_empty()).then(|| calls.join("; "));
    Some(match event {
        Event::TurnStarted { message } => format!("began {message}"),
        Event::Replied(reply) => calls(calls_of(&reply.parts).map(summary_of_call).collect())
            .unwrap_or_else(|| text_of(&reply.parts)),
        Event::TurnEnded { message, outcome, .. } if outcome.is_answer() => {
            format!("answered {message}: {}", outcome.text())
        }
        Event::TurnEnded { message, outcome, .. } => format!("{message} failed: {}", outcome.text()),
        Event::Step(StepEvent::Ended { unit, .. }) => format!("step {unit} ended"),
        Event::Children(ChildrenEvent::UpdateReceived(update)) => {
            let verb = if update.outcome.as_ref()?.is_answer() { "done" } else { "failed" };
            format!("step {} {verb}", steps.remove(&update.child)?)
        }
        Event::Step(StepEvent::Started { unit, child }) => {
            steps.insert(child.clone(), unit.clone());
            return None;
        }
        Event::Paused { .. } => match &state.lifecycle.paused_while {
            Some(activity) => format!("paused while {activity}"),
            None => "paused".to_owned(),
        },
        Event::Resumed(_) | Event::History(HistoryEvent::Rewound(_) | HistoryEvent::Forked(_)) => waiting()?,
        Event::Blocked(block) => waiting().unwrap_or_else(|| block.reason.clone()),
        Event::History(HistoryEvent::Saved { phase: CheckpointPhase::Updated, .. }) => {
            "files as edited by hand, before a rewind".to_owned()
        }
        Event::History(HistoryEvent::Saved { .. }) => "as it stood before a rewind".to_owned(),
        Event::History(HistoryEvent::Updated { edits, .. }) => {
            edits.iter().map(crate::Edit::describe).collect::<Vec<_>>().join("; ")
        }
        _ => return None,
    })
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
            Self::Restored | Self::Saved { .. } | Self::InstructionsRead { .. } => return None,
        })
    }
}

/// A command as it is typed, and any other call's arguments as they were given.
pub fn text_of_call(call: &ToolCall) -> String {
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
pub fn headline(text: &str) -> String {
    const WIDTH: usize = 100;
    let mut messages = text.split_whitespace().flat_map(|word| [" ", word]).skip(1).flat_map(str::chars);
    let start: String = messages.by_ref().take(WIDTH).collect();
    if messages.next().is_some() { start + "…" } else { start }
}
