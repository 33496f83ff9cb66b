//! `update`: what a person may change in a conversation, and how it is changed.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    BlockKind, CallId, Edit, Entry, HistoryRefusal, Intent, MAX_MESSAGE_BYTES, Part, Phase, Records, Stage,
    State, Timeline, ToolCall, apply::calls, calls_of,
};

/// What a person asks `update` to change.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Update {
    /// One of the task's `values`.
    Set { key: String, value: Value },
    /// Settles the call under way, or replaces the result of an earlier one.
    Result { call: CallId, text: String },
    /// Of a call that has not been made.
    Arguments { call: CallId, arguments: Value },
}

impl<R: Records> Timeline<R> {
    /// The edits that `updates` come to, each seeing those before it.
    pub fn plan_edits(&self, updates: Vec<Update>) -> Result<Vec<Edit>, R::Error> {
        let mut state = self.state().clone();
        let mut edits = Vec::new();
        for update in updates {
            let edit = match update {
                Update::Set { key, value } => Edit::Set { key, value },
                Update::Result { call, text } => self.plan_result(&state, call, text)?,
                Update::Arguments { call, arguments } => plan_arguments(&state, call, &arguments)?,
            };
            if edit.describe().len() > MAX_MESSAGE_BYTES {
                return Err(HistoryRefusal::EditTooLarge.into());
            }
            apply(&mut state, &edit);
            edits.push(edit);
        }
        Ok(edits)
    }

    fn plan_result(&self, state: &State, call: CallId, text: String) -> Result<Edit, R::Error> {
        if let Some(calls) = state.conversation.calls() {
            match calls.open().position(|(id, _)| id == call) {
                Some(0) if !calls.has_result() => return Ok(Edit::Settle { call, text }),
                Some(_) => return Err(HistoryRefusal::NotItsTurn { call, first: calls.id() }.into()),
                None if calls.reply == call.reply && call.index <= calls.index => {
                    let reply = last_reply(state).ok_or(HistoryRefusal::UnknownCall(call))?;
                    return Ok(Edit::Replace { call, entry: reply + 1 + call.index, text });
                }
                None => {}
            }
        }
        let then = self.state_at(call.reply.max(1))?;
        let entry = self.place_of_result(&then, state, call).ok_or(HistoryRefusal::UnknownCall(call))?;
        Ok(Edit::Replace { call, entry, text })
    }

    /// Where the result of an earlier call stands, unless a rewind or a compaction has moved it.
    /// `then` is the state after the reply that made the call.
    fn place_of_result(&self, then: &State, state: &State, call: CallId) -> Option<usize> {
        let made =
            then.conversation.calls().filter(|calls| calls.reply == call.reply)?.list.get(call.index)?;
        let reply = then.conversation.entries.len().checked_sub(1)?;
        let Entry::Assistant(parts) = &**state.conversation.entries.get(reply)? else { return None };
        let is_same =
            calls_of(parts).nth(call.index).is_some_and(|now| now.id == made.id && now.name == made.name);
        let entry = reply + 1 + call.index;
        let has_result = matches!(**state.conversation.entries.get(entry)?, Entry::ToolResult { .. });
        (is_same && has_result && !self.is_undone(call.reply)).then_some(entry)
    }
}

fn plan_arguments(state: &State, call: CallId, arguments: &Value) -> Result<Edit, HistoryRefusal> {
    let open = state.conversation.calls().and_then(|calls| calls.open().find(|(id, _)| *id == call));
    let is_running = state.lifecycle.command.is_some()
        && state.conversation.calls().is_some_and(|calls| calls.id() == call);
    let (_, old) = open.filter(|_| !is_running).ok_or(HistoryRefusal::NotWaiting(call))?;
    if !arguments.is_object() {
        return Err(HistoryRefusal::BadArguments("The arguments must be a JSON object.".to_owned()));
    }
    let new = ToolCall { arguments: arguments.to_string(), ..old.clone() };
    Intent::of(&new, &state.model_context.tools).map_err(HistoryRefusal::BadArguments)?;
    Ok(Edit::Arguments { call, json: new.arguments })
}

pub(super) fn apply(state: &mut State, edit: &Edit) -> Option<()> {
    match edit {
        Edit::Set { key, value } => drop(state.conversation.values.insert(key.clone(), value.clone())),
        Edit::Settle { call, text } => {
            calls::at(&mut state.conversation, *call)?;
            calls::give_result(&mut state.conversation, text, false);
            let lifecycle = &mut state.lifecycle;
            lifecycle
                .block
                .take_if(|it| matches!(it.on, BlockKind::Approval | BlockKind::Question | BlockKind::Crash));
            (lifecycle.command, lifecycle.crashed) = (None, false);
            calls::advance(state)?;
        }
        Edit::Replace { entry, text, .. } => {
            let result = Entry::result(text, false);
            *state.conversation.entries.get_mut(*entry)? = Arc::new(result);
        }
        Edit::Arguments { call, json } => set_arguments(state, *call, json)?,
    }
    Some(())
}

fn set_arguments(state: &mut State, call: CallId, json: &str) -> Option<()> {
    let reply = last_reply(state)?;
    let Phase::Calling(calls) = &mut state.conversation.turn.as_mut()?.phase else { return None };
    json.clone_into(&mut calls.list.get_mut(call.index)?.arguments);
    if calls.id() == call && matches!(calls.stage, Stage::Prepared(_) | Stage::Waiting(_)) {
        calls.stage = Stage::Approved;
    }
    // The model is to see the call as it is made.
    let Entry::Assistant(parts) = Arc::make_mut(state.conversation.entries.get_mut(reply)?) else {
        return None;
    };
    let mut made =
        parts.iter_mut().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None });
    json.clone_into(&mut made.nth(call.index)?.arguments);
    Some(())
}

fn last_reply(state: &State) -> Option<usize> {
    state.conversation.entries.iter().rposition(|entry| matches!(**entry, Entry::Assistant(_)))
}
