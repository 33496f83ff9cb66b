//! All the checkpoints of a log, as a tree.

use std::{
    collections::BTreeMap,
    ops::{ControlFlow, Range},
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

/// A log that can be read again and again, so that it need not be in memory.
pub trait Records {
    type Error: From<ReplayError> + From<HistoryRefusal>;

    /// Shows `visit` each record from the first, until it breaks.
    fn scan(&self, visit: &mut dyn FnMut(&Record) -> ControlFlow<()>) -> Result<(), Self::Error>;
}

impl<T: AsRef<[Record]> + ?Sized> Records for &T {
    type Error = HistoryRefusal;

    fn scan(&self, visit: &mut dyn FnMut(&Record) -> ControlFlow<()>) -> Result<(), Self::Error> {
        let _ = (*self).as_ref().iter().try_for_each(visit);
        Ok(())
    }
}

/// A whole log, replayed. It keeps the checkpoints and the last state, and reads the log again for the rest.
pub struct Timeline<R> {
    records: R,
    checkpoints: Vec<Checkpoint>,
    state: State,
    rewinds: Rewinds,
    /// The records that are no longer part of the task's past.
    undone: Vec<Range<Seq>>,
}

/// For the record of each rewind, the record that it returns to.
type Rewinds = BTreeMap<Seq, Seq>;

impl<R: Records> Timeline<R> {
    pub fn of(records: R) -> Result<Self, R::Error> {
        // Most logs have no rewind, and are then read only once.
        let (mut rewinds, mut last) = (Rewinds::new(), 0);
        let (mut checkpoints, mut replayer, mut outcome) = (Checkpoints::default(), Replayer::new(), Ok(()));
        records.scan(&mut |record| {
            last = record.seq;
            rewinds.extend(record.event.returns_to().map(|to| (record.seq, to)));
            if rewinds.is_empty() {
                outcome = replayer.feed(record);
                replayer.state().inspect(|state| checkpoints.note(record, state));
            }
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome?;
        if !rewinds.is_empty() {
            return Self::up_to(records, rewinds, last);
        }
        let state = replayer.into_state().ok_or(ReplayError::NoBeginning)?;
        Ok(Self::new(records, checkpoints, state, rewinds))
    }

    fn up_to(records: R, mut rewinds: Rewinds, last: Seq) -> Result<Self, R::Error> {
        rewinds.retain(|seq, _| *seq <= last);
        let mut checkpoints = Checkpoints::default();
        let state = replay(&records, &rewinds, last, |record, state| {
            checkpoints.note(record, state);
            ControlFlow::Continue(())
        })?;
        Ok(Self::new(records, checkpoints, state, rewinds))
    }

    fn new(records: R, checkpoints: Checkpoints, state: State, rewinds: Rewinds) -> Self {
        let (mut checkpoints, undone) = (checkpoints.list, undone_spans(&rewinds, state.seq));
        for checkpoint in &mut checkpoints {
            checkpoint.is_current = Some(checkpoint.id) == state.lifecycle.history.current;
            checkpoint.is_undone = covers(&undone, checkpoint.id);
        }
        Self { records, checkpoints, state, rewinds, undone }
    }

    /// The state after the last record.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Oldest first.
    pub fn checkpoints(&self) -> &[Checkpoint] {
        &self.checkpoints
    }

    pub fn into_checkpoints(self) -> Vec<Checkpoint> {
        self.checkpoints
    }

    pub fn checkpoint(&self, id: Seq) -> Result<&Checkpoint, HistoryRefusal> {
        let found = self.checkpoints.binary_search_by_key(&id, |checkpoint| checkpoint.id);
        found.map(|index| &self.checkpoints[index]).map_err(|_| HistoryRefusal::UnknownCheckpoint(id))
    }

    /// The state as of a checkpoint.
    pub fn state_of(&self, id: Seq) -> Result<State, R::Error> {
        self.state_at(self.checkpoint(id)?.id)
    }

    /// The timeline as it was when a checkpoint was reached.
    pub fn until(self, id: Seq) -> Result<Self, R::Error> {
        self.checkpoint(id)?;
        Self::up_to(self.records, self.rewinds, id)
    }

    pub(super) fn state_at(&self, seq: Seq) -> Result<State, R::Error> {
        replay(&self.records, &self.rewinds, seq.min(self.state.seq), |_, _| ControlFlow::Continue(()))
    }

    /// Shows `see` each record with the state after it, until it breaks. Records that the log has gained
    /// since this timeline was made are left out.
    pub fn replay(&self, see: impl FnMut(&Record, &State) -> ControlFlow<()>) -> Result<(), R::Error> {
        replay(&self.records, &self.rewinds, self.state.seq, see).map(drop)
    }

    /// The same with the state before each record, which the first has not.
    pub fn preview(
        &self,
        mut see: impl FnMut(Option<&State>, &Record) -> ControlFlow<()>,
    ) -> Result<(), R::Error> {
        let step = |replayer: &mut Replayer, record: &Record| {
            let flow = see(replayer.state(), record);
            replayer.feed(record).map(|()| flow)
        };
        walk(&self.records, &self.rewinds, self.state.seq, step).map(drop)
    }

    /// Whether a rewind has undone this record.
    pub fn is_undone(&self, seq: Seq) -> bool {
        covers(&self.undone, seq)
    }

    /// The records that did not lead to record `tip`.
    pub(super) fn undone_at(&self, tip: Seq) -> Vec<Range<Seq>> {
        undone_spans(&self.rewinds, tip)
    }
}

/// Gathers the checkpoints as a log is replayed.
#[derive(Default)]
struct Checkpoints {
    list: Vec<Checkpoint>,
    parent_id: Option<Seq>,
    summary: String,
    steps: BTreeMap<TaskId, Unit>,
}

impl Checkpoints {
    /// `state` is the one after `record`.
    fn note(&mut self, record: &Record, state: &State) {
        if let Some(newer) = summarise(&record.event, state, &mut self.steps) {
            self.summary = headline(&newer);
        }
        if let Some((id, rest)) = state.lifecycle.history.newest.filter(|(id, _)| *id == record.seq) {
            self.list.push(Checkpoint {
                id,
                parent_id: self.parent_id,
                time: record.time,
                phase: rest.phase,
                summary: self.summary.clone(),
                is_final: rest.is_final,
                is_current: false,
                is_undone: false,
                files: state.conversation.worktree.files.clone(),
                forks: Vec::new(),
            });
        }
        self.parent_id = state.lifecycle.history.current;
    }
}

fn replay<R: Records>(
    records: &R,
    rewinds: &Rewinds,
    last: Seq,
    mut see: impl FnMut(&Record, &State) -> ControlFlow<()>,
) -> Result<State, R::Error> {
    walk(records, rewinds, last, |replayer, record| {
        replayer.feed(record)?;
        Ok(see(record, replayer.state().ok_or(ReplayError::NoBeginning)?))
    })
}

/// Has `step` feed a replayer each record up to `last`, until it breaks.
fn walk<R: Records>(
    records: &R,
    rewinds: &Rewinds,
    last: Seq,
    mut step: impl FnMut(&mut Replayer, &Record) -> Result<ControlFlow<()>, ReplayError>,
) -> Result<State, R::Error> {
    let mut replayer = Replayer::keeping(rewinds.range(..=last).map(|(_, to)| *to).collect());
    let mut outcome = Ok(ControlFlow::Continue(()));
    records.scan(&mut |record| {
        outcome = step(&mut replayer, record);
        match outcome {
            Ok(flow) if record.seq < last => flow,
            _ => ControlFlow::Break(()),
        }
    })?;
    let was_stopped = outcome?.is_break();
    match replayer.into_state() {
        Some(state) if was_stopped || state.seq == last => Ok(state),
        Some(_) => Err(ReplayError::Shortened(last).into()),
        None => Err(ReplayError::NoBeginning.into()),
    }
}

/// Newest first.
fn undone_spans(rewinds: &Rewinds, tip: Seq) -> Vec<Range<Seq>> {
    let mut spans = Vec::from([Range { start: tip + 1, end: Seq::MAX }]);
    let mut reached = tip;
    for (&seq, &to) in rewinds.iter().rev() {
        if seq <= reached {
            spans.push(to + 1..seq);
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
