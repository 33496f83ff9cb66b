//! `attach` with nobody at the keyboard.

use basis_tasks_tests::{process::Signal, *};

#[test]
fn the_conversation_is_progress_and_the_answer_is_the_result() {
    let machine = Machine::new();
    machine.model.script([Reply::text("Let me look.").and_shell("echo $((6 * 7))"), Reply::text("all good")]);
    let task = machine.spawn("Check it");
    task.wait();

    let shown = task.verb("attach").exits(0);
    assert_eq!(shown.stdout, "all good\n");
    shown.stderr.assert_has("> Check it").assert_has("Let me look.").assert_has("│ 42");
    shown.stderr.assert_has("nothing to recover").assert_lacks("\x1b");
}

#[test]
fn it_says_that_a_command_was_adopted_and_shows_each_line_of_its_output_once() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn("Build it");
    command.until_started();
    task.crash();

    let viewer = task.verb("attach").start();
    viewer.until_prints("adopted");
    viewer.until_prints("build began");
    command.release();

    let shown = viewer.exits(0).stderr;
    shown.assert_has("continue_turn");
    assert_eq!(["build began", "build ended"].map(|line| shown.matches(line).count()), [1, 1], "{shown}");
    assert_eq!(command.runs(), 1);
}

#[test]
fn a_reply_is_shown_as_it_streams_and_only_once() {
    let (machine, gate) = (Machine::new(), Gate::new());
    machine.model.script([Reply::text("Firstword and the rest").waits_midway(&gate)]);
    let viewer = machine.spawn("Talk").verb("attach").start();
    viewer.until_prints("Firstword");
    gate.open();

    let shown = viewer.exits(0).stderr;
    shown.assert_has("Firstword and the rest");
    assert_eq!(shown.matches("Firstword").count(), 1, "{shown}");
}

#[test]
fn a_reply_that_a_crash_cut_off_is_marked_so() {
    let machine = Machine::new();
    machine.model.script([Reply::text("Doomed words").stalls_midway(), Reply::text("Second try")]);
    let task = machine.spawn("Talk");
    let viewer = task.verb("attach").start();
    viewer.until_prints("Doomed");
    task.crash();

    let shown = viewer.exits(0);
    shown.stderr.assert_has("cut off").assert_has("rerun_prompt");
    assert_eq!(shown.stdout, "Second try\n");
}

#[test]
fn a_dry_run_tells_the_decision_and_starts_nothing() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text())]);
    let task = machine.spawn("Build it");
    command.until_started();
    task.crash();

    task.verb("attach").arg("--dry-run").ok().assert_has("continue_turn").assert_has("would be adopted");
    assert_eq!(task.recovery_plan(), ["continue_turn", "adopt"]);
    assert_eq!(task.state(), "crashed");
}

#[test]
fn one_interrupt_lets_the_command_end_and_then_pauses() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn("Build it");
    let viewer = task.verb("attach").start();
    viewer.until_prints("build began");

    process::signal(viewer.pid(), Signal::INT);
    until("the pause is recorded", || task.status()["interrupted_by_user"] == true);
    command.release();
    viewer.exits(130).stderr.assert_has("build ended");
    assert_eq!(task.state(), "paused");
    assert_eq!(task.verb("attach").ok(), "built");
}

#[test]
fn it_ends_as_wait_does_and_never_approves() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("touch ran")]);
    let blocked = machine.spawn_with("Do it", &["--ask-before", "shell"]);
    blocked.verb("attach").fails(3).assert_has("touch ran").assert_has("approve");
    blocked.verb("attach").fails(3);
    assert!(!machine.has("ran"));

    machine.spawn_with("exit 7", &["--agent", "shell"]).verb("attach").fails(1).assert_has("exit status 7");
    machine.cli(&["attach", "nonesuch"]).fails(125).assert_has("nonesuch");
}

#[test]
fn without_a_task_it_takes_the_one_unfinished_here_or_lists_the_choices() {
    let machine = Machine::new();
    machine.idle_task();
    machine.cli(&["attach"]).fails(2).assert_has("no unfinished task");

    let command = machine.held_command("build");
    let first = machine.spawn_with(&command.text(), &["--agent", "shell", "--name", "first"]);
    let second = machine.spawn_with(&command.text(), &["--agent", "shell", "--name", "second"]);
    machine.cli(&["attach"]).fails(2).assert_has("first").assert_has("second");
    machine.cli(&["attach"]).dir(&machine.home).fails(2).assert_has("no unfinished task");

    second.verb("cancel").ok();
    let viewer = machine.cli(&["attach"]).start();
    viewer.until_prints(&first.id);
    command.release();
    viewer.exits(0).stdout.assert_has("build ended");
}

#[test]
fn a_flood_of_output_still_shows_its_end() {
    let machine = Machine::new();
    let command = machine.held_command("flood");
    machine.model.script([Reply::shell(format!("{}; seq 3000000", command.text())), Reply::text("dry")]);
    let viewer = machine.spawn("Flood").verb("attach").start();
    viewer.until_prints("flood began");
    command.release();
    viewer.exits(0).stderr.assert_has("│ 3000000\n").assert_has("left out");
}

#[test]
fn spawn_can_attach_and_prints_the_prompts_own_answer() {
    let machine = Machine::new();
    let follow_up =
        format!("{} send $BASIS_TASKS_TASK_ID 'echo second' >&2; echo first", machine.program.display());
    let shown = machine.cli(&["spawn", "--agent", "shell", "--attach", &follow_up]).exits(0);
    assert_eq!(shown.stdout, "first\n");
    shown.stderr.assert_has("│ first");
}

#[test]
fn a_task_in_a_worktree_belongs_to_the_folder_it_was_spawned_in() {
    let machine = Machine::new();
    let setup =
        "git init -q && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m start";
    machine.command("sh").args(&["-c", setup]).ok();
    let command = machine.held_command("build");
    machine.spawn_with(&command.text(), &["--agent", "shell", "--worktree"]);
    command.until_started();
    machine.cli(&["attach", "--dry-run"]).ok().assert_has("would be adopted");
}

#[test]
fn going_on_after_an_approval_is_not_told_as_a_recovery() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("true"), Reply::text("finished")]);
    let task = machine.spawn_with("work", &["--ask-before", "shell"]);
    task.verb("wait").fails(3);
    task.until_no_agent();
    task.verb("approve").ok();
    task.wait();

    task.verb("attach").exits(0).stderr.assert_has("Approved").assert_lacks("Taken up");
}

#[test]
fn each_state_of_a_progress_bar_gets_a_line() {
    let machine = Machine::without_provider();
    let task = machine.spawn_with(r"printf '\r1/2\r2/2\r\nend'", &["--agent", "shell"]);

    task.verb("attach").exits(0).stderr.assert_has("  │ 1/2\n  │ 2/2\n  │ end\n");
}
