//! What a task is told at spawn. It is recorded, and only `resume` changes it.
//!
//! A field that this release does not know may be a later release's restriction, so it is an error.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{Budgets, Digest, Limits, ModelSpec, Price, Span, ToolSpec, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub agent: Agent,
    pub workdir: PathBuf,
    /// The model to ask, then its fallbacks. Empty if no model is needed.
    pub models: Vec<ModelSpec>,
    pub stream_timeout: Span,
    pub max_turn_replies: u64,
    pub validate: Level,
    pub on_invalid: Vec<Remedy>,
    pub on_crash: OnCrash,
    pub max_children: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub context_window: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_retries: Option<u32>,
    /// Whether to wait out an outside agent's usage limit, and not block.
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_reset: bool,
    /// For the shell agent's commands, for checks, and for calls that name no timeout.
    #[serde(skip_serializing_if = "is_default")]
    pub command_timeout: Option<Span>,
    /// Runs the model's commands and the user's.
    #[serde(skip_serializing_if = "is_default")]
    pub shell: crate::Shell,
    /// By model name.
    #[serde(skip_serializing_if = "is_default")]
    pub prices: BTreeMap<String, Price>,
    /// By model name. `context_window` and `max_output_tokens` above are the user's own, and win.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: BTreeMap<String, Limits>,
    /// The size of the context, in tokens, past which old tool outputs are cleared. 0 is never.
    #[serde(skip_serializing_if = "is_default")]
    pub clear_outputs_at: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub policy: Policy,
    #[serde(skip_serializing_if = "is_default")]
    pub budgets: Budgets,
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub check_after: Vec<CheckAfter>,
    /// Globs of the files that must be as at the start for an answer to count. `!` begins an exception.
    #[serde(skip_serializing_if = "is_default")]
    pub protect: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub notify: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub listener: bool,
    /// Added to the environment of its commands.
    #[serde(skip_serializing_if = "is_default")]
    pub variables: BTreeMap<String, String>,
    /// Only their names: how to reach them may hold secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub mcp_servers: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub program: Option<Arc<crate::Program>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            agent: Agent::default(),
            workdir: PathBuf::new(),
            models: Vec::new(),
            stream_timeout: Span::from_secs(300),
            max_turn_replies: 1000,
            validate: Level::default(),
            on_invalid: vec![Remedy::Retry, Remedy::Retry, Remedy::Alternative, Remedy::AskUser],
            on_crash: OnCrash::default(),
            max_children: 8,
            effort: None,
            max_output_tokens: None,
            context_window: None,
            max_retries: None,
            wait_for_reset: false,
            command_timeout: None,
            shell: crate::Shell::Sh,
            prices: BTreeMap::new(),
            limits: BTreeMap::new(),
            clear_outputs_at: None,
            policy: Policy::default(),
            budgets: Budgets::default(),
            checks: Vec::new(),
            check_after: Vec::new(),
            protect: Vec::new(),
            notify: None,
            listener: false,
            variables: BTreeMap::new(),
            mcp_servers: Vec::new(),
            program: None,
        }
    }
}

/// Who answers a task's messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Agent {
    /// A model with our tools.
    #[default]
    Builtin,
    /// Each message is a command, and its standard output the answer.
    Shell,
    /// The steps of a workflow, each a child task.
    Workflow,
    /// A program that speaks the Agent Client Protocol, then its fallbacks.
    Outside(Vec<crate::OutsideAgent>),
    /// Nobody: it only holds the budgets and the limit of the tasks that people add to it.
    Batch,
}

/// What the model is told before the first message. Recorded, so each request extends the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelContext {
    pub system: Arc<str>,
    pub tools: Arc<[ToolSpec]>,
    /// With it, the system prompt ends with the facts of the task.
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<crate::HostFacts>,
    /// Added tools whose calls may be made again after a crash.
    #[serde(skip_serializing_if = "is_default")]
    pub repeatable: BTreeSet<String>,
    /// Added tools that are commands, by name. Each reads its arguments on standard input.
    #[serde(skip_serializing_if = "is_default")]
    pub commands: BTreeMap<String, String>,
}

/// What the settings and the prompt were read from, to tell later what has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sources {
    /// `None` for a file that did not exist.
    pub files: BTreeMap<PathBuf, Option<Digest>>,
    pub git_head: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub ask_before: ToolSet,
    pub ask_after: ToolSet,
    pub deny: ToolSet,
    pub sandbox: SandboxMode,
    pub allow_write: Vec<PathBuf>,
    /// Exceptions to the bare tool names in `ask_before`.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: ToolSet,
    /// Absolute paths that no tool can read or list. They need not exist, and may be links.
    #[serde(skip_serializing_if = "is_default")]
    pub hide: Vec<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub network: Network,
    /// How long an approval or a question waits for a person. Without it, for ever.
    #[serde(skip_serializing_if = "is_default")]
    pub ask_timeout: Option<Span>,
}

impl Policy {
    /// What the task may do: a line on its sandbox and a line on its rules, where it has them.
    pub fn describe(&self) -> Vec<String> {
        let count = |paths: &[PathBuf], noun: &str| match paths {
            [] => None,
            [path] => Some(path.display().to_string()),
            _ => Some(format!("{} {noun}", paths.len())),
        };
        let writes = match (self.sandbox, count(&self.allow_write, "other folders")) {
            (SandboxMode::Off, _) => None,
            (SandboxMode::Workspace, None) => Some("writes only in its working directory".to_owned()),
            (SandboxMode::Workspace, Some(more)) => {
                Some(format!("writes only in its working directory and {more}"))
            }
            (SandboxMode::ReadOnly, None) => Some("writes no files".to_owned()),
            (SandboxMode::ReadOnly, Some(more)) => Some(format!("writes only in {more}")),
        };
        let network = if self.network == Network::Off { "has no network" } else { "has the network" };
        let sandbox = vec![
            writes,
            count(&self.hide, "hidden paths").map(|paths| format!("cannot read {paths}")),
            (self.sandbox != SandboxMode::Off).then(|| network.to_owned()),
        ];
        let list = |verb: &str, set: &ToolSet| {
            (!set.0.is_empty()).then(|| format!("{verb} {}", Vec::from_iter(set.0.clone()).join(", ")))
        };
        let rules = vec![
            list("denies", &self.deny),
            list("asks before", &self.ask_before),
            list("allows", &self.allow),
            list("asks after", &self.ask_after),
            self.ask_timeout.map(|timeout| format!("an ask expires after {timeout}")),
        ];
        let line = |(label, parts): (&str, Vec<Option<String>>)| {
            let parts: Vec<_> = parts.into_iter().flatten().collect();
            (!parts.is_empty()).then(|| format!("{label}: {}", parts.join("; ")))
        };
        [("sandbox", sandbox), ("rules", rules)].into_iter().filter_map(line).collect()
    }
}

/// Whether a task's commands can reach the network. In order of strictness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Network {
    #[default]
    On,
    /// They have a loopback of their own, and nothing else.
    Off,
}

/// Tool names, or `all`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolSet(pub BTreeSet<String>);

impl ToolSet {
    pub const ALL: &str = "all";

    pub fn has(&self, tool: &str) -> bool {
        self.0.iter().any(|name| name == Self::ALL || crate::mcp::covers(name, tool))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckAfter {
    pub tools: ToolSet,
    pub command: String,
}

/// In order of strictness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SandboxMode {
    #[default]
    Off,
    Workspace,
    ReadOnly,
}

/// What an answer must pass. Each level includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    None,
    /// Not empty, not cut off.
    #[default]
    Basic,
    /// Each check exits 0.
    Strict,
    /// A model with a fresh context passes it.
    Full,
}

/// What follows a failed validation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Remedy {
    Retry,
    Alternative,
    AskUser,
    Abort,
}

/// What an agent does with a turn that a crash left open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnCrash {
    #[default]
    Auto,
    AskUser,
    Restart,
}
