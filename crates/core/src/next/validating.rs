//! What an answer must pass, and what follows when something fails.

use super::{asking, block_or_fail, end_turn};
use crate::{
    BlockKind, Candidate, Event, Fault, FaultClass, Flaw, Level, Outcome, Phase, Purpose, Question, REVIEWER,
    Remedy, State, Step, Subject, TaskKind, Timestamp, Turn, Verdict, clip, compaction, transcript,
};

pub(super) fn next(state: &State, turn: &Turn, candidate: &Candidate, now: Timestamp) -> Step {
    let level = state.settings.validate;
    let judge = |issues| Event::Validated {
        subject: Subject::Answer,
        verdict: Verdict::from_issues(issues),
        usage: None,
    };
    if candidate.flaw == Some(Flaw::ContextFull) {
        return Event::ModelFailed(Fault::new(FaultClass::Overflow, "the context ended in mid-reply")).into();
    }
    if let Some(issue) = basic_issue(state, candidate) {
        return judge(vec![issue.to_owned()]).into();
    }
    if let Some(step) = crate::protect::verify(state) {
        return step;
    }
    if candidate.has_passed || level == Level::None {
        return end_turn(turn, Outcome::Answered(candidate.text.clone()));
    }
    if let Some(check) = state.answer_checks().get(candidate.checking.ended) {
        return Event::CommandStarted { purpose: Purpose::Check(check.clone()) }.into();
    }
    if level < Level::Full || !candidate.checking.issues.is_empty() {
        return judge(candidate.checking.issues.clone()).into();
    }
    match &candidate.changes {
        None => Event::CommandStarted { purpose: Purpose::Changes }.into(),
        Some(changes) => {
            asking::hold_up(state, turn, now).unwrap_or_else(|| review(state, turn, candidate, changes))
        }
    }
}

fn basic_issue(state: &State, candidate: &Candidate) -> Option<&'static str> {
    match candidate.flaw {
        Some(Flaw::CutCall) => {
            Some("The token limit cut the reply off, so none of its calls ran. Work in smaller steps.")
        }
        Some(Flaw::BrokenOff) => {
            Some("The provider broke the reply off, so none of its calls ran. Give it again.")
        }
        _ if state.settings.validate == Level::None
            || matches!(state.conversation.kind, TaskKind::Shell { .. } | TaskKind::Workflow(_)) =>
        {
            None
        }
        Some(Flaw::CutText) => {
            Some("The token limit cut the reply off. Give the whole answer, more briefly.")
        }
        _ => candidate.text.trim().is_empty().then_some("The reply was empty."),
    }
}

fn review(state: &State, turn: &Turn, candidate: &Candidate, changes: &str) -> Step {
    let overflows = state.conversation.attempt.request.overflows;
    if overflows >= compaction::MAX_OVERFLOWS {
        return Event::blocked(BlockKind::Error, "the request for a review does not fit the model's context")
            .into();
    }
    let limit = (32 << 10) / 3_usize.pow(overflows);
    let instructions = state.settings.listener.then_some(&*state.model_context.system);
    let requests: Vec<_> =
        instructions.into_iter().chain(turn.messages().map(|message| &*message.text)).collect();
    let conversation = &state.conversation.entries;
    let steps = conversation.get(turn.start + 1..conversation.len().saturating_sub(1)).unwrap_or_default();
    let text = format!(
        "<request>\n{}\n</request>\n<steps>\n{}\n</steps>\n<changes>\n{}\n</changes>\n<answer>\n{}\n</answer>\n\n\
         Give your verdict as JSON.",
        clip(&requests.join("\n\n"), limit),
        transcript(steps, limit),
        clip(changes, limit),
        clip(&candidate.text, limit),
    );
    asking::ask_afresh(state, Question::Review, REVIEWER, text)
}

/// The next level of the escalation. Past the last, a person is asked.
pub(super) fn remedy(state: &State, turn: &Turn, subject: Subject, verdict: &Verdict) -> Step {
    let level = match &turn.phase {
        _ if subject == Subject::Call => turn.escalation.call_level,
        Phase::Validating(candidate) if candidate.is_flawed() => turn.escalation.flawed_replies,
        _ => turn.escalation.level,
    };
    let lacks_program = match &turn.phase {
        Phase::Validating(Candidate { checking, .. })
        | Phase::Calling(crate::Calls { stage: crate::Stage::Checking(checking), .. }) => {
            checking.lacks_program
        }
        _ => false,
    };
    let mut escalation = state.settings.on_invalid.iter().skip(level).copied();
    let remedy = match state.conversation.kind {
        // Its command is never run again unasked.
        TaskKind::Shell { .. } | TaskKind::Workflow(_) => {
            escalation.find(|remedy| matches!(remedy, Remedy::AskUser | Remedy::Abort))
        }
        _ if turn.escalation.is_overridden => Some(Remedy::Retry),
        // Most likely a typing mistake or a missing install, on which the model would spend every retry.
        _ if lacks_program => escalation.next().filter(|remedy| *remedy == Remedy::Abort),
        _ => escalation.next(),
    };
    let mut reason = format!("validation failed: {}", verdict.summary());
    if lacks_program {
        reason += "\nA check's program was not found. Install it and `resume`, or name another check.";
    }
    match remedy.unwrap_or(Remedy::AskUser) {
        remedy @ (Remedy::Retry | Remedy::Alternative) => {
            Event::Remedied { remedy, note: verdict.feedback(subject) }.into()
        }
        Remedy::AskUser => block_or_fail(state, BlockKind::Check, reason).into(),
        Remedy::Abort => end_turn(turn, Outcome::Failed(reason.into())),
    }
}
