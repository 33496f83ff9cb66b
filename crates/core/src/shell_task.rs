//! A shell task, in which each message is a command.
//!
//! The command is logged as a call of `shell`, and this module makes that call and takes its result. Stored
//! logs name the command by a call's id, and users treat it as a call: `--ask-before`, `--deny`,
//! `--check-after`, `approve` and the JSON of `status` and `logs`. So it passes the same [`Stage`]s, plus
//! [`Stage::Lost`], since there is no model to tell of an unknown outcome.

use std::sync::Arc;

use crate::{
    Block, BlockKind, CallId, Calls, Candidate, CommandEnd, Conversation, Entry, Event, Exit, Loss, Outcome,
    Part, PendingEnd, Phase, Purpose, SHELL, Seq, Stage, State, TaskKind, ToolCall, apply::calls, clip,
};

/// How often an idempotent step starts afresh before a person is asked why it keeps dying.
const MAX_RERUNS: u32 = 10;

/// Makes the call for the turn that record `seq` starts.
pub(crate) fn begin(conversation: &mut Conversation, seq: Seq, command: &str) -> Phase {
    let call = ToolCall::shell(command);
    conversation.entries.push(Arc::new(Entry::Assistant(vec![Part::Call(call.clone())])));
    Phase::Calling(Calls { reply: seq, index: 0, stage: Stage::Fresh, list: vec![call] })
}

/// Takes the call's result for the turn's answer, or for its failure.
pub(crate) fn conclude(conversation: &mut Conversation) -> Option<()> {
    let turn = conversation.turn.as_mut()?;
    let Entry::ToolResult { text, is_error, .. } = &**conversation.entries.last()? else { return None };
    if *is_error {
        turn.pending_end.get_or_insert(PendingEnd::End(Outcome::Failed(text.as_str().into())));
    } else {
        turn.phase = Phase::Validating(Candidate::new(text.as_str().into(), None));
    }
    Some(())
}

pub(crate) fn lose(state: &mut State, call: CallId, text: &str, end: Option<&CommandEnd>) -> Option<()> {
    state.lifecycle.command = None;
    if let TaskKind::Shell { lost_commands } = &mut state.conversation.kind {
        *lost_commands += 1;
    }
    let was_stopped = end.is_some_and(|end| end.exit == Exit::Stopped);
    calls::reach(state, call, Stage::Lost(Loss { cause: text.to_owned(), was_stopped }))
}

/// Blocks, or runs a lost command again.
pub(crate) fn after_loss(state: &State, call: CallId, loss: &Loss) -> Event {
    block_for(state, loss).map_or(Event::CommandStarted { purpose: Purpose::Answer(call) }, Event::Blocked)
}

/// `None` if the lost command may run again unasked.
fn block_for(state: &State, loss: &Loss) -> Option<Block> {
    let may_rerun = state.model_context.repeatable.contains(SHELL)
        && matches!(state.conversation.kind, TaskKind::Shell { lost_commands: ..=MAX_RERUNS });
    let reason = "the command's outcome is unknown, and it is not run again unasked";
    (!may_rerun).then(|| Block::new(BlockKind::Crash, format!("{reason}:\n{}", clip(&loss.cause, 2000))))
}

impl State {
    /// The block for a command that was lost during a pause, which kept the task from recording it.
    pub fn unreported_loss(&self) -> Option<Block> {
        let calls =
            self.conversation.calls().filter(|_| self.lifecycle.paused && self.lifecycle.block.is_none())?;
        match &calls.stage {
            Stage::Lost(loss) if !loss.was_stopped => block_for(self, loss),
            _ => None,
        }
    }
}
