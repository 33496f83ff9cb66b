//! `report`, the marks of `list`, and errors as JSON.

use basis_tasks_tests::*;

/// A repository, and a priced model that runs each message as a command and then answers.
fn machine_for_a_night() -> Machine {
    let machine = Machine::new();
    let start = "git init -q -b main; git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m start";
    machine.command("/bin/sh").args(&["-ec", start]).ok();
    machine.model.respond(|request| {
        let reply = match request.results_this_turn() {
            0 => Reply::shell(request.last_user()),
            _ => Reply::text("Did <b>it</b>.\n```\n\x1b[2Jmore"),
        };
        reply.usage(1_000_000, 0)
    });
    machine
}

fn price(machine: &Machine) {
    machine.write_config("[prices.scripted]\ninput = 1\noutput = 1\n");
}

fn entry(machine: &Machine, task: &Task<'_>) -> Value {
    let (report, id) = (machine.cli(&["report"]).json(), task.status()["id"].clone());
    report["tasks"].as_array().unwrap().iter().find(|entry| entry["id"] == id).unwrap().clone()
}

#[test]
fn a_night_is_told_in_order_and_its_lines_can_be_typed() {
    let machine = machine_for_a_night();
    price(&machine);
    machine.spawn_with("seq 3 > a", &["--name", "it's good", "--worktree", "--check", "test -s a"]).wait();
    machine.spawn_with("echo broke; exit 1", &["--name", "bad", "--agent", "shell"]).until_state("failed");
    let stuck = machine.spawn_with("git push", &["--name", "stuck", "--ask-before", "shell"]);
    stuck.until_state("blocked");
    machine.spawn_with("true", &["--name", "late", "--ask-before", "shell", "--ask-timeout", "1ms"]).wait();

    let report = machine.cli(&["report"]).json();
    let names = [0, 1, 2, 3].map(|at| report["tasks"][at]["name"].clone());
    assert_eq!(names, ["stuck", "it's good", "bad", "late"]);
    assert_eq!(report["totals"]["cost"], 5.0);
    let text = machine.cli(&["report"]).ok();
    text.assert_has("│ command: git push").assert_has("check passed · 1 file +3 -0 · $2.00");
    text.assert_has("broke").assert_has("Asks that expired: 1 (late)").assert_has("Cost in all: $5.00");
    machine.cli(&["report", "--markdown"]).ok().assert_has("````text\n│ Did <b>it</b>.\n│ ```\n````");

    let old = machine.cli(&["report", "--since", "0s"]).json();
    assert_eq!(old["tasks"].as_array().unwrap().len(), 1);
    assert_eq!(machine.cli(&["list", "--since", "0s"]).json(), json!([]));

    for advice in [&report["merge"], &report["tasks"][0]["advice"][0]] {
        let line = advice["command"].as_str().unwrap().replacen("basis-tasks", "\"$0\"", 1);
        machine.command("/bin/sh").args(&["-c", &line]).arg(binary()).ok();
    }
    stuck.wait();
    assert_eq!(machine.read("a"), "1\n2\n3\n");
    machine.cli(&["report", "it's good"]).ok().assert_has("merged · check passed · 1 file +3 -0");
    machine.cli(&["list"]).ok().assert_has("checked, merged");
}

#[test]
fn only_the_files_that_passed_count_as_checked() {
    let machine = machine_for_a_night();
    let flags = ["--worktree", "--check", "test -s a && touch built", "--on-invalid", "abort"];
    let task = machine.spawn_with("seq 3 > a", &flags);
    task.wait();
    assert_eq!(entry(&machine, &task)["checked"], true);

    std::fs::write(task.path("workdir").join("a"), "").unwrap();
    assert_eq!(entry(&machine, &task)["checked"], false);
    machine.cli(&["report"]).ok().assert_has("changed since its check").assert_has("Cost in all: unknown");
    machine.cli(&["list"]).ok().assert_lacks(" checked");

    task.ask("seq 2 > a");
    assert_eq!(entry(&machine, &task)["checked"], true);
    task.send("rm a");
    task.until_state("failed");
    assert_eq!(entry(&machine, &task)["checked"], false);
}

#[test]
fn children_fold_and_count_once_and_a_blocked_one_surfaces() {
    let machine = machine_for_a_night();
    price(&machine);
    let steps = "[steps.one]\nprompt = 'true'\n[steps.two]\nneeds = ['one']\nprompt = 'ask'\n";
    machine.write("flow.toml", steps);
    machine.model.respond(|request| {
        let reply = match (request.last_user().contains("ask"), request.results_this_turn()) {
            (true, 0) => Reply::call("ask_user", json!({"question": "Which?"})),
            _ => Reply::text("fine"),
        };
        reply.usage(1_000_000, 0)
    });
    let flow = machine.task(machine.cli(&["run", "flow.toml", "--name", "night"]).ok());
    flow.until_state("blocked");

    let report = flow.verb("report").json();
    let shape = |at: usize| ["section", "folded", "cost"].map(|key| report["tasks"][at][key].clone());
    assert_eq!(shape(0), [json!("needs_person"), json!(false), json!(1.0)]);
    assert_eq!(shape(1), [json!("unfinished"), json!(false), json!(2.0)]);
    assert_eq!(shape(2), [json!("finished"), json!(true), json!(1.0)]);
    assert_eq!(report["totals"]["cost"], 2.0);
    flow.verb("export").args(&["--format", "html"]).ok().assert_has("2000000 in, 0 out").assert_has("$2.00");
}

#[test]
fn the_tasks_of_a_batch_stand_alone_and_each_shows_only_its_own_changes() {
    let machine = machine_for_a_night();
    price(&machine);
    machine.cli(&["batch", "tonight", "--cost-budget", "20"]).ok();
    let spawn = |name: &str, command: &str, flags: &[&str]| {
        machine.spawn_with(command, &[&["--in", "tonight", "--worktree", "--name", name], flags].concat())
    };
    spawn("api", "seq 3 > a", &[]);
    spawn("ui", "seq 5 > b", &["--after", "api"]).wait();
    let held = machine.held_command("deps");
    spawn("deps", &held.text(), &["--agent", "shell"]);
    held.until_started();
    spawn("notes", "true", &["--after", "deps"]).until_state("waiting");

    let text = machine.cli(&["report", "tonight"]).ok();
    text.assert_has("4 tasks\nBatch tonight: 1 running, 1 waiting, 2 done · $4.00 of $20")
        .assert_has("Cost in all: $4.00");
    text.assert_has("ui     unchecked · 1 file +5 -0").assert_has("basis-tasks merge api ui\n");
    text.assert_has("notes  waiting for deps");
    held.release();
}

#[test]
fn a_fork_adds_only_what_it_spent_itself() {
    let machine = machine_for_a_night();
    price(&machine);
    let task = machine.spawn("true");
    task.wait();
    let at = task.status()["checkpoint"].to_string();
    machine.task(task.verb("fork").args(&["--at", &at]).ok()).ask("true");
    assert_eq!(machine.cli(&["report"]).json()["totals"]["cost"], 4.0);
}

#[test]
fn a_crash_counts_as_survived() {
    let machine = machine_for_a_night();
    let held = machine.held_command("job");
    let task = machine.spawn(&held.text());
    held.until_started();
    task.crash();
    machine.cli(&["report"]).ok().assert_has("No supervisor runs. To start one:");
    held.release();
    task.verb("resume").ok();
    task.wait();
    machine.cli(&["report"]).ok().assert_has("Crashes survived: 1");
}

#[test]
fn the_page_of_a_task_starts_with_its_answer_and_its_diff() {
    let machine = machine_for_a_night();
    let task = machine.spawn_with("echo '<i>' > a", &["--worktree"]);
    task.wait();
    task.verb("merge").ok();
    let page = task.verb("export").args(&["--format", "html"]).ok();
    let start = page.split("<h2>Timeline").next().unwrap().to_owned();
    start.assert_has("Did &lt;b&gt;it").assert_has("+&lt;i&gt;").assert_has("<dt>Cost</dt><dd>unknown");
}

#[test]
fn with_json_an_error_is_json_and_keeps_its_exit_code() {
    let machine = Machine::new();
    machine.spawn_with("exit 7", &["--agent", "shell", "--name", "bad"]).until_state("failed");
    for (args, code, cause, has_hint) in [
        (&["status", "nobody"][..], 125, "nobody", true),
        (&["status"], 2, "<TASK>", true),
        (&["list", "--limt", "1"], 2, "--limt", true),
        (&["report", "--since", "soon"], 2, "soon", true),
        (&["report", "--markdown"], 2, "two formats", false),
        (&["wait", "bad"], 1, "7", false),
    ] {
        let error: Value = machine.cli(args).arg("--json").exits(code).stderr.parse().unwrap();
        error["error"].as_str().unwrap().assert_has(cause);
        assert_eq!(error["hint"].is_string(), has_hint, "{error}");
    }
}
