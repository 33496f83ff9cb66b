//! What a call of a tool means.

pub mod background;
mod table;

use std::path::PathBuf;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
pub use table::*;

use crate::{FileChange, ReadFile, Span, ToolCall, ToolSpec, children::ChildCall};

pub const SHELL: &str = "shell";
pub const WAIT: &str = "wait";
pub(crate) const GIVE_UP: &str = "give_up";
pub const DEFAULT_TIMEOUT: Span = Span::from_secs(600);

/// One step of a model's plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlanStep {
    pub title: String,
    pub status: StepStatus,
}

impl PlanStep {
    #[doc(hidden)]
    pub fn new(title: String, status: StepStatus) -> Self {
        Self { title, status }
    }
}

/// How far a [`PlanStep`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepStatus {
    Pending,
    #[serde(alias = "in_progress")]
    Active,
    #[serde(alias = "completed")]
    Done,
}

/// What a call asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum Intent {
    Shell {
        command: String,
        timeout: Option<Span>,
        is_background: bool,
    },
    Wait(crate::background::WaitCall),
    Read(ReadFile),
    Change(FileChange),
    Plan(Vec<PlanStep>),
    Question(String),
    /// The turn is to fail for this reason.
    GiveUp(String),
    Child(ChildCall),
    /// A tool that the model's context adds.
    Added,
}

impl Intent {
    /// The error is what the model is told.
    pub fn of(call: &ToolCall, offered: &[ToolSpec]) -> Result<Self, String> {
        // The shell agent offers no tools, and makes only calls of its own.
        if !offered.is_empty() && !offered.iter().any(|tool| tool.name == call.name) {
            let names: Vec<_> = offered.iter().map(|tool| tool.name.as_str()).collect();
            let name = crate::clip(&call.name, 200);
            return Err(format!("There is no tool named {name:?}. The tools are: {}.", names.join(", ")));
        }
        let read = || {
            let mut arguments = Arguments::parse(&call.arguments)?;
            let Some(tool) = BuiltinTool::among(&call.name, offered) else { return Ok(Self::Added) };
            // An argument that came after the task was made has no meaning for it.
            let spec = offered.iter().find(|spec| spec.name == call.name);
            if let Some(known) = spec.and_then(|spec| spec.parameters.get("properties")) {
                arguments.0.retain(|name, _| known.get(name).is_some());
            }
            (tool.intent)(&arguments)
        };
        read().map_err(|cause| format!("Bad arguments for {}: {}.", call.name, crate::clip(&cause, 1000)))
    }
}

impl ToolCall {
    pub fn shell(command: &str) -> Self {
        let arguments = json!({"command": command}).to_string();
        Self { id: String::new(), name: SHELL.to_owned(), arguments, extra: None }
    }

    /// The arguments as the tool will read them, or the raw text if they are no JSON object.
    pub fn shown_arguments(&self) -> Value {
        Arguments::parse(&self.arguments).map_or_else(|_| self.arguments.clone().into(), |read| read.0.into())
    }
}

pub(crate) struct Arguments(Map<String, Value>);

impl Arguments {
    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self(Map::new()));
        }
        serde_json::from_str(text).map(Self).map_err(|error| format!("they are not a JSON object ({error})"))
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        let value = self.0.get(name).ok_or_else(|| format!("`{name}` is missing"))?;
        T::deserialize(value).map_err(|error| format!("`{name}`: {error}"))
    }

    fn filled(&self, name: &str) -> Result<String, String> {
        match self.get::<String>(name)? {
            text if text.trim().is_empty() => Err(format!("`{name}` is empty")),
            text if text.contains('\0') => Err(format!("`{name}` holds a NUL character")),
            text => Ok(text),
        }
    }

    fn is_blank(&self, name: &str) -> bool {
        self.0.get(name).and_then(Value::as_str).is_some_and(|text| text.trim().is_empty())
    }

    fn path(&self) -> Result<PathBuf, String> {
        self.filled("path").map(Into::into)
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, String> {
        let flag = match self.0.get(name) {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) => text.trim().to_lowercase().parse().ok(),
            Some(value) => value.as_bool(),
        };
        flag.map(Some).ok_or_else(|| format!("`{name}` must be true or false"))
    }

    fn count(&self, name: &str) -> Result<Option<u64>, String> {
        Ok(self.number(name)?.map(|number| number as u64))
    }

    fn seconds(&self, name: &str) -> Result<Option<Span>, String> {
        Ok(self.number(name)?.map(|seconds| Span::from_millis((seconds * 1000.0).ceil() as u64)))
    }

    /// Small models often quote their numbers.
    fn number(&self, name: &str) -> Result<Option<f64>, String> {
        let number = match self.0.get(name) {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) => text.trim().parse().ok(),
            Some(value) => value.as_f64(),
        };
        number
            .filter(|number| *number >= 0.0)
            .map(Some)
            .ok_or_else(|| format!("`{name}` must be a number, 0 or more"))
    }
}
