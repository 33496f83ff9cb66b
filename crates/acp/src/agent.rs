//! The agent's process and its pipes, and its conversation: the one that it had, or else a new one.

use std::{
    io,
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use agent_client_protocol::{
    Agent, Client, ConnectTo, Error, ErrorCode, Lines, UntypedMessage, is_incoming_transport_closed,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo,
        schema::{
            AgentCapabilities, AuthenticateRequest, ClientCapabilities, ClientSessionCapabilities,
            Implementation, InitializeRequest, LoadSessionRequest, NewSessionRequest, NoticeCapabilities,
            ResumeSessionRequest, SessionConfigOption, SessionConfigOptionCategory, SessionId, SessionUpdate,
            SetSessionConfigOptionRequest,
        },
    },
};
use basis_tasks_core::{MAX_KEPT_BYTES, Wording, repair_json_line};
use futures_util::{sink, stream};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use crate::{
    failure::{describe, without_stack_trace},
    setup::Setup,
    transcript::text_of,
};

/// Room for the longest answer, escaped.
const MAX_LINE_BYTES: u64 = 4 * MAX_KEPT_BYTES as u64;
/// Room for an error and the stack trace after it.
const LAST_WORDS_BYTES: usize = 16 << 10;
/// The time to save a conversation and leave, once standard input has closed.
const LEAVING: Duration = Duration::from_secs(2);

pub(crate) struct Program {
    child: Child,
    last_words: LastWords,
}

impl Program {
    pub fn start(mut command: Command) -> io::Result<(Self, impl ConnectTo<Client> + use<>)> {
        command.kill_on_drop(true);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let last_words = LastWords::default();
        tokio::spawn(last_words.clone().drain(stderr));
        let incoming = stream::try_unfold((BufReader::new(stdout), last_words.clone()), next_message);
        let transport = Lines::new(Box::pin(sink::unfold(stdin, send_message)), Box::pin(incoming));
        Ok((Self { child, last_words }, transport))
    }

    /// A child of the agent may hold its pipes open, so their end is no sign of its own.
    pub async fn exited(&mut self) {
        // A process that cannot be waited for is gone too.
        let _ = self.child.wait().await;
    }

    /// Gives the agent a moment to leave, and tells how it did, if it did.
    pub async fn leave(&mut self) -> Option<String> {
        Some(timeout(LEAVING, self.child.wait()).await.ok()?.ok()?.to_string())
    }

    pub fn last_words(&self) -> String {
        let bytes = self.last_words.0.lock().unwrap_or_else(PoisonError::into_inner);
        without_stack_trace(&String::from_utf8_lossy(&bytes))
    }
}

async fn send_message(mut stdin: ChildStdin, message: String) -> io::Result<ChildStdin> {
    // An agent that stopped reading is noticed by its exit or silence, after its output has been read.
    let _ = stdin.write_all((message + "\n").as_bytes()).await;
    Ok(stdin)
}

type Output = (BufReader<ChildStdout>, LastWords);

async fn next_message((mut stdout, last_words): Output) -> io::Result<Option<(String, Output)>> {
    loop {
        let mut line = Vec::new();
        match (&mut stdout).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? as u64 {
            0 => return Ok(None),
            MAX_LINE_BYTES => return Err(io::Error::other("a message is longer than 64 MiB")),
            _ if line.trim_ascii_start().starts_with(b"{") => {
                return Ok(Some((repair_json_line(&line), (stdout, last_words))));
            }
            // Banners and stray logging are common, and no reason to give up.
            _ => last_words.add(&line),
        }
    }
}

/// The end of what the agent wrote beside the protocol, which usually explains its death.
#[derive(Clone, Default)]
struct LastWords(Arc<Mutex<Vec<u8>>>);

impl LastWords {
    fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(LAST_WORDS_BYTES);
        kept.drain(..excess);
    }

    async fn drain(self, mut stderr: ChildStderr) {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
            self.add(&buffer[..length]);
        }
    }
}

pub(crate) struct Session {
    pub id: SessionId,
    is_reopened: bool,
    options: Vec<SessionConfigOption>,
}

impl Session {
    /// Gives the cause if the agent will not use the model. It completes "the agent …".
    pub async fn choose_model(
        &self,
        agent: &ConnectionTo<Agent>,
        model: &str,
    ) -> Result<Option<String>, Error> {
        let is_for_model =
            |option: &&SessionConfigOption| option.category == Some(SessionConfigOptionCategory::Model);
        let chosen = match self.options.iter().find(is_for_model) {
            Some(option) => {
                let request = SetSessionConfigOptionRequest::new(self.id.clone(), option.id.clone(), model);
                agent.send_request(request).block_task().await.map(drop)
            }
            // The older way, which gemini has.
            None => {
                let request = UntypedMessage::new(
                    "session/set_model",
                    json!({"sessionId": self.id, "modelId": model}),
                )?;
                agent.send_request(request).block_task().await.map(drop)
            }
        };
        match chosen {
            Ok(()) => Ok(None),
            Err(error) if is_incoming_transport_closed(&error) => Err(error),
            Err(error) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                Ok(Some("offers no choice of model; leave out --model, and set it in the agent".into()))
            }
            Err(error) => Ok(Some(format!("refuses the model {model}: {}", describe(&error)))),
        }
    }
}

pub(crate) async fn open(
    agent: &ConnectionTo<Agent>,
    setup: &Setup<'_>,
    workdir: &Path,
) -> Result<Session, Error> {
    let us = Implementation::new("basis-tasks", env!("CARGO_PKG_VERSION"));
    // Without this, claude and codex send their warnings as the model's words.
    let notices = ClientSessionCapabilities::new().notices(NoticeCapabilities::new());
    let hello = InitializeRequest::new(ProtocolVersion::V1)
        .client_info(us)
        .client_capabilities(ClientCapabilities::new().session(notices));
    let hello = agent.send_request(hello).block_task().await?;
    let open = || open_session(agent, setup, &hello.agent_capabilities, workdir);
    let is_offered = |method: &&str| hello.auth_methods.iter().any(|it| it.id().to_string() == *method);
    // Only when the agent has no login, since a key would replace it.
    match (open().await, setup.key_method().filter(is_offered)) {
        (Err(error), Some(method)) if error.code == ErrorCode::AUTH_REQUIRED => {
            authenticate(agent, method).await?;
            open().await
        }
        (opened, _) => opened,
    }
}

pub(crate) async fn authenticate(agent: &ConnectionTo<Agent>, method: &'static str) -> Result<(), Error> {
    agent.send_request(AuthenticateRequest::new(method)).block_task().await.map(drop)
}

async fn open_session(
    agent: &ConnectionTo<Agent>,
    setup: &Setup<'_>,
    able: &AgentCapabilities,
    workdir: &Path,
) -> Result<Session, Error> {
    let (outside_prompt, meta) = (setup.outside_prompt, setup.session_meta());
    if let Some(id) = outside_prompt.session.clone().map(SessionId::new) {
        // Only loading replays the history, which tells whether a message was heard.
        let wants_history = able.load_session && outside_prompt.prompt.maybe_unheard.is_some();
        let reopened = if able.session_capabilities.resume.is_some() && !wants_history {
            let request = ResumeSessionRequest::new(id.clone(), workdir).meta(meta.clone());
            agent.send_request(request).block_task().await.map(|it| it.config_options)
        } else if able.load_session {
            let request = LoadSessionRequest::new(id.clone(), workdir).meta(meta.clone());
            agent.send_request(request).block_task().await.map(|it| it.config_options)
        } else {
            Err(Error::method_not_found())
        };
        match reopened {
            Ok(options) => {
                return Ok(Session { id, is_reopened: true, options: options.unwrap_or_default() });
            }
            Err(error) if error.code == ErrorCode::AUTH_REQUIRED => return Err(error),
            // It has forgotten the conversation, or never keeps one. Our log has it.
            Err(_) => {}
        }
    }
    let new = agent.send_request(NewSessionRequest::new(workdir).meta(meta)).block_task().await?;
    Ok(Session { id: new.session_id, is_reopened: false, options: new.config_options.unwrap_or_default() })
}

/// Whether a replayed history ends in the message that the agent may have missed.
#[derive(Default)]
pub(crate) struct Replay {
    /// What the user said after the agent's last words.
    unanswered: String,
    /// How often the history has the message.
    copies: usize,
    is_last_message: bool,
}

impl Replay {
    pub fn receive(&mut self, update: &SessionUpdate, wording: &Wording) {
        match update {
            SessionUpdate::UserMessageChunk(chunk) => {
                let text = text_of(&chunk.content);
                let is_message = wording.maybe_unheard.as_deref().map(str::trim) == Some(text.trim());
                self.copies += usize::from(is_message);
                self.is_last_message = is_message || self.is_last_message && text == wording.reopened;
                self.unanswered += &text;
            }
            SessionUpdate::AgentMessageChunk(_) | SessionUpdate::ToolCall(_) => self.unanswered.clear(),
            _ => {}
        }
    }

    pub fn choose<'a>(&self, session: &Session, wording: &'a Wording) -> &'a str {
        // claude replays its own error as an answer, so only the count tells this message from an earlier one.
        let is_new_copy = self.is_last_message && self.copies > wording.earlier_copies;
        match &wording.maybe_unheard {
            _ if !session.is_reopened => &wording.fresh,
            Some(message) if !is_new_copy && !self.unanswered.contains(message.trim()) => message,
            _ => &wording.reopened,
        }
    }
}
