//! Opens the agent's conversation: the one that it had, or else a new one.

use std::path::Path;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    Implementation, InitializeRequest, LoadSessionRequest, NewSessionRequest, ResumeSessionRequest,
    SessionId, SessionUpdate,
};
use agent_client_protocol::{Agent, Error, ErrorCode};
use basis_tasks_core::{Errand, Wording};

use crate::transcript::text_of;

pub(crate) struct Session {
    pub id: SessionId,
    is_reopened: bool,
}

pub(crate) async fn open(
    agent: &ConnectionTo<Agent>,
    errand: &Errand,
    workdir: &Path,
) -> Result<Session, Error> {
    let us = Implementation::new("basis-tasks", env!("CARGO_PKG_VERSION"));
    let hello = InitializeRequest::new(ProtocolVersion::V1).client_info(us);
    let able = agent.send_request(hello).block_task().await?.agent_capabilities;
    if let Some(id) = errand.session.clone().map(SessionId::new) {
        // Only loading replays the history, which tells whether a message was heard.
        let wants_history = able.load_session && errand.prompt.maybe_unheard.is_some();
        let reopened = if able.session_capabilities.resume.is_some() && !wants_history {
            agent.send_request(ResumeSessionRequest::new(id.clone(), workdir)).block_task().await.map(drop)
        } else if able.load_session {
            agent.send_request(LoadSessionRequest::new(id.clone(), workdir)).block_task().await.map(drop)
        } else {
            Err(Error::method_not_found())
        };
        match reopened {
            Ok(()) => return Ok(Session { id, is_reopened: true }),
            Err(error) if error.code == ErrorCode::AUTH_REQUIRED => return Err(error),
            // It has forgotten the conversation, or never keeps one. Our log has it.
            Err(_) => {}
        }
    }
    let id = agent.send_request(NewSessionRequest::new(workdir)).block_task().await?.session_id;
    Ok(Session { id, is_reopened: false })
}

/// The end of a replayed history. The rest is in our log already.
#[derive(Default)]
pub(crate) struct Replay {
    unanswered: String,
}

impl Replay {
    pub fn hear(&mut self, update: &SessionUpdate) {
        match update {
            SessionUpdate::UserMessageChunk(chunk) => self.unanswered += &text_of(&chunk.content),
            SessionUpdate::AgentMessageChunk(_) | SessionUpdate::ToolCall(_) => self.unanswered.clear(),
            _ => {}
        }
    }

    pub fn choose<'a>(&self, session: &Session, wording: &'a Wording) -> &'a str {
        match &wording.maybe_unheard {
            _ if !session.is_reopened => &wording.fresh,
            Some(message) if !self.unanswered.contains(message.trim()) => message,
            _ => &wording.reopened,
        }
    }
}
