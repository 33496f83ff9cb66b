//! Home, the search, the form for a new task, and the graph of steps.

use basis_tasks_tests::*;

use super::{
    HOSTILE_START, assert_stayed_text, commit_all, hostile,
    page::{Page, Screen},
};

on_both_screens!(
    the_form_starts_a_task_that_home_follows,
    a_workflow_is_a_graph_that_follows_its_steps,
    a_batch_is_drawn_and_merged
);

fn the_form_starts_a_task_that_home_follows(screen: Screen) {
    let machine = Machine::new();
    machine.model.script([Reply::call("ask_user", json!({"question": hostile()})), Reply::text("Finished")]);
    let served = machine.serve();
    let page = Page::sign_in(&machine, &served, screen);
    page.until_shows("h1", "No tasks yet");
    assert_eq!(page.evaluate("location.search + document.cookie"), "");
    page.check_layout("empty");

    page.choose("New task");
    page.fill("[name=prompt]", &hostile());
    page.fill("[name=workdir]", "no-such-folder");
    page.choose("Start the task");
    page.until_shows("#problem", "no-such-folder");
    page.check_layout("form");
    page.fill("[name=workdir]", machine.work.to_str().unwrap());
    page.press("Control+Enter");
    page.until_shows("#status", HOSTILE_START);
    let task = machine.task(page.evaluate("location.pathname.split('/').pop()").as_str().unwrap());
    assert_eq!(machine.model.until_request(1).last_user(), hostile());

    page.open("/");
    page.until_shows("#needs-you", HOSTILE_START);
    assert_stayed_text(&page, "home");
    task.verb("answer").arg("Go on").ok();
    page.until_shows(".row", "done");
    page.until_gone("#needs-you");

    page.press("/");
    page.fill("#search:focus", HOSTILE_START);
    page.press("Enter");
    page.until_gone("#report");
    page.until_shows(".row", HOSTILE_START);
    assert_stayed_text(&page, "search");
    page.click(".row");
    page.until_shows("#entries", "Finished");
}

fn a_workflow_is_a_graph_that_follows_its_steps(screen: Screen) {
    let machine = Machine::new();
    let build = machine.held_command("build");
    let flow = format!(
        "[steps.build]\nrun = {:?}\n\
         [steps.lint]\nneeds = ['build']\nrun = 'echo linted'\n\
         [steps.test]\nneeds = ['build']\nrun = 'echo tested'\n\
         [steps.ship]\nneeds = ['lint', 'test']\nask_before = true\nrun = 'echo shipped'\n",
        build.text()
    );
    machine.write("flow.toml", flow);
    let task = machine.task(machine.cli(&["run", "flow.toml"]).ok());
    let served = machine.serve();
    let page = Page::sign_in(&machine, &served, screen);
    page.open(&format!("/tasks/{}", task.id));
    let until_steps = |expected: &str| {
        let states = "[...document.querySelectorAll('.step')].map((it) => it.classList[1]).join(' ')";
        until(&format!("the steps are {expected}"), || page.evaluate(states) == expected);
    };

    until_steps("running waiting waiting waiting");
    assert_eq!(page.evaluate("document.querySelectorAll('.graph path').length"), 4);
    assert!(page.texts("#composer").is_empty());
    build.release();
    page.until_shows(".ask", "echo shipped");
    page.check_layout("graph");
    page.choose("Approve");
    until_steps("done done done done");

    page.click("a.step:has-text('lint')");
    page.until_shows("#entries .output", "linted");
}

fn a_batch_is_drawn_and_merged(screen: Screen) {
    let machine = Machine::new();
    machine.write("README", "start");
    commit_all(&machine);
    machine.cli(&["batch", "tonight"]).ok();
    let flags = ["--in", "tonight", "--agent", "shell", "--worktree", "--name"];
    machine.spawn_with("echo api > api", &[&flags[..], &["api"]].concat());
    machine.spawn_with("cp api ui", &[&flags[..], &["ui", "--after", "api"]].concat());
    let served = machine.serve();
    let page = Page::sign_in(&machine, &served, screen);

    page.open("/tasks/last-night");
    page.until_shows("main", "The task cannot be shown").assert_has("last-night");
    page.open("/tasks/tonight");
    page.until_shows("#state", "done");
    until("both are drawn", || page.evaluate("document.querySelectorAll('.step.done').length") == 2);
    page.check_layout("batch");

    page.choose("Changes");
    page.choose("Merge");
    page.until_shows("#outcome", "into main");
    page.check_layout("batch-merged");
    assert_eq!(page.texts("#outcome .good").len(), 2);
    assert_eq!(machine.read("ui"), "api\n");
}
