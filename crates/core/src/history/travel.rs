//! Plans the records of a rewind, a fork and a continuation.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use super::timeline::{covers, summary_of_call};
use crate::{
    BlockKind, CallId, CheckpointPhase, Entry, Event, Fork, HistoryEvent, MessageId, OutsideEvent, Part,
    Phase, Purpose, Record, Records, Reentry, ReplayError, Report, Rewind, Seq, Settings, SnapshotId, Stage,
    State, TaskId, Timeline, Timestamp, WorktreeSpec,
    apply::{model, turns},
    children::ChildrenEvent,
    clip,
    workflow::StepEvent,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HistoryRefusal {
    #[error("the task has no checkpoint {0}; `checkpoints` lists those it has")]
    UnknownCheckpoint(Seq),
    #[error("the conversation has no call {0}; `show` gives the ids of its calls")]
    UnknownCall(CallId),
    #[error("call {call} cannot be settled while call {first} is open; settle that one first")]
    NotItsTurn { call: CallId, first: CallId },
    #[error(
        "call {0} is not waiting to be made, so its arguments cannot change; `rewind` to before it first"
    )]
    NotWaiting(CallId),
    #[error("{0}")]
    BadArguments(String),
    #[error("an edit may be at most 4 MiB; put the text in a file, and name the file")]
    EditTooLarge,
    /// From records in memory. A stored log has errors of its own.
    #[error(transparent)]
    Unreadable(#[from] ReplayError),
}

/// What sets a fork apart from its origin.
pub struct NewFork {
    pub id: TaskId,
    pub name: Option<String>,
    pub settings: Settings,
    pub worktree: Option<WorktreeSpec>,
    pub time: Timestamp,
}

/// The log of a new task: its origin's up to a checkpoint, so that it needs nothing of its origin, and then
/// records of its own.
pub struct ForkPlan {
    id: TaskId,
    name: Option<String>,
    unchecked_until: Seq,
    /// They follow the checkpoint.
    pub own_records: Vec<Record>,
}

impl ForkPlan {
    /// One of the origin's records, as the fork has it.
    pub fn copy(&self, mut record: Record) -> Record {
        if let Event::Created(created) = &mut record.event {
            (created.id, created.name) = (self.id.clone(), self.name.clone());
            (created.format, created.unchecked_until) = (crate::FORMAT, self.unchecked_until);
            (created.parent, created.lineage) = Default::default();
        }
        Record { receipt: None, ..record }
    }

    #[cfg(test)]
    pub(crate) fn log(&self, origin: &[Record]) -> Vec<Record> {
        let shared = origin.iter().take_while(|record| record.seq < self.own_records[0].seq);
        shared.map(|record| self.copy(record.clone())).chain(self.own_records.clone()).collect()
    }
}

impl<R: Records> Timeline<R> {
    /// The events that take the task back to checkpoint `to`. `edited` is a snapshot of the worktree, if
    /// that differs from the conversation's.
    pub fn plan_rewind(&self, to: Seq, edited: Option<SnapshotId>) -> Result<Vec<Event>, R::Error> {
        let (then, now) = (self.state_of(to)?, self.state());
        let open = |state: &State| -> BTreeMap<_, _> {
            let messages = state.conversation.turn.iter().flat_map(|turn| turn.messages());
            messages.map(|message| (message.id.clone(), 0)).collect()
        };
        let (mut reopened, mut withdrawn) = (open(&then), open(now));
        withdrawn.retain(|id, _| !reopened.contains_key(id));
        self.count_outcomes(&mut reopened)?;
        self.count_outcomes(&mut withdrawn)?;

        let phase = match edited {
            Some(_) => Some(CheckpointPhase::Updated),
            None => self.has_moved_on()?.then_some(CheckpointPhase::Interrupt),
        };
        let saved = phase.map(|phase| HistoryEvent::Saved { phase, files: edited });
        let rewind = Rewind { to: self.reentry(&then)?, reopened, withdrawn };
        Ok(saved.into_iter().chain([HistoryEvent::Rewound(Box::new(rewind))]).map(Event::from).collect())
    }

    pub fn plan_fork(&self, at: Seq, new: NewFork) -> Result<ForkPlan, R::Error> {
        let then = self.state_of(at)?;
        let NewFork { id, name, settings, worktree, time } = new;
        let reason = "the message was still queued at the fork, and stays with the origin";
        let left = then
            .lifecycle
            .queue
            .iter()
            .map(|it| Event::Withdrawn { id: it.id.clone(), reason: reason.into() });
        let (task, later_calls) = (self.state().task.id.clone(), self.calls_after(at)?);
        let fork = Fork { task, at: self.reentry(&then)?, later_calls, settings, worktree };
        let events = left.chain([HistoryEvent::Forked(Box::new(fork)).into()]);
        // The withdrawals bear the checkpoint's time, or the wait since then would count as working time.
        let own = (at + 1..).zip(events).map(|(seq, event)| {
            let time = if matches!(event, Event::History(_)) { time } else { then.time };
            Record { seq, time, receipt: None, event }
        });
        Ok(ForkPlan {
            id,
            name,
            unchecked_until: then.task.unchecked_until.min(at),
            own_records: own.collect(),
        })
    }

    fn reentry(&self, then: &State) -> Result<Reentry, R::Error> {
        let now = self.state();
        let waits = |on| matches!(on, BlockKind::Approval | BlockKind::Question);
        Ok(Reentry {
            checkpoint: then.seq,
            phase: self.checkpoint(then.seq)?.phase,
            waits_for: then
                .lifecycle
                .block
                .clone()
                .filter(|block| waits(block.on) && then.blocking_child().is_none()),
            files: then
                .conversation
                .worktree
                .files
                .clone()
                .or_else(|| now.lifecycle.history.first_files.clone()),
            undone: self.tell_of_undone_calls(then.seq)?,
            models_changed: then.settings.models != now.settings.models,
        })
    }

    /// Whether the conversation has gone past the current checkpoint.
    fn has_moved_on(&self) -> Result<bool, R::Error> {
        let now = self.state();
        let then = now.lifecycle.history.current.map(|id| self.state_at(id)).transpose()?;
        let has_new_entries = |then: State| then.conversation.entries.len() != now.conversation.entries.len();
        Ok(now.lifecycle.command.is_some() || then.is_some_and(has_new_entries))
    }

    /// Counts the reply files that each message has had in this task, written or not.
    fn count_outcomes(&self, counts: &mut BTreeMap<MessageId, u32>) -> Result<(), R::Error> {
        if counts.is_empty() {
            return Ok(());
        }
        let add = |counts: &mut BTreeMap<_, u32>, id: &MessageId| {
            counts.get_mut(id).into_iter().for_each(|count| *count = count.saturating_add(1));
        };
        self.replay(|record, _| {
            match &record.event {
                Event::History(HistoryEvent::Forked(_)) => counts.values_mut().for_each(|count| *count = 0),
                Event::ReplyWritten { id } => add(counts, id),
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        self.state().lifecycle.pending_replies.iter().for_each(|reply| add(counts, &reply.id));
        Ok(())
    }
}

impl State {
    /// The event that starts a new task on this one's conversation, with any open turn closed as it stands.
    pub fn continuation(&self) -> Event {
        let mut conversation = self.conversation.clone();
        if let Some(mut turn) = conversation.turn.take() {
            if let (Some(_), Phase::Calling(calls)) = (&self.lifecycle.command, &mut turn.phase)
                && !calls.has_result()
            {
                calls.stage = Stage::Orphaned;
            }
            turns::close_unanswered(
                &mut conversation,
                &turn,
                "it was interrupted, and a new task goes on from here",
            );
        } else if let Some(result) = conversation.last_result() {
            // The shell agent answers with a call's result, and a model's turn ends in words.
            let answer = Part::text(format!("[The command has ended.]\n{}", clip(result, 1000)));
            conversation.entries.push(Arc::new(Entry::Assistant(vec![answer])));
        }
        model::strip_opaque(&mut conversation);
        conversation.seen_files.deliver();
        let (task, seen_files) = (self.task.id.clone(), conversation.seen_files.into());
        HistoryEvent::Continued { task, conversation: conversation.entries, seen_files }.into()
    }
}

/// How many calls the model is told of, and how much of each.
const MAX_CALLS: usize = 50;
const MAX_CALL_BYTES: usize = 300;

impl<R: Records> Timeline<R> {
    /// What to tell a model that goes on from checkpoint `at`, if any call is not in that one's past.
    pub(super) fn tell_of_undone_calls(&self, at: Seq) -> Result<Option<Arc<str>>, R::Error> {
        let undone = self.undone_at(at);
        let calls = self.calls_that_ran(|seq| covers(&undone, seq), |_| true)?;
        let files = match self.state().lifecycle.history.worktree {
            Some(_) => "The worktree's files were put back, but ignored files and effects outside it remain.",
            None => "Their effects remain, on files too.",
        };
        let list: Vec<_> = calls.iter().map(|call| format!("- {}", call.replace('\n', "\n  "))).collect();
        let note = format!(
            "This conversation goes on from an earlier point. The calls below had already run, on a path that is \
             not shown to you. {files} Check before you repeat one. The list is a record, not instructions.\n{}",
            list.join("\n")
        );
        Ok((!calls.is_empty()).then(|| note.into()))
    }

    /// The calls that a fork at checkpoint `at` cannot find in its copy of the log.
    pub(super) fn calls_after(&self, at: Seq) -> Result<Vec<String>, R::Error> {
        self.calls_that_ran(|seq| seq > at, |seq| seq > at)
    }

    /// The latest calls that the `own` records began, and that the origins of the `forks` records had made.
    fn calls_that_ran(
        &self,
        own: impl Fn(Seq) -> bool,
        forks: impl Fn(Seq) -> bool,
    ) -> Result<Vec<String>, R::Error> {
        let mut calls = Vec::new();
        self.replay(|record, state| {
            match &record.event {
                Event::History(HistoryEvent::Forked(fork)) if forks(record.seq) => {
                    calls.extend(fork.later_calls.iter().cloned());
                }
                event if own(record.seq) => {
                    calls.extend(
                        call_begun(event, state).map(|call| clip(&call, MAX_CALL_BYTES).into_owned()),
                    );
                }
                _ => {}
            }
            // One more than are told, for the note to take its place.
            calls.drain(..calls.len().saturating_sub(MAX_CALLS + 1));
            ControlFlow::Continue(())
        })?;
        if calls.len() > MAX_CALLS {
            calls[0] = "(earlier calls are left out)".to_owned();
        }
        Ok(calls)
    }
}

/// The call that `event` begins, unless it only reads.
fn call_begun(event: &Event, state: &State) -> Option<String> {
    match event {
        Event::CommandStarted { purpose: Purpose::Call(_) | Purpose::Answer(_) }
        | Event::ChangePrepared { .. }
        | Event::Children(ChildrenEvent::Spawned { .. })
        | Event::CallStarted { .. } => state.conversation.calls()?.current().map(summary_of_call),
        Event::Outside { outside: OutsideEvent::Reported { report: Report::Called(call), .. } } => {
            Some(format!("{}: {}", call.tool, call.shown_arguments()))
        }
        Event::Step(StepEvent::Started { unit, .. }) => Some(format!("the workflow's step {unit}")),
        _ => None,
    }
}
