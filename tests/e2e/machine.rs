//! `doctor`, `service`, `completions` and `man`.

use std::os::unix::fs::PermissionsExt;

use basis_tasks_tests::*;

fn health(findings: &Value, check: &str) -> Value {
    findings.as_array().unwrap().iter().find(|finding| finding["check"] == check).unwrap()["health"].clone()
}

#[test]
fn doctor_asks_the_model_and_leaves_nothing() {
    let machine = Machine::new();

    let findings = machine.cli(&["doctor"]).json();

    assert!(
        ["settings", "data dir", "watches", "tasks", "model"]
            .iter()
            .all(|check| health(&findings, check) == "ok"),
        "{findings:#}"
    );
    assert_eq!(
        (machine.model.request_count(), machine.data.exists(), machine.processes()),
        (1, false, vec![])
    );
}

#[test]
fn doctor_names_each_fault_with_its_remedy() {
    let machine = Machine::new();
    machine.model.script([Reply::error(401, "invalid_api_key", &format!("{API_KEY} has expired"))]);
    std::fs::create_dir(&machine.data).unwrap();
    std::fs::set_permissions(&machine.data, PermissionsExt::from_mode(0o755)).unwrap();

    let said = machine.cli(&["doctor"]).exits(1).stdout;
    assert!(["has expired", "check the key", "chmod 700"].iter().all(|part| said.contains(part)), "{said}");
    assert!(!said.contains(API_KEY));

    machine.write_config("modle = \"x\"");
    assert!(machine.cli(&["doctor"]).exits(1).stdout.contains("config.toml, line 1"));
}

#[test]
fn doctor_wants_no_model_of_someone_with_an_outside_agent() {
    let machine = Machine::without_provider();
    machine.write_config("[agents.mine]\ncommand = 'true'\n[agents.gone]\ncommand = '/no/agent'");

    machine.cli(&["doctor"]).exits(1).stdout.assert_has("doctor --agent");
    machine.cli(&["doctor", "--agent", "mine"]).ok().assert_has("is installed");
    machine.cli(&["doctor", "--agent", "gone"]).exits(1).stdout.assert_has("/no/agent");
}

/// A machine whose `systemctl` only notes its arguments, and exits with `code`.
fn machine_with_systemctl(code: u8) -> Machine {
    let mut machine = Machine::new();
    let fake = machine
        .write("bin/systemctl", format!("#!/bin/sh\necho \"$*\" >> \"$HOME/work/told\"\nexit {code}\n"));
    std::fs::set_permissions(fake, PermissionsExt::from_mode(0o755)).unwrap();
    machine.set_env("PATH", machine.work.join("bin"));
    machine
}

#[test]
fn a_service_is_installed_in_place_of_the_supervisor_and_removed_again() {
    let machine = machine_with_systemctl(0);
    let supervisor = machine.idle_task().supervisor();
    let file = machine.home.join("config/systemd/user/basis-tasks.service");

    assert!(machine.cli(&["service", "install"]).exits(0).stderr.contains("enable-linger"));
    assert_eq!(machine.read(&file).trim(), machine.cli(&["service", "print"]).ok());
    assert!(machine.read(&file).contains("KillMode=process") && !machine.read(&file).contains(API_KEY));
    assert!(!process::is_alive(supervisor));

    machine.cli(&["service", "uninstall"]).ok();
    assert!(!file.exists());
    let told = "--user daemon-reload\n--user enable --now basis-tasks.service\n--user disable --now basis-tasks.service\n";
    assert_eq!(machine.read("told"), told);
}

#[test]
fn without_a_service_manager_the_supervisor_stays_and_the_next_step_is_named() {
    let machine = machine_with_systemctl(1);
    let supervisor = machine.idle_task().supervisor();

    assert!(
        machine
            .cli(&["service", "install"])
            .exits(0)
            .stderr
            .contains("Start it with: systemctl --user enable")
    );
    assert!(process::is_alive(supervisor));
}

#[test]
fn launchd_is_told_with_verbs_whose_exit_status_shows_a_failure() {
    let machine = machine_with_systemctl(0);
    let install = |failing: &str| {
        let fake = machine.write("bin/launchctl", format!("#!/bin/sh\n[ $1 != {failing} ] || exit 5\n"));
        std::fs::set_permissions(fake, PermissionsExt::from_mode(0o755)).unwrap();
        machine.cli(&["service", "install", "--manager", "launchd"]).exits(0).stderr
    };

    install("bootstrap").assert_has("Start it with: launchctl bootstrap gui/").assert_lacks("service runs");
    install("bootout").assert_has("The service runs");
    let uninstall = machine.cli(&["service", "uninstall", "--manager", "launchd"]);
    uninstall.exits(0).stderr.assert_has("may still run");
}

#[test]
fn a_service_comes_back_after_a_shutdown_and_takes_over_from_a_verbs_supervisor() {
    let machine = machine_with_systemctl(0);
    machine.cli(&["service", "install"]).ok();
    let unit = machine.cli(&["service", "print"]).ok();
    unit.assert_has("\nRestart=always\n").assert_has(" supervise --replace ");
    machine.cli(&["service", "print", "--manager", "launchd"]).ok().assert_has("KeepAlive</key><true/>");
    let task = machine.idle_task();
    let on_demand = task.supervisor();

    let service = machine.cli(&["supervise", "--replace"]).start();

    process::until_gone(on_demand);
    assert_eq!(task.supervisor(), service.pid());
    machine.cli(&["shutdown"]).exits(0).stderr.assert_has("The service starts it again");
    service.exits(0);
}

#[test]
fn paths_stay_text_in_both_service_files() {
    let machine = Machine::new();
    let print = |manager| {
        machine.cli(&["service", "print", "--manager", manager, "--data-dir", "/a \"b\" $c%d<&"]).ok()
    };

    assert!(print("systemd").contains(r#"--data-dir "/a \"b\" $$c%%d<&""#));
    assert!(print("launchd").contains("<string>/a \"b\" $c%d&lt;&amp;</string>"));
    machine.cli(&["service", "print", "--data-dir", "/a\nExecStartPre=b"]).exits(2);
}

#[test]
fn bash_completes_verbs_flags_and_task_names_which_stay_text() {
    let mut machine = Machine::new();
    machine.spawn_with("hello", &["--name", "night $(touch ran)"]);
    machine.set_env(
        "PATH",
        format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap()),
    );
    let complete = |words: &[&str]| {
        let script = r#"eval "$(basis-tasks completions bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _basis_tasks_with_names "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
        machine.command("bash").args(&["-c", script, "bash", "basis-tasks"]).args(words).ok()
    };

    assert_eq!(complete(&["att"]), "attach");
    assert_eq!(complete(&["attach", "--dry"]), "--dry-run");
    assert_eq!(complete(&["attach", "ni"]), r"night\ \$\(touch\ ran\)");
    assert!(!machine.has("ran"));
    assert!(machine.cli(&["completions", "zsh"]).ok().contains(":_basis_tasks_names'"));
    assert!(machine.cli(&["completions", "fish"]).ok().contains("completions --tasks"));
}

#[test]
fn each_verb_has_a_manual_page() {
    let machine = Machine::new();

    machine.cli(&["man", "pages"]).ok();

    assert!(machine.read("pages/basis-tasks.1").contains("spawn"));
    assert!(machine.read("pages/basis-tasks-spawn.1").contains(r"\-\-worktree"));
}
