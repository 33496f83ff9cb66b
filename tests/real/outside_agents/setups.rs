//! How each real agent is pointed at the scripted model. None has a login: a key in the environment must do.

use std::fs;
use std::path::PathBuf;

use basis_tasks_tests::*;

use crate::component;

pub const PROMPT: &str = "Build the castle";

/// A machine on which one agent is installed and set up.
pub struct Real {
    pub machine: Machine,
    pub agent: Agent,
}

pub struct Agent {
    pub name: &'static str,
    pub program: PathBuf,
    /// Its tool for commands, and that tool's arguments for a command.
    shell: (&'static str, fn(&str) -> Value),
    /// A model that is not its default: as `--model` names it, and as the model's server sees it.
    pub other_model: (&'static str, &'static str),
}

impl Real {
    pub fn new(set_up: fn(&mut Machine) -> Agent) -> Self {
        let mut machine = Machine::without_provider();
        let temporary = machine.home.join("tmp");
        fs::create_dir(&temporary).unwrap();
        machine.set_env("TMPDIR", temporary);
        let agent = set_up(&mut machine);
        // The Node that claude needs serves the others too.
        let (own, node) = (agent.program.parent().unwrap(), component("claude").join("node/bin"));
        machine.set_env("PATH", format!("{}:{}:/usr/bin:/bin", own.display(), node.display()));
        Self { machine, agent }
    }

    pub fn shell(&self, command: &str) -> Reply {
        let (tool, arguments) = self.agent.shell;
        Reply::call(tool, arguments(command))
    }

    pub fn spawn(&self, flags: &[&str]) -> Task<'_> {
        self.machine.spawn_with(PROMPT, &[&["--agent", self.agent.name], flags].concat())
    }
}

fn set_all(machine: &mut Machine, variables: &[(&str, &str)]) {
    variables.iter().for_each(|(name, value)| machine.set_env(name, value));
}

fn npm_program(package: &str, name: &str) -> PathBuf {
    component(package).join("node_modules/.bin").join(name)
}

fn as_command(command: &str) -> Value {
    json!({"command": command})
}

pub fn claude(machine: &mut Machine) -> Agent {
    let url = machine.model.url();
    set_all(
        machine,
        &[
            ("ANTHROPIC_BASE_URL", &url),
            ("ANTHROPIC_API_KEY", API_KEY),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK", "1"),
            ("CLAUDE_CODE_MAX_RETRIES", "0"),
        ],
    );
    // In its first mode, `auto`, a model judges each command.
    let settings = json!({"permissions": {"defaultMode": "default"}});
    machine.write(machine.home.join(".claude/settings.json"), settings.to_string());
    machine.set_env("CLAUDE_CODE_TMPDIR", machine.home.join("tmp"));
    Agent {
        name: "claude",
        program: npm_program("claude", "claude-agent-acp"),
        shell: ("Bash", as_command),
        other_model: ("haiku", "haiku"),
    }
}

pub fn codex(machine: &mut Machine) -> Agent {
    // It warns that it does not know this model, which must stay out of answers.
    let config = format!(
        r#"model = "scripted"
model_provider = "mock"

[model_providers.mock]
name = "mock"
base_url = "{}/v1"
wire_api = "responses"
requires_openai_auth = true
request_max_retries = 0
stream_max_retries = 0
"#,
        machine.model.url()
    );
    machine.write(machine.home.join(".codex/config.toml"), config);
    machine.set_env("OPENAI_API_KEY", API_KEY);
    Agent {
        name: "codex",
        program: npm_program("codex", "codex-acp"),
        // After this time, the longest that it allows, it leaves a command running and asks its model.
        shell: ("exec_command", |command| json!({"cmd": command, "yield_time_ms": 30_000})),
        other_model: ("gpt-5.5", "gpt-5.5"),
    }
}

pub fn gemini(machine: &mut Machine) -> Agent {
    // With one attempt, it gives no sign that a stream was cut.
    let settings = json!({"general": {"maxAttempts": 2}, "privacy": {"usageStatisticsEnabled": false}});
    machine.write(machine.home.join(".gemini/settings.json"), settings.to_string());
    machine.set_env("GOOGLE_GEMINI_BASE_URL", machine.model.url());
    machine.set_env("GEMINI_API_KEY", API_KEY);
    Agent {
        name: "gemini",
        program: npm_program("gemini", "gemini"),
        shell: ("run_shell_command", as_command),
        other_model: ("gemini-2.5-pro", "gemini-2.5-pro"),
    }
}

pub fn goose(machine: &mut Machine) -> Agent {
    let url = machine.model.url();
    set_all(
        machine,
        &[
            ("GOOSE_PROVIDER", "openai"),
            ("GOOSE_MODEL", "scripted"),
            ("OPENAI_HOST", &url),
            ("OPENAI_BASE_PATH", "v1/chat/completions"),
            ("OPENAI_API_KEY", API_KEY),
            ("GOOSE_DISABLE_KEYRING", "1"),
            ("GOOSE_TELEMETRY_OFF", "1"),
            ("GOOSE_DISABLE_SESSION_NAMING", "true"),
            ("GOOSE_PROVIDER_SKIP_BACKOFF", "true"),
        ],
    );
    let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    Agent {
        name: "goose",
        program: component("goose").join(format!("node_modules/@aaif/goose-binary-linux-{cpu}/bin/goose")),
        shell: ("shell", as_command),
        other_model: ("gpt-4o", "gpt-4o"),
    }
}

pub fn opencode(machine: &mut Machine) -> Agent {
    let options = json!({"baseURL": format!("{}/v1", machine.model.url()), "apiKey": API_KEY});
    let config = json!({
        "model": "x/m", "enabled_providers": ["x"], "share": "disabled", "agent": {"title": {"disable": true}},
        "provider": {"x": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}, "big": {}}}},
    });
    machine.set_env("OPENCODE_CONFIG_CONTENT", config.to_string());
    for feature in ["MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"] {
        machine.set_env(&format!("OPENCODE_DISABLE_{feature}"), "1");
    }
    set_all(machine, &[("OPENCODE_PURE", "1"), ("npm_config_offline", "true")]);
    Agent {
        name: "opencode",
        program: npm_program("opencode", "opencode"),
        shell: ("bash", as_command),
        other_model: ("x/big", "big"),
    }
}
