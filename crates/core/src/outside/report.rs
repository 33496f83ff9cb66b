//! What an outside agent is asked for one prompt, and what is heard back.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{PlanStep, Settings, Span, Stop, Timestamp, Usage, is_default};

/// A program that speaks the Agent Client Protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutsideAgent {
    pub name: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Without one, the agent's own setting holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// The folders that it may write in a sandbox, beside those of its preset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Vec<PathBuf>,
}

/// One prompt for an outside agent, with all that its bridge needs to work while no agent of ours runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutsidePrompt {
    pub agent: OutsideAgent,
    /// The agent's own name for the conversation so far.
    pub session: Option<String>,
    pub prompt: Wording,
    /// The rules for calls that wait for a person.
    pub ask_before: Vec<String>,
    /// The rules for calls that are refused.
    pub deny: Vec<String>,
    /// The exceptions to the bare tool names in `ask_before`.
    #[serde(default)]
    pub allow: Vec<String>,
    /// The silence after which the agent counts as lost, while none of its calls runs.
    pub silence: Span,
    /// The same, while a call runs.
    pub silence_in_call: Span,
    /// The settings that the agent's sandbox follows from, if it has one.
    pub sandbox: Option<Settings>,
}

/// What to say depends on what the agent remembers, which shows only once it has started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wording {
    /// For the reopened conversation.
    pub reopened: String,
    /// A message that the agent may have missed. It replaces `reopened`, unless the history ends in it.
    pub maybe_unheard: Option<String>,
    /// How often, at most, the conversation had the same text before that message.
    #[serde(default)]
    pub earlier_copies: usize,
    /// For a new conversation: it retells what came before.
    pub fresh: String,
}

/// One thing that a bridge saw. Calls are numbered from 0 within a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// The prompt is about to go into this conversation.
    Opened {
        session: String,
    },
    Said(String),
    Called(OutsideCall),
    /// The call waits for a person.
    Asked(OutsideCall),
    /// A call that waited is about to be let run.
    Allowed {
        call: u32,
    },
    Returned {
        call: u32,
        outcome: CallEnd,
        text: String,
    },
    Planned(Vec<PlanStep>),
    Used(Reading),
    Ended(PromptEnd),
}

/// One figure of what the agent has spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Reading {
    /// The least that one request took.
    Estimate { estimated_tokens: u64 },
    /// The US dollars that the agent's whole conversation has cost so far.
    Cost { total_cost: f64 },
    /// The tokens of the whole prompt, which include those that were estimated.
    Prompt(Usage),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutsideCall {
    pub number: u32,
    /// The agent's own id.
    pub id: String,
    /// The built-in tool that does the same, or else the agent's own name for it.
    pub tool: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub title: String,
    pub args: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallEnd {
    Done,
    Failed,
    /// It asked for permission and did not get it, so it never ran.
    NotRun,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptEnd {
    /// The agent ended its turn.
    Answered(Stop),
    /// We asked it to stop.
    Interrupted,
    /// It died, fell silent or reported an error. Another try may work.
    Lost(String),
    /// It is not installed, or wants a login.
    NeedsPerson(String),
    /// It ran a call that the task's rules guard, without asking.
    BrokeRule(String),
    /// It has reached a usage limit, and told when that resets.
    Limited { cause: String, resets_at: Timestamp },
}

impl std::fmt::Display for OutsideAgent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.model {
            Some(model) => write!(f, "{} ({model})", self.name),
            None => f.write_str(&self.name),
        }
    }
}

impl OutsideCall {
    /// Some agents give only a title, and a person must see what they approve.
    pub fn shown_arguments(&self) -> Value {
        match &self.args {
            Value::Object(args) if !args.is_empty() => self.args.clone(),
            _ => serde_json::json!({"title": self.title}),
        }
    }
}
