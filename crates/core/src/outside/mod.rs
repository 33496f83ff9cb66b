//! Turns that another agent takes for us.
//!
//! Each prompt is a command whose keeper holds a bridge to the agent. The log takes the
//! bridge's reports one at a time, and their count is where a successor reads on.

pub(crate) mod apply;
pub(crate) mod next;
mod report;
pub(crate) mod spending;
mod state;
mod wording;

pub use report::*;
use serde::{Deserialize, Serialize};
pub use state::*;

use crate::{CallId, Job, Seq};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutsideEvent {
    /// From the bridge of the command in `folder`.
    #[serde(rename = "heard")]
    Reported { folder: Seq, report: Report },
    /// The next prompt tells the agent this about a turn that was cut short.
    #[serde(rename = "told")]
    GapExplained { note: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum OutsideEffect {
    /// Start a bridge: `job`, with the command and the prompt filled in. Answered by
    /// [`Event::Inspected`](crate::Event::Inspected) once it runs.
    Start { folder: Seq, job: Job, outside_prompt: Box<OutsidePrompt> },
    /// Pass on the signals, and answer with the bridge's next report. When there is no other, answer
    /// with [`Event::CommandEnded`](crate::Event::CommandEnded).
    Follow {
        folder: Seq,
        reports_taken: u64,
        signals: Signals,
        /// Whether to end all that the agent left running, once the bridge has gone.
        sweep: bool,
    },
}

/// What the task wants of a bridge that runs. Passing them on twice does no harm.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signals {
    pub decisions: Vec<(u32, PermissionDecision)>,
    pub stop: Option<Urgency>,
}

/// The answer to a request for permission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PermissionDecision {
    Allow,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Let the running calls end, and start no other.
    AfterCalls,
    Now,
}

impl OutsideEffect {
    pub(crate) fn needs_sync(&self) -> bool {
        !matches!(self, Self::Follow { signals, .. } if signals.decisions.is_empty())
    }
}

impl CallId {
    /// The call with this number in the prompt whose command has this folder.
    pub fn outside(folder: Seq, number: u32) -> Self {
        Self { reply: folder, index: number as usize }
    }
}
