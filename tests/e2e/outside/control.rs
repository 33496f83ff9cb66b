//! Approvals, pauses and budgets.

use super::*;

#[test]
fn a_call_waits_for_approval_with_no_agent_of_ours() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &["--ask-before", "shell"]);
    agent.begin_command("a", "deploy");
    agent.ask_permission("a");

    let status = task.until_state("blocked");
    assert_eq!(
        (&status["blocked_on"], &status["pending"]["args"]),
        (&json!("approval"), &json!({"command": "deploy"}))
    );
    task.until_no_agent();
    task.verb("resume").run();
    assert_eq!(task.state(), "blocked");
    task.verb("approve").ok();
    assert_eq!(agent.permission(), "allow_once");

    agent.end_command("a", "deployed");
    agent.begin_command("b", "clean");
    agent.ask_permission("b");
    task.until_state("blocked");
    task.verb("deny").ok();
    assert_eq!(agent.permission(), "reject_once");
    agent.answer("Deployed");
    assert_eq!(task.wait(), "Deployed");
}

#[test]
fn the_reason_for_a_denial_comes_as_a_prompt() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &["--ask-before", "all"]);
    agent.begin_command("a", "deploy");
    agent.ask_permission("a");
    task.until_state("blocked");

    task.verb("deny").arg("Use staging").ok();

    assert_eq!(agent.permission(), "reject_once");
    agent.obey_cancel();
    puppet.accept().reopen(&[]).assert_has("Use staging").assert_lacks("unknown");
}

#[test]
fn an_approval_for_an_agent_that_has_died_runs_nothing() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &["--ask-before", "all"]);
    agent.begin_command("a", "deploy");
    agent.ask_permission("a");
    task.until_state("blocked");

    machine.kill_everything();
    task.verb("approve").ok();

    puppet.accept().reopen(&[]).assert_has("Not run").assert_lacks("unknown");
}

#[test]
fn a_pause_waits_for_the_call_and_a_resume_goes_on() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.begin_command("a", "make");
    until_logged(&task, "make");

    let pause = task.verb("pause").start();
    until_logged(&task, "paused");
    agent.end_command("a", "compiled");
    agent.obey_cancel();
    pause.exits(0);

    assert_eq!(task.state(), "paused");
    task.verb("resume").ok();
    puppet.accept().reopen(&[]).assert_has("compiled").assert_lacks("unknown");
}

#[test]
fn steering_joins_the_turn() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.say("Building");

    task.verb("send").args(&["In release mode", "--steer", "--id", "mode"]).ok();

    agent.obey_cancel();
    let mut agent = puppet.accept();
    agent.reopen(&[("user", "Build it")]).assert_has("In release mode");
    agent.answer("Released");
    assert_eq!((task.reply("mode.md"), task.reply("prompt.md")), ("Released".into(), "Released".into()));
}

#[test]
fn a_cancel_ends_one_that_does_not_listen() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.begin_command("a", "make");

    task.verb("cancel").ok();

    agent.expect("session/cancel");
    assert!(!process::is_alive(agent.pid));
}

#[test]
fn a_spent_time_budget_stops_it() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.begin_command("a", "make");

    task.verb("resume").args(&["--time-budget", "1s"]).run();

    agent.obey_cancel();
    assert_eq!(task.until_state("blocked")["blocked_on"], "budget");
    task.verb("resume").args(&["--time-budget", "1h"]).ok();
    puppet.accept().reopen(&[]).assert_has("outcome unknown");
}

#[test]
fn patterns_hold_before_a_call_runs() {
    let (machine, puppet) = machine();
    let secret = machine.write("secrets/key", "");
    std::os::unix::fs::symlink(&secret, secret.parent().unwrap().with_file_name("link")).unwrap();
    let rules = [
        "--deny",
        "shell(git push*),write_file(secrets)",
        "--ask-before",
        "shell",
        "--allow",
        "shell(git *)",
    ];
    let (task, mut agent) = prompted(&machine, &puppet, &rules);

    for (command, decision) in [("git log", "allow_once"), ("make && git -C app push", "reject_once")] {
        agent.begin_command(command, command);
        agent.ask_permission(command);
        assert_eq!(agent.permission(), decision);
    }
    for (paths, decision) in [(["a", "b"], "allow_once"), (["a", "link"], "reject_once")] {
        let locations = paths.map(|path| json!({"path": path}));
        agent.update(
            "tool_call",
            json!({"toolCallId": decision, "title": "Patch", "kind": "edit", "locations": locations}),
        );
        agent.ask_permission(decision);
        assert_eq!(agent.permission(), decision);
    }
    agent.begin_command("last", "make");
    agent.ask_permission("last");

    assert_eq!(task.until_state("blocked")["pending"]["args"], json!({"command": "make"}));
}

#[test]
fn an_approval_that_nobody_gives_expires() {
    let (machine, puppet) = machine();
    let (_task, mut agent) =
        prompted(&machine, &puppet, &["--ask-before", "shell(deploy*)", "--ask-timeout", "1s"]);

    agent.begin_command("a", "deploy");
    agent.ask_permission("a");

    assert_eq!(agent.permission(), "reject_once");
    agent.obey_cancel();
    puppet.accept().reopen(&[]).assert_has("Nobody approved");
}
