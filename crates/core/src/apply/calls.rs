//! Calls and commands.

use std::sync::Arc;

use crate::{
    CallId, CallResult, Calls, Candidate, Checking, Command, Conversation, Digest, Entry, Exit, Finished,
    Intent, MAX_RESULT_BYTES, Outcome, Ownership, PendingEnd, Phase, Purpose, Seq, Stage, State, ToolCall,
    shell_task,
};

pub(super) fn start_command(state: &mut State, purpose: &Purpose) {
    let (folder, purpose, boot, started) = (state.seq, purpose.clone(), state.lifecycle.boot(), state.time);
    let slot =
        if purpose == Purpose::Notify { &mut state.lifecycle.notifier } else { &mut state.lifecycle.command };
    *slot = Some(Command {
        folder,
        purpose,
        boot,
        started,
        ownership: Ownership::Ours,
        is_stop_requested: false,
    });
    state.lifecycle.may_have_processes = true;
    if state.bridge().is_some_and(|bridge| bridge.folder == folder) {
        crate::outside::apply::start(state);
    }
}

pub(super) fn end_command(state: &mut State, folder: Seq, finished: &Finished) -> Option<()> {
    let command = state.lifecycle.slot(folder)?.take()?;
    if command.purpose == Purpose::Notify {
        return state.lifecycle.notices.pop_front().map(drop);
    }
    if let Purpose::Setup(setup) = &command.purpose {
        crate::history::apply::end_setup(state, setup, finished);
        return Some(());
    }
    if command.purpose == Purpose::Prompt {
        return crate::outside::apply::end(state, command.is_stop_requested, finished);
    }
    match (command.purpose, &mut state.conversation.turn.as_mut()?.phase) {
        (Purpose::Changes, Phase::Validating(candidate)) => candidate.changes = Some(finished.output.clone()),
        (
            Purpose::Check(check),
            Phase::Validating(Candidate { checking, .. })
            | Phase::Calling(Calls { stage: Stage::Checking(checking), .. }),
        ) => {
            checking.ended += 1;
            checking.lacks_program |= finished.exit == Exit::NOT_FOUND;
            if finished.exit != Exit::Code(0) {
                checking.issues.push(format!("The check `{check}` failed:\n{}", finished.describe()));
            }
        }
        _ => {}
    }
    Some(())
}

/// The calls, if `call` is the one under way.
pub(crate) fn at(conversation: &mut Conversation, call: CallId) -> Option<&mut Calls> {
    match &mut conversation.turn.as_mut()?.phase {
        Phase::Calling(calls) if calls.id() == call => Some(calls),
        _ => None,
    }
}

pub(crate) fn reach(state: &mut State, call: CallId, stage: Stage) -> Option<()> {
    at(&mut state.conversation, call)?.stage = stage;
    Some(())
}

pub(super) fn end(state: &mut State, result: &CallResult) -> Option<()> {
    let call =
        at(&mut state.conversation, result.call).filter(|calls| !calls.has_result())?.current()?.clone();
    let had_command = state.lifecycle.command.take().is_some();
    let (text, attachments) = (result.text.clone(), state.conversation.resolve(&result.attachments));
    state.conversation.entries.push(Arc::new(Entry::ToolResult {
        text,
        is_error: result.is_error,
        attachments,
    }));

    let escalation = &mut state.conversation.turn.as_mut()?.escalation;
    escalation.repeats = result.is_error.then(|| {
        let failure = failure_of(&call, result);
        let before =
            escalation.repeats.take().filter(|(last, _)| *last == failure).map_or(0, |(_, count)| count);
        (failure, before + 1)
    });
    if call.name == "plan"
        && !result.is_error
        && let Ok(Intent::Plan(steps)) = Intent::of(&call, &state.model_context.tools)
    {
        state.conversation.plan = steps;
    }
    if call.name == crate::GIVE_UP
        && !result.is_error
        && let Ok(Intent::GiveUp(reason)) = Intent::of(&call, &state.model_context.tools)
    {
        let outcome = Outcome::Failed(format!("the model gave up: {}", reason.trim()).into());
        state.conversation.turn.as_mut()?.pending_end = Some(PendingEnd::End(outcome));
        return advance(state);
    }

    // A call that was refused or changed nothing leaves nothing to check or approve.
    let was_started = matches!(state.conversation.calls()?.stage, Stage::Started | Stage::Orphaned);
    if result.is_error && !had_command && !was_started {
        advance(state)
    } else if state.call_checks(&call.name).next().is_some() {
        reach(state, result.call, Stage::Checking(Checking::default()))
    } else {
        pass_checks(state)
    }
}

/// What two failures have in common if they are the same. It leaves out what we add and is new each time:
/// how long a timeout took, and the file that the middle of a long output points to.
fn failure_of(call: &ToolCall, result: &CallResult) -> Digest {
    let timeout = result.end.as_ref().filter(|end| end.exit == Exit::TimedOut);
    let text = timeout.and_then(|end| end.split(&result.text)).map_or(&*result.text, |(output, _)| output);
    let end = MAX_RESULT_BYTES / 3;
    let (head, tail) =
        (text.floor_char_boundary(end), text.ceil_char_boundary(text.len().saturating_sub(end)));
    Digest::of([call.name.as_str(), &call.arguments, &text[..head], &text[tail..]].join("\0"))
}

pub(crate) fn give_result(conversation: &mut Conversation, text: &str, is_error: bool) {
    conversation.entries.push(Arc::new(Entry::result(text, is_error)));
}

/// Adds to the latest result, which no model has seen yet, and marks it as an error.
pub(super) fn add_to_result(conversation: &mut Conversation, note: &str) {
    if let Some(Entry::ToolResult { text, is_error, .. }) = conversation.entries.last_mut().map(Arc::make_mut)
    {
        *text = format!("{text}\n\n{note}");
        *is_error = true;
    }
}

pub(super) fn pass_checks(state: &mut State) -> Option<()> {
    let calls = state.conversation.calls()?;
    if state.settings.policy.ask_after.has(&calls.current()?.name) {
        reach(state, calls.id(), Stage::Held)
    } else {
        advance(state)
    }
}

/// Goes on to the next call, or to what follows the last.
pub(crate) fn advance(state: &mut State) -> Option<()> {
    let turn = state.conversation.turn.as_mut()?;
    let Phase::Calling(calls) = &mut turn.phase else { return None };
    (calls.index, calls.stage) = (calls.index + 1, Stage::Fresh);
    if calls.current().is_some() {
        return Some(());
    }
    turn.phase = Phase::Asking;
    if state.conversation.kind.is_shell() { shell_task::conclude(&mut state.conversation) } else { Some(()) }
}

/// The agent stops waiting for the turn's command or added tool.
pub(super) fn let_go(state: &mut State) {
    if let Some(command) = &mut state.lifecycle.command {
        command.ownership = Ownership::Inherited;
    }
    if let Some(Phase::Calling(calls)) = state.conversation.turn.as_mut().map(|turn| &mut turn.phase)
        && calls.stage == Stage::Started
    {
        calls.stage = Stage::Orphaned;
    }
}

/// Marks the turn's command to be stopped.
pub(super) fn request_stop(state: &mut State) {
    let_go(state);
    if let Some(command) = &mut state.lifecycle.command {
        command.is_stop_requested = true;
    }
}
