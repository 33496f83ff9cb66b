//! goose and opencode, with the scripted model behind them.

use std::path::PathBuf;

use basis_tasks_tests::*;

use crate::{component, offline::with_loopback_only};

macro_rules! on_each_agent {
    ($($test:ident),+) => {$(
        mod $test {
            #[test]
            fn goose() {
                super::with_loopback_only(|| super::$test(super::goose()));
            }
            #[test]
            fn opencode() {
                super::with_loopback_only(|| super::$test(super::opencode()));
            }
        }
    )+};
}

on_each_agent!(
    a_command_outlives_our_agent_and_runs_once,
    after_its_own_death_it_is_told_what_is_unknown,
    calls_wait_for_a_person
);

struct Real {
    machine: Machine,
    name: &'static str,
    shell_tool: &'static str,
    program: PathBuf,
}

impl Real {
    fn new(mut machine: Machine, name: &'static str, shell_tool: &'static str, program: PathBuf) -> Self {
        machine.set_env("PATH", format!("{}:/usr/bin:/bin", program.parent().unwrap().display()));
        Self { machine, name, shell_tool, program: program.canonicalize().unwrap() }
    }

    fn shell(&self, command: &str) -> Reply {
        Reply::call(self.shell_tool, json!({"command": command}))
    }

    fn spawn(&self, flags: &[&str]) -> Task<'_> {
        self.machine.spawn_with("Build the castle", &[&["--agent", self.name], flags].concat())
    }
}

fn goose() -> Real {
    let mut machine = Machine::without_provider();
    let host = format!("http://{}", machine.model.address());
    for (name, value) in [
        ("GOOSE_PROVIDER", "openai"),
        ("GOOSE_MODEL", "scripted"),
        ("OPENAI_HOST", &host),
        ("OPENAI_BASE_PATH", "v1/chat/completions"),
        ("OPENAI_API_KEY", API_KEY),
        ("GOOSE_DISABLE_KEYRING", "1"),
        ("GOOSE_TELEMETRY_OFF", "1"),
        ("GOOSE_DISABLE_SESSION_NAMING", "true"),
    ] {
        machine.set_env(name, value);
    }
    let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let program = component("goose").join(format!("node_modules/@aaif/goose-binary-linux-{cpu}/bin/goose"));
    Real::new(machine, "goose", "shell", program)
}

fn opencode() -> Real {
    let mut machine = Machine::without_provider();
    let options = json!({"baseURL": format!("http://{}/v1", machine.model.address()), "apiKey": API_KEY});
    let config = json!({
        "model": "x/m", "enabled_providers": ["x"], "share": "disabled", "agent": {"title": {"disable": true}},
        "provider": {"x": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}, "big": {}}}},
    });
    machine.set_env("OPENCODE_CONFIG_CONTENT", config.to_string());
    for feature in ["MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"] {
        machine.set_env(&format!("OPENCODE_DISABLE_{feature}"), "1");
    }
    machine.set_env("OPENCODE_PURE", "1");
    machine.set_env("npm_config_offline", "true");
    Real::new(machine, "opencode", "bash", component("opencode").join("node_modules/.bin/opencode"))
}

fn a_command_outlives_our_agent_and_runs_once(real: Real) {
    let (model, command) = (&real.machine.model, real.machine.held_command("build"));
    model.script([real.shell(&command.text()), Reply::text("Built"), Reply::text("Painted")]);
    let task = real.spawn(&[]);
    command.until_started();

    task.crash();
    command.release();
    model.until_request(2).results()[0].assert_has("build ended");

    assert_eq!((task.wait(), command.runs()), ("Built".into(), 1));
    assert_eq!(task.ask("Paint it"), "Painted");
    let request = model.last_request();
    assert_eq!((request.answers(), request.users().concat().matches("castle").count()), (vec!["Built"], 1));
    assert_eq!(real.machine.read(task.path("log")).matches("build ended").count(), 1);
}

fn after_its_own_death_it_is_told_what_is_unknown(real: Real) {
    let (model, command) = (&real.machine.model, real.machine.held_command("build"));
    model.script([real.shell("echo dug-$((6*7))"), real.shell(&command.text()), Reply::text("Checked")]);
    let task = real.spawn(&[]);
    let shell = command.shell();
    until("the call is logged", || real.machine.read(task.path("log")).contains("$n began"));

    let mut ancestors = std::iter::successors(Some(shell), |&pid| process::parent(pid));
    process::kill(ancestors.find(|&pid| process::runs(pid, &real.program)).unwrap());

    assert_eq!((task.wait(), command.runs()), ("Checked".into(), 1));
    assert!(!process::is_alive(shell));
    let told = model.last_request().users().concat();
    assert_eq!(told.assert_has("dug-42").assert_has("outcome unknown").matches("castle").count(), 1);
}

fn calls_wait_for_a_person(real: Real) {
    let machine = &real.machine;
    let script = [real.shell("touch allowed"), real.shell("touch denied")];
    let mut script = script.into_iter();
    machine.model.respond(move |request| match script.next() {
        Some(call) => call,
        None if request.users().concat().contains("Leave it") => Reply::text("Left"),
        None => Reply::silence(),
    });
    let task = real.spawn(&["--ask-before", "shell"]);

    assert_eq!(task.until_state("blocked")["pending"]["args"]["command"], "touch allowed");
    assert!(!machine.has("allowed"));
    task.verb("approve").ok();
    assert_eq!(task.until_state("blocked")["pending"]["args"]["command"], "touch denied");
    task.verb("deny").arg("Leave it").ok();

    assert_eq!(task.wait(), "Left");
    assert!(machine.has("allowed") && !machine.has("denied"));
}

#[test]
fn opencode_uses_the_model_that_is_named() {
    with_loopback_only(|| {
        let real = opencode();

        real.spawn(&["--model", "x/none", "--fallback-model", "x/big"]).wait();

        assert_eq!(real.machine.model.last_request().model, "big");
    });
}

#[test]
fn a_failure_of_goose_s_model_is_no_answer() {
    with_loopback_only(|| {
        let mut real = goose();
        real.machine.set_env("GOOSE_PROVIDER_SKIP_BACKOFF", "true");
        type Failure = fn() -> Reply;
        let failures: [(Failure, &str); 3] = [
            (|| Reply::error(500, "server_error", "on fire"), "on fire"),
            (|| Reply::text(""), "empty response"),
            (Reply::overflow, "context"),
        ];
        let reason = |task: &Task| task.until_state("blocked")["reason"].as_str().unwrap().to_owned();

        for (failure, cause) in failures {
            real.machine.model.respond(move |_| failure());
            reason(&real.spawn(&["--max-retries", "0"])).assert_mentions(cause);
        }

        real.machine.set_env("OPENAI_HOST", format!("http://{}", ClosedPort::reserve().address()));
        reason(&real.spawn(&["--max-retries", "0"])).assert_has("Network error");
    });
}
