//! Exit codes, and the one place where an error becomes words.

use std::process::ExitCode;

use basis_tasks_runtime::{BadSetting, Error, ErrorKind};

use crate::render::{Tone, output};

/// In rising order of precedence, for a verb that takes several tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    NeedsPerson,
    Failed,
    TimedOut,
    Refused,
    /// The tool itself could not do it.
    Broken,
    Interrupted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Refused => 2,
            Self::NeedsPerson => 3,
            Self::TimedOut => 124,
            Self::Broken => 125,
            Self::Interrupted => 130,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.code().into()
    }
}

/// Bad usage or refused input that the command itself found.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

/// The error and its causes, each once: the message of a library error already includes its cause.
fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") },
    )
}

/// Exits after bad usage, or after `--help`. The first paragraph of clap's text is the cause.
pub fn for_usage(error: &clap::Error) -> ! {
    let text = error.render().to_string();
    let (cause, hint) = text.split_once("\n\n").unwrap_or((&text, ""));
    let cause = cause.trim_start_matches("error: ").lines().map(str::trim).collect::<Vec<_>>().join(" ");
    if error.use_stderr() && output::json_error(&cause, Some(hint.trim()).filter(|hint| !hint.is_empty())) {
        std::process::exit(error.exit_code());
    }
    error.exit()
}

/// Tells the user of an error, and gives its exit code.
pub fn report(error: &anyhow::Error) -> Exit {
    let known = error.downcast_ref::<Error>();
    output::error(Tone::Bad, "error:", &describe(error), known.and_then(Error::hint));
    let is_refused = known.is_some_and(|error| error.kind() == ErrorKind::Refused)
        || crate::verbs::fleet::is_refusal(error);
    if is_refused || error.is::<Refused>() || error.is::<BadSetting>() { Exit::Refused } else { Exit::Broken }
}
