//! A workflow that nobody watches: its steps' names, and what is told of steps that stop.

use super::*;

fn names(machine: &Machine) -> Vec<String> {
    let rows = machine.cli(&["list"]).json();
    let mut names: Vec<_> =
        rows.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[test]
fn each_item_round_and_attempt_has_a_name_that_leads_to_it() {
    let machine = Machine::without_provider();
    let text = "keep_going = true\n[steps]\nlint.run = 'cat fixed'\nlist.run = 'echo a; echo b'\n\
                each = { run = 'echo $BASIS_TASKS_ITEM', for_each = 'list' }\n\
                edit.run = 'echo round $BASIS_TASKS_ROUND'\n[groups.polish]\nsteps = ['edit']\nrepeat = 2";
    let task = run(&machine, text, &["--name", "night", "--max-children", "1"]);
    task.verb("wait").fails(1);
    assert_eq!(machine.task("night/lint").status()["name"], "night/lint");
    machine.write("fixed", "tidy");
    task.verb("resume").ok();
    task.wait();

    let steps = ["each.1", "each.2", "edit@1", "edit@2", "lint@1", "lint@2", "list"];
    assert_eq!(names(&machine)[1..], steps.map(|step| format!("night/{step}")));
    for name in names(&machine) {
        assert_eq!(machine.task(&*name).status()["name"], name);
    }
    let answers =
        ["night/lint", "night/edit", "night/edit@1", "night/each.2"].map(|it| machine.task(it).wait());
    assert_eq!(answers, ["tidy", "round 2", "round 1", "b"]);
    assert!(machine.task("night/each").verb("status").fails(125).contains("night/each.1"));

    task.verb("rm").ok();
    run(&machine, "[steps.lint]\nrun = 'echo anew'", &["--name", "night"]).wait();
    assert_eq!(machine.task("night/lint").wait(), "anew");
}

#[test]
fn blocked_steps_are_shown_and_told_while_another_runs() {
    let machine = Machine::without_provider();
    let slow = machine.held_command("slow");
    let asks = "{ run = 'true', ask_before = 'shell' }";
    let text = format!("[steps]\nslow.run = '''{} '''\none = {asks}\ntwo = {asks}", slow.text());
    // The notify command outlasts the time for which it may hold up work.
    let task = run(&machine, &text, &["--name", "night", "--notify", "sleep 1.2; cat >> told"]);
    until("both are told", || machine.has("told") && machine.read("told").matches('\n').count() == 2);

    let told: Vec<Value> =
        machine.read("told").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for name in ["one", "two"] {
        let step = step(&task, name);
        let notice = told.iter().find(|notice| notice["blocked_by"] == step["task"]).expect(name);
        assert_eq!(
            [&step["state"], &notice["state"], &notice["pending"]["tool"]],
            ["blocked", "blocked", "shell"]
        );
    }
    assert_eq!(task.state(), "running");
    assert!(task.verb("status").ok().contains("Step `two` is blocked"));

    for name in ["night/one", "night/two"] {
        machine.task(name).verb("approve").ok();
    }
    until_step(&task, "one", "done");
    until_step(&task, "two", "done");
    slow.release();
    task.wait();
}

#[test]
fn a_held_step_that_expires_is_counted_and_one_that_is_denied_is_not() {
    let machine = Machine::without_provider();
    let text = "[steps.ship]\nrun = 'true'\nask_before = true";
    let (expired, denied) =
        (run(&machine, text, &["--ask-timeout", "1s"]), run(&machine, text, &["--ask-timeout", "1h"]));
    denied.until_state("blocked");
    denied.verb("deny").ok();

    assert_eq!([expired, denied].map(|task| task.until_state("failed")["asks_expired"].clone()), [1, 0]);
}
