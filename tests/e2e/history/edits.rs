use super::*;

#[track_caller]
fn pending_call(task: &Task<'_>) -> String {
    task.until_state("blocked")["pending"]["id"].as_str().unwrap().to_owned()
}

#[test]
fn values_belong_to_their_checkpoint() {
    let machine = Machine::new();
    let task = machine.spawn("go");
    task.wait();
    task.verb("update").args(&["--set", "n=1", "--set", r#"who="a=b""#]).ok();
    task.verb("update").args(&["--set", "n=2"]).ok();
    let first = &ids(&task, "phase", "updated")[0];

    task.verb("show").args(&["--at", first]).ok().assert_has("n = 1").assert_lacks("n = 2");
    assert_eq!(fork(&machine, &task, first).status()["values"], json!({"n": 1, "who": "a=b"}));
    rewind(&task, &turn_ends(&task)[0]);
    assert_eq!(task.status()["values"], json!({}));
}

#[test]
fn one_bad_edit_refuses_them_all() {
    let machine = Machine::new();
    let task = machine.spawn("go");
    task.wait();
    let refused = |args: &[&str]| task.verb("update").args(&["--set", "n=1"]).args(args).fails(2);
    refused(&["--set", "owner=ops"]).assert_has(r#"'owner="ops"'"#);
    refused(&["--set", "owner"]).assert_has("KEY=JSON");
    refused(&["--result", "c99-0", "x"]).assert_has("no call c99-0");
    refused(&["--args", "c99-0", "{"]).assert_has("not JSON");
    assert_eq!(task.status()["values"], json!({}));
}

#[test]
fn a_call_runs_with_the_arguments_that_a_person_gave_it() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("touch wrong")]);
    let task = machine.spawn_with("go", &["--ask-before", "shell"]);
    task.verb("update").args(&["--args", &pending_call(&task), r#"{"command": "touch right"}"#]).ok();
    assert_eq!(task.status()["pending"]["args"]["command"], "touch right");
    task.verb("approve").ok();
    task.wait();
    assert!(machine.has("right") && !machine.has("wrong"));
}

#[test]
fn a_held_result_can_be_replaced_before_the_model_sees_it() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("echo private")]);
    let task = machine.spawn_with("go", &["--ask-after", "shell"]);
    task.verb("update").args(&["--result", &pending_call(&task), "-redacted-"]).ok();
    task.verb("approve").ok();
    task.wait();
    assert_eq!(machine.model.last_request().results(), ["-redacted-"]);
}

#[test]
fn a_person_settles_a_call_whose_outcome_is_unknown() {
    let machine = Machine::new();
    let held = machine.held_command("deploy");
    let task = machine.spawn_with(&held.text(), &["--agent", "shell"]);
    held.until_started();
    machine.kill_everything();
    task.verb("wait").fails(3).assert_has("unknown");
    let plan = task.verb("attach").args(&["--dry-run"]).json();

    task.verb("update").args(&["--result", plan["calls"][0]["id"].as_str().unwrap(), "deployed"]).ok();

    assert_eq!((task.wait().as_str(), held.runs()), ("deployed", 1));
}

#[test]
fn a_tasks_command_cannot_settle_a_call() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("true")]);
    let task = machine.spawn_with("go", &["--ask-before", "shell"]);
    let update = task.verb("update").args(&["--result", &pending_call(&task), "fine"]);
    update.env("BASIS_TASKS_TASK_ID", &task.id).fails(2).assert_has("a person must");
}

#[test]
fn a_crashed_tasks_call_is_settled_before_any_agent_goes_on() {
    let machine = Machine::new();
    let held = machine.held_command("deploy");
    machine.model.script([Reply::shell(held.text())]);
    let task = machine.spawn("go");
    held.until_started();
    machine.kill_everything();
    let plan = task.verb("attach").args(&["--dry-run"]).json();

    task.verb("update").args(&["--result", plan["calls"][0]["id"].as_str().unwrap(), "deployed"]).ok();

    task.wait();
    assert_eq!(machine.model.last_request().results(), ["deployed"]);
    assert_eq!(held.runs(), 1);
}
