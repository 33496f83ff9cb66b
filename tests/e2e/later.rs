//! `--at`: tasks, messages, resumes and steps that are for later.

use basis_tasks_tests::*;

const FAR: &str = "2099-01-01T00:00:00Z";

#[test]
fn a_task_for_later_takes_no_slot_survives_a_kill_and_can_be_started_sooner() {
    let mut machine = Machine::new();
    machine.set_env("BASIS_TASKS_MAX_RUNNING", "1");
    let task = machine.spawn_with("later", &["--at", FAR, "--time-budget", "1m"]);
    task.send("and this");

    assert_eq!(machine.spawn("now").wait(), "echo: now");
    task.until_no_agent();
    machine.kill_everything();
    task.verb("resume").run().stderr.assert_has("waits until").assert_has("--at now");

    let status = task.until_state("waiting");
    assert_eq!((&status["waiting_on"], &status["wake_at"]), (&json!("time"), &json!(FAR)));
    assert_eq!(machine.model.request_count(), 1);
    task.verb("resume").args(&["--at", "+300ms"]).ok();
    assert_eq!(task.wait(), "echo: and this");
    assert_eq!(machine.model.last_request().users(), ["later", "and this"]);
}

#[test]
fn spawn_repeats_the_time_in_the_users_zone_and_warns_until_there_is_a_service() {
    let mut machine = Machine::new();
    machine.set_env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3");
    // So that no real service manager is asked.
    let install = machine.cli(&["service", "install"]).env("PATH", "");
    let spawn = machine.cli(&["spawn", "later", "--at", "2099-07-01 02:00"]);

    let first = spawn.clone().exits(0);
    first.stderr.assert_has("2099-07-01 02:00 CEST, in ").assert_has("service install");
    assert_eq!(machine.task(first.stdout.trim()).status()["wake_at"], "2099-07-01T00:00:00Z");

    install.ok();
    spawn.exits(0).stderr.assert_lacks("service install");
}

#[test]
fn a_time_or_a_zone_that_cannot_be_read_records_nothing() {
    let machine = Machine::new();

    machine.cli(&["spawn", "later", "--at", "25:00"]).fails(2).assert_has("25:00").assert_has("+90m");
    machine.cli(&["spawn", "later", "--at", "02:00"]).env("TZ", "Mars/Olympus").fails(2).assert_has("TZ");

    assert_eq!(machine.cli(&["list"]).json(), json!([]));
}

#[test]
fn a_message_for_later_holds_up_no_other() {
    let machine = Machine::new();
    let task = machine.idle_task();
    task.verb("send").args(&["far", "--id", "far", "--at", FAR]).exits(0).stderr.assert_has("2099");

    assert_eq!(task.ask("now"), "echo: now");
    assert_eq!(task.verb("send").args(&["soon", "--at", "+300ms", "--wait"]).ok(), "echo: soon");

    task.until_state("waiting");
    assert_eq!(task.verb("inbox").json()[0]["at"], FAR);
    task.verb("cancel").args(&["--message", "far"]).ok();
    task.until_state("done");
}

#[test]
fn a_resume_for_later_changes_the_budget_at_once_and_goes_on_by_itself() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("true"), Reply::text("finished")]);
    let task = machine.spawn_with("work", &["--step-budget", "1"]);
    task.verb("wait").exits(3);

    task.verb("resume").args(&["--at", FAR, "--step-budget", "1.5k"]).ok();

    assert_eq!(task.until_state("waiting")["budgets"]["steps"], 1500);
    task.verb("wait").args(&["--timeout", "200ms"]).run().stderr.assert_has("The timeout passed");
    assert_eq!(machine.model.request_count(), 1);
    task.verb("resume").args(&["--at", "+300ms"]).ok();
    assert_eq!(task.wait(), "finished");
}

#[test]
fn a_listener_and_a_profile_take_a_time() {
    let machine = Machine::new();
    machine.write_config(format!("[profiles.late]\nat = '{FAR}'"));
    let task = machine.spawn_with("listen", &["--listener", "--profile", "late"]);
    task.send("early");

    assert_eq!(task.until_state("waiting")["wake_at"], FAR);
    task.verb("resume").ok();
    assert_eq!(task.wait(), "echo: early");
}

#[test]
fn a_workflow_and_its_steps_wait_for_their_times() {
    let machine = Machine::new();
    let steps = format!("[steps.now]\nrun = 'touch now'\n[steps.late]\nrun = 'touch late'\nat = '{FAR}'");
    machine.write("flow.toml", steps);
    let flow = machine.task(machine.cli(&["run", "flow.toml", "--at", FAR]).ok());
    assert_eq!(flow.until_state("waiting")["children"], json!([]));

    flow.verb("resume").args(&["--at", "now"]).ok();

    let late = until_some("the late step waits", || {
        let rows = machine.cli(&["list"]).json();
        let row = rows.as_array()?.iter().find(|row| row["step"] == "late" && row["wake_at"] == FAR)?;
        Some(machine.task(row["id"].as_str()?))
    });
    until("the other step has run", || machine.has("now"));
    assert!(!machine.has("late"));
    late.verb("resume").args(&["--at", "now"]).ok();
    flow.wait();
    assert!(machine.has("late"));
}
