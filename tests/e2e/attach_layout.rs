//! How `attach` lays a conversation out at a terminal.

use basis_tasks_tests::*;

const CTRL_O: &str = "\x0f";

fn attach(task: &Task<'_>) -> Terminal {
    let terminal = task.verb("attach").at_terminal();
    terminal.until_shows("Ctrl+D");
    terminal
}

fn until_a_line_has(terminal: &Terminal, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    terminal.until(&format!("a line has {words:?}"), |screen| screen.lines().any(has_all));
}

#[test]
fn markdown_is_rendered_while_it_streams_and_wrapped_at_words() {
    let (machine, gate) = (Machine::new(), Gate::new());
    let task = machine.idle_task();
    let text =
        "**Summary** of the change\n\n- the parser now accepts a trailing comma in `lists`\n- &#27;[2J";
    machine.model.script([Reply::text(text).waits_midway(&gate)]);
    let mut terminal = attach(&task);
    terminal.resize(200, 40);
    terminal.type_line("Go");
    terminal.until_shows("\n  Summary");
    gate.open();

    let end = "  Summary of the change\n\n  • the parser now accepts a trailing\n    comma in lists\n  • \\x1b[2J\n";
    terminal.until_shows(end);
    task.wait();
    assert_eq!(terminal.screen().matches("Summary").count(), 1, "{}", terminal.screen());
    terminal.written().assert_has("\x1b[1mSummary").assert_lacks("\x1b[2J");
    task.verb("attach").exits(0).stderr.assert_has("**Summary**").assert_has("- the parser");
}

#[test]
fn a_reply_that_is_under_way_stays_on_the_screen_after_detaching() {
    let machine = Machine::new();
    machine.model.script([Reply::text("Unfinished words").stalls_midway()]);
    let mut terminal = attach(&machine.spawn("Talk"));
    terminal.until_shows("Unfinished");
    terminal.press(Terminal::CTRL_D);
    terminal.exits(0);
    terminal.screen().assert_has("Unfinished");
}

#[test]
fn an_edit_is_a_diff_and_its_approval_leaves_nothing_out() {
    let machine = Machine::new();
    let old: String = (1..=30).map(|number| format!("line {number}\n")).collect();
    let new = old.replace("line 20", "changed\x1b[2K");
    let edit = |path| {
        machine.write(path, &old);
        Reply::call("edit_file", json!({"path": path, "old": old, "new": new, "replace_all": true}))
    };
    let change = "  │   line 19\n  │ - line 20\n  │ + changed\\x1b[2K\n  │   line 21\n";

    machine.model.script([edit("free"), Reply::text("edited")]);
    let terminal = attach(&machine.spawn("Edit"));
    terminal.until_shows("edited");
    terminal.screen().assert_has(change).assert_lacks("line 16").assert_lacks("line 24");

    machine.model.script([edit("held"), Reply::text("edited")]);
    let terminal = attach(&machine.spawn_with("Edit", &["--ask-before", "edit_file"]));
    terminal.until_shows("approve?");
    terminal.screen().assert_has("path: held").assert_has("replace_all: true").assert_has(change);
    terminal.screen().assert_has("line 1\n").assert_has("line 30\n");
    terminal.type_line("y");
    terminal.until_shows("edited");
    assert_eq!((machine.read("held"), terminal.screen().matches(change).count()), (new, 1));
}

#[test]
fn long_output_is_folded_and_ctrl_o_opens_one_fold_after_another() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("seq 101 130").and_shell("seq 201 230"), Reply::text("counted")]);
    let terminal = attach(&machine.spawn("Count"));
    terminal.until_shows("counted");
    terminal.screen().assert_has("… 22 more lines · Ctrl+O opens\n  │ 123\n").assert_lacks("│ 122");

    terminal.press(CTRL_O);
    terminal.until_shows("▾ seq 201 230\n  │ 201\n  │ 202\n");
    terminal.screen().assert_lacks("│ 101");
    terminal.press(CTRL_O);
    terminal.until_shows("▾ seq 101 130\n  │ 101\n");
    terminal.press(CTRL_O);
    terminal.until_shows("Nothing more is folded");
}

#[test]
fn the_output_of_a_running_command_can_be_opened_and_then_flows_on() {
    let machine = Machine::without_provider();
    let command = machine.held_command("build");
    let task =
        machine.spawn_with(&format!("seq 101 130; {}; seq 201 230", command.text()), &["--agent", "shell"]);
    let terminal = attach(&task);
    terminal.until_shows("build began");
    terminal.screen().assert_lacks("│ 101");
    terminal.press(CTRL_O);
    terminal.until_shows("│ 101");
    command.release();

    terminal.until_shows("exit status 0");
    let screen = terminal.screen();
    assert_eq!(
        ["│ 130", "│ 201", "more lines"].map(|part| screen.matches(part).count()),
        [1, 1, 0],
        "{screen}"
    );
}

#[test]
fn nothing_is_folded_where_nobody_can_open_it() {
    let machine = Machine::without_provider();
    let task = machine.spawn_with("seq 101 130", &["--agent", "shell"]);
    let mut terminal = task.verb("attach").after_shell("exec </dev/null").at_terminal();
    terminal.exits(0);
    terminal.screen().assert_has("│ 101\n").assert_has("│ 130\n");
}

#[test]
fn times_are_those_of_the_persons_zone() {
    let machine = Machine::new();
    let task = machine.idle_task();
    task.verb("pause").ok();
    task.verb("resume").args(&["--at", "2099-01-01T00:00:00Z"]).ok();
    let terminal = task.verb("attach").env("TZ", "NPT-5:45").at_terminal();
    terminal.until_shows("The task waits until Thu 2099-01-01 05:45 NPT.");
    terminal.screen().assert_has(" NPT\n> hello");
}

#[test]
fn help_is_shown_and_not_sent() {
    let machine = Machine::new();
    let task = machine.idle_task();
    let terminal = attach(&task);
    terminal.type_line("/help");
    terminal.until_shows("Alt+Enter");
    terminal.type_line("/help/me is a path");
    terminal.until_shows("echo: /help/me is a path");
    assert_eq!(task.inbox().len(), 1);
}

#[test]
fn each_working_step_of_a_workflow_shows_its_newest_line() {
    let machine = Machine::new();
    let [lint, test] = ["one", "two"].map(|name| machine.held_command(name));
    machine.write(
        "flow.toml",
        format!("[steps]\nlint.run = '''{} '''\ntest.run = '''{} '''", lint.text(), test.text()),
    );
    let terminal = attach(&machine.task(machine.cli(&["run", "flow.toml"]).ok()));
    until_a_line_has(&terminal, &["lint", "one began"]);
    until_a_line_has(&terminal, &["test", "two began"]);
    [lint, test].iter().for_each(HeldCommand::release);
    terminal.until_shows("✓ test\n  │ two began\n  │ two ended");
}

#[test]
fn a_batch_shows_its_tasks_as_they_work_and_its_calls_are_settled_in_place() {
    let machine = Machine::new();
    let batch = machine.task(machine.cli(&["batch", "tonight"]).ok());
    let command = machine.held_command("slow");
    machine.spawn_with(&command.text(), &["--in", "tonight", "--agent", "shell", "--name", "backup"]);
    machine.model.script([Reply::shell("touch released"), Reply::text("shipped")]);
    machine.spawn_with("Ship", &["--in", "tonight", "--ask-before", "shell", "--name", "ship"]);
    let terminal = attach(&batch);
    until_a_line_has(&terminal, &["backup", "slow began"]);
    until_a_line_has(&terminal, &["? ship"]);

    command.release();
    terminal.until_shows("✓ backup done");
    terminal.until_shows("approve?");
    terminal.screen().assert_has("command: touch released");
    terminal.type_line("y");
    terminal.until_shows("✓ ship done: shipped");
}
