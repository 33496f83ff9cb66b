//! The conversation and the open turn: the part of the state that a fork copies and a rewind undoes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    CallId, Digest, Entry, Fault, FaultClass, Guard, MessageId, Outcome, PlanStep, Seq, Spent, Subject,
    Timestamp, ToolCall, UserMessage, Verdict,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub kind: crate::TaskKind,
    pub entries: Vec<Arc<Entry>>,
    /// Whether the first entry is the prompt, which compaction keeps.
    pub starts_with_prompt: bool,
    /// When its first turn began.
    pub began: Option<Timestamp>,
    pub seen_files: crate::SeenFiles,
    /// The size of the conversation as the provider last counted it: tokens, for so many entries.
    pub counted: (u64, usize),
    pub turn: Option<Turn>,
    pub attempt: Attempt,
    /// How the last turn ended.
    pub last: Option<(MessageId, Outcome)>,
    pub answer: Option<Arc<str>>,
    pub validation: Option<Verdict>,
    /// The checks that the latest turn's answer has passed.
    pub passed_checks: Option<PassedChecks>,
    pub plan: Vec<PlanStep>,
    pub values: BTreeMap<String, Value>,
    pub worktree: crate::FilesAtCheckpoint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PassedChecks {
    pub commands: Vec<String>,
    /// The worktree's files as the checks left them.
    pub files: Option<crate::SnapshotId>,
}

/// The work on one message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub message: Arc<UserMessage>,
    /// Messages that joined it, and share its outcome.
    pub steered: Vec<Arc<UserMessage>>,
    /// Where its message stands in the conversation.
    pub start: usize,
    /// A model reply is committed.
    pub has_acted: bool,
    pub phase: Phase,
    /// Replies since the turn began, or since a person let it past the cap.
    pub replies: u64,
    pub escalation: Escalation,
    /// What is to happen once the command has been stopped.
    pub pending_end: Option<PendingEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PendingEnd {
    End(Outcome),
    Restart,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// A model is to be asked.
    Asking,
    /// An outside agent is to be prompted, or is at work.
    Prompting,
    Calling(Calls),
    Validating(Candidate),
    /// A workflow starts and collects its steps.
    Stepping,
}

/// The calls of one reply, which run in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    pub reply: Seq,
    /// The one under way.
    pub index: usize,
    pub stage: Stage,
    pub list: Vec<ToolCall>,
}

/// How far the call under way has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Fresh,
    Approved,
    /// A file change whose hashes are logged.
    Prepared(Guard),
    /// An added tool is being called by this agent.
    Started,
    /// An added tool was being called, and nobody waits for it now.
    Orphaned,
    /// The shell agent's command gave no outcome.
    Lost(Loss),
    /// A call of `wait` waits, at most until this time.
    Waiting(Timestamp),
    /// A call of `wait` is to give what there is.
    WaitOver,
    /// It has its result, and its checks are running.
    Checking(Checking),
    /// It has its result, and waits for a person.
    Held,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub cause: String,
    /// A person had it stopped, and so knows that it did not finish.
    pub was_stopped: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checking {
    /// How many checks have ended.
    pub ended: usize,
    pub issues: Vec<String>,
    /// One of them names a program that the shell did not find.
    pub lacks_program: bool,
}

/// An answer that has not been given yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub text: Arc<str>,
    pub flaw: Option<Flaw>,
    pub checking: Checking,
    /// For the reviewer.
    pub changes: Option<String>,
    pub has_passed: bool,
}

/// What the reply's own end showed to be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flaw {
    CutText,
    CutCall,
    /// The end of the context seems to have cut it off.
    ContextFull,
    /// It ended for an unknown reason.
    BrokenOff,
}

/// The position among the remedies for failed validations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Escalation {
    /// A failure that has had no remedy yet.
    pub failure: Option<(Subject, Verdict)>,
    pub level: usize,
    /// Checks of calls escalate apart, and start again after a pass.
    pub call_level: usize,
    /// Empty or cut replies in a row. They are counted apart too, and start again after a sound reply.
    pub flawed_replies: usize,
    /// A person has let the turn go on, so the next failure is retried.
    pub is_overridden: bool,
    /// The last failed call with its result, and how often in a row it has been so.
    pub repeats: Option<(Digest, u32)>,
}

/// What the work on the current message has met. It outlasts the message's return to the queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub began: Option<Timestamp>,
    pub spent: Spent,
    /// An index into the settings' models.
    pub model: usize,
    pub request: Request,
    pub outage: Option<Outage>,
    pub uncompacted: Option<Uncompacted>,
    /// When the first of the usage limits that outside agents have met resets.
    pub earliest_reset: Option<Timestamp>,
}

/// What undoes the compactions since the model's last reply. They may have been in vain: the message may
/// never fit, or the fault may have been no overflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uncompacted {
    pub entries: Vec<Arc<Entry>>,
    pub turn_start: usize,
    /// What the first of them left, to tell whether the conversation has changed since.
    pub compacted: Vec<Arc<Entry>>,
}

/// The first model is down, and a fallback stands in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    /// By fallbacks, since the first model was last tried.
    pub replies: u32,
    /// How often it has been tried again in vain.
    pub returns: u32,
    /// The end of the wait that it asked for.
    pub not_before: Timestamp,
}

/// The tries at one model request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// A fault that nothing has been decided about.
    pub fault: Option<Fault>,
    pub retry: Option<Retry>,
    /// With the current model.
    pub failures: u32,
    pub all_failures: u32,
    /// When the current model first failed.
    pub failing_since: Option<Timestamp>,
    /// With the current model.
    pub timeouts: u32,
    /// Faults that [may persist](Fault::may_persist), with the current model.
    pub persisting: u32,
    /// The models that it has been moved from, as indexes into the settings' models.
    pub tried: BTreeSet<usize>,
    /// Those of them that will not answer it, and why.
    pub unusable: Vec<(usize, Fault)>,
    pub has_dropped_reasoning: bool,
    /// An outside agent ran a guarded call unasked. A person must hear of it, so no fallback takes over.
    pub has_broken_rule: bool,
    pub overflows: u32,
    pub must_compact: bool,
    pub has_compacted: bool,
    pub trial: OverflowTrial,
}

/// The test of whether an unexplained bad request is an overflow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OverflowTrial {
    #[default]
    NotMade,
    Summarising,
    Compacted,
    Over,
}

impl Request {
    /// Each is twice as long as the one before.
    pub(crate) const MAX_TIMEOUTS: u32 = 4;
    const MAX_PERSISTING: u32 = 6;

    pub(crate) fn takes_for_overflow(&self, fault: &Fault) -> bool {
        fault.class == FaultClass::Overflow
            || fault.may_be_overflow && self.trial == OverflowTrial::Summarising
    }

    /// Whether the model that gave `fault` may answer the same request later.
    pub(crate) fn is_outage(&self, fault: &Fault) -> bool {
        match fault.class {
            FaultClass::Transient if fault.may_persist => self.persisting < Self::MAX_PERSISTING,
            FaultClass::Unreachable | FaultClass::Transient => true,
            FaultClass::Timeout => self.timeouts < Self::MAX_TIMEOUTS,
            _ => false,
        }
    }

    /// Whether nothing has gone wrong with it yet.
    pub(crate) fn is_fresh(&self) -> bool {
        self.all_failures == 0 && self.overflows == 0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub at: Timestamp,
    pub cause: String,
}

impl Turn {
    /// Whether it is for a model or an outside agent to speak next.
    pub(crate) fn awaits_reply(&self) -> bool {
        matches!(self.phase, Phase::Asking | Phase::Prompting)
    }

    pub fn calls(&self) -> Option<&Calls> {
        match &self.phase {
            Phase::Calling(calls) => Some(calls),
            _ => None,
        }
    }

    /// Its own message, then those that joined it.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Arc<UserMessage>> {
        std::iter::once(&self.message).chain(&self.steered)
    }
}

impl Calls {
    pub fn id(&self) -> CallId {
        CallId { reply: self.reply, index: self.index }
    }

    pub fn current(&self) -> Option<&ToolCall> {
        self.list.get(self.index)
    }

    pub fn has_result(&self) -> bool {
        matches!(self.stage, Stage::Checking(_) | Stage::Held)
    }

    /// The calls that have no result yet.
    pub fn open(&self) -> impl Iterator<Item = (CallId, &ToolCall)> {
        let first = self.index + usize::from(self.has_result());
        self.list
            .iter()
            .enumerate()
            .skip(first)
            .map(|(index, call)| (CallId { reply: self.reply, index }, call))
    }
}

impl Conversation {
    pub fn calls(&self) -> Option<&Calls> {
        self.turn.as_ref()?.calls()
    }

    /// The text of the latest call's result, if nothing has come after it.
    pub fn last_result(&self) -> Option<&str> {
        match &**self.entries.last()? {
            Entry::ToolResult { text, .. } => Some(text),
            _ => None,
        }
    }
}
