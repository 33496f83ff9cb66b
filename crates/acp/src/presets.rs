//! The agents that need no entry in the config file.

use basis_tasks_core::{OutsideAgent, OutsidePrompt};
use serde_json::{Map, Value};

use crate::transcript::ALL;

struct Preset {
    name: &'static str,
    command: &'static [&'static str],
    package: &'static str,
}

const PRESETS: [Preset; 5] = [
    Preset {
        name: "claude",
        command: &["claude-agent-acp"],
        package: "@agentclientprotocol/claude-agent-acp",
    },
    Preset { name: "codex", command: &["codex-acp"], package: "@agentclientprotocol/codex-acp" },
    Preset { name: "gemini", command: &["gemini", "--acp"], package: "@google/gemini-cli" },
    Preset { name: "goose", command: &["goose", "acp"], package: "@aaif/goose-acp" },
    Preset { name: "opencode", command: &["opencode", "acp"], package: "opencode-ai" },
];

pub fn preset_names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|preset| preset.name)
}

/// A preset, and the npm package that provides its program.
pub fn preset(name: &str) -> Option<(OutsideAgent, &'static str)> {
    let preset = PRESETS.iter().find(|preset| preset.name == name)?;
    let command = preset.command.iter().map(|word| (*word).to_owned()).collect();
    Some((OutsideAgent { name: name.into(), command, model: None }, preset.package))
}

/// The variable that makes an agent ask before the task's guarded tools, where one is known.
pub(crate) fn asking_variable(outside_prompt: &OutsidePrompt) -> Option<(&'static str, String)> {
    let mut guarded = outside_prompt.ask_before.iter().chain(&outside_prompt.deny).peekable();
    guarded.peek()?;
    match outside_prompt.agent.name.as_str() {
        "goose" => Some(("GOOSE_MODE", "approve".into())),
        "opencode" => {
            // Only the guarded tools: "ask" would loosen what the user's own settings forbid.
            let own = std::env::var("OPENCODE_PERMISSION").unwrap_or_default();
            let mut rules: Map<String, Value> = serde_json::from_str(&own).unwrap_or_default();
            let names = guarded.flat_map(|tool| match tool.as_str() {
                ALL => vec!["*", "bash", "edit", "read", "webfetch"],
                "shell" => vec!["bash"],
                "write_file" | "edit_file" => vec!["edit"],
                "read_file" => vec!["read"],
                other => vec![other],
            });
            rules.extend(names.map(|name| (name.to_owned(), "ask".into())));
            Some(("OPENCODE_PERMISSION", Value::Object(rules).to_string()))
        }
        _ => None,
    }
}
