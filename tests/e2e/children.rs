//! Tasks that a task's command or model makes.

use basis_tasks_tests::*;

/// `basis-tasks ARGUMENTS`, as a task's command would type it.
fn us(machine: &Machine, arguments: &str) -> String {
    format!("{} {arguments}", machine.program.display())
}

fn shell_task<'a>(machine: &'a Machine, command: &str, flags: &[&str]) -> Task<'a> {
    machine.spawn_with(command, &[&["--agent", "shell"], flags].concat())
}

fn children<'a>(machine: &'a Machine, parent: &Task<'_>) -> Vec<Task<'a>> {
    parent.status()["children"]
        .as_array()
        .unwrap()
        .iter()
        .map(|id| machine.task(id.as_str().unwrap()))
        .collect()
}

/// The parent, whose prompt is `parent`, gives these replies. Every other task echoes.
fn parent_replies(machine: &Machine, replies: Vec<Reply>) {
    let mut replies = replies.into_iter();
    machine.model.respond(move |request| match request.users()[0] {
        "parent" => replies.next().unwrap_or_else(|| Reply::text(request.results().join("\n"))),
        _ => Reply::echo(request),
    });
}

#[test]
fn a_commands_child_inherits_provider_and_key_and_needs_no_free_slot() {
    let mut machine = Machine::new();
    machine.set_env("BASIS_TASKS_MAX_RUNNING", "1");
    parent_replies(&machine, vec![Reply::shell(us(&machine, "spawn child --wait"))]);
    let parent = machine.spawn_with("parent", &["--model", "inherited"]);

    parent.wait().assert_has("echo: child");

    assert_eq!(children(&machine, &parent)[0].status()["parent"], parent.id);
    let request = &machine.model.requests()[1];
    assert_eq!((request.model.as_str(), request.key()), ("inherited", Some(API_KEY)));
    assert_eq!(parent.status()["spent"]["steps"], 3);
}

#[test]
fn a_child_cannot_shed_the_policy() {
    let machine = Machine::new();
    machine.model.script([Reply::call("write_file", json!({"path": "made", "content": ""}))]);
    let parent =
        shell_task(&machine, &us(&machine, "spawn child --deny none --wait"), &["--deny", "write_file"]);
    parent.wait();
    machine.model.last_request().results()[0].assert_has("denied");
    assert!(!machine.has("made"));
}

#[test]
fn children_draw_on_one_budget_whatever_they_ask_for() {
    let machine = Machine::new();
    machine.model.respond(|request| match request.results().len() {
        10 => Reply::text("finished"),
        count => Reply::shell(format!("echo {count}")),
    });
    let spawn = us(&machine, "spawn child --step-budget 100");
    let parent = shell_task(&machine, &format!("{spawn}; {spawn}; {spawn}"), &["--step-budget", "6"]);
    parent.wait();

    let children = children(&machine, &parent);
    for child in &children {
        child.verb("wait").fails(3).assert_has(&format!("resume {} --step-budget", parent.id));
    }
    assert!((6..=8).contains(&machine.model.request_count()), "{}", machine.model.request_count());

    parent.verb("resume").args(&["--step-budget", "33"]).ok();
    assert_eq!(children.iter().map(Task::wait).collect::<Vec<_>>(), ["finished"; 3]);
}

#[test]
fn pause_resume_and_cancel_reach_a_grandchild_through_parents_that_are_done() {
    let machine = Machine::new();
    machine.model.script([Reply::silence(), Reply::silence()]);
    let inner = us(&machine, "spawn grandchild --name grandchild");
    let parent = shell_task(&machine, &us(&machine, &format!("spawn --agent shell '{inner}' --wait")), &[]);
    parent.wait();
    machine.model.until_request(1);
    let grandchild = machine.task("grandchild");

    parent.verb("pause").ok();
    assert_eq!(grandchild.state(), "paused");
    parent.verb("resume").ok();
    machine.model.until_request(2);
    parent.verb("cancel").ok();
    assert_eq!(grandchild.state(), "cancelled");
}

#[test]
fn a_parent_has_a_limit_of_its_own() {
    let machine = Machine::new();
    let held = machine.held_command("child");
    machine.write("job", held.text());
    let spawn = us(&machine, "spawn --agent shell -f job");
    let parent = shell_task(&machine, &format!("{spawn}; {spawn}; {spawn}"), &["--max-children", "2"]);
    parent.wait();
    until("two children run", || held.runs() == 2);

    // A later task has been started and has ended, so the supervisor has had its chance.
    shell_task(&machine, "true", &[]).wait();
    let children = children(&machine, &parent);
    assert_eq!(children.iter().map(Task::state).collect::<Vec<_>>(), ["running", "running", "queued"]);
    held.release();
    children[2].wait();
}

#[test]
fn depth_has_a_limit() {
    let machine = Machine::new();
    machine.write("again", us(&machine, "spawn --agent shell 'sh again' --wait"));
    shell_task(&machine, "sh again", &[]).verb("wait").fails(1).assert_has("limit on depth");
    assert_eq!(machine.cli(&["list"]).json().as_array().unwrap().len(), 9);
}

#[test]
fn waiting_for_oneself_or_an_ancestor_is_refused() {
    let machine = Machine::new();
    let wait = us(&machine, "wait top");
    for (name, command) in
        [("top", wait.clone()), ("top2", us(&machine, &format!("spawn --agent shell --wait '{wait}2'")))]
    {
        shell_task(&machine, &command, &["--name", name])
            .verb("wait")
            .fails(1)
            .assert_has("itself or an ancestor");
    }
}

#[test]
fn the_tool_makes_its_child_once_whatever_crashes_and_works_in_a_sandbox() {
    let machine = Machine::new();
    machine.model.script([Reply::call("spawn_task", json!({"prompt": "child"})), Reply::silence()]);
    parent_replies(&machine, Vec::new());
    let parent = machine.spawn_with("parent", &["--sandbox", "read-only"]);
    machine.model.until_request(2);

    machine.kill_everything();

    parent.wait().assert_has("echo: child");
    assert_eq!(machine.cli(&["list"]).json().as_array().unwrap().len(), 2);
}

#[test]
fn a_model_fans_out_and_then_waits() {
    let machine = Machine::new();
    let gate = Gate::new();
    let held = gate.clone();
    machine.model.respond(move |request| {
        let spawn = |prompt| json!({"prompt": prompt, "wait": false});
        let wait = |result: &str| json!({"id": result.split([' ', '.']).nth(2)});
        match (request.users()[0], &request.results()[..]) {
            ("parent", []) => Reply::call("spawn_task", spawn("one")).and_call("spawn_task", spawn("two")),
            ("parent", [one, two]) => Reply::call("wait_task", wait(one)).and_call("wait_task", wait(two)),
            ("parent", results) => Reply::text(results.join("\n")),
            _ => Reply::echo(request).after(&held),
        }
    });
    let parent = machine.spawn("parent");
    machine.model.until_request(4);
    gate.open();
    parent.wait().assert_has("echo: one").assert_has("echo: two");
}

#[test]
fn a_call_that_a_rewind_undid_makes_a_new_child_and_its_paused_one_is_cancelled() {
    let machine = Machine::new();
    machine.model.respond(|request| match (request.users()[0], &request.results()[..]) {
        ("parent", []) => Reply::call("spawn_task", json!({"prompt": "wrong"})),
        ("parent", results) => Reply::text(results.join("\n")),
        ("wrong", _) => Reply::silence(),
        _ => Reply::echo(request),
    });
    let parent = machine.spawn_with("parent", &["--ask-before", "spawn_task"]);
    let held = parent.until_state("blocked");
    parent.verb("approve").ok();
    machine.model.until_request(2);
    parent.verb("pause").ok();

    parent.verb("rewind").args(&["--to", &held["checkpoint"].to_string()]).ok();
    let call = held["pending"]["id"].as_str().unwrap();
    parent.verb("update").args(&["--args", call, r#"{"prompt": "right"}"#]).ok();
    parent.verb("approve").ok();

    parent.wait().assert_has("echo: right");
    let states: Vec<_> = children(&machine, &parent).iter().map(Task::state).collect();
    assert_eq!(states, ["cancelled", "done"]);
}
