//! What an agent does with the work that it finds. Both tables are exhaustive.

use serde::{Deserialize, Serialize};

use crate::{BootId, BuiltinTool, CallId, Command, MessageId, Purpose, Stage, State, Trace, is_default};

/// What recovery does about the open turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// Ask again; the prompt stands once.
    RerunPrompt,
    ContinueTurn,
    /// The message reverts to the head of the queue.
    RerunMessage,
    /// Claim the message back, and continue its turn.
    ReclaimMessage,
    /// Write the reply files that are pending, then go on with the queue.
    None,
}

/// What recovery does about a call without a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Take the exit status that was left.
    Collect,
    /// Wait for the exit status.
    Adopt,
    Run,
    /// Tell the model "outcome unknown", with the output so far.
    Unknown,
}

enum Owner {
    Prompt,
    Message,
}

enum Model {
    HasNotReplied,
    HasActed,
}

/// The first table: what the log ends in.
pub fn decision(state: &State) -> Decision {
    let open_turn = state.conversation.turn.as_ref().map(|turn| {
        let owner = if turn.message.id.is_prompt() { Owner::Prompt } else { Owner::Message };
        (owner, if turn.has_acted { Model::HasActed } else { Model::HasNotReplied })
    });
    match open_turn {
        Some((Owner::Prompt, Model::HasNotReplied)) => Decision::RerunPrompt,
        Some((Owner::Prompt, Model::HasActed)) => Decision::ContinueTurn,
        Some((Owner::Message, Model::HasNotReplied)) => Decision::RerunMessage,
        Some((Owner::Message, Model::HasActed)) => Decision::ReclaimMessage,
        None => Decision::None,
    }
}

/// What is known of a call without a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The log shows no start, and every start is synced first.
    NeverLogged,
    /// A read, a change checked by content hash, or a tool marked so.
    SafeToRepeat,
    /// An added tool was called, or a command's end has been found to be lost.
    CutOff,
    Folder(Trace, Boot),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boot {
    Same,
    /// Start marks are not synced, so an absent one proves nothing.
    Other,
}

/// The second table: a call without a result.
pub fn action(evidence: Evidence) -> Action {
    match evidence {
        Evidence::Folder(Trace::Exited, _) => Action::Collect,
        Evidence::Folder(Trace::KeeperAlive, _) => Action::Adopt,
        Evidence::Folder(Trace::Unmarked, Boot::Same) | Evidence::NeverLogged | Evidence::SafeToRepeat => {
            Action::Run
        }
        Evidence::Folder(Trace::Unmarked, Boot::Other)
        | Evidence::Folder(Trace::Abandoned, _)
        | Evidence::CutOff => Action::Unknown,
    }
}

impl Command {
    pub fn evidence(&self, trace: Trace, boot: &BootId) -> Evidence {
        Evidence::Folder(trace, if self.boot == *boot { Boot::Same } else { Boot::Other })
    }
}

/// Both tables, applied to a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recovery {
    pub decision: Decision,
    pub message_id: Option<MessageId>,
    pub calls: Vec<CallRecovery>,
    /// The turn begins afresh instead, as `--on-crash restart` asks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: bool,
}

/// A call without a result, and what is done about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallRecovery {
    pub id: CallId,
    pub tool: String,
    pub action: Action,
}

/// A recovery that took place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recovered {
    pub decision: Decision,
    pub message_id: Option<MessageId>,
    pub time: crate::Timestamp,
    /// False where the turn was only paused or blocked.
    #[serde(default)]
    pub after_crash: bool,
}

/// `trace` is what the folder of the turn's command shows, if there is a command.
pub fn plan(state: &State, trace: Option<Trace>, boot: &BootId) -> Recovery {
    let turn = state.conversation.turn.as_ref();
    let message_id = turn.map(|turn| turn.message.id.clone()).filter(|id| !id.is_prompt());
    let command = state
        .lifecycle
        .command
        .as_ref()
        .filter(|it| matches!(it.purpose, Purpose::Call(_) | Purpose::Answer(_)));
    let mut calls = Vec::new();
    for (list, (id, call)) in
        state.conversation.calls().into_iter().flat_map(|list| list.open().map(move |it| (list, it)))
    {
        let evidence = match (command, &list.stage) {
            _ if id != list.id() => Evidence::NeverLogged,
            (Some(command), _) => command.evidence(trace.unwrap_or(Trace::Abandoned), boot),
            (None, Stage::Prepared(_)) => Evidence::SafeToRepeat,
            (None, Stage::Started | Stage::Orphaned)
                if state.model_context.repeatable.contains(&call.name) =>
            {
                Evidence::SafeToRepeat
            }
            (None, Stage::Started | Stage::Orphaned | Stage::Lost(_)) => Evidence::CutOff,
            (None, _)
                if BuiltinTool::among(&call.name, &state.model_context.tools)
                    .is_some_and(|it| it.is_safe_to_repeat) =>
            {
                Evidence::SafeToRepeat
            }
            (None, _) => Evidence::NeverLogged,
        };
        calls.push(CallRecovery { id, tool: call.name.clone(), action: action(evidence) });
    }
    if let Some(bridge) = state.bridge() {
        let action = action(bridge.evidence(trace.unwrap_or(Trace::Abandoned), boot));
        calls.extend(state.open_outside_calls().map(|(id, open)| CallRecovery {
            id,
            tool: open.call.tool.clone(),
            action,
        }));
    }
    let restart = state.settings.on_crash == crate::OnCrash::Restart
        && state.conversation.kind == crate::TaskKind::Model
        && state.lifecycle.crashed
        && turn.is_some_and(|turn| turn.has_acted);
    Recovery { decision: decision(state), message_id, calls, restart }
}

impl Decision {
    pub fn name(self) -> &'static str {
        match self {
            Self::RerunPrompt => "rerun_prompt",
            Self::ContinueTurn => "continue_turn",
            Self::RerunMessage => "rerun_message",
            Self::ReclaimMessage => "reclaim_message",
            Self::None => "none",
        }
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Collect => "collect",
            Self::Adopt => "adopt",
            Self::Run => "run",
            Self::Unknown => "unknown",
        }
    }
}
