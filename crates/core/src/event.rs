//! Everything that can happen to a task. These types are the stored format.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    BootId, CallId, Digest, Fault, Finished, Guard, MessageId, ModelContext, Receipt, Remedy, Reply, Resume,
    Seq, Settings, Sources, Span, Subject, TaskId, Timestamp, Trace, Usage, UserMessage, Verdict, is_default,
    recovery::Recovery,
};

/// The version of the stored format that this release writes.
pub const FORMAT: u32 = 2;

/// One line of a log, without its checksum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: Seq,
    pub time: Timestamp,
    /// The mail that this record takes in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub receipt: Option<Receipt>,
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    /// The records that begin a log.
    pub fn first(events: impl IntoIterator<Item = Event>, time: Timestamp) -> Vec<Self> {
        (1..).zip(events).map(|(seq, event)| Self { seq, time, receipt: None, event }).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// Always the first record.
    Created(Box<Created>),
    /// The records from here on have this format. A release that reads only format 1 does not know this
    /// kind, so it refuses the log.
    Upgraded {
        format: u32,
    },

    // Agents.
    RunStarted(Process),
    /// The agent left in good order. Without this, it crashed.
    RunEnded {
        /// It left in a wait with nothing under way, so the next agent has nothing to recover.
        #[serde(default, skip_serializing_if = "is_default")]
        to_wait: bool,
    },
    /// The next holder of the lock found that the agent had died.
    RunLost,
    Recovered(Recovery),
    /// The open turn begins afresh, and the model is told `note`.
    Restarted {
        note: String,
    },
    /// From `repair`: fills the place of a damaged record, or tells the model of the loss with `note`.
    Lost {
        #[serde(default, skip_serializing_if = "is_default")]
        note: Option<String>,
    },
    /// Marks working time, so that a crash forgets little of it.
    Tick,
    /// The wall clock moved by something other than `elapsed_ms` since the last record.
    ClockJumped {
        elapsed_ms: Span,
    },

    // Messages.
    Received(Arc<UserMessage>),
    /// A keyed message came again.
    Repeated {
        id: MessageId,
    },
    Rejected {
        id: MessageId,
        reason: String,
    },
    /// A queued message leaves the queue unanswered.
    Withdrawn {
        id: MessageId,
        reason: String,
    },
    ReplyWritten {
        id: MessageId,
    },

    // Turns.
    TurnStarted {
        message: MessageId,
    },
    Steered {
        message: MessageId,
    },
    /// The turn is to end this way, once its command has been stopped.
    TurnAborted {
        outcome: Outcome,
    },
    TurnEnded {
        message: MessageId,
        outcome: Outcome,
        /// The turn leaves the conversation, since no model would take it.
        #[serde(default, skip_serializing_if = "is_default")]
        forget: bool,
    },

    // The model.
    Replied(Reply),
    ModelFailed(Fault),
    RetryPlanned {
        delay_ms: Span,
        cause: String,
    },
    /// `to` is an index into the settings' models.
    ModelSwitched {
        to: usize,
        cause: String,
    },
    ReasoningDropped,
    /// `summary` stands for the entries of the conversation in `span`.
    Compacted {
        span: Range<usize>,
        summary: String,
        usage: Usage,
    },
    /// Notes stand for the long tool outputs ahead of this entry of the conversation.
    OutputsCleared {
        before: usize,
    },
    /// `note` stands for each image in these entries of the conversation.
    ImagesDropped {
        span: Range<usize>,
        note: String,
    },

    // Calls and commands.
    /// The command's folder is named after this record's number.
    CommandStarted {
        purpose: Purpose,
    },
    /// What a later look at the folder showed.
    Inspected {
        folder: Seq,
        trace: Trace,
    },
    /// The agent stopped waiting. The command goes on under its keeper.
    CommandLeft {
        folder: Seq,
    },
    /// The command never began, or is to be run anew. With `block`, it could not begin.
    CommandDropped {
        folder: Seq,
        #[serde(default, skip_serializing_if = "is_default")]
        block: Option<Block>,
    },
    /// The end of a command that is no call.
    CommandEnded {
        folder: Seq,
        finished: Finished,
    },
    /// What rules judge for a call of a file tool that names `path`.
    PathsResolved {
        call: CallId,
        path: std::path::PathBuf,
        real: crate::rules::RealPaths,
    },
    ChangePrepared {
        call: CallId,
        guard: Guard,
    },
    /// A call of an added tool is about to be made.
    CallStarted {
        call: CallId,
    },
    CallEnded(CallResult),
    /// The shell agent's command gave no outcome.
    CallLost {
        call: CallId,
        text: String,
        #[serde(default, skip_serializing_if = "is_default")]
        end: Option<CommandEnd>,
    },
    ProcessesEnded,
    Background(crate::background::BackgroundEvent),

    // Other programs' agents and tools.
    Outside {
        outside: crate::OutsideEvent,
    },
    ToolsListed(Arc<crate::McpListing>),

    // Children and workflows.
    #[serde(rename = "family")]
    Children(crate::children::ChildrenEvent),
    Dependencies(crate::dependencies::DependencyEvent),
    /// The task is this workflow.
    Defined(Box<crate::workflow::Defined>),
    Step(crate::workflow::StepEvent),
    /// A workflow's steps have ended, and its answer is to be validated.
    Concluded {
        answer: Arc<str>,
    },

    // Validation.
    Validated {
        subject: Subject,
        verdict: Verdict,
        /// Of the reviewer's reply.
        #[serde(default, skip_serializing_if = "is_default")]
        usage: Option<Usage>,
    },
    Protect(crate::protect::ProtectEvent),
    /// The model is told `note`, and goes on.
    Remedied {
        remedy: Remedy,
        note: String,
    },

    History(crate::HistoryEvent),

    // People.
    Paused {
        now: bool,
    },
    Resumed(Resume),
    Blocked(Block),
    Cancelled,
    Approved {
        call: CallId,
        /// The same command or path is not asked about again.
        #[serde(default, skip_serializing_if = "is_default")]
        always: bool,
    },
    /// `note` is the call's result, or is added to the one it has.
    Denied {
        call: CallId,
        note: String,
        /// By `--ask-timeout`, and not by a person.
        #[serde(default, skip_serializing_if = "is_default")]
        expired: bool,
    },
    Answered {
        call: CallId,
        text: String,
    },
    /// A control that changed nothing.
    Refused {
        reason: String,
    },
}

impl Event {
    /// The message id that this event uses up, with the digest of its text.
    pub fn takes_id(&self) -> Option<(&MessageId, Digest)> {
        match self {
            Self::Received(message) => Some((&message.id, Digest::of(&*message.text))),
            Self::Rejected { id, .. } => Some((id, Digest::of(""))),
            _ => None,
        }
    }

    /// The record whose conversation this event brings back.
    pub fn returns_to(&self) -> Option<Seq> {
        match self {
            Self::History(crate::HistoryEvent::Rewound(rewind)) => Some(rewind.to.checkpoint),
            _ => None,
        }
    }

    pub fn blocked(on: BlockKind, reason: impl Into<String>) -> Self {
        Self::Blocked(Block::new(on, reason))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Created {
    pub format: u32,
    /// The records up to this one are exempt from [`check`](crate::check): a repair kept them although
    /// records that they depend on are lost, or a fork copied them from a log of format 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unchecked_until: Seq,
    pub id: TaskId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The start of the prompt, for lists.
    pub title: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lineage: crate::children::Lineage,
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "briefing")]
    pub model_context: ModelContext,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Sources,
}

impl Created {
    pub fn new(id: TaskId, prompt: &str, settings: Settings, model_context: ModelContext) -> Self {
        let first_line = prompt.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
        let title = first_line.chars().take(120).collect();
        let sources = Sources::default();
        Self {
            format: FORMAT,
            unchecked_until: 0,
            id,
            name: None,
            title,
            parent: None,
            lineage: Default::default(),
            settings,
            model_context,
            sources,
        }
    }
}

/// An agent's process. The pid is for display, and for signals only if the rest still matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// When it began, in the system's own units.
    pub start: u64,
    pub boot: BootId,
}

/// How a message ended: the answer, or the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    Answered(Arc<str>),
    Failed(Arc<str>),
    Withdrawn(Arc<str>),
    Rejected(Arc<str>),
}

impl Outcome {
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Answered(_))
    }

    pub fn text(&self) -> &Arc<str> {
        let (Self::Answered(text) | Self::Failed(text) | Self::Withdrawn(text) | Self::Rejected(text)) = self;
        text
    }
}

/// Why a task waits for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub on: BlockKind,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<Box<crate::children::BlockCause>>,
}

impl Block {
    pub fn new(on: BlockKind, reason: impl Into<String>) -> Self {
        Self { on, reason: reason.into(), by: None }
    }
}

/// What a blocked task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BlockKind {
    Approval,
    Question,
    Budget,
    Check,
    Crash,
    Storage,
    Error,
    /// A task that it comes after is not done, or their files conflict.
    Dependency,
}

/// What a command is run for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A model's call of `shell`.
    Call(CallId),
    /// The shell agent's message.
    Answer(CallId),
    /// This check, of an answer or of a call.
    Check(String),
    /// The bridge that takes one prompt through an outside agent.
    #[serde(rename = "errand")]
    Prompt,
    /// This command prepares a new worktree.
    Setup(String),
    /// Gathers the changes for a review.
    Changes,
    Notify,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallResult {
    pub call: CallId,
    /// What the model is told.
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_error: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub duration_ms: Span,
    /// Both streams, where `text` is standard output alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Option<String>,
    /// How a command ended, unless with exit status 0, which is most of a log. Format 1 does not have it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end: Option<CommandEnd>,
    /// The background command that the call has started, or whose result it gives.
    #[serde(default, skip_serializing_if = "is_default")]
    pub background: Option<Seq>,
    /// What a file tool read or changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<Box<crate::FileAccess>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attachments: Vec<crate::Attachment>,
}

/// What a text from [`Finished::describe`] says in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandEnd {
    pub exit: crate::Exit,
    /// The length of the output. The note on the exit follows it, in brackets.
    pub output_bytes: usize,
}

impl CommandEnd {
    /// The output, and the note on the exit.
    pub fn split<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let (output, note) = text.split_at_checked(self.output_bytes)?;
        Some((output, note.strip_prefix('[')?.strip_suffix(']')?))
    }
}

impl CallResult {
    pub fn new(call: CallId, result: Result<String, String>) -> Self {
        let is_error = result.is_err();
        let (Ok(text) | Err(text)) = result;
        Self {
            call,
            text,
            is_error,
            duration_ms: Span::ZERO,
            output: None,
            end: None,
            background: None,
            file: None,
            attachments: Vec::new(),
        }
    }
}
