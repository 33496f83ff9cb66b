//! `batch`, and `--in`.

use basis_tasks_tests::*;

fn batch<'a>(machine: &'a Machine, flags: &[&str]) -> Task<'a> {
    machine.task(machine.cli(&["batch", "tonight"]).args(flags).ok())
}

fn add<'a>(machine: &'a Machine, command: &str, flags: &[&str]) -> Task<'a> {
    machine.spawn_with(command, &[&["--in", "tonight", "--agent", "shell"], flags].concat())
}

/// Fails if another such command is under way.
const ALONE: &str = "mkdir busy && sleep 0.2 && rmdir busy";

#[test]
fn one_budget_holds_across_a_crash_and_one_resume_frees_all() {
    let machine = Machine::new();
    machine.model.respond(|request| match request.results().len() {
        4 => Reply::text("finished"),
        count => Reply::shell(format!("echo {count}")),
    });
    let batch = batch(&machine, &["--step-budget", "3", "--max-children", "1"]);
    let first = machine.spawn_with("one", &["--in", "tonight", "--step-budget", "50"]);
    batch.verb("wait").fails(3).assert_has(&format!("resume {} --step-budget", batch.id));
    machine.kill_everything();

    let second = machine.spawn_with("two", &["--in", "tonight"]);
    batch.verb("wait").fails(3);
    assert_eq!((second.state(), machine.model.request_count()), ("blocked".into(), 3));

    batch.verb("resume").args(&["--step-budget", "20", "--max-children", "2"]).ok();
    batch.wait();
    assert_eq!([first.state(), second.state()], ["done"; 2]);
    assert_eq!(
        (&batch.status()["spent"]["steps"], &first.status()["budgets"]["steps"]),
        (&json!(10), &json!(50))
    );
}

#[test]
fn the_limit_covers_tasks_and_the_steps_of_workflows_and_needs_no_model() {
    let machine = Machine::without_provider();
    let batch = batch(&machine, &["--max-children", "1"]);
    machine.write("flow.toml", format!("[steps.a]\nrun = '{ALONE}'\n[steps.b]\nrun = '{ALONE}'\n"));
    machine.cli(&["run", "flow.toml", "--in", "tonight"]).ok();
    add(&machine, ALONE, &[]);
    add(&machine, ALONE, &[]);
    batch.wait();
    assert_eq!(batch.status()["progress"]["done_steps"], 3);
}

#[test]
fn it_fails_with_a_child_and_is_done_once_that_is() {
    let machine = Machine::new();
    let batch = machine.task(machine.cli(&["batch", "tonight"]).env("OWN", "batch").ok());
    let spawn = machine.cli(&["spawn", "--in", "tonight", "--agent", "shell", "echo $OWN"]);
    let good = machine.task(spawn.env("OWN", "child").ok());
    let bad = add(&machine, "exit 1", &["--name", "bad"]);
    batch.verb("wait").fails(1).assert_has("1 of its 2 tasks did not succeed: bad failed");
    assert_eq!(good.wait(), "child");

    bad.send("sleep 0.2");
    batch.wait();
    assert_eq!(bad.state(), "done");
}

#[test]
fn a_wait_for_it_ends_when_the_rest_come_after_a_task_that_stands_still() {
    let machine = Machine::new();
    let batch = batch(&machine, &[]);
    let first = add(&machine, "true", &["--name", "first", "--at", "+1h"]);
    first.verb("pause").ok();
    let second = add(&machine, "true", &["--after", "first"]);
    batch.verb("wait").fails(3).assert_has("`first`");

    first.verb("resume").args(&["--at", "now"]).ok();
    batch.wait();
    assert_eq!(second.state(), "done");
}

#[test]
fn a_higher_budget_lifts_no_other_stop() {
    let machine = Machine::new();
    let batch = batch(&machine, &["--step-budget", "5"]);
    let failed = add(&machine, "exit 1", &[]);
    let blocked = add(&machine, "true", &["--after", &failed.id]);
    batch.verb("wait").fails(3);
    let later = add(&machine, "sleep 600", &[]);
    later.verb("pause").arg("--now").ok();

    batch.verb("resume").args(&["--step-budget", "9"]).run();
    batch.verb("wait").fails(3);
    assert_eq!([blocked.state(), later.state()], ["blocked", "paused"]);
}

#[test]
fn pause_resume_cancel_and_rm_reach_the_children() {
    let machine = Machine::new();
    let batch = batch(&machine, &[]);
    batch.verb("pause").ok();
    let child = add(&machine, "touch begun; sleep 600", &[]);
    child.verb("wait").fails(3);
    assert!(!machine.has("begun"));

    batch.verb("resume").ok();
    child.until_state("running");
    batch.verb("rm").fails(2).assert_has("is running");
    batch.verb("cancel").ok();
    assert_eq!(child.state(), "cancelled");
    machine.cli(&["spawn", "more", "--in", "tonight"]).fails(2).assert_has("is cancelled");

    machine.cli(&["batch", "tonight"]).fails(2).assert_has(&format!("basis-tasks rm {}", batch.id));
    batch.verb("rm").ok();
    assert_eq!(machine.cli(&["list"]).json(), json!([]));
}

#[test]
fn what_a_batch_cannot_do_is_refused_with_what_to_do() {
    let machine = Machine::new();
    let batch = batch(&machine, &["--cost-budget", "5"]);
    let plain = machine.idle_task();
    for (arguments, expected) in [
        (&["send", "tonight", "hello"][..], "spawn --in"),
        (&["attach", "tonight"], "name one of its tasks"),
        (&["fork", "tonight", "--at", "1"], "name one of its tasks"),
        (&["resume", "tonight", "--model", "other"], "give this to each of its tasks"),
        (&["batch", "other", "--check", "true"], "give this to each of its tasks"),
        (&["spawn", "go", "--in", "tomorrow"], "basis-tasks batch NAME"),
        (&["spawn", "go", "--in", &plain.id], "is not a batch"),
        (&["spawn", "go", "--in", "tonight", "--model", "unpriced"], "no price is known"),
    ] {
        machine.cli(arguments).fails(2).assert_has(expected);
    }
    for arguments in ["spawn --in tonight --agent shell true", "batch mine"] {
        let command = format!("{} {arguments} 2>&1; true", machine.program.display());
        machine
            .spawn_with(&command, &["--agent", "shell"])
            .wait()
            .assert_has("outside its rules and budgets");
    }
    assert_eq!(batch.status()["children"], json!([]));
}
