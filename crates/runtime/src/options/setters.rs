//! Setting [`Options`] from Rust, with types in place of the text that flags and files give.

use std::{path::PathBuf, time::Duration};

use basis_tasks_core::{At, Level, Network, OnCrash, Remedy, SandboxMode};

use super::Options;

/// Who answers a task's messages.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AgentKind {
    /// A model with the built-in tools.
    Builtin,
    /// Each message is a command.
    Shell,
    /// An outside agent, such as `claude`, or one from the config file.
    External(String),
}

/// How hard a model thinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

/// `set` replaces the field of that name, and `add` adds to its list.
macro_rules! setters {
    (set $($field:ident: $type:ty),+; add $($list:ident: $item:ty),+) => {
        $(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
            #[must_use]
            pub fn $field(self, value: $type) -> Self {
                Self { $field: Some(value.into()), ..self }
            }
        )+
        $(
            #[doc = concat!("Adds to [`", stringify!($list), "`](field@Self::", stringify!($list), ").")]
            #[must_use]
            pub fn $list(mut self, value: $item) -> Self {
                self.$list.get_or_insert_default().push(value.into());
                self
            }
        )+
    };
}

impl Options {
    /// Names no setting.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        set provider: impl Into<String>, base_url: impl Into<String>, model: impl Into<String>,
            max_output_tokens: u64, context_window: u64, stream_timeout: Duration, max_retries: u32,
            system_prompt: impl Into<String>, append_system_prompt: impl Into<String>, listener: bool,
            command_timeout: Duration, max_turn_replies: u64, max_children: u32, on_crash: OnCrash,
            shell: impl Into<String>, wait_for_reset: bool,
            notify: impl Into<String>, sandbox: SandboxMode, step_budget: u64, token_budget: u64,
            cost_budget: f64, time_budget: Duration, deadline: Duration, validate: Level,
            key_command: impl Into<String>, network: Network, ask_timeout: Duration, at: impl Into<At>;
        add fallback_model: impl Into<String>, fallback_agent: impl Into<String>, mcp_config: impl Into<PathBuf>,
            ask_before: impl Into<String>, ask_after: impl Into<String>, deny: impl Into<String>,
            allow_write: impl Into<PathBuf>, check: impl Into<String>, on_invalid: Remedy,
            profile: impl Into<String>, allow: impl Into<String>, hide: impl Into<PathBuf>
    }

    #[must_use]
    pub fn agent(self, agent: AgentKind) -> Self {
        let name = match agent {
            AgentKind::Builtin => "builtin".to_owned(),
            AgentKind::Shell => "shell".to_owned(),
            AgentKind::External(name) => name,
        };
        Self { agent: Some(name), ..self }
    }

    #[must_use]
    pub fn effort(self, effort: Effort) -> Self {
        Self { effort: Some(format!("{effort:?}").to_lowercase()), ..self }
    }

    /// Adds a header to each model request.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.header.get_or_insert_default().push(format!("{name}: {value}"));
        self
    }

    /// Adds these fields to each model request.
    #[must_use]
    pub fn extra_body(self, fields: serde_json::Map<String, serde_json::Value>) -> Self {
        Self { extra_body: Some(serde_json::Value::Object(fields).to_string()), ..self }
    }

    /// Adds a command that must exit 0 after each call of these tools.
    #[must_use]
    pub fn check_after(mut self, tools: &[&str], command: impl Into<String>) -> Self {
        self.check_after.get_or_insert_default().extend([tools.join(","), command.into()]);
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn setters_give_what_the_same_keys_of_a_file_do() {
        let typed = Options::new()
            .agent(AgentKind::External("goose".into()))
            .effort(Effort::XHigh)
            .time_budget(Duration::from_secs(90))
            .check("make")
            .check("make test")
            .check_after(&["edit_file", "shell"], "lint");
        let written = json!({
            "agent": "goose", "effort": "xhigh", "time_budget": "90s", "check": ["make", "make test"],
            "check_after": ["edit_file,shell", "lint"],
        });

        assert_eq!(typed, serde_json::from_value(written).unwrap());
    }
}
