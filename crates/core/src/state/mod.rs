//! What a log adds up to. Snapshots cache it; it is no part of the stored format.

mod conversation;
mod kind;
mod lifecycle;
mod queue;

pub use conversation::*;
pub use kind::*;
pub use lifecycle::*;
pub use queue::*;
use serde::{Deserialize, Serialize};

use crate::{
    Created, Level, Limits, ModelContext, ModelSpec, Seq, Settings, Sources, Spent, TaskId, Timestamp,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Of the last record.
    pub seq: Seq,
    pub time: Timestamp,
    pub task: Identity,
    pub settings: Settings,
    pub model_context: ModelContext,
    pub lifecycle: Lifecycle,
    pub conversation: Conversation,
    pub protection: crate::protect::Protection,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub format: u32,
    /// The last record that is exempt from [`check`](crate::check).
    pub unchecked_until: Seq,
    pub id: TaskId,
    pub name: Option<String>,
    pub title: String,
    pub parent: Option<TaskId>,
    pub lineage: crate::children::Lineage,
    pub created: Timestamp,
    pub sources: Sources,
}

impl State {
    /// The state after the first record.
    pub fn new(created: Created, time: Timestamp) -> Self {
        let Created {
            format,
            unchecked_until,
            id,
            name,
            title,
            parent,
            lineage,
            settings,
            model_context,
            sources,
        } = created;
        // The writers of format 1 checked nothing, and their logs must still load.
        let unchecked_until = if format == 1 { Seq::MAX } else { unchecked_until };
        let task =
            Identity { format, unchecked_until, id, name, title, parent, lineage, created: time, sources };
        let conversation = Conversation { kind: TaskKind::of(&settings.agent), ..Conversation::default() };
        let mut lifecycle = Lifecycle::default();
        // A workflow counts a step's task as working before it makes it, so that needs no update.
        lifecycle.children.last_sent = task.lineage.step.is_some().then(crate::children::Condition::default);
        Self {
            seq: 1,
            time,
            task,
            settings,
            model_context,
            lifecycle,
            conversation,
            protection: Default::default(),
        }
    }

    /// Stopped by a person, for one, or for good.
    pub fn is_halted(&self) -> bool {
        self.lifecycle.paused || self.lifecycle.block.is_some() || self.lifecycle.cancelled
    }

    /// Whether a message still lacks its outcome.
    pub fn has_work(&self) -> bool {
        self.conversation.turn.is_some() || !self.lifecycle.queue.is_empty()
    }

    /// Whether working time passes.
    pub fn is_working(&self) -> bool {
        self.lifecycle.run.as_ref().is_some_and(|run| run.is_open)
            && self.conversation.turn.is_some()
            && self.lifecycle.block.is_none()
            && (!self.lifecycle.paused || self.lifecycle.command.is_some())
    }

    /// Whether a crash left the open turn, if no agent lives.
    pub fn was_left_by_crash(&self) -> bool {
        self.lifecycle.crashed || self.lifecycle.run.as_ref().is_some_and(|run| run.is_open)
    }

    pub fn is_at_turn_cap(&self) -> bool {
        self.conversation.turn.as_ref().is_some_and(|turn| turn.replies >= self.settings.max_turn_replies)
    }

    /// The model to ask now.
    pub fn model(&self) -> Option<&ModelSpec> {
        self.settings.models.get(self.conversation.attempt.model).or(self.settings.models.first())
    }

    /// Those of the model to ask now.
    pub fn limits(&self) -> Limits {
        let settings = &self.settings;
        let known =
            self.model().and_then(|model| settings.limits.get(&model.model)).copied().unwrap_or_default();
        Limits {
            context_window: settings.context_window.or(known.context_window),
            // A fallback may not be able to give as much as the user asks of the first model.
            max_output_tokens: settings.max_output_tokens.into_iter().chain(known.max_output_tokens).min(),
        }
    }

    /// What counts against the budgets.
    pub fn spent(&self) -> Spent {
        if self.settings.listener {
            self.conversation.attempt.spent
        } else {
            self.lifecycle.spent + self.lifecycle.descendants_spent
        }
    }

    /// The checks that the level calls for.
    pub fn answer_checks(&self) -> &[String] {
        if self.settings.validate >= Level::Strict { &self.settings.checks } else { &[] }
    }

    pub fn call_checks(&self, tool: &str) -> impl Iterator<Item = &String> {
        self.settings
            .check_after
            .iter()
            .filter(move |check| check.tools.has(tool))
            .map(|check| &check.command)
    }
}
