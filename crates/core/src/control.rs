//! Grants or refuses what people ask of a task.

use crate::{
    BlockKind, CallId, Control, Event, MessageId, Outcome, State, children::ChildrenEvent, workflow,
};

pub(crate) const DENIED: &str = "The user denied this call, so it did not run.";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error("the task is cancelled, and that is final; spawn a new one")]
    Cancelled,
    #[error("nothing waits for approval")]
    NoApproval,
    #[error("--always is not for a result, a workflow's step or an outside agent's call; approve without it")]
    NotRepeatable,
    #[error("no question waits for an answer")]
    NoQuestion,
    #[error("a question waits, not an approval; use `answer`")]
    IsQuestion,
    #[error("call {waiting} waits, not {named}; look at `status` and decide again")]
    OtherCall { named: CallId, waiting: CallId },
    #[error("message {0} is neither queued nor being answered; `inbox` shows its state")]
    NotOpen(MessageId),
    #[error("the task is already stopped")]
    AlreadyHalted,
    #[error("it is the child task {0} that waits; name that task")]
    ChildWaits(crate::TaskId),
    #[error("the settings cannot be changed so: {0}; use the release that asked for it")]
    BadChange(String),
}

pub fn decide(state: &State, control: Control) -> Result<Event, Refusal> {
    if state.lifecycle.cancelled && !matches!(control, Control::Cancel | Control::FromChild(_)) {
        return Err(Refusal::Cancelled);
    }
    Ok(match control {
        Control::Pause { now } => Event::Paused { now },
        Control::Resume(resume) => Event::Resumed(resume),
        Control::Amend { resume, change } => {
            let settings =
                change.applied_to(&state.settings).map_err(|error| Refusal::BadChange(error.to_string()))?;
            Event::Resumed(crate::Resume { settings: Some(Box::new(settings)), ..resume })
        }
        Control::Cancel => Event::Cancelled,
        Control::Upgrade => Event::Upgraded { format: crate::FORMAT },
        Control::Block(_) if state.lifecycle.block.is_some() => return Err(Refusal::AlreadyHalted),
        Control::Block(block) => Event::Blocked(block),
        Control::Withdraw(id) => withdraw(state, id)?,
        Control::FromParent(order) => order.event_for(state)?,
        Control::FromChild(update) => ChildrenEvent::UpdateReceived(update).into(),
        Control::Approve(call) if let Some((step, waiting)) = state.gate() => {
            confirm(call, waiting)?;
            workflow::settle_gate(step, None)
        }
        Control::Deny { call, reason } if let Some((step, waiting)) = state.gate() => {
            confirm(call, waiting)?;
            workflow::settle_gate(step, Some(&reason))
        }
        Control::Approve(call) => {
            confirm(call, waiting_call(state, BlockKind::Approval)?)?;
            Event::Approved { call, always: false }
        }
        Control::ApproveAlways(call) => {
            confirm(call, waiting_call(state, BlockKind::Approval)?)?;
            state.digest_of_call().ok_or(Refusal::NotRepeatable)?;
            Event::Approved { call, always: true }
        }
        Control::Deny { call, reason } => {
            // Declining to answer a question is a denial too.
            let waiting = waiting_call(state, BlockKind::Question)
                .or_else(|_| waiting_call(state, BlockKind::Approval));
            confirm(call, waiting?)?;
            let has_run = state.conversation.calls().is_some_and(|calls| calls.has_result());
            let what = if has_run { "The user rejected this call after it ran." } else { DENIED };
            let note =
                if reason.trim().is_empty() { what.to_owned() } else { format!("{what} Reason: {reason}") };
            Event::Denied { call, note, expired: false }
        }
        Control::Answer { call, text } => {
            confirm(call, waiting_call(state, BlockKind::Question)?)?;
            Event::Answered { call, text }
        }
    })
}

/// The call that waits for an approval or for an answer, as `kind` says.
pub fn waiting_call(state: &State, kind: BlockKind) -> Result<CallId, Refusal> {
    match (state.lifecycle.block.as_ref().map(|block| block.on), state.conversation.calls()) {
        _ if state.lifecycle.cancelled => Err(Refusal::Cancelled),
        _ if let Some(child) = state.blocking_child() => Err(Refusal::ChildWaits(child.clone())),
        _ if let (BlockKind::Approval, Some((_, call))) = (kind, state.gate()) => Ok(call),
        (Some(on), Some(calls)) if on == kind => Ok(calls.id()),
        (Some(on), _)
            if on == kind
                && let Some((call, _)) = state.waiting_outside_call() =>
        {
            Ok(call)
        }
        _ if kind == BlockKind::Question => Err(Refusal::NoQuestion),
        (Some(BlockKind::Question), _) => Err(Refusal::IsQuestion),
        _ => Err(Refusal::NoApproval),
    }
}

pub(crate) fn confirm(named: CallId, waiting: CallId) -> Result<(), Refusal> {
    if named == waiting { Ok(()) } else { Err(Refusal::OtherCall { named, waiting }) }
}

fn withdraw(state: &State, id: MessageId) -> Result<Event, Refusal> {
    let reason = "the message was withdrawn";
    if state.conversation.turn.as_ref().is_some_and(|turn| turn.messages().any(|message| message.id == id)) {
        Ok(Event::TurnAborted { outcome: Outcome::Withdrawn(reason.into()) })
    } else if state.lifecycle.queue.iter().any(|message| message.id == id) {
        Ok(Event::Withdrawn { id, reason: reason.to_owned() })
    } else {
        Err(Refusal::NotOpen(id))
    }
}
