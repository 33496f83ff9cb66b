//! What each known agent needs before a prompt: to be set to ask for permission, and to be logged in.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
};

use agent_client_protocol::v1::schema::Meta;
use basis_tasks_core::{OutsideAgent, OutsidePrompt, ToolSet, rules::Rule};
use serde_json::{Map, Value, json};
use tokio::process::Command;

use crate::presets::Preset;

/// Why `--deny` and `--ask-before` cannot hold this agent's calls, if that is known beforehand.
pub fn why_rules_cannot_hold(agent: &OutsideAgent) -> Option<&'static str> {
    (Preset::of(agent) == Some(Preset::Codex)).then_some(
        "it cannot be set to ask before each call; leave out the rule, and confine it with --sandbox",
    )
}

/// Makes the agent's command start in the task's sandbox.
pub type Confine<'a> = &'a dyn Fn(&mut std::process::Command) -> io::Result<()>;

pub(crate) struct Setup<'a> {
    pub outside_prompt: &'a OutsidePrompt,
    pub preset: Option<Preset>,
    /// Added to our own environment.
    env: &'a BTreeMap<OsString, OsString>,
    confine: Option<Confine<'a>>,
}

impl<'a> Setup<'a> {
    pub fn new(
        outside_prompt: &'a OutsidePrompt,
        env: &'a BTreeMap<OsString, OsString>,
        confine: Option<Confine<'a>>,
    ) -> Self {
        Self { outside_prompt, preset: Preset::of(&outside_prompt.agent), env, confine }
    }

    /// The agent's command, set to ask before the guarded tools. `folder` takes any file that this needs.
    pub fn command(&self, folder: &Path) -> io::Result<Command> {
        let (program, args) =
            self.outside_prompt.agent.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(args).envs(self.env);
        let tools = self.guarded_tools();
        match self.preset {
            _ if tools.is_empty() => {}
            Some(Preset::Goose) => _ = command.env("GOOSE_MODE", "approve"),
            Some(Preset::Opencode) => {
                let own = self.variable("OPENCODE_PERMISSION").unwrap_or_default();
                let mut rules: Map<String, Value> = serde_json::from_str(&own).unwrap_or_default();
                rules.extend(tools.into_iter().map(|name| (name.to_owned(), "ask".into())));
                command.env("OPENCODE_PERMISSION", Value::Object(rules).to_string());
            }
            // `--policy` replaces the user's `policyPaths`, and so would lift what those deny.
            Some(Preset::Gemini) if !self.gemini_sets("policyPaths") => {
                let file = folder.join("gemini-policy.toml");
                fs::write(&file, tools.into_iter().map(gemini_rule).collect::<String>())?;
                command.arg("--policy").arg(self.gemini_folder().join("policies")).arg("--policy").arg(file);
            }
            _ => {}
        }
        self.confine.map_or(Ok(()), |confine| confine(command.as_std_mut()))?;
        Ok(command)
    }

    /// Settings for one conversation. claude adds them to the user's, where an ask outranks an allow
    /// and yields to a deny.
    pub fn session_meta(&self) -> Option<Meta> {
        let tools = self.guarded_tools();
        (self.preset == Some(Preset::Claude) && (!tools.is_empty() || self.confine.is_some())).then(|| {
            let mut settings =
                json!({"permissions": {"ask": tools}, "sandbox": {"autoAllowBashIfSandboxed": false}});
            // Its own sandbox cannot be set up inside ours.
            if self.confine.is_some() {
                settings["sandbox"]["enabled"] = false.into();
            }
            Meta::from_iter([("claudeCode".into(), json!({"options": {"settings": settings}}))])
        })
    }

    /// The agent's own names for the tools that a rule is about. It is set to ask about no others,
    /// since for some agents "ask" loosens what the user's own settings forbid.
    fn guarded_tools(&self) -> BTreeSet<&'a str> {
        let [shell, write, read, others]: [&[&str]; 4] = match self.preset {
            Some(Preset::Claude) => {
                [&["Bash", "Monitor", "PowerShell"], &["Edit", "NotebookEdit", "Write"], &["Read"], &["*"]]
            }
            Some(Preset::Gemini) => [
                &["run_shell_command"],
                &["replace", "write_file"],
                &["read_file", "read_many_files"],
                &["*"],
            ],
            _ => [&["bash"], &["edit"], &["read"], &["*", "webfetch"]],
        };
        let rules = self.outside_prompt.ask_before.iter().chain(&self.outside_prompt.deny);
        rules
            .flat_map(|rule| match Rule::of(rule).tool {
                ToolSet::ALL => [shell, write, read, others].concat(),
                "shell" => shell.to_vec(),
                "write_file" | "edit_file" => write.to_vec(),
                "read_file" => read.to_vec(),
                other => vec![other],
            })
            .collect()
    }

    /// The `authenticate` method that takes the key in the environment, if there is such a key.
    pub fn key_method(&self) -> Option<&'static str> {
        match self.preset? {
            Preset::Codex => self.codex_key().map(|_| "api-key"),
            // gemini deletes a Google login when it is given another method.
            Preset::Gemini if self.gemini_sets("selectedType") => None,
            Preset::Gemini => self.variable("GEMINI_API_KEY").map(|_| "gemini-api-key"),
            _ => None,
        }
    }

    /// codex stores the key that `authenticate` took, and from then on ignores the environment's.
    pub fn has_stored_other_key(&self) -> bool {
        let (Some(Preset::Codex), Some(key)) = (self.preset, self.codex_key()) else { return false };
        let folder = self.variable("CODEX_HOME").map_or_else(|| self.home().join(".codex"), PathBuf::from);
        let stored = fs::read(folder.join("auth.json")).unwrap_or_default();
        let stored: Value = serde_json::from_slice(&stored).unwrap_or_default();
        stored["tokens"].is_null()
            && stored["OPENAI_API_KEY"].as_str().is_some_and(|stored| stored != key.trim())
    }

    fn codex_key(&self) -> Option<String> {
        self.variable("CODEX_API_KEY").or_else(|| self.variable("OPENAI_API_KEY"))
    }

    /// By a search of the text, since the file may have comments.
    fn gemini_sets(&self, key: &str) -> bool {
        let folders = [self.gemini_folder(), ".gemini".into()];
        let mut files =
            folders.iter().filter_map(|folder| fs::read_to_string(folder.join("settings.json")).ok());
        files.any(|text| text.contains(&format!("\"{key}\"")))
    }

    fn gemini_folder(&self) -> PathBuf {
        self.variable("GEMINI_CLI_HOME").map_or_else(|| self.home(), PathBuf::from).join(".gemini")
    }

    fn home(&self) -> PathBuf {
        self.variable("HOME").unwrap_or_default().into()
    }

    fn variable(&self, name: &str) -> Option<String> {
        let value = self.env.get(OsStr::new(name)).cloned().or_else(|| std::env::var_os(name))?;
        value.into_string().ok().filter(|value| !value.trim().is_empty())
    }
}

/// With the lowest priority, it outranks gemini's defaults and none of the user's rules. Without a
/// pattern for the arguments, gemini would run unasked the commands that it holds to be safe.
fn gemini_rule(tool: &str) -> String {
    format!(
        "[[rule]]\ntoolName = {}\nargsPattern = \".\"\ndecision = \"ask_user\"\npriority = 0\n\
         modes = [\"default\", \"autoEdit\", \"yolo\"]\n",
        Value::from(tool)
    )
}
