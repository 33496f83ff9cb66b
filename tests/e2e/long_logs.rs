//! Viewers begin near the end of a long log.

use basis_tasks_tests::*;

/// Its log has 5 MB between `echo: hello` and `echo: last`.
fn long_task<'a>(machine: &'a Machine, flags: &[&str]) -> Task<'a> {
    let task = machine.spawn_with("hello", flags);
    task.wait();
    for _ in 0..5 {
        machine.model.script([
            Reply::text("filler ".repeat(70_000)),
            Reply::overflow(),
            Reply::text("the gist"),
        ]);
        task.ask("more");
        task.ask("last");
    }
    task.until_no_agent();
    task
}

#[test]
fn following_begins_near_the_end_unless_all_is_asked_for() {
    let machine = Machine::new();
    let task = long_task(&machine, &[]);
    for verb in [task.verb("attach"), task.verb("logs").arg("-f")] {
        let shown = verb.clone().exits(0).both();
        shown.assert_has("--all shows them").assert_has("> last");
        assert!(!shown.contains("> hello") && shown.len() < 1_000_000);
        assert!(verb.arg("--all").exits(0).both().contains("> hello"));
    }
    assert!(task.verb("logs").ok().contains("> hello"));
    assert_eq!(task.verb("logs").args(&["-f", "--json"]).ok().lines().count(), task.logs().len());
}

#[test]
fn a_call_that_began_to_wait_before_that_is_still_shown_for_approval() {
    let machine = Machine::new();
    let task = long_task(&machine, &["--ask-before", "shell"]);
    machine.model.script([Reply::shell("touch risky")]);
    task.send("do it");
    task.until_state("blocked");
    task.verb("send").arg("-").input("queued ".repeat(50_000)).ok();
    until("the message is in the log", || task.logs().iter().any(|line| line["kind"] == "queued"));

    let terminal = task.verb("attach").at_terminal();
    terminal.until_shows("approve?");
    terminal.screen().assert_has("left out").assert_has("command: touch risky");
}

#[test]
fn a_fork_of_a_long_log_is_whole() {
    let machine = Machine::new();
    let task = long_task(&machine, &[]);
    let last = task.status()["checkpoint"].to_string();
    let fork = machine.task(task.verb("fork").args(&["--at", &last]).ok());
    fork.verb("verify").ok();
    assert!(fork.verb("show").ok().starts_with(&task.verb("show").args(&["--at", &last]).ok()));
}

#[test]
fn the_page_begins_near_the_end_and_reaches_the_start() {
    let machine = Machine::new();
    let path = format!("/tasks/{}", long_task(&machine, &[]).id);
    let served = machine.serve();

    let page = served.get(&path).expect(200);
    page.assert_has("echo: last").assert_lacks("echo: hello");

    let first =
        |name: &str| page.split_once(&format!("data-{name}=\"")).unwrap().1.split('"').next().unwrap();
    let earlier = format!("{path}/earlier?seq={}&index={}", first("seq"), first("index"));
    served.get(&earlier).expect(200).assert_has("echo: hello");
}
