//! The part of the state that going back in time never undoes.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Block, BootId, MessageId, Outcome, Purpose, Queue, Receipt, Seq, Spent, Timestamp, Trace, UserMessage,
    recovery::Recovered,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lifecycle {
    /// The latest start of an agent.
    pub run: Option<Run>,
    /// An agent died with the turn open, and no recovery or person has dealt with that.
    pub crashed: bool,
    /// The open turn is an earlier agent's, and this one has not taken it up.
    pub turn_is_inherited: bool,
    /// The latest [`Self::MAX_RECOVERIES`]; the log has all.
    pub recoveries: VecDeque<Recovered>,
    /// The last record that a crash loop would not have written.
    pub progress: Seq,

    pub paused: bool,
    /// What the task was doing when it was paused.
    pub paused_while: Option<String>,
    /// Read it through [`State::resumes_at`](crate::State::resumes_at).
    pub(crate) resumes_at: Option<Timestamp>,
    pub block: Option<Block>,
    pub cancelled: bool,
    pub approvals: crate::Approvals,

    pub queue: Queue,
    /// The latest [`Self::MAX_RECEIPTS`]. Staged mail is removed before more than that is taken.
    pub receipts: VecDeque<Receipt>,
    /// Reply files that the log does not mark as written.
    pub pending_replies: VecDeque<PendingReply>,

    /// The turn's command.
    pub command: Option<Command>,
    pub notifier: Option<Command>,
    /// Oldest first.
    pub background: Vec<crate::background::BackgroundCommand>,
    /// Reports for the notify command, oldest first, at most [`Self::MAX_NOTICES`].
    pub notices: VecDeque<Value>,
    /// A command has run, so processes of it may still live.
    pub may_have_processes: bool,
    pub idle_periods: crate::IdlePeriods,

    pub history: crate::History,
    pub dependencies: crate::dependencies::Dependencies,

    pub spent: Spent,
    /// The part of `spent` that a fork took over from its origin.
    pub inherited_spent: Spent,
    /// By its descendants, as far as it knows.
    pub descendants_spent: Spent,
    pub children: crate::children::Children,
    pub step_tasks: crate::workflow::StepTasks,
    /// How many times a workflow has ended, which numbers its reply files.
    pub workflow_outcomes: u32,
    /// Commands dropped without a result since the last progress.
    pub dropped_commands: u32,
    pub has_reached_server: bool,
    /// Counts replacements of the saved environment.
    pub env_edition: u32,

    pub outside_session: Option<crate::OutsideSession>,
    pub mcp: crate::Mcp,
}

impl Lifecycle {
    pub const MAX_RECOVERIES: usize = 1000;
    pub const MAX_RECEIPTS: usize = 512;
    pub const MAX_NOTICES: usize = 16;

    pub fn boot(&self) -> BootId {
        self.run.as_ref().map(|run| run.process.boot.clone()).unwrap_or_default()
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.command.iter().chain(&self.notifier)
    }

    /// The folders of the commands that the log has not ended.
    pub fn open_folders(&self) -> Vec<Seq> {
        let background = self.background.iter().filter(|command| command.finished.is_none());
        self.commands()
            .map(|command| command.folder)
            .chain(background.map(|command| command.folder))
            .collect()
    }

    /// The slot that holds the command in `folder`.
    pub(crate) fn slot(&mut self, folder: Seq) -> Option<&mut Option<Command>> {
        let holds = |slot: &&mut Option<Command>| slot.as_ref().is_some_and(|held| held.folder == folder);
        [&mut self.command, &mut self.notifier].into_iter().find(holds)
    }
}

/// One start of an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The record that began it.
    pub id: Seq,
    pub parent_id: Option<Seq>,
    /// How many runs came before.
    pub resume_count: u64,
    pub process: crate::Process,
    pub is_open: bool,
    /// It has ended in a wait, with nothing under way.
    pub left_to_wait: bool,
}

/// A command that the log has started and not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub folder: Seq,
    pub purpose: Purpose,
    pub boot: BootId,
    pub started: Timestamp,
    pub ownership: Ownership,
    /// It is to be stopped.
    pub is_stop_requested: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ownership {
    /// This agent has just logged it, so it knows that it has not begun.
    Ours,
    /// Only its folder can tell what became of it.
    Inherited,
    Found(Trace),
}

/// A reply file to write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingReply {
    pub id: MessageId,
    pub outcome: Outcome,
    pub earlier_replies: u32,
}

impl PendingReply {
    pub fn to(message: &UserMessage, outcome: Outcome) -> Self {
        Self { id: message.id.clone(), outcome, earlier_replies: message.earlier_replies }
    }

    pub fn file_name(&self) -> String {
        let extension = if self.outcome.is_answer() { "md" } else { "error" };
        match self.earlier_replies {
            0 => format!("{}.{extension}", self.id),
            earlier => format!("{}.{}.{extension}", self.id, earlier.saturating_add(1)),
        }
    }

    pub fn content(&self) -> &str {
        self.outcome.text()
    }
}
