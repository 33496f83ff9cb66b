//! What becomes of a running command when its worker goes.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use basis_tasks_tests::{process::Signal, *};

use crate::rig::{Fleet, Worker};

#[test]
fn a_task_without_shared_files_waits_for_its_host_and_adopts_its_command() {
    let fleet = Fleet::start();
    let (client, mut home) = (&fleet.client, fleet.worker("ann", &[]));
    let command = home.machine.held_command("build");
    client.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = client.spawn("Build it");
    command.until_started();
    let other = fleet.worker("bob", &[]);

    process::kill(home.process.pid());
    until("the other worker has been offered the task", || {
        fleet.sql("SELECT attempt FROM basis_tasks.tasks") != "1"
    });
    assert_eq!(task.state(), "queued");
    home.process = Worker::launch(&home.machine, &[]);
    until("the turn is taken up", || task.recoveries() == ["continue_turn"]);
    command.release();

    assert_eq!(
        (task.wait(), command.runs(), other.machine.held_command("build").runs()),
        ("built".into(), 1, 0)
    );
    assert_eq!(client.model.last_request().results(), ["build began\nbuild ended\n[exit status 0]"]);
}

#[test]
fn on_another_host_a_command_is_unknown_and_the_worker_that_lost_it_ends_it() {
    let fleet = Fleet::start();
    let (client, frozen) = (&fleet.client, fleet.worker("ann", &[]));
    let command = frozen.machine.held_command("build");
    client.model.script([Reply::shell(command.text()), Reply::text("went on")]);
    let task = client.spawn_with("Build it", &["--shared-dir"]);
    let shell = command.shell();
    let other = fleet.worker("bob", &[]);

    let processes = frozen.machine.freeze();
    assert_eq!(task.wait(), "went on");
    client.model.last_request().results()[0].to_lowercase().assert_has("outcome unknown");
    task.until_no_agent();
    let log = task.logs();
    processes.iter().for_each(|&pid| process::signal(pid, Signal::CONT));

    process::until_gone(shell);
    assert_eq!((command.runs(), other.machine.held_command("build").runs()), (1, 0));
    assert_eq!(task.logs(), log);
}

#[test]
fn a_worker_that_gets_a_lost_task_back_still_ends_its_old_command() {
    let fleet = Fleet::start();
    let (client, frozen) = (&fleet.client, fleet.worker("ann", &[]));
    let command = frozen.machine.held_command("build");
    client.model.script([Reply::shell(command.text()), Reply::text("went on"), Reply::text("is back")]);
    let task = client.spawn_with("Build it", &["--shared-dir"]);
    let (shell, agent) = (command.shell(), task.agent());
    let processes = frozen.machine.freeze();
    let other = fleet.worker("bob", &[]);
    assert_eq!(task.wait(), "went on");
    task.until_no_agent();
    drop(other);

    task.send("More");
    // The old agent keeps its lock, so the task is back before the worker can clean up by itself.
    processes.iter().filter(|&&pid| pid != agent).for_each(|&pid| process::signal(pid, Signal::CONT));

    assert_eq!(task.wait(), "is back");
    assert!(!process::is_alive(shell));
}

#[test]
fn heartbeats_are_four_seconds_apart_by_default() {
    let mut fleet = Fleet::start();
    fleet.client.unset_env("BASIS_TASKS_FLEET_HEARTBEAT");
    let worker = fleet.worker("ann", &[]);
    let (began, mut seen) = (Instant::now(), BTreeSet::new());
    fleet.client.spawn_with(&worker.machine.held_command("build").text(), &["--agent", "shell"]);

    until("Temporal has had three heartbeats", || {
        let described = fleet.workflow(&["describe", "--output", "json"]).ok();
        seen.extend(described.lines().find(|line| line.contains("lastHeartbeatTime")).map(str::to_owned));
        seen.len() == 3
    });

    // A lower bound, which no load can break.
    assert!(began.elapsed() > Duration::from_secs(8));
    fleet.workflow(&["show", "--output", "json"]).ok().assert_has(r#""heartbeatTimeout": "12s""#);
}

#[test]
fn a_cancel_waits_for_no_heartbeat() {
    let mut fleet = Fleet::start();
    fleet.set_env("BASIS_TASKS_FLEET_HEARTBEAT", "5m");
    let worker = fleet.worker("ann", &[]);
    let command = worker.machine.held_command("build");
    let task = fleet.client.spawn_with(&command.text(), &["--agent", "shell"]);
    let shell = command.shell();
    fleet.workflow(&["show", "--output", "json"]).ok().assert_has(r#""heartbeatTimeout": "900s""#);

    task.verb("cancel").ok();

    process::until_gone(shell);
    task.verb("status").env("BASIS_TASKS_FLEET_HEARTBEAT", "0s").fails(2).assert_has("from 1s to 5m");
}

#[test]
fn a_draining_worker_sees_its_command_end_and_leaves_the_next_to_another() {
    let fleet = Fleet::start();
    let (client, leaving) = (&fleet.client, fleet.worker("ann", &[]));
    let command = leaving.machine.held_command("build");
    client.model.script([Reply::shell(command.text()).and_shell("echo $WORKER"), Reply::text("built")]);
    let task = client.spawn_with("Build it", &["--shared-dir", "--on-crash", "ask_user"]);
    command.until_started();
    let _other = fleet.worker("bob", &[]);

    process::signal(leaving.process.pid(), Signal::TERM);
    leaving.process.until_prints("Draining");
    // It reaches the agent after the word to drain.
    task.verb("resume").args(&["--step-budget", "99"]).ok();
    command.release();

    leaving.process.exits(0);
    assert_eq!(task.wait(), "built");
    let results = ["build began\nbuild ended\n[exit status 0]", "bob\n[exit status 0]"];
    assert_eq!(client.model.last_request().results(), results);
}

#[test]
fn a_drain_that_runs_out_of_time_leaves_the_command_to_the_next_start() {
    let fleet = Fleet::start();
    let (client, home) = (&fleet.client, fleet.worker("ann", &["--drain-timeout", "1s"]));
    let command = home.machine.held_command("build");
    let task = client.spawn_with(&command.text(), &["--agent", "shell"]);
    command.until_started();

    process::signal(home.process.pid(), Signal::TERM);
    home.process.exits(0);
    command.release();
    let _again = Worker::launch(&home.machine, &[]);

    assert_eq!((task.wait(), command.runs()), ("build began\nbuild ended".into(), 1));
}

#[test]
fn a_task_whose_host_is_gone_can_be_removed_and_its_key_starts_afresh() {
    let fleet = Fleet::start();
    let (client, mut home) = (&fleet.client, fleet.worker("ann", &[]));
    let spawn = |command| client.spawn_with(command, &["--agent", "shell", "--key", "nightly"]);
    let old = spawn("echo old");
    assert_eq!(old.wait(), "old");
    process::kill(home.process.pid());

    old.send("echo never");
    old.verb("rm").arg("--force").ok();
    let new = spawn("echo new");
    home.process = Worker::launch(&home.machine, &[]);

    assert_eq!((&new.id, new.wait()), (&old.id, "new".into()));
}

#[test]
fn a_task_for_later_takes_no_slot_and_its_timer_outlives_the_worker() {
    let fleet = Fleet::start();
    let (client, first) = (&fleet.client, fleet.worker("ann", &["--slots", "1"]));
    let task = client.spawn_with("later", &["--shared-dir", "--at", "+1h"]);
    assert_eq!(client.spawn("now").wait(), "echo: now");
    assert_eq!(task.until_state("waiting")["waiting_on"], "time");

    process::kill(first.process.pid());
    task.verb("resume").args(&["--at", "+5s"]).ok();
    let _second = fleet.worker("bob", &[]);

    // `wait` would wake the task, and so is not used.
    task.until_state("done");
    assert_eq!(client.model.request_count(), 2);
}
