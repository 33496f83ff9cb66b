//! Makes a whole log of what was salvaged.
//!
//! Records refer to each other by number, so each sound one keeps its place. The places of lost ones
//! are filled with placeholders that lead the state to where the next sound record expects it. What is
//! still unknown at the end is settled by further records, so that nothing runs again unasked.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use basis_tasks_core::{
    BlockKind, CallResult, Event, FORMAT, MessageId, Outcome, Record, ReplayError, Replayer, Seq, Timestamp,
    check,
};
use basis_tasks_store::Salvage;

use super::{
    Repaired,
    placeholders::{Evidence, Ledger, give_up_call},
};

const LOST_STEPS: &str = "[Some records of your work on this were lost to damage in the task's log. You may have \
                          taken steps that are not shown. Check the present state before you repeat anything.]";
const BLOCK_REASON: &str = "the log was repaired, and work may have been done in its lost part; \
                            check that, then `resume` goes on and may repeat it";

/// All the evidence of what a task did.
pub(super) struct DamagedLog {
    pub salvage: Salvage,
    /// The outbox, by file name.
    pub replies: BTreeMap<String, String>,
    /// The highest number among the commands' folders. No new record may have it, or its command would
    /// find another's exit status.
    pub last_folder: Seq,
}

/// `None` if the first record is lost.
pub(super) fn rebuild(found: DamagedLog, now: Timestamp) -> Option<(Vec<Record>, Repaired)> {
    let DamagedLog { salvage, replies, last_folder } = found;
    let mut sound: Vec<Record> = salvage.records.into_values().collect();
    sound.first().filter(|first| first.seq == 1)?;
    let last = sound.last()?.seq;
    if let Some(index) = first_invalid(&sound) {
        sound.remove(index);
    }
    let end = last_folder.max(last + salvage.lost_at_end);
    let numbers: Vec<Seq> = sound.iter().map(|record| record.seq).chain([end + 1]).collect();
    let gaps = numbers.windows(2).map(|pair| pair[0] + 1..=pair[1] - 1);
    let lost: Vec<_> = gaps.filter(|gap| !gap.is_empty()).collect();

    let mut builder = Builder {
        replayer: replayer_for(&sound),
        last_invalid: 0,
        records: Vec::new(),
        ledger: Ledger { replies, known: BTreeSet::new() },
        open_gap: None,
        notes: Vec::new(),
    };
    let mut rest = &sound[..];
    for (index, gap) in lost.iter().enumerate() {
        let (before, after) = rest.split_at(rest.partition_point(|record| record.seq < *gap.start()));
        before.iter().try_for_each(|record| builder.keep(record))?;
        builder.bridge(gap, &Evidence::from(after, index + 1 == lost.len()))?;
        rest = after;
    }
    rest.iter().try_for_each(|record| builder.keep(record))?;
    if !lost.is_empty() {
        builder.settle(now)?;
    }
    if salvage.first_is_unchecked {
        builder.note("The first record fails its checksum and was taken as it reads. Check the settings in it, then resume.");
        builder.add(now, Event::Paused { now: false })?;
    }
    let Builder { mut records, notes, last_invalid, .. } = builder;
    if let Event::Created(created) = &mut records.first_mut()?.event {
        (created.format, created.unchecked_until) = (FORMAT, last_invalid);
    }
    Some((records, Repaired { copy: None, kept: sound.len(), restored: salvage.restored, lost, notes }))
}

fn replayer_for(records: &[Record]) -> Replayer {
    Replayer::keeping(records.iter().filter_map(|record| record.event.returns_to()).collect())
}

/// The record that cannot follow those before it although none of them is missing. It counts as lost.
fn first_invalid(records: &[Record]) -> Option<usize> {
    let mut replayer = replayer_for(records);
    let (index, error) =
        records.iter().enumerate().find_map(|(at, it)| Some((at, replayer.feed(it).err()?)))?;
    matches!(error, ReplayError::Invalid { .. }).then_some(index)
}

struct Builder {
    replayer: Replayer,
    /// The last record that does not fit, since the placeholders could not restore what it depends on.
    last_invalid: Seq,
    records: Vec<Record>,
    ledger: Ledger,
    /// The last gap, until a sound record shows how the work went on.
    open_gap: Option<Gap>,
    notes: Vec<String>,
}

struct Gap {
    /// The last lost record.
    until: Seq,
    /// The message whose turn may have begun in the gap.
    next_in_queue: Option<MessageId>,
}

impl Builder {
    fn keep(&mut self, record: &Record) -> Option<()> {
        self.open_gap.take_if(|open_gap| match record.event {
            Event::TurnStarted { .. } | Event::TurnEnded { .. } => true,
            // A reply does not name its turn.
            Event::Replied(_) => open_gap.next_in_queue.is_none(),
            _ => false,
        });
        self.push(record.clone())
    }

    fn push(&mut self, record: Record) -> Option<()> {
        if self.replayer.state().is_some_and(|state| check(state, &record.event).is_err()) {
            self.last_invalid = record.seq;
        }
        self.replayer.feed_unchecked(&record).ok()?;
        self.ledger.known.extend(record.event.takes_id().map(|(id, _)| id.clone()));
        self.records.push(record);
        Some(())
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Adds a record of our own, and tells the person what it means.
    fn add(&mut self, time: Timestamp, event: Event) -> Option<()> {
        let note = match &event {
            Event::Received(message) => Some(format!("The text of message {} is lost.", message.id)),
            Event::Rejected { id, .. } => Some(format!("Only the reply is left of message {id}.")),
            Event::CallEnded(CallResult { call, .. }) | Event::CallLost { call, .. } => {
                Some(format!("The outcome of call {call} is unknown. It is not run again unasked."))
            }
            Event::Withdrawn { id, .. }
            | Event::TurnEnded { message: id, outcome: Outcome::Failed(_), .. } => {
                Some(format!("Message {id} has no answer, and is not taken up again."))
            }
            Event::Blocked(_) => Some(
                "Work may have been done in the lost part, so the task is blocked until you resume it."
                    .into(),
            ),
            _ => None,
        };
        self.notes.extend(note);
        self.push(Record { seq: self.records.len() as Seq + 1, time, receipt: None, event })
    }

    fn bridge(&mut self, gap: &RangeInclusive<Seq>, evidence: &Evidence) -> Option<()> {
        for _ in gap.clone() {
            let state = self.replayer.state()?;
            self.add(
                state.time,
                self.ledger.placeholder(state, evidence).unwrap_or(Event::Lost { note: None }),
            )?;
        }
        let state = self.replayer.state()?;
        // One lost record cannot be both the start of a turn and something that it did.
        let had_room = gap.start() < gap.end();
        let next_in_queue =
            state.lifecycle.queue.front().filter(|_| had_room).map(|message| message.id.clone());
        self.open_gap = Some(Gap { until: *gap.end(), next_in_queue });
        Some(())
    }

    /// Deals with what is left open after the last record.
    fn settle(&mut self, now: Timestamp) -> Option<()> {
        while let Some(event) = self.replayer.state().and_then(|state| self.ledger.last_word(state)) {
            self.add(now, event)?;
        }
        for id in self.ledger.orphaned_replies() {
            let reason = "its records were lost to damage in the log; its reply is in the outbox".to_owned();
            self.add(now, Event::Rejected { id: id.clone(), reason })?;
            self.add(now, Event::ReplyWritten { id })?;
        }
        let Some(open_gap) = self.open_gap.take() else { return Some(()) };
        let state = self.replayer.state()?;
        let next = state
            .lifecycle
            .queue
            .front()
            .filter(|message| message.hold.until <= Some(now))
            .filter(|message| open_gap.next_in_queue.as_ref() == Some(&message.id));
        if let (Some(message), None) = (next, &state.conversation.turn) {
            self.add(now, Event::TurnStarted { message: message.id.clone() })?;
        }
        while let Some(event) = self.replayer.state().and_then(|state| give_up_call(state, open_gap.until)) {
            self.add(now, event)?;
        }
        let state = self.replayer.state()?;
        if state.conversation.turn.is_some() && !state.lifecycle.cancelled {
            self.add(now, Event::Lost { note: Some(LOST_STEPS.to_owned()) })?;
            self.add(now, Event::blocked(BlockKind::Crash, BLOCK_REASON))?;
        }
        Some(())
    }
}
