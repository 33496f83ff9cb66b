//! Commands: what is asked for, and what is known afterwards.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Span, is_default};

/// The program that runs a command line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shell {
    /// `/bin/sh`: for our own commands, where there is no bash, and for tasks of the first release.
    #[default]
    Sh,
    /// The bash at this path, set up so that what is written for `sh` keeps its meaning.
    BashLikeSh(String),
    /// The shell at this path, as it is.
    Program(String),
}

impl Shell {
    pub fn program(&self) -> &str {
        match self {
            Self::Sh => "/bin/sh",
            Self::BashLikeSh(path) | Self::Program(path) => path,
        }
    }

    pub fn name(&self) -> &str {
        self.program().rsplit('/').next().unwrap_or_default()
    }

    /// A model that is told of bash writes for bash, and not for `sh`.
    pub(crate) fn for_model(&self) -> Self {
        match self {
            Self::BashLikeSh(path) => Self::Program(path.clone()),
            other => other.clone(),
        }
    }
}

/// A command for a keeper to run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub command: String,
    #[serde(default)]
    pub shell: Shell,
    pub workdir: PathBuf,
    pub timeout: Option<Span>,
    /// Standard input; without it, `/dev/null`.
    pub input: Option<String>,
    /// Whether standard output is wanted whole and apart, as an answer.
    pub wants_stdout: bool,
    /// Whether the keeper reports the start, and leaves the end to the folder.
    #[serde(default)]
    pub is_background: bool,
    /// Variables for this command alone.
    pub env: Vec<(String, String)>,
}

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
    /// Ended because the standard output that was wanted of it passed [`MAX_KEPT_BYTES`].
    TooMuchOutput,
    /// Ended on request: a pause, a cancel or a budget.
    Stopped,
    /// Provably never began, for a cause outside the command, such as a limit on processes.
    NotStarted(String),
    /// It exited with 0, but the standard output that was wanted of it is lost, for this cause.
    OutputLost(String),
    /// It began, and its keeper died without recording an end.
    Unknown,
}

impl Exit {
    /// A shell's exit status for a program that it cannot find.
    pub const NOT_FOUND: Self = Self::Code(127);
}

/// What a command left.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub exit: Exit,
    /// Both streams, from the start and the end, within [`MAX_RESULT_BYTES`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: String,
    /// The whole standard output, if it was wanted and is within [`MAX_KEPT_BYTES`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdout: Option<String>,
    pub duration_ms: Span,
}

impl Finished {
    /// A command that wrote `output` to standard output, and exited with `code`.
    pub fn exited(code: i32, output: impl Into<String>) -> Self {
        let output = output.into();
        Self { exit: Exit::Code(code), stdout: Some(output.clone()), output, duration_ms: Span::ZERO }
    }
}

/// The most that a model is given of one call, with room to spare for a line about the exit.
pub const MAX_RESULT_BYTES: usize = 32 * 1024 - 512;
/// The most that is kept of one command's output.
pub const MAX_KEPT_BYTES: usize = 16 << 20;

/// What a command's folder shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trace {
    /// An exit status is recorded.
    Exited,
    /// No status yet, and the keeper holds its lock.
    KeeperAlive,
    /// No keeper marked the command as started.
    Unmarked,
    /// Marked as started, with neither a status nor a keeper.
    Abandoned,
}
