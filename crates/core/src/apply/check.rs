//! Which events can follow a state. `apply` asks before it changes anything, so it needs no rollback.

use crate::{
    CallId, Event, FORMAT, MessageId, OutsideEvent, Phase, Purpose, Seq, State, Turn,
    background::BackgroundEvent, workflow::StepName,
};

/// Why an event cannot follow a state.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidEvent {
    #[error("the task exists already")]
    AlreadyCreated,
    #[error("a log of format {from} cannot change to format {to}")]
    Format { from: u32, to: u32 },
    #[error("no turn is open")]
    NoTurn,
    #[error("the turn of message {0} is open")]
    OtherTurn(MessageId),
    #[error("the turn is not waiting for a model's reply")]
    NoRequest,
    #[error("message {0} is not in the queue")]
    NotQueued(MessageId),
    #[error("message {0} has no reply to write")]
    NoPendingReply(MessageId),
    #[error("the task has no model {0}")]
    NoModel(usize),
    #[error("the conversation does not have the entries that are summarised or cleared")]
    NoSuchEntries,
    #[error("call {0} is not the one under way")]
    OtherCall(CallId),
    #[error("call {0} has its result already")]
    HasResult(CallId),
    #[error("command {0} has not ended")]
    CommandRunning(Seq),
    #[error("command {0} is not running")]
    NoCommand(Seq),
    #[error("no validation has failed")]
    NoFailure,
    #[error("the task does not wait for others in this way")]
    NoDependencies,
    #[error("the task is not a workflow")]
    NoWorkflow,
    #[error("the workflow is defined already")]
    AlreadyDefined,
    #[error("the workflow has no step `{0}`")]
    NoStep(StepName),
}

type Result<T = ()> = std::result::Result<T, InvalidEvent>;

/// Whether `event` can be the next one.
///
/// It checks what the event refers to, and not whether [`next`](crate::next) would have chosen it: a later
/// release may decide otherwise, and must still read this one's logs.
pub fn check(state: &State, event: &Event) -> Result {
    use InvalidEvent::*;
    let (lifecycle, turn) = (&state.lifecycle, state.conversation.turn.as_ref().ok_or(NoTurn));
    match event {
        Event::Created(_) => Err(AlreadyCreated),
        Event::Upgraded { format } => {
            let (from, to) = (state.task.format, *format);
            require((from..=FORMAT).contains(&to), || Format { from, to })
        }

        Event::Withdrawn { id, .. } => is_queued(state, id),
        Event::ReplyWritten { id } => {
            require(lifecycle.pending_replies.iter().any(|reply| reply.id == *id), || {
                NoPendingReply(id.clone())
            })
        }

        Event::TurnStarted { message } => match turn {
            Ok(turn) => Err(other_turn(turn)),
            Err(_) => is_queued(state, message),
        },
        Event::Steered { message } => turn.and_then(|_| is_queued(state, message)),
        Event::TurnEnded { message, .. } => {
            turn.and_then(|turn| require(turn.message.id == *message, || other_turn(turn)))
        }
        Event::Recovered(recovery) if recovery.decision != crate::recovery::Decision::None => turn.map(drop),
        Event::TurnAborted { .. }
        | Event::Restarted { .. }
        | Event::ModelFailed(_)
        | Event::RetryPlanned { .. }
        | Event::Validated { .. }
        | Event::Outside { outside: OutsideEvent::GapExplained { .. } } => turn.map(drop),
        Event::Remedied { .. } => require(turn?.escalation.failure.is_some(), || NoFailure),

        Event::Replied(_) => require(turn?.phase == Phase::Asking, || NoRequest),
        Event::ModelSwitched { to, .. } => turn.and(require(*to < state.alternatives(), || NoModel(*to))),
        Event::OutputsCleared { before } => {
            require(*before <= state.conversation.entries.len(), || NoSuchEntries)
        }
        Event::Compacted { span, .. } | Event::ImagesDropped { span, .. } => {
            turn.and(require(state.conversation.entries.get(span.clone()).is_some(), || NoSuchEntries))
        }

        Event::CommandStarted { purpose } => can_start(state, purpose),
        // A cancel forgets the notify command, and does not interrupt a look at its folder.
        Event::Inspected { .. } if lifecycle.cancelled => Ok(()),
        Event::Inspected { folder, .. }
        | Event::CommandLeft { folder }
        | Event::CommandDropped { folder, .. }
        | Event::CommandEnded { folder, .. } => {
            require(lifecycle.commands().any(|command| command.folder == *folder), || NoCommand(*folder))
        }
        Event::Outside { outside: OutsideEvent::Reported { folder, .. } } => {
            require(state.bridge().is_some_and(|command| command.folder == *folder), || NoCommand(*folder))
        }

        Event::Background(BackgroundEvent::Ended { folder, .. }) => {
            require(state.running_in_background().any(|it| it.folder == *folder), || NoCommand(*folder))
        }

        Event::CallEnded(result) => awaits_result(state, result.call),
        Event::PathsResolved { call, .. }
        | Event::ChangePrepared { call, .. }
        | Event::CallStarted { call }
        | Event::Background(BackgroundEvent::WaitStarted { call, .. } | BackgroundEvent::WaitOver { call })
        | Event::CallLost { call, .. }
        | Event::Answered { call, .. } => awaits_result(state, *call),
        Event::Approved { call, .. } | Event::Denied { call, .. } => {
            let outside = state.waiting_outside_call().map(|(id, _)| id);
            let under_way = outside.or_else(|| Some(state.conversation.calls()?.id()));
            require(under_way == Some(*call), || OtherCall(*call))
        }

        Event::Dependencies(event) => {
            require(crate::dependencies::can_follow(state, event), || NoDependencies)
        }

        Event::Defined(_) => require(state.flow().is_none(), || AlreadyDefined),
        Event::Concluded { .. } => turn.and(require(state.flow().is_some(), || NoWorkflow)),
        Event::Step(event) => {
            let workflow = state.flow().ok_or(NoWorkflow)?.workflow();
            require(workflow.step(event.step().as_str()).is_some(), || NoStep(event.step().clone()))
        }

        // Mail, controls and the starts and ends of agents can come at any time.
        _ => Ok(()),
    }
}

fn require(holds: bool, otherwise: impl FnOnce() -> InvalidEvent) -> Result {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn other_turn(turn: &Turn) -> InvalidEvent {
    InvalidEvent::OtherTurn(turn.message.id.clone())
}

fn is_queued(state: &State, id: &MessageId) -> Result {
    require(state.lifecycle.queue.iter().any(|message| message.id == *id), || {
        InvalidEvent::NotQueued(id.clone())
    })
}

fn awaits_result(state: &State, call: CallId) -> Result {
    let calls =
        state.conversation.calls().filter(|calls| calls.id() == call).ok_or(InvalidEvent::OtherCall(call))?;
    require(!calls.has_result(), || InvalidEvent::HasResult(call))
}

fn can_start(state: &State, purpose: &Purpose) -> Result {
    let running = match purpose {
        Purpose::Notify => &state.lifecycle.notifier,
        Purpose::Call(call) | Purpose::Answer(call) => {
            awaits_result(state, *call)?;
            &state.lifecycle.command
        }
        _ if state.conversation.turn.is_none() => return Err(InvalidEvent::NoTurn),
        _ => &state.lifecycle.command,
    };
    running.as_ref().map_or(Ok(()), |command| Err(InvalidEvent::CommandRunning(command.folder)))
}
