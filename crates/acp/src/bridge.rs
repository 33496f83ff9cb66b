//! Takes one prompt through an agent.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::pin::pin;
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    CancelNotification, PermissionOption, PermissionOptionKind, PromptRequest, RequestPermissionOutcome,
    RequestPermissionRequest, RequestPermissionResponse, SelectedPermissionOutcome, SessionId,
    SessionNotification, SessionUpdate, StopReason,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, UntypedMessage, is_incoming_transport_closed, on_receive_notification,
    on_receive_request,
};
use basis_tasks_core::{OutsidePrompt, PermissionDecision, PromptEnd, Reading, Report, Span, Stop, Urgency};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::agent::Program;
use crate::agent::{self, Replay};
use crate::failure::{self, Failure, describe, without_stack_trace};
use crate::presets::Preset;
use crate::rules::{ResolvePaths, Rules};
use crate::setup::{Confine, Setup, why_rules_cannot_hold};
use crate::spool::Spool;
use crate::transcript::Transcript;
use crate::usage::Meter;

/// How often the spool is looked at for decisions and requests to stop.
const TICK: Duration = Duration::from_millis(100);
/// The least time to start in. An agent that `npx` must first fetch says nothing for long.
const STARTING: Span = Span::from_secs(60);
/// The time to confirm a cancel in.
const CANCELLING: Duration = Duration::from_secs(2);
/// The time for which a dead agent's pipe is still read.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
const QUEUED_MESSAGES: usize = 16;

/// Runs the prompt in the current directory, with `env` added to the agent's environment. All that
/// is written to the spool passes through `mask`.
///
/// How it went is the spool's last report. An error means that the spool cannot be written.
pub fn run(
    outside_prompt: &OutsidePrompt,
    env: &BTreeMap<OsString, OsString>,
    spool: &Spool,
    mask: &dyn Fn(&str) -> String,
    resolve: ResolvePaths<'_>,
    confine: Option<Confine<'_>>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let transcript = Transcript::new(Rules { outside_prompt, resolve }, spool.writer(mask)?);
        let (sender, messages) = mpsc::channel(QUEUED_MESSAGES);
        let setup = Setup::new(outside_prompt, env, confine);
        let mut bridge = Bridge {
            outside_prompt,
            setup: &setup,
            spool,
            transcript,
            messages,
            waiting: Vec::new(),
            replay: Replay::default(),
            meter: Meter::default(),
            session: None,
            last_heard: Instant::now(),
            cancelled_at: None,
        };
        let end = bridge.run(sender).await;
        bridge.finish(end)
    })
}

#[allow(clippy::large_enum_variant, reason = "both are large, and few are queued")]
enum Message {
    Update(SessionUpdate),
    Permission(RequestPermissionRequest, Responder<RequestPermissionResponse>),
}

struct Question {
    call: u32,
    options: Vec<PermissionOption>,
    responder: Responder<RequestPermissionResponse>,
}

/// Why a prompt got no response.
enum Halt {
    Stopped,
    Gone,
    Silent(Span),
    Refused(Error),
    /// The key that it had stored was refused, and it now has the environment's.
    KeyReplaced,
    /// It cannot work as it was asked to.
    Unfit(String),
    Io(io::Error),
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        if is_incoming_transport_closed(&error) { Self::Gone } else { Self::Refused(error) }
    }
}

struct Bridge<'a> {
    outside_prompt: &'a OutsidePrompt,
    setup: &'a Setup<'a>,
    spool: &'a Spool,
    transcript: Transcript<'a>,
    messages: mpsc::Receiver<Message>,
    waiting: Vec<Question>,
    replay: Replay,
    meter: Meter,
    /// Set once the prompt goes out. Updates before that are history.
    session: Option<SessionId>,
    last_heard: Instant,
    cancelled_at: Option<Instant>,
}

impl Bridge<'_> {
    async fn run(&mut self, sender: mpsc::Sender<Message>) -> PromptEnd {
        // Such a rule is refused at spawn, but a parent hands its own down.
        let agent = &self.outside_prompt.agent;
        if let Some(why) = why_rules_cannot_hold(agent).filter(|_| self.has_rules()) {
            return PromptEnd::NeedsPerson(format!(
                "--deny and --ask-before cannot be enforced for {}: {why}",
                agent.name
            ));
        }
        let (mut program, transport) = match self.setup.command(self.spool.folder()).and_then(Program::start)
        {
            Ok(started) => started,
            Err(error) => {
                let program = self.outside_prompt.agent.command.first().map_or("", String::as_str);
                return PromptEnd::NeedsPerson(format!("`{program}` cannot be started: {error}"));
            }
        };
        let updates = sender.clone();
        let mut result = Err(Halt::Gone);
        let connection = Client
            .v1()
            .on_receive_notification(
                async move |notification: SessionNotification, _| {
                    let message = Message::Update(notification.update);
                    updates.send(message).await.map_err(|_| Error::internal_error())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    let message = Message::Permission(request, responder);
                    sender.send(message).await.map_err(|_| Error::internal_error())
                },
                on_receive_request!(),
            )
            // Some agents ask for files or terminals although we offer neither.
            .on_receive_request(
                async |_: UntypedMessage, responder: Responder, _| {
                    responder.respond_with_error(Error::method_not_found())
                },
                on_receive_request!(),
            )
            .connect_with(transport, async |agent: ConnectionTo<Agent>| {
                result = self.converse(&agent, &mut program).await;
                self.messages.close();
                Ok(())
            })
            .await;
        if let (Err(error), Err(Halt::Gone)) = (connection, &result) {
            result = Err(error.into());
        }
        let exit = program.leave().await;
        self.transcript.check_open_calls();
        self.end_of(result, exit, &program.last_words())
    }

    async fn converse(
        &mut self,
        agent: &ConnectionTo<Agent>,
        program: &mut Program,
    ) -> Result<StopReason, Halt> {
        let (outside_prompt, workdir) = (self.outside_prompt, std::env::current_dir()?);
        let session = self.attend(agent, program, agent::open(agent, self.setup, &workdir)).await?;
        if self.spool.stop_request().is_some() {
            return Err(Halt::Stopped);
        }
        if let Some(model) = &outside_prompt.agent.model {
            let refusal = self.attend(agent, program, session.choose_model(agent, model)).await?;
            refusal.map_or(Ok(()), |cause| Err(Halt::Unfit(cause)))?;
        }
        let text = self.replay.choose(&session, &outside_prompt.prompt);
        self.transcript.writer.report(Report::Opened { session: session.id.to_string() })?;
        self.transcript.writer.sync()?;
        self.session = Some(session.id.clone());
        let prompt = agent.send_request(PromptRequest::new(session.id, vec![text.to_owned().into()]));
        let response = match (self.attend(agent, program, prompt.block_task()).await, self.setup.key_method())
        {
            (Err(Halt::Refused(error)), Some(method))
                if wants_login(&error) && self.setup.has_stored_other_key() =>
            {
                self.attend(agent, program, agent::authenticate(agent, method)).await?;
                return Err(Halt::KeyReplaced);
            }
            (response, _) => response?,
        };
        if let Some(usage) = self.meter.total(&response, &outside_prompt.agent) {
            self.transcript.writer.report(Report::Used(Reading::Prompt(usage)))?;
        }
        Ok(response.stop_reason)
    }

    /// Serves the agent until `response` comes, and has handled all that came before it.
    async fn attend<T>(
        &mut self,
        agent: &ConnectionTo<Agent>,
        program: &mut Program,
        response: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Halt> {
        let mut response = pin!(response);
        let mut death = pin!(async {
            program.exited().await;
            sleep(LAST_OUTPUT).await;
        });
        let mut next_look = Instant::now() + TICK;
        self.last_heard = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = sleep_until(next_look) => {
                    self.look(agent)?;
                    next_look = Instant::now() + TICK;
                }
                Some(message) = self.messages.recv() => self.receive(agent, message)?,
                response = &mut response => {
                    while let Ok(message) = self.messages.try_recv() {
                        self.receive(agent, message)?;
                    }
                    return Ok(response?);
                }
                () = &mut death => return Err(Halt::Gone),
            }
        }
    }

    fn receive(&mut self, agent: &ConnectionTo<Agent>, message: Message) -> Result<(), Halt> {
        self.last_heard = Instant::now();
        match message {
            Message::Update(update) if self.session.is_none() => {
                self.replay.receive(&update, &self.outside_prompt.prompt)
            }
            Message::Update(update) => {
                let spent = self.meter.update(&update);
                self.transcript.update(update)?;
                spent.map_or(Ok(()), |reading| self.transcript.writer.report(Report::Used(reading)))?;
            }
            Message::Permission(_, responder) if self.session.is_none() => respond(responder, None),
            Message::Permission(request, responder) => {
                let (call, decision) = self.transcript.ask(request.tool_call, request.meta.as_ref())?;
                let question = Question { call, options: request.options, responder };
                match decision {
                    Some(PermissionDecision::Allow) if self.stop_request().is_none() => {
                        self.allow(question)?
                    }
                    Some(PermissionDecision::Reject) => {
                        self.reject(question, "The task's rules deny this tool.")?
                    }
                    _ => self.waiting.push(question),
                }
            }
        }
        if self.transcript.unasked.is_some() {
            self.cancel(agent)?;
        }
        Ok(())
    }

    fn look(&mut self, agent: &ConnectionTo<Agent>) -> Result<(), Halt> {
        let stop = self.stop_request();
        for question in std::mem::take(&mut self.waiting) {
            // Waiting for a person is not the agent's silence.
            self.last_heard = Instant::now();
            match self.spool.decision(question.call) {
                Some(PermissionDecision::Allow) if stop.is_none() => self.allow(question)?,
                Some(PermissionDecision::Reject) => self.reject(question, "A person denied this call.")?,
                _ => self.waiting.push(question),
            }
        }
        let is_in_call = self.transcript.has_running_call();
        if stop == Some(Urgency::Now) || (stop.is_some() && !is_in_call && !self.meter.expects_end_of_turn())
        {
            self.cancel(agent)?;
        }
        let limit = match self.session {
            None => self.outside_prompt.silence.max(STARTING),
            Some(_) if is_in_call => self.outside_prompt.silence_in_call,
            Some(_) => self.outside_prompt.silence,
        };
        match self.cancelled_at {
            Some(time) if time.elapsed() > CANCELLING => Err(Halt::Stopped),
            None if self.last_heard.elapsed() > limit.into() => Err(Halt::Silent(limit)),
            _ => Ok(()),
        }
    }

    fn has_rules(&self) -> bool {
        !self.outside_prompt.ask_before.is_empty() || !self.outside_prompt.deny.is_empty()
    }

    fn stop_request(&self) -> Option<Urgency> {
        self.cancelled_at.map(|_| Urgency::Now).or_else(|| self.spool.stop_request())
    }

    fn cancel(&mut self, agent: &ConnectionTo<Agent>) -> Result<(), Halt> {
        let session = self.session.clone().ok_or(Halt::Stopped)?;
        if self.cancelled_at.is_none() {
            self.cancelled_at = Some(Instant::now());
            self.transcript.is_cancelled = true;
            agent.send_notification(CancelNotification::new(session))?;
        }
        Ok(self.withdraw_questions()?)
    }

    fn withdraw_questions(&mut self) -> io::Result<()> {
        for question in std::mem::take(&mut self.waiting) {
            self.transcript.refuse(question.call, "The turn was interrupted before this call began.")?;
            respond(question.responder, None);
        }
        Ok(())
    }

    fn allow(&mut self, question: Question) -> io::Result<()> {
        let find = |kind| question.options.iter().find(|option| option.kind == kind);
        // A standing permission would let later calls pass a person unseen.
        let is_unguarded = !self.has_rules() && self.setup.preset != Some(Preset::Codex);
        let always = find(PermissionOptionKind::AllowAlways).filter(|_| is_unguarded);
        let Some(option) = find(PermissionOptionKind::AllowOnce).or(always) else {
            return self.reject(question, "The agent offered no way to allow this call alone.");
        };
        self.transcript.allow(question.call)?;
        respond(question.responder, Some(option));
        Ok(())
    }

    fn reject(&mut self, question: Question, why: &str) -> io::Result<()> {
        self.transcript.refuse(question.call, why)?;
        let option = question.options.iter().find(|option| option.kind == PermissionOptionKind::RejectOnce);
        respond(question.responder, option);
        Ok(())
    }

    fn end_of(&self, result: Result<StopReason, Halt>, exit: Option<String>, last_words: &str) -> PromptEnd {
        let name = &self.outside_prompt.agent.name;
        let lost = |what: String| match last_words {
            "" => PromptEnd::Lost(format!("{name} {what}")),
            _ => PromptEnd::Lost(format!("{name} {what}. Its last output: {last_words}")),
        };
        if let Some(tool) = &self.transcript.unasked {
            return PromptEnd::BrokeRule(format!(
                "{name} used {tool} without asking, so --ask-before and --deny cannot hold it back. \
                 Set {name} to ask for permission, or confine it with --sandbox"
            ));
        }
        match result {
            Ok(StopReason::EndTurn) if self.cancelled_at.is_none() => self.end_of_turn(),
            _ if self.cancelled_at.is_some() => PromptEnd::Interrupted,
            Err(Halt::Stopped) => PromptEnd::Interrupted,
            Ok(StopReason::MaxTokens | StopReason::MaxTurnRequests) => PromptEnd::Answered(Stop::Length),
            Ok(StopReason::Refusal) => PromptEnd::Answered(Stop::Refused),
            Ok(_) => lost("broke off its turn unasked".into()),
            Err(Halt::Gone) => lost(format!(
                "left without ending its turn ({})",
                exit.as_deref().unwrap_or("closed its output")
            )),
            Err(Halt::Silent(limit)) => lost(format!("was silent for {limit} without ending its turn")),
            Err(Halt::Refused(error)) if wants_login(&error) => PromptEnd::NeedsPerson(format!(
                "{name} wants a login: {}. Run it once by hand to log in, or set its key",
                describe(&error)
            )),
            Err(Halt::Refused(error)) if error == Error::internal_error() => {
                lost("had an internal error".into())
            }
            // The protocol gave the cause, so what else the agent printed would only bury it.
            Err(Halt::Refused(error)) => self.failed(&describe(&error)),
            Err(Halt::KeyReplaced) => PromptEnd::Lost(format!(
                "the key that {name} had stored was refused, so it got the environment's"
            )),
            Err(Halt::Unfit(cause)) => PromptEnd::NeedsPerson(format!("{name} {cause}")),
            Err(Halt::Io(error)) => lost(format!("was stopped: {error}")),
        }
    }

    fn failed(&self, error: &str) -> PromptEnd {
        let cause = format!("{} reported an error: {error}", self.outside_prompt.agent.name);
        match self.meter.reset_time(error) {
            Some(resets_at) => PromptEnd::Limited { cause, resets_at },
            None => PromptEnd::Lost(cause),
        }
    }

    /// codex, gemini and goose end a turn that failed as they do one that succeeded.
    fn end_of_turn(&self) -> PromptEnd {
        let notice = self.transcript.last_chunk();
        let failed = |cause| self.failed(&without_stack_trace(cause));
        // A script may wrap goose, and then it is no preset.
        let may_be_goose = matches!(self.setup.preset, None | Some(Preset::Goose));
        match self.transcript.failure {
            Some(Failure::SystemError) if notice.trim().is_empty() => failed("its turn failed"),
            Some(Failure::SystemError) => failed(notice),
            Some(Failure::CutStream) => failed("its model's reply broke off"),
            None if may_be_goose && failure::is_goose_failure(notice) => {
                failed(notice.lines().next().unwrap_or_default())
            }
            None if may_be_goose && failure::is_goose_turn_limit(notice) => PromptEnd::Answered(Stop::Length),
            None => PromptEnd::Answered(Stop::Finished),
        }
    }

    fn finish(mut self, end: PromptEnd) -> io::Result<()> {
        self.withdraw_questions()?;
        // Half a reply is no reply.
        if matches!(end, PromptEnd::Answered(_)) {
            self.transcript.finish_text()?;
        } else {
            self.transcript.finish_calls()?;
        }
        self.transcript.writer.report(Report::Ended(end))?;
        self.transcript.writer.sync()
    }
}

/// gemini passes on its model's HTTP status as the code.
fn wants_login(error: &Error) -> bool {
    error.code == ErrorCode::AUTH_REQUIRED || i32::from(error.code) == 401
}

fn respond(responder: Responder<RequestPermissionResponse>, option: Option<&PermissionOption>) {
    let outcome = option.map_or(RequestPermissionOutcome::Cancelled, |option| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
    });
    // This fails only if the agent is gone, which the prompt's response tells.
    let _ = responder.respond(RequestPermissionResponse::new(outcome));
}
