//! The built-in tools. To add one, add an entry here and an [`Intent`] for it to ask for.

use serde_json::{Value, json};

use super::{Arguments, GIVE_UP, Intent, SHELL, WAIT};
use crate::{
    FileChange, ReadFile, Shell, ToolSpec,
    background::WaitCall,
    children::{ChildCall, SPAWN_TASK, WAIT_TASK},
};

pub struct BuiltinTool {
    pub name: &'static str,
    /// `{shell}` stands for the name of the task's shell.
    description: &'static str,
    properties: fn() -> Value,
    required: &'static [&'static str],
    /// Reads a call. The error is what the model is told.
    pub(super) intent: fn(&Arguments) -> Result<Intent, String>,
    /// Whether a call that was cut off may simply be made again. A file change is safe only once its
    /// hashes are logged, so it does not count.
    pub is_safe_to_repeat: bool,
    /// Whether an old result may leave the context to save room.
    pub is_result_clearable: bool,
    pub rule_target: RuleTarget,
}

/// What a rule's pattern is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleTarget {
    /// The argument `command`.
    Command,
    /// The argument `path`, which is read.
    ReadPath,
    /// The argument `path`, which is written.
    WritePath,
    /// Nothing: a rule can only name the tool.
    NameOnly,
}

/// In the order in which they are offered. `wait_task` stays last: see [`BuiltinTool::among`].
pub static BUILTIN_TOOLS: &[BuiltinTool] = &[
    BuiltinTool {
        name: SHELL,
        description: "Run a command with {shell} in the working directory, without standard input or a \
                      terminal. Gives its output and exit status. Each call is a new shell.",
        properties: || {
            let background =
                "Return at once with an id for `wait`, and no default timeout. For servers and long jobs";
            json!({
                "command": text(),
                "timeout_seconds": integer("Default 600"),
                "background": {"type": "boolean", "description": background},
            })
        },
        required: &["command"],
        intent: |arguments| {
            let timeout = arguments.seconds("timeout_seconds")?.filter(|timeout| timeout.millis() > 0);
            let is_background = arguments.flag("background")?.unwrap_or(false);
            Ok(Intent::Shell { command: arguments.filled("command")?, timeout, is_background })
        },
        is_safe_to_repeat: false,
        is_result_clearable: true,
        rule_target: RuleTarget::Command,
    },
    BuiltinTool {
        name: WAIT,
        description: "Wait for background command `id`, or the next to end, and give its result; after `seconds`, \
                      its output so far. With no such command, sleep. Waiting is free, so do not poll.",
        properties: || json!({"id": {"type": "integer"}, "seconds": integer("Default 3600")}),
        required: &[],
        intent: |arguments| {
            // Some models fill in every argument, and no command has the id 0.
            let id =
                if arguments.is_blank("id") { None } else { arguments.count("id")?.filter(|id| *id > 0) };
            Ok(Intent::Wait(WaitCall { limit: arguments.seconds("seconds")?, id }))
        },
        is_safe_to_repeat: true,
        is_result_clearable: true,
        rule_target: RuleTarget::NameOnly,
    },
    BuiltinTool {
        name: "read_file",
        description: "Read a text file, at most 32 KiB at a time, or see a PNG, JPEG, GIF or WebP image.",
        properties: || json!({"path": text(), "offset": integer("First line, from 1"), "limit": integer("Number of lines")}),
        required: &["path"],
        intent: |arguments| {
            let (offset, limit) = (arguments.count("offset")?, arguments.count("limit")?);
            Ok(Intent::Read(ReadFile { path: arguments.path()?, offset, limit }))
        },
        is_safe_to_repeat: true,
        is_result_clearable: true,
        rule_target: RuleTarget::ReadPath,
    },
    BuiltinTool {
        name: "write_file",
        description: "Create or replace a file, and any missing folders. Read a file before you replace it.",
        properties: || json!({"path": text(), "content": text()}),
        required: &["path", "content"],
        intent: |arguments| {
            Ok(Intent::Change(FileChange::Write {
                path: arguments.path()?,
                content: arguments.get("content")?,
            }))
        },
        is_safe_to_repeat: false,
        is_result_clearable: true,
        rule_target: RuleTarget::WritePath,
    },
    BuiltinTool {
        name: "edit_file",
        description: "Replace `old` with `new` in a file. `old` must match exactly once, unless `replace_all`.",
        properties: || json!({"path": text(), "old": text(), "new": text(), "replace_all": {"type": "boolean"}}),
        required: &["path", "old", "new"],
        intent: |arguments| {
            Ok(Intent::Change(FileChange::Edit {
                path: arguments.path()?,
                old: arguments.get("old")?,
                new: arguments.get("new")?,
                replace_all: arguments.flag("replace_all")?.unwrap_or(false),
            }))
        },
        is_safe_to_repeat: false,
        is_result_clearable: true,
        rule_target: RuleTarget::WritePath,
    },
    BuiltinTool {
        name: "plan",
        description: "Show the user your steps and how far you are. Give the whole list each time.",
        properties: || {
            let status = json!({"type": "string", "enum": ["pending", "active", "done"]});
            let step = object(json!({"title": text(), "status": status}), &["title", "status"]);
            json!({"steps": {"type": "array", "items": step}})
        },
        required: &["steps"],
        intent: |arguments| arguments.get("steps").map(Intent::Plan),
        is_safe_to_repeat: true,
        is_result_clearable: true,
        rule_target: RuleTarget::NameOnly,
    },
    BuiltinTool {
        name: "ask_user",
        description: "Ask the user a question. All work stops until they answer, which may take hours.",
        properties: || json!({"question": text()}),
        required: &["question"],
        intent: |arguments| arguments.filled("question").map(Intent::Question),
        is_safe_to_repeat: true,
        // A person's answer is an instruction, which holds however old it is.
        is_result_clearable: false,
        rule_target: RuleTarget::NameOnly,
    },
    BuiltinTool {
        name: GIVE_UP,
        description: "End the task as failed, because the job cannot be done. Your files stay.",
        properties: || json!({"reason": text()}),
        required: &["reason"],
        intent: |arguments| arguments.filled("reason").map(Intent::GiveUp),
        is_safe_to_repeat: true,
        is_result_clearable: true,
        rule_target: RuleTarget::NameOnly,
    },
    BuiltinTool {
        name: SPAWN_TASK,
        description: "Hand a self-contained job to a child agent, which sees only `prompt` and shares your \
                      directory and budgets. Gives its answer. To run several at once, set `wait` to false.",
        properties: || json!({"prompt": text(), "wait": {"type": "boolean", "description": "Default true"}}),
        required: &["prompt"],
        intent: |arguments| {
            let wait = arguments.flag("wait") != Ok(Some(false));
            Ok(Intent::Child(ChildCall::Spawn { prompt: arguments.filled("prompt")?, wait }))
        },
        // The child's id follows from the call's.
        is_safe_to_repeat: true,
        is_result_clearable: true,
        rule_target: RuleTarget::NameOnly,
    },
    BuiltinTool {
        name: WAIT_TASK,
        description: "Wait for a child agent, and give its answer.",
        properties: || json!({"id": text()}),
        required: &["id"],
        intent: |arguments| {
            let child = arguments.filled("id")?.trim().parse().map_err(|error| format!("{error}"))?;
            Ok(Intent::Child(ChildCall::Wait(child)))
        },
        is_safe_to_repeat: true,
        is_result_clearable: true,
        rule_target: RuleTarget::NameOnly,
    },
];

/// A program's own tool cannot have one of these names. It may have that of a later built-in tool, since
/// the program may be older than the tool.
pub const RESERVED_TOOL_NAMES: [&str; 8] =
    [SHELL, "read_file", "write_file", "edit_file", "plan", "ask_user", SPAWN_TASK, WAIT_TASK];

impl BuiltinTool {
    pub fn named(name: &str) -> Option<&'static Self> {
        BUILTIN_TOOLS.iter().find(|tool| tool.name == name)
    }

    /// As [`named`](Self::named), unless a tool that was added to `offered` has the name. Added tools come
    /// after `wait_task`.
    pub fn among(name: &str, offered: &[ToolSpec]) -> Option<&'static Self> {
        let end = offered.iter().position(|tool| tool.name == WAIT_TASK).unwrap_or(0);
        let is_added = offered[end..].iter().any(|tool| tool.name == name);
        Self::named(name).filter(|_| !is_added || RESERVED_TOOL_NAMES.contains(&name))
    }
}

/// The tools that a new task is offered. It records them, and keeps them whatever a later release has.
pub fn builtin_tools_for(shell: &Shell) -> Vec<ToolSpec> {
    let spec = |tool: &BuiltinTool| ToolSpec {
        name: tool.name.to_owned(),
        description: tool.description.replace("{shell}", shell.name()),
        parameters: object((tool.properties)(), tool.required),
    };
    BUILTIN_TOOLS.iter().map(spec).collect()
}

/// The built-in tools, followed by a program's own. One of those takes the place of a later built-in tool.
pub fn with_added_tools(builtin: &[ToolSpec], added: &[ToolSpec]) -> Vec<ToolSpec> {
    let is_added = |name: &str| added.iter().any(|tool| tool.name == name);
    let mut tools: Vec<_> = builtin.iter().filter(|tool| !is_added(&tool.name)).cloned().collect();
    // Nothing could give the result of a background command.
    if is_added(WAIT)
        && let Some(shell) = tools.iter_mut().find(|tool| tool.name == SHELL)
        && let Some(properties) = shell.parameters["properties"].as_object_mut()
    {
        properties.remove("background");
    }
    [&tools, added].concat()
}

/// For a task whose shell is `/bin/sh`.
pub fn builtin_tools() -> Vec<ToolSpec> {
    builtin_tools_for(&Shell::Sh)
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

fn text() -> Value {
    json!({"type": "string"})
}

fn integer(description: &str) -> Value {
    json!({"type": "integer", "description": description})
}
