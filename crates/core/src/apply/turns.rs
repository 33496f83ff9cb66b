//! A turn's beginning, its validation and its end.

use std::sync::Arc;

use super::{calls, model, push_bounded};
use crate::{
    Attempt, BlockKind, Conversation, Entry, Escalation, Lifecycle, MessageId, OUTCOME_UNKNOWN, Outcome,
    Part, PendingEnd, PendingReply, Phase, Remedy, Stage, State, Subject, TaskKind, Turn, Verdict,
    compaction,
    recovery::{Decision, Recovered, Recovery},
    shell_task,
};

pub(super) fn start(state: &mut State, id: &MessageId) -> Option<()> {
    let message = state.lifecycle.queue.remove(id)?;
    let conversation = &mut state.conversation;
    if state.settings.listener || conversation.kind.is_shell() {
        conversation.entries.clear();
        if let Some(outside) = conversation.kind.outside_mut() {
            *outside = Default::default();
        }
        (conversation.starts_with_prompt, conversation.counted) = (false, (0, 0));
    }
    conversation.plan.clear();
    conversation.passed_checks = None;
    let start = conversation.entries.len();
    conversation.began = conversation.began.filter(|_| start > 0).or(Some(state.time));
    conversation.starts_with_prompt |= start == 0 && message.id.is_prompt();
    conversation.entries.push(Arc::new(Entry::User(message.text.to_string())));
    conversation.attempt.began.get_or_insert(state.time);
    let phase = match conversation.kind {
        TaskKind::Model => Phase::Asking,
        TaskKind::Outside(_) => Phase::Prompting,
        TaskKind::Workflow(_) | TaskKind::Batch => Phase::Stepping,
        TaskKind::Shell { .. } => shell_task::begin(conversation, state.seq, &message.text),
    };
    let (steered, escalation) = (Vec::new(), Escalation::default());
    conversation.turn = Some(Turn {
        message,
        steered,
        start,
        has_acted: matches!(phase, Phase::Calling(_) | Phase::Stepping),
        phase,
        replies: 0,
        escalation,
        pending_end: None,
    });
    (state.lifecycle.turn_is_inherited, state.lifecycle.crashed) = (false, false);
    Some(())
}

pub(super) fn steer(state: &mut State, id: &MessageId) -> Option<()> {
    let turn = state.conversation.turn.as_mut()?;
    let message = state.lifecycle.queue.remove(id)?;
    state.conversation.entries.push(Arc::new(Entry::User(message.text.to_string())));
    turn.steered.push(message);
    Some(())
}

pub(super) fn recover(state: &mut State, recovery: &Recovery) -> Option<()> {
    let Recovery { decision, message_id, restart, .. } = recovery.clone();
    push_bounded(
        &mut state.lifecycle.recoveries,
        Recovered { decision, message_id, time: state.time, after_crash: state.lifecycle.crashed },
        Lifecycle::MAX_RECOVERIES,
    );
    (state.lifecycle.turn_is_inherited, state.lifecycle.crashed) = (false, false);
    if restart {
        state.conversation.turn.as_mut()?.pending_end.get_or_insert(PendingEnd::Restart);
        calls::request_stop(state);
    } else if decision == Decision::RerunMessage {
        let turn = state.conversation.turn.take()?;
        state.conversation.entries.truncate(turn.start);
        turn.messages().rev().for_each(|message| state.lifecycle.queue.push_front(message.clone()));
    }
    Some(())
}

pub(super) fn restart(state: &mut State, note: &str) -> Option<()> {
    let Conversation { turn, entries, counted, .. } = &mut state.conversation;
    let turn = turn.as_mut()?;
    entries.truncate(turn.start + 1);
    let texts = turn.steered.iter().map(|message| &*message.text).chain([note]);
    entries.extend(texts.map(|text| Arc::new(Entry::User(text.to_owned()))));
    (turn.phase, turn.pending_end, turn.escalation.failure, *counted) = (Phase::Asking, None, None, (0, 0));
    Some(())
}

/// The model may have acted in the lost part, so its message must not go back to the queue as new.
pub(super) fn tell_of_loss(state: &mut State, note: &str) -> Option<()> {
    let turn = state.conversation.turn.as_mut().filter(|turn| turn.awaits_reply())?;
    turn.has_acted = true;
    state.conversation.entries.push(Arc::new(Entry::User(note.to_owned())));
    Some(())
}

pub(super) fn withdraw(state: &mut State, id: &MessageId, reason: &str) -> Option<()> {
    let was_next = state.conversation.turn.is_none() && state.lifecycle.queue.front()?.id == *id;
    let message = state.lifecycle.queue.remove(id)?;
    state.lifecycle.pending_replies.push_back(PendingReply::to(&message, Outcome::Withdrawn(reason.into())));
    if was_next {
        close_attempt(&mut state.conversation);
    }
    if id.is_prompt() {
        state.conversation.last = Some((id.clone(), Outcome::Withdrawn(reason.into())));
    }
    Some(())
}

pub(super) fn abort(state: &mut State, outcome: &Outcome) -> Option<()> {
    state.conversation.turn.as_mut()?.pending_end = Some(PendingEnd::End(outcome.clone()));
    calls::request_stop(state);
    Some(())
}

pub(super) fn end(state: &mut State, outcome: &Outcome, forget: bool) -> Option<()> {
    let conversation = &mut state.conversation;
    if !outcome.is_answer() && !conversation.turn.as_ref()?.has_acted {
        compaction::undo(conversation);
    }
    let turn = conversation.turn.take()?;
    if let Outcome::Answered(answer) = outcome {
        conversation.answer = Some(answer.clone());
    } else if forget || !turn.has_acted {
        conversation.entries.truncate(turn.start);
        conversation.starts_with_prompt &= !conversation.entries.is_empty();
        conversation.counted = (0, 0);
    } else {
        close_unanswered(conversation, &turn, outcome.text());
    }
    close_attempt(conversation);
    conversation.last = Some((turn.message.id.clone(), outcome.clone()));
    state
        .lifecycle
        .pending_replies
        .extend(turn.messages().map(|message| PendingReply::to(message, outcome.clone())));
    // What blocked the turn has gone with it. A spent budget blocks the next one anew.
    state.lifecycle.block.take_if(|block| block.on != BlockKind::Storage);
    (state.lifecycle.turn_is_inherited, state.lifecycle.crashed) = (false, false);
    Some(())
}

/// Gives each call a result and the turn an end, so that its message never looks new.
pub(crate) fn close_unanswered(conversation: &mut Conversation, turn: &Turn, cause: &str) {
    for (id, calls) in turn.calls().into_iter().flat_map(|calls| calls.open().map(move |(id, _)| (id, calls)))
    {
        let may_have_run = id == calls.id()
            && !matches!(calls.stage, Stage::Fresh | Stage::Approved | Stage::Waiting(_) | Stage::WaitOver);
        let text = if may_have_run { OUTCOME_UNKNOWN } else { "Not run: the turn ended first." };
        conversation.entries.push(Arc::new(Entry::result(text, true)));
    }
    let note = format!("[This turn ended without an accepted answer: {}]", crate::clip(cause, 1000));
    conversation.entries.push(Arc::new(Entry::Assistant(vec![Part::text(note)])));
}

/// Each message starts on the first model.
fn close_attempt(conversation: &mut Conversation) {
    model::switch(conversation, 0);
    conversation.attempt = Attempt::default();
}

pub(super) fn validate(state: &mut State, subject: Subject, verdict: &Verdict) -> Option<()> {
    state.conversation.validation = Some(verdict.clone());
    state.conversation.passed_checks =
        (subject == Subject::Answer && verdict.passed).then(|| crate::PassedChecks {
            commands: state.answer_checks().to_vec(),
            files: state.conversation.worktree.files.clone(),
        });
    let turn = state.conversation.turn.as_mut()?;
    match (subject, &mut turn.phase) {
        _ if !verdict.passed => turn.escalation.failure = Some((subject, verdict.clone())),
        (Subject::Answer, Phase::Validating(candidate)) => candidate.has_passed = true,
        (Subject::Call, _) => turn.escalation.call_level = 0,
        _ => {}
    }
    if subject == Subject::StuckLoop {
        turn.escalation.repeats = None;
    }
    Some(())
}

pub(super) fn remedy(state: &mut State, remedy: Remedy, note: &str) -> Option<()> {
    let turn = state.conversation.turn.as_mut()?;
    let (subject, _) = turn.escalation.failure.take()?;
    let raised_by = usize::from(!std::mem::take(&mut turn.escalation.is_overridden));
    if subject == Subject::Call {
        turn.escalation.call_level += raised_by;
        calls::add_to_result(&mut state.conversation, note);
        calls::pass_checks(state)?;
    } else {
        match &turn.phase {
            Phase::Validating(candidate) if candidate.is_flawed() => {
                turn.escalation.flawed_replies += raised_by
            }
            _ => turn.escalation.level += raised_by,
        }
        turn.phase =
            if state.conversation.kind.outside().is_some() { Phase::Prompting } else { Phase::Asking };
        state.conversation.entries.push(Arc::new(Entry::User(note.to_owned())));
    }
    let alternative = state.conversation.attempt.model + 1;
    if remedy == Remedy::Alternative && alternative < state.alternatives() {
        model::switch(&mut state.conversation, alternative);
    }
    Some(())
}
