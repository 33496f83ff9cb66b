//! Every row of both recovery tables, reached by killing real processes.

use basis_tasks_tests::*;

on_every_protocol!(
    a_prompt_cut_off_mid_stream_is_asked_again,
    a_running_command_is_adopted,
    a_message_cut_off_mid_stream_returns_to_the_head_of_the_queue,
    signed_reasoning_and_the_whole_prefix_survive_a_crash,
);

fn a_prompt_cut_off_mid_stream_is_asked_again(protocol: Protocol) {
    let machine = Machine::speaking(protocol);
    machine.model.script([Reply::text("half of it").stalls_midway(), Reply::text("whole")]);
    let task = machine.spawn("the job");
    machine.model.until_request(1);

    task.crash();

    assert_eq!((task.state(), task.recovery_plan()), ("crashed".into(), vec!["rerun_prompt".into()]));
    assert_eq!(task.wait(), "whole");
    assert_eq!(machine.model.last_request().messages, [Message::User("the job".into())]);
    assert_eq!(task.recoveries(), ["rerun_prompt"]);
    let run = &task.status()["run"];
    assert!(
        run["resume_count"] == 1 && run["parent_id"].is_number() && run["id"] != run["parent_id"],
        "{run}"
    );
}

fn a_running_command_is_adopted(protocol: Protocol) {
    let machine = Machine::speaking(protocol);
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn("Build it");
    command.until_started();

    task.crash();

    assert_eq!(task.recovery_plan(), ["continue_turn", "adopt"]);
    task.verb("resume").ok();
    until("the turn is taken up", || task.recoveries() == ["continue_turn"]);
    command.release();
    assert_eq!((task.wait(), command.runs()), ("built".into(), 1));
    assert_eq!(machine.model.last_request().results(), ["build began\nbuild ended\n[exit status 0]"]);
}

fn a_message_cut_off_mid_stream_returns_to_the_head_of_the_queue(protocol: Protocol) {
    let machine = Machine::speaking(protocol);
    let task = machine.idle_task();
    machine.model.script([Reply::text("half of it").stalls_midway()]);
    let first = task.send("first");
    machine.model.until_request(2);
    task.send("second");

    task.crash();

    assert_eq!(task.recovery_plan(), ["rerun_message"]);
    assert_eq!(task.wait(), "echo: second");
    assert_eq!(task.reply(&format!("{first}.md")), "echo: first");
    assert_eq!(machine.model.last_request().users(), ["hello", "first", "second"]);
}

fn signed_reasoning_and_the_whole_prefix_survive_a_crash(protocol: Protocol) {
    let machine = Machine::speaking(protocol);
    machine.model.script([
        Reply::shell("true").thinking("let me see"),
        Reply::silence(),
        Reply::text("seen"),
    ]);
    let task = machine.spawn("Think");
    let before = machine.model.until_request(2);

    task.crash();

    assert_eq!(task.wait(), "seen");
    assert_eq!(machine.model.last_request().body, before.body);
}

#[test]
fn a_message_that_the_model_acted_on_is_claimed_back() {
    let machine = Machine::new();
    let (task, command) = (machine.idle_task(), machine.held_command("docs"));
    machine.model.script([Reply::shell(command.text()), Reply::text("updated")]);
    task.drop_file("note.txt", "update the docs");
    command.until_started();

    task.crash();

    assert_eq!(task.recovery_plan(), ["reclaim_message", "adopt"]);
    assert_eq!(task.inbox(), ["note in_flight"]);
    command.release();
    assert_eq!((task.wait(), task.reply("note.md"), command.runs()), ("updated".into(), "updated".into(), 1));
    assert_eq!(machine.model.last_request().users(), ["hello", "update the docs"]);
    assert_eq!(task.status()["recoveries"][0]["message_id"], "note");
}

#[test]
fn with_no_open_turn_a_reply_that_is_owed_is_written_and_nothing_is_asked() {
    let machine = Machine::new();
    let task = machine.idle_task();
    machine.kill_everything();
    cut_log_before(&machine, &task, "reply_written");
    std::fs::remove_file(task.path("outbox").join("prompt.md")).unwrap();

    assert_eq!(task.recovery_plan(), ["none"]);
    assert_eq!((task.wait(), task.reply("prompt.md")), ("echo: hello".into(), "echo: hello".into()));
    assert_eq!((machine.model.request_count(), task.recoveries().len()), (1, 0));
}

#[test]
fn a_command_that_ended_unwatched_is_collected_and_later_calls_run() {
    let machine = Machine::new();
    let command = machine.held_command("test");
    let calls = Reply::shell(format!("{}; exit 7", command.text())).and_shell("echo later >> order");
    machine.model.script([calls, Reply::text("over")]);
    let task = machine.spawn("Test it");
    command.until_started();

    task.crash();
    command.release();

    until("the status is recorded", || task.recovery_plan() == ["continue_turn", "collect", "run"]);
    assert_eq!((task.wait(), command.runs(), machine.read("order")), ("over".into(), 1, "later\n".into()));
    assert_eq!(machine.model.last_request().results()[0], "test began\ntest ended\n[exit status 7]");
}

#[test]
fn a_command_that_was_sent_to_a_keeper_but_never_began_is_run_once() {
    let machine = Machine::new();
    let (first, gate) = (machine.held_command("first"), Gate::new());
    machine.model.script([
        Reply::shell(first.text()),
        Reply::shell("echo x >> runs").after(&gate),
        Reply::text("ran"),
    ]);
    let task = machine.spawn("Run both");
    first.until_started();
    let keeper = first.keeper();
    first.release();
    machine.model.until_request(2);
    process::signal(keeper, process::Signal::STOP);
    gate.open();
    until("the second command is logged", || {
        machine.read(task.path("log")).matches("command_started").count() == 2
    });

    task.crash();

    assert_eq!(task.recovery_plan(), ["continue_turn", "run"]);
    assert_eq!(task.wait(), "ran");
    process::signal(keeper, process::Signal::CONT);
    process::until_gone(keeper);
    assert_eq!(machine.read("runs"), "x\n");
}

#[test]
fn an_edit_whose_result_was_not_logged_is_not_made_twice() {
    let machine = Machine::new();
    machine.write("count.txt", "one");
    let edit = Reply::call("edit_file", json!({"path": "count.txt", "old": "one", "new": "one more"}));
    machine.model.script([edit, Reply::silence(), Reply::text("edited")]);
    let task = machine.spawn("Edit it");
    machine.model.until_request(2);
    task.crash();
    cut_log_before(&machine, &task, "call_ended");

    assert_eq!(task.recovery_plan(), ["continue_turn", "run"]);
    assert_eq!((task.wait(), machine.read("count.txt")), ("edited".into(), "one more".into()));
}

#[test]
fn a_command_that_died_with_its_keeper_is_unknown() {
    let machine = Machine::new();
    let command = machine.held_command("deploy");
    machine.model.script([Reply::shell(command.text()), Reply::text("I will check")]);
    let task = machine.spawn("Deploy");
    command.until_started();
    until("the output is kept", || {
        machine.data_files().iter().any(|file| machine.read(file).contains("deploy began"))
    });

    machine.kill_everything();
    command.release();

    assert_eq!(task.recovery_plan(), ["continue_turn", "unknown"]);
    assert_eq!((task.wait(), command.runs()), ("I will check".into(), 1));
    let request = machine.model.last_request();
    assert!(request.results()[0].starts_with("deploy began\n[outcome unknown"), "{:?}", request.results());
}

#[test]
fn when_only_the_keeper_dies_its_command_is_ended_before_the_model_is_told() {
    let machine = Machine::new();
    let command = machine.held_command("deploy");
    machine.model.script([Reply::shell(command.text()), Reply::silence()]);
    machine.spawn("Deploy");
    command.until_started();

    process::kill(command.keeper());

    assert!(machine.model.until_request(2).results()[0].contains("outcome unknown"));
    assert!(!process::is_alive(command.shell()));
}

#[test]
fn the_shell_agent_runs_a_lost_command_again_only_when_asked() {
    let machine = Machine::without_provider();
    let command = machine.held_command("backup");
    let task = machine.spawn_with(&command.text(), &["--agent", "shell"]);
    command.until_started();

    machine.kill_everything();
    command.release();

    assert!(task.verb("wait").fails(3).contains("unknown"));
    task.verb("attach").exits(3);
    assert_eq!((&task.status()["blocked_on"], command.runs()), (&json!("crash"), 1));
    task.verb("resume").ok();
    assert_eq!((task.wait(), command.runs()), ("backup began\nbackup ended".into(), 2));
}

/// Leaves the log as a kill just before the last record of this kind would have.
fn cut_log_before(machine: &Machine, task: &Task, kind: &str) {
    let (path, text) = (task.path("log"), machine.read(task.path("log")));
    let record = text.rfind(&format!("\"kind\":\"{kind}\"")).unwrap();
    machine.write(path, &text[..=text[..record].rfind('\n').unwrap()]);
}
