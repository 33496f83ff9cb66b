//! What the reducer asks to have done.

use crate::{
    CallId, CallResult, Event, Exit, Fault, FaultClass, FileChange, Finished, Guard, Job, ModelRequest,
    PendingReply, Purpose, ReadFile, Reply, Seq, Stop, Subject, Timestamp, ToolCall, Verdict, text_of,
};

/// The next thing to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A decision that needs no I/O.
    Record(Event),
    /// Put this file in the outbox, then record [`Event::ReplyWritten`].
    WriteReply(PendingReply),
    Post(Box<crate::children::Dispatch>),
    Perform(Effect),
    WaitUntil(Timestamp),
    /// Nothing, until mail comes.
    Rest,
}

impl From<Event> for Step {
    fn from(event: Event) -> Self {
        Self::Record(event)
    }
}

impl From<Effect> for Step {
    fn from(effect: Effect) -> Self {
        Self::Perform(effect)
    }
}

/// Work for a handler, which answers each with one event.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Effect {
    /// Answered by [`Question::answered`].
    Ask {
        question: Question,
        request: ModelRequest,
    },
    /// Start the command and wait for it. Answered, like the next two, by [`Purpose::ended`].
    Run {
        folder: Seq,
        purpose: Purpose,
        job: Job,
    },
    /// Wait for a command that was started earlier, or collect what it left.
    Await {
        folder: Seq,
        purpose: Purpose,
    },
    Stop {
        folder: Seq,
        purpose: Purpose,
    },
    /// Answered by [`Event::Inspected`].
    Inspect {
        folder: Seq,
    },
    /// Answered by [`Event::CallEnded`].
    Read {
        call: CallId,
        file: ReadFile,
    },
    /// Answered by [`Event::PathsResolved`].
    ResolvePaths {
        call: CallId,
        path: std::path::PathBuf,
        folders: Vec<std::path::PathBuf>,
    },
    /// Answered by [`Event::ChangePrepared`], or by [`Event::CallEnded`] with an error.
    Prepare {
        call: CallId,
        change: FileChange,
    },
    /// Answered by [`Event::CallEnded`].
    Change {
        call: CallId,
        change: FileChange,
        guard: Guard,
    },
    /// Call a tool that is not built in. Answered by [`Event::CallEnded`].
    CallTool {
        call: CallId,
        tool: ToolCall,
    },
    /// Ask the MCP servers for their tools. Answered by [`Event::ToolsListed`].
    ListTools,
    Outside(crate::OutsideEffect),
    Children(crate::children::ChildrenEffect),
    Background(crate::background::BackgroundEffect),
    Files(crate::FilesEffect),
    /// Wait for the tasks that this one comes after. Answered by [`end_of_wait`](crate::dependencies::end_of_wait).
    AwaitTasks(Vec<crate::TaskId>),
    /// Read the protected files. Answered by [`scanned`](crate::protect::scanned).
    ScanProtected,
    /// End all that the task's commands started. Answered by [`Event::ProcessesEnded`].
    EndProcesses,
}

impl Effect {
    /// Whether the outside can see it, so that the log must be on disk first.
    pub fn needs_sync(&self) -> bool {
        if let Self::Outside(effect) = self {
            return effect.needs_sync();
        }
        !matches!(
            self,
            Self::Ask { .. }
                | Self::Await { .. }
                | Self::Inspect { .. }
                | Self::Read { .. }
                | Self::ResolvePaths { .. }
                | Self::Prepare { .. }
                | Self::ScanProtected
                | Self::Children(
                    crate::children::ChildrenEffect::Watch(_) | crate::children::ChildrenEffect::RefreshUsage
                )
                | Self::Files(crate::FilesEffect::Snapshot)
        )
    }
}

/// Why a model is asked.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Question {
    Work,
    /// For a summary of these entries.
    Summary(std::ops::Range<usize>),
    Review,
}

impl Question {
    pub fn answered(self, answer: Result<Reply, Fault>) -> Event {
        let reply = match answer {
            Ok(reply) => reply,
            Err(fault) => return Event::ModelFailed(fault),
        };
        match self {
            Self::Work => Event::Replied(reply),
            Self::Summary(span) => match text_of(&reply.parts) {
                summary if summary.trim().is_empty() || reply.stop != Stop::Finished => {
                    let fault = Fault::new(FaultClass::Overflow, "the model gave no whole summary");
                    Event::ModelFailed(Fault { usage: Some(reply.usage.into()), ..fault })
                }
                summary => Event::Compacted { span, summary, usage: reply.usage },
            },
            Self::Review => {
                let verdict = Verdict::from_review(&text_of(&reply.parts));
                Event::Validated { subject: Subject::Answer, verdict, usage: Some(reply.usage) }
            }
        }
    }
}

impl Purpose {
    pub fn wants_stdout(&self) -> bool {
        matches!(self, Self::Answer(_))
    }

    /// The event for the end of the command in `folder`.
    pub fn ended(&self, folder: Seq, finished: Finished) -> Event {
        let duration_ms = finished.duration_ms;
        let result = |call, result| CallResult { duration_ms, ..CallResult::new(call, result) };
        let described =
            |call, result_of_text| CallResult { end: Some(finished.end()), ..result(call, result_of_text) };
        match (self, &finished.exit) {
            // An outside agent has its own way to wait for a person, and a notice must not block its task.
            (_, Exit::NotStarted(cause)) if !matches!(self, Self::Prompt | Self::Notify) => {
                let reason = format!("the command could not be started: {cause}; fix that, then `resume`");
                Event::CommandDropped {
                    folder,
                    block: Some(crate::Block::new(crate::BlockKind::Error, reason)),
                }
            }
            (Self::Call(call), Exit::Code(0)) => Event::CallEnded(result(*call, Ok(finished.describe()))),
            (Self::Answer(call), Exit::Code(0)) => Event::CallEnded(match finished.stdout {
                Some(stdout) => {
                    let output = Some(finished.output).filter(|output| *output != stdout);
                    CallResult { output, ..result(*call, Ok(stdout)) }
                }
                None => {
                    result(*call, Err("the command wrote more than 16 MiB to standard output".to_owned()))
                }
            }),
            (Self::Answer(call), Exit::Unknown | Exit::Stopped | Exit::OutputLost(_)) => {
                Event::CallLost { call: *call, text: finished.describe(), end: Some(finished.end()) }
            }
            (Self::Call(call) | Self::Answer(call), _) => {
                Event::CallEnded(described(*call, Err(finished.describe())))
            }
            (Self::Prompt | Self::Setup(_), _) => Event::CommandEnded { folder, finished },
            // These only look or tell, and are of no use without an outcome, so they are run anew.
            (Self::Check(_) | Self::Changes | Self::Notify, Exit::Unknown | Exit::Stopped) => {
                Event::CommandDropped { folder, block: None }
            }
            (Self::Check(_) | Self::Changes | Self::Notify, _) => Event::CommandEnded { folder, finished },
        }
    }
}

impl Finished {
    /// The output and how the command ended, for a model or a person.
    pub fn describe(&self) -> String {
        let end = match &self.exit {
            Exit::Code(code) => format!("exit status {code}"),
            Exit::Signal(signal) => format!("killed by signal {signal}"),
            Exit::TimedOut => format!("timed out after {} and was ended", self.duration_ms),
            Exit::TooMuchOutput => "wrote more than 16 MiB to standard output and was ended".to_owned(),
            Exit::Stopped => {
                "stopped on request before it finished; it may have done part of its work".to_owned()
            }
            Exit::NotStarted(cause) => format!("could not be started: {cause}"),
            Exit::OutputLost(cause) => {
                format!("it ran to its end with exit status 0, but its standard output is lost: {cause}")
            }
            Exit::Unknown => format!("{OUTCOME_UNKNOWN} Any output above is all that was kept."),
        };
        format!("{}{}[{end}]", self.output, self.missing_newline())
    }

    pub fn end(&self) -> crate::CommandEnd {
        crate::CommandEnd {
            exit: self.exit.clone(),
            output_bytes: self.output.len() + self.missing_newline().len(),
        }
    }

    fn missing_newline(&self) -> &'static str {
        if self.output.is_empty() || self.output.ends_with('\n') { "" } else { "\n" }
    }
}

/// What the model is told of a call that was cut off.
pub const OUTCOME_UNKNOWN: &str = "outcome unknown: this call was interrupted, and may have done none, part or \
                                   all of its work. It was not run again. Check its effects before you repeat it.";
