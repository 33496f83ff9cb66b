//! `--notify`.

use basis_tasks_tests::*;

fn states_told(machine: &Machine, count: usize) -> Vec<Value> {
    until("the notices are in", || {
        machine.has("told") && machine.read("told").matches('\n').count() >= count
    });
    machine
        .read("told")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["state"].clone())
        .collect()
}

#[test]
fn it_is_told_of_each_block_answer_and_failure_in_order() {
    let machine = Machine::without_provider();
    let flags = ["--agent", "shell", "--ask-before", "shell", "--notify", "cat >> told"];
    let task = machine.spawn_with("true", &flags);
    task.verb("wait").fails(3);
    task.verb("approve").ok();
    task.wait();
    task.verb("resume").args(&["--ask-before", "none"]).ok();
    task.verb("send").args(&["false", "--wait"]).fails(1);

    assert_eq!(states_told(&machine, 3), ["blocked", "done", "failed"]);
}

#[test]
fn it_runs_again_if_a_crash_took_it() {
    let machine = Machine::new();
    let command = machine.held_command("notify");
    let task = machine.spawn_with("work", &["--notify", &format!("{}; cat >> told", command.text())]);
    command.until_started();

    machine.kill_everything();
    command.release();

    task.wait();
    assert_eq!((states_told(&machine, 1), command.runs()), (vec![json!("done")], 2));
}

#[test]
fn one_that_hangs_or_fails_holds_nothing_up() {
    let machine = Machine::new();
    for command in ["sleep 600", "exit 1"] {
        let task = machine.spawn_with("work", &["--notify", command]);

        assert_eq!([task.wait(), task.ask("more")], ["echo: work", "echo: more"]);
        task.verb("cancel").ok();
    }
}
