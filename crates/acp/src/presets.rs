//! The agents that need no entry in the config file.

use basis_tasks_core::OutsideAgent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Preset {
    Claude,
    Codex,
    Gemini,
    Goose,
    Opencode,
}

struct Entry {
    preset: Preset,
    name: &'static str,
    command: &'static [&'static str],
    package: &'static str,
}

const ENTRIES: [Entry; 5] = [
    Entry {
        preset: Preset::Claude,
        name: "claude",
        command: &["claude-agent-acp"],
        package: "@agentclientprotocol/claude-agent-acp",
    },
    Entry {
        preset: Preset::Codex,
        name: "codex",
        command: &["codex-acp"],
        package: "@agentclientprotocol/codex-acp",
    },
    Entry {
        preset: Preset::Gemini,
        name: "gemini",
        command: &["gemini", "--acp"],
        package: "@google/gemini-cli",
    },
    Entry { preset: Preset::Goose, name: "goose", command: &["goose", "acp"], package: "@aaif/goose-acp" },
    Entry {
        preset: Preset::Opencode,
        name: "opencode",
        command: &["opencode", "acp"],
        package: "opencode-ai",
    },
];

impl Preset {
    /// By the agent's name, or else by the program or npm package that its command runs.
    pub fn of(agent: &OutsideAgent) -> Option<Self> {
        let is_run = |entry: &&Entry| {
            let program = agent.command.first().and_then(|path| path.rsplit('/').next());
            let is_package = |word: &String| {
                word.strip_prefix(entry.package).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
            };
            program == Some(entry.command[0]) || agent.command.iter().any(is_package)
        };
        let named = ENTRIES.iter().find(|entry| entry.name == agent.name);
        Some(named.or_else(|| ENTRIES.iter().find(is_run))?.preset)
    }
}

pub fn preset_names() -> impl Iterator<Item = &'static str> {
    ENTRIES.iter().map(|entry| entry.name)
}

/// A preset, and the npm package that provides its program.
pub fn preset(name: &str) -> Option<(OutsideAgent, &'static str)> {
    let entry = ENTRIES.iter().find(|entry| entry.name == name)?;
    let command = entry.command.iter().map(|word| (*word).to_owned()).collect();
    Some((OutsideAgent { name: name.into(), command, model: None, state: Vec::new() }, entry.package))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_is_known_under_another_name() {
        for (name, command, preset) in [
            ("codex", "wrapper", Some(Preset::Codex)),
            ("work", "/opt/bin/claude-agent-acp", Some(Preset::Claude)),
            ("work", "npx -y @google/gemini-cli@latest --acp", Some(Preset::Gemini)),
            ("work", "mine --provider gemini", None),
        ] {
            let command = command.split(' ').map(String::from).collect();
            assert_eq!(
                Preset::of(&OutsideAgent { name: name.into(), command, model: None, state: Vec::new() }),
                preset
            );
        }
    }
}
