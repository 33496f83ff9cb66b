//! What a workflow file says, as the log records it.

use std::{borrow::Borrow, collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Template};
use crate::is_default;

/// A workflow's inputs, which are its task's values.
pub type Inputs = BTreeMap<String, Value>;

/// The name of a step or a group. It also names the step's output file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct StepName(Arc<str>);

impl StepName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for StepName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
        if is_plain && (1..=100).contains(&name.len()) {
            Ok(Self(name.into()))
        } else {
            Err(format!("{name:?} cannot be a name: use up to 100 letters, digits, `_` and `-`"))
        }
    }
}

impl Borrow<str> for StepName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for StepName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A node of the graph: a command, a prompt or a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: StepName,
    #[serde(flatten)]
    pub work: Work,
    /// Those written under `needs`, then those that its prompt, `when` and `for_each` read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<StepName>,
    /// Those of `needs` whose answers and files its task gets, as with `--after`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Vec<StepName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<Condition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub for_each: Option<StepName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask_before: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask_after: bool,
    /// Shown to the person who is asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// Whether it starts afresh, unasked, when a crash leaves its outcome unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idempotent: bool,
    /// `spawn`'s flags for the step's task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: BTreeMap<String, Setting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Run(String),
    Prompt(Template),
    Group(Group),
}

/// Steps that are repeated together, a round at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub steps: Vec<StepName>,
    pub repeat: Setting,
    /// Ends the group after a round. The group fails if its rounds run out first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Condition>,
    /// Ends the group after a round. Running out of rounds is no failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_when: Option<Condition>,
}

/// More rounds than any real job takes; it stops a typo from looping for weeks.
pub const MAX_ROUNDS: u32 = 10_000;

impl Group {
    pub fn rounds(&self, inputs: &Inputs) -> Result<u32, String> {
        let text = self.repeat.value(inputs).map(as_text).unwrap_or_default();
        let rounds = text.trim().parse().ok().filter(|rounds| *rounds <= MAX_ROUNDS);
        rounds.ok_or_else(|| format!("`repeat` must be a whole number from 0 to {MAX_ROUNDS}, not {text:?}"))
    }
}

/// A key's value: written out, or that of an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Fixed(Value),
    Input(String),
}

impl Setting {
    /// `None` for an empty input, which leaves the key unset.
    pub fn value<'a>(&'a self, inputs: &'a Inputs) -> Option<&'a Value> {
        match self {
            Self::Fixed(value) => Some(value),
            Self::Input(name) => inputs.get(name).filter(|value| !as_text(value).is_empty()),
        }
    }
}

/// A value as a prompt or a command sees it. A list has an item to a line.
pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}

/// The environment variable in which a command finds an input.
pub(super) fn input_variable(name: &str) -> String {
    format!("BASIS_TASKS_INPUT_{}", name.to_ascii_uppercase().replace('-', "_"))
}

/// A workflow's steps, in the order of its file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Shell text that comes before every `run` command, such as functions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prelude: String,
    /// Whether a failed step holds up only the steps that need it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_going: bool,
    pub steps: Vec<Step>,
}
