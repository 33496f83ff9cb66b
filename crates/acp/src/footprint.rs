//! What each known agent needs in order to work inside our sandbox.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use basis_tasks_core::OutsideAgent;

use crate::presets::Preset;

/// The files that an agent keeps for itself. Empty for one that is no preset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The folders that it must write.
    pub state: Vec<PathBuf>,
    /// Folders that it makes as it starts, and need not write.
    pub expected: Vec<PathBuf>,
    /// What in `state` names a program to run or instructs the model, in the user's own sessions too.
    pub settings: Vec<PathBuf>,
    pub login: Option<PathBuf>,
}

const CLAUDE_SETTINGS: &str = ".claude.json settings.json settings.local.json CLAUDE.md agents commands hooks \
                               local output-styles plugins rules skills";
const CODEX_SETTINGS: &str =
    ".env config.toml hooks.json AGENTS.md AGENTS.override.md plugins prompts rules skills";
const GEMINI_SETTINGS: &str =
    ".env settings.json trustedFolders.json GEMINI.md agents commands extensions hooks policies skills";

impl Footprint {
    /// `env` is the agent's whole environment.
    pub fn of(agent: &OutsideAgent, env: &BTreeMap<OsString, OsString>) -> Self {
        let named = |name: &str| env.get(OsStr::new(name)).filter(|it| !it.is_empty()).map(PathBuf::from);
        let Some(home) = named("HOME").or_else(std::env::home_dir) else { return Self::default() };
        let folder = |variable, default| named(variable).unwrap_or_else(|| home.join(default));
        let in_one_folder = |folder: PathBuf, settings: &str, login| Self {
            settings: settings.split(' ').map(|name| folder.join(name)).collect(),
            login: Some(folder.join(login)),
            state: vec![folder],
            expected: Vec::new(),
        };
        let by_xdg = |name| Self {
            state: [
                ("XDG_DATA_HOME", ".local/share"),
                ("XDG_STATE_HOME", ".local/state"),
                ("XDG_CACHE_HOME", ".cache"),
            ]
            .map(|(variable, default)| folder(variable, default).join(name))
            .into(),
            expected: vec![folder("XDG_CONFIG_HOME", ".config").join(name)],
            ..Self::default()
        };
        match Preset::of(agent) {
            Some(Preset::Claude) => {
                in_one_folder(folder("CLAUDE_CONFIG_DIR", ".claude"), CLAUDE_SETTINGS, ".credentials.json")
            }
            Some(Preset::Codex) => in_one_folder(folder("CODEX_HOME", ".codex"), CODEX_SETTINGS, "auth.json"),
            Some(Preset::Gemini) => in_one_folder(
                folder("GEMINI_CLI_HOME", "").join(".gemini"),
                GEMINI_SETTINGS,
                "oauth_creds.json",
            ),
            Some(Preset::Goose) => match named("GOOSE_PATH_ROOT") {
                Some(root) => Self {
                    state: vec![root.join("data"), root.join("state")],
                    expected: vec![root.join("config")],
                    ..Self::default()
                },
                None => by_xdg("goose"),
            },
            Some(Preset::Opencode) => {
                let own = by_xdg("opencode");
                Self { login: Some(own.state[0].join("auth.json")), ..own }
            }
            None => Self::default(),
        }
    }
}

/// What a sandboxed agent's environment gains. A process under Landlock cannot mount, so a sandbox of the
/// agent's own would fail each command; and one in a container would run outside ours.
pub fn sandbox_variables(agent: &OutsideAgent, tmpdir: &Path) -> Option<(&'static str, OsString)> {
    match Preset::of(agent)? {
        Preset::Claude => Some(("CLAUDE_CODE_TMPDIR", tmpdir.into())),
        Preset::Codex => Some(("INITIAL_AGENT_MODE", "agent-full-access".into())),
        Preset::Gemini => Some(("GEMINI_SANDBOX", "false".into())),
        Preset::Goose | Preset::Opencode => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::preset;

    #[test]
    fn the_state_folder_follows_the_agent_s_own_variable() {
        for (name, variable, usual, moved) in [
            ("claude", "CLAUDE_CONFIG_DIR", "/h/.claude", "/x"),
            ("codex", "CODEX_HOME", "/h/.codex", "/x"),
            ("gemini", "GEMINI_CLI_HOME", "/h/.gemini", "/x/.gemini"),
            ("goose", "GOOSE_PATH_ROOT", "/h/.local/share/goose", "/x/data"),
            ("opencode", "XDG_DATA_HOME", "/h/.local/share/opencode", "/x/opencode"),
        ] {
            for (value, expected) in [("", usual), ("/x", moved)] {
                let env = [("HOME".into(), "/h".into()), (variable.into(), value.into())].into();
                assert_eq!(Footprint::of(&preset(name).unwrap().0, &env).state[0], Path::new(expected));
            }
        }
    }
}
