//! Pauses, blocks and what people say to them.

use super::{calls, model};
use crate::{
    Block, BlockKind, CallId, Candidate, Checking, Ownership, Phase, Request, Resume, Stage, State, Subject,
    TaskKind,
};

pub(super) fn pause(state: &mut State, now: bool) {
    state.note_pause();
    state.lifecycle.paused = true;
    if now {
        calls::request_stop(state);
    }
}

pub(super) fn cancel(state: &mut State) {
    state.lifecycle.cancelled = true;
    state.lifecycle.notices.clear();
    state.lifecycle.notifier = None;
    calls::request_stop(state);
}

/// A blocked task has no agent, so its commands go on unwatched and are recovered like any other.
pub(super) fn block(state: &mut State, block: &Block) {
    state.lifecycle.block = Some(block.clone());
    calls::let_go(state);
    if let Some(notifier) = &mut state.lifecycle.notifier {
        notifier.ownership = Ownership::Inherited;
    }
}

pub(super) fn resume(state: &mut State, resume: &Resume) -> Option<()> {
    state.lifecycle.paused = false;
    if let TaskKind::Shell { lost_commands } = &mut state.conversation.kind {
        *lost_commands = 0;
    }
    if let Some(calls) = state.conversation.calls()
        && matches!(&calls.stage, Stage::Lost(loss) if loss.was_stopped && resume.explicit)
    {
        calls::reach(state, calls.id(), Stage::Approved);
    }
    state.lifecycle.env_edition += u32::from(resume.env_refreshed);
    if let Some(settings) = &resume.settings {
        if settings.models != state.settings.models {
            model::strip_opaque(&mut state.conversation);
            (state.conversation.attempt.model, state.conversation.attempt.request) = (0, Request::default());
            state.lifecycle.has_reached_server = false;
        }
        state.settings = (**settings).clone();
    }
    let is_lost = state.conversation.calls().is_some_and(|calls| matches!(calls.stage, Stage::Lost(_)));
    let stays = match state.lifecycle.block.as_ref()?.on {
        BlockKind::Approval | BlockKind::Question => true,
        BlockKind::Budget => state.spent_budget(state.time).is_some(),
        BlockKind::Crash => is_lost && !resume.explicit,
        BlockKind::Dependency => {
            let crate::Lifecycle { dependencies, block, .. } = &mut state.lifecycle;
            crate::dependencies::resume(dependencies, block.as_ref()?, resume.explicit)
        }
        BlockKind::Check | BlockKind::Storage | BlockKind::Error => false,
    };
    let lifted = state.lifecycle.block.take_if(|_| !stays)?.on;
    state.lifecycle.crashed &= lifted != BlockKind::Crash;
    if lifted == BlockKind::Error {
        model::switch(&mut state.conversation, 0);
        let attempt = &mut state.conversation.attempt;
        (attempt.request, attempt.earliest_reset) = (Request::default(), None);
    }
    let turn = state.conversation.turn.as_mut()?;
    if turn.replies >= state.settings.max_turn_replies {
        turn.replies = 0;
    }
    match (lifted, &mut turn.phase) {
        (BlockKind::Crash, Phase::Calling(calls)) if is_lost => calls.stage = Stage::Approved,
        (BlockKind::Check, phase) => {
            (turn.escalation.level, turn.escalation.call_level, turn.escalation.is_overridden) = (0, 0, true);
            turn.escalation.flawed_replies = 0;
            // The person may have fixed what failed, so the answer is validated again.
            match (&turn.escalation.failure, phase) {
                (Some((Subject::Answer, _)), Phase::Validating(candidate)) => {
                    *candidate = Candidate::new(candidate.text.clone(), candidate.flaw)
                }
                // So is a call that has no model to be told of the failure.
                (Some((Subject::Call, _)), Phase::Calling(calls)) if state.conversation.kind.is_shell() => {
                    calls.stage = Stage::Checking(Checking::default())
                }
                _ => return None,
            }
            turn.escalation.failure = None;
        }
        _ => {}
    }
    Some(())
}

pub(super) fn approve(state: &mut State, call: CallId) -> Option<()> {
    let has_run = calls::at(&mut state.conversation, call)?.has_result();
    state.lifecycle.block = None;
    if has_run { calls::advance(state) } else { calls::reach(state, call, Stage::Approved) }
}

pub(super) fn deny(state: &mut State, call: CallId, note: &str) -> Option<()> {
    if calls::at(&mut state.conversation, call)?.has_result() {
        calls::add_to_result(&mut state.conversation, note);
    } else {
        calls::give_result(&mut state.conversation, note, true);
    }
    state.lifecycle.block = None;
    calls::advance(state)
}

pub(super) fn answer(state: &mut State, call: CallId, text: &str) -> Option<()> {
    calls::at(&mut state.conversation, call)?;
    calls::give_result(&mut state.conversation, text, false);
    state.lifecycle.block = None;
    calls::advance(state)
}
