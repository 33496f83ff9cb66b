//! Folds history's records into the state, and notes the checkpoints that other records make.

use std::sync::Arc;

use super::edit;
use crate::{
    Block, BlockKind, CheckpointPhase, Event, Exit, FilesState, Finished, Fork, History, HistoryEvent,
    Lifecycle, Origin, PendingReply, Purpose, Reentry, Request, RestingPoint, Rewind, SnapshotId, State,
    apply::model,
    workflow::{StepEvent, StepOutcome},
};

pub(crate) fn event(state: &mut State, event: &HistoryEvent) {
    match event {
        HistoryEvent::WorktreePlanned(worktree) => {
            state.lifecycle.history.worktree = Some((**worktree).clone())
        }
        HistoryEvent::Snapshotted { files, .. } => store(state, Some(files)),
        HistoryEvent::Restored => state.lifecycle.history.files = FilesState::Stored,
        HistoryEvent::InstructionsRead { text } => _ = replace_instructions(state, text.as_deref()),
        HistoryEvent::FilesFailed { cause } => {
            if state.lifecycle.cancelled {
                state.lifecycle.history.files = FilesState::Stored;
            } else {
                state.lifecycle.block = Some(Block::new(BlockKind::Error, cause));
            }
        }
        HistoryEvent::Saved { phase, files } => {
            state.lifecycle.command = None;
            store(state, files.as_ref());
            mark(state, RestingPoint { is_final: false, phase: *phase });
        }
        HistoryEvent::Rewound(rewind) => apply_rewind(state, rewind),
        HistoryEvent::Forked(fork) => apply_fork(state, fork),
        HistoryEvent::Continued { task, conversation, seen_files } => {
            state.lifecycle.history.origin = Some(Origin { task: task.clone(), checkpoint: None });
            state.conversation.entries = conversation.clone();
            state.conversation.seen_files = (**seen_files).clone();
        }
        HistoryEvent::Updated { edits, files } => {
            for change in edits {
                edit::apply(state, change);
            }
            store(state, files.as_ref());
            mark(state, RestingPoint { is_final: false, phase: CheckpointPhase::Updated });
        }
    }
}

fn replace_instructions(state: &mut State, text: Option<&str>) -> Option<()> {
    let span = state.lifecycle.history.worktree.as_mut()?.instructions.take()?.span;
    let system = &state.model_context.system;
    let parts = [system.get(..span.start)?, text?, system.get(span.end..)?].map(str::trim);
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    state.model_context.system = parts.join("\n\n").into();
    Some(())
}

fn store(state: &mut State, files: Option<&SnapshotId>) {
    let Some(files) = files else { return };
    state.lifecycle.history.first_files.get_or_insert_with(|| files.clone());
    state.lifecycle.history.files = FilesState::Stored;
    state.conversation.worktree.files = Some(files.clone());
}

fn mark(state: &mut State, rest: RestingPoint) {
    let history = &mut state.lifecycle.history;
    (history.current, history.newest, history.due) = (Some(state.seq), Some((state.seq, rest)), None);
}

/// The conversation is already the checkpoint's: the replayer has put it in place.
fn apply_rewind(state: &mut State, rewind: &Rewind) {
    state.lifecycle.pending_replies.extend(rewind.withdrawn.iter().map(|(id, earlier)| PendingReply {
        id: id.clone(),
        outcome: Rewind::withdrawal(),
        earlier_replies: *earlier,
    }));
    for id in rewind.reopened.keys() {
        state.lifecycle.queue.remove(id);
    }
    state.lifecycle.children.undo_spawns_since(rewind.to.checkpoint);
    reenter(state, &rewind.to, |id| rewind.reopened.get(id).copied().unwrap_or(0));
}

/// A fork shares its origin's past. It shares no agent, queue, process or reply file.
fn apply_fork(state: &mut State, fork: &Fork) {
    let old = std::mem::take(&mut state.lifecycle);
    let history = History {
        origin: Some(Origin { task: fork.task.clone(), checkpoint: Some(fork.at.checkpoint) }),
        worktree: fork.worktree.clone(),
        first_files: old.history.first_files.or_else(|| fork.at.files.clone()),
        newest: old.history.newest,
        needs_setup: true,
        ..History::default()
    };
    let Lifecycle { spent, has_reached_server, progress, mcp, .. } = old;
    state.lifecycle = Lifecycle { history, spent, has_reached_server, progress, mcp, ..Lifecycle::default() };
    state.lifecycle.inherited_spent = spent;
    state.lifecycle.idle_periods = crate::IdlePeriods::after(state.time);
    (state.settings, state.task.created) = (fork.settings.clone(), state.time);
    crate::workflow::dismiss_steps(state);
    reenter(state, &fork.at, |_| 0);
}

fn reenter(state: &mut State, at: &Reentry, earlier_replies: impl Fn(&crate::MessageId) -> u32) {
    let State { lifecycle, conversation, .. } = state;
    if let Some(turn) = &mut conversation.turn {
        for message in std::iter::once(&mut turn.message).chain(&mut turn.steered) {
            Arc::make_mut(message).earlier_replies = earlier_replies(&message.id);
        }
    } else {
        conversation.attempt = crate::Attempt::default();
    }
    if at.models_changed {
        model::strip_opaque(conversation);
        conversation.attempt.model = 0;
    }
    conversation.attempt.request = Request::default();
    // With no turn open the task is done, however the last one ended. A failed workflow can be resumed.
    conversation.last.take_if(|(_, outcome)| !outcome.is_answer() && conversation.kind.workflow().is_none());
    (conversation.worktree.files, conversation.worktree.undone) = (at.files.clone(), at.undone.clone());

    (lifecycle.paused, lifecycle.paused_while) =
        (conversation.turn.is_some() || !lifecycle.queue.is_empty(), None);
    (lifecycle.block, lifecycle.command) = (at.waits_for.clone(), None);
    (lifecycle.crashed, lifecycle.turn_is_inherited) = (false, false);
    let history = &mut lifecycle.history;
    (history.current, history.due, history.paused_by_return) = (Some(at.checkpoint), None, lifecycle.paused);
    history.files = at.files.clone().map_or(FilesState::Stored, FilesState::ToRestore);
}

pub(crate) fn end_setup(state: &mut State, command: &str, finished: &Finished) {
    if finished.exit == Exit::Code(0) {
        state.conversation.worktree.is_set_up = true;
        state.lifecycle.history.needs_setup = false;
    } else if state.conversation.turn.as_ref().is_some_and(|turn| turn.pending_end.is_none()) {
        let output = finished.describe();
        let reason = format!(
            "the setup command `{command}` failed, and `resume` runs it again:\n{}",
            crate::clip(&output, 2000)
        );
        state.lifecycle.block = Some(Block::new(BlockKind::Error, reason));
    }
}

/// What [`observe`] needs to know of the state before a record.
pub(crate) struct Before {
    was_calling: bool,
    was_paused: bool,
    running_steps: usize,
}

impl Before {
    pub fn of(state: &State) -> Self {
        Self {
            was_calling: state.conversation.calls().is_some(),
            was_paused: state.lifecycle.paused,
            running_steps: running_steps(state),
        }
    }

    fn has_step_ended(&self, state: &State, event: &Event) -> bool {
        match event {
            Event::Children(_) => running_steps(state) < self.running_steps,
            Event::Step(StepEvent::Ended { outcome, .. }) => !matches!(outcome, StepOutcome::Skipped(_)),
            _ => false,
        }
    }
}

fn running_steps(state: &State) -> usize {
    state.flow().map_or(0, |flow| flow.running().len())
}

/// Follows every record: notes that files may have changed, and makes the checkpoint that is due.
pub(crate) fn observe(state: &mut State, before: &Before, event: &Event) {
    let reached = resting_point(state, before, event);
    let may_have_changed =
        state.conversation.turn.is_some() && (may_change_files(event) || before.has_step_ended(state, event));
    let Lifecycle { history, paused, .. } = &mut state.lifecycle;
    match event {
        Event::Approved { .. }
        | Event::Denied { .. }
        | Event::Answered { .. }
        | Event::Step(StepEvent::Approved { .. } | StepEvent::Ended { .. }) => {
            *paused &= !std::mem::take(&mut history.paused_by_return);
            history.due.take_if(|rest| rest.phase == CheckpointPhase::Before);
        }
        Event::Paused { .. } => history.paused_by_return = false,
        Event::Resumed(_) => {
            history.paused_by_return = false;
            history.due.take_if(|rest| rest.phase == CheckpointPhase::Interrupt);
        }
        _ => {}
    }
    if may_have_changed && history.first_files.is_some() && history.files == FilesState::Stored {
        history.files = FilesState::MayHaveChanged;
    }
    history.due = history.due.max(reached);
    if let Some(rest) = history.due.filter(|_| history.files == FilesState::Stored)
        && state.lifecycle.command.is_none()
    {
        mark(state, rest);
    }
}

/// Calls that only read are not among these, so they cost no snapshot.
fn may_change_files(event: &Event) -> bool {
    match event {
        Event::CommandStarted { purpose } => !matches!(purpose, Purpose::Notify | Purpose::Changes),
        Event::ChangePrepared { .. } | Event::CallStarted { .. } => true,
        Event::Background(crate::background::BackgroundEvent::Ended { .. }) => true,
        // A person may have edited them while the task stood still.
        Event::TurnStarted { .. }
        | Event::Resumed(_)
        | Event::Approved { .. }
        | Event::Denied { .. }
        | Event::Answered { .. } => true,
        _ => false,
    }
}

fn resting_point(state: &State, before: &Before, event: &Event) -> Option<RestingPoint> {
    let asks_next = |turn: &crate::Turn| turn.awaits_reply() && turn.pending_end.is_none();
    let phase = match event {
        Event::TurnEnded { .. } => {
            return Some(RestingPoint { is_final: true, phase: CheckpointPhase::Completed });
        }
        Event::Paused { .. } if !before.was_paused => CheckpointPhase::Interrupt,
        // The child's own log has that checkpoint.
        Event::Blocked(_) if state.blocking_child().is_some() => return None,
        Event::Blocked(Block { on: BlockKind::Question, .. }) => CheckpointPhase::Interrupt,
        Event::Blocked(Block { on: BlockKind::Approval, .. }) => match state.conversation.calls() {
            Some(calls) if calls.has_result() => CheckpointPhase::After,
            _ if state.pending_elsewhere().is_some_and(|step| step.result.is_some()) => {
                CheckpointPhase::After
            }
            _ => CheckpointPhase::Before,
        },
        Event::History(_) | Event::Restarted { .. } => return None,
        _ if before.has_step_ended(state, event) => CheckpointPhase::Completed,
        Event::Remedied { .. } if asks_next(state.conversation.turn.as_ref()?) => CheckpointPhase::Completed,
        _ if before.was_calling && asks_next(state.conversation.turn.as_ref()?) => CheckpointPhase::Completed,
        _ => return None,
    };
    Some(RestingPoint { is_final: false, phase })
}
