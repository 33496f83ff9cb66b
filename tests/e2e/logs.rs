//! `logs`.

use basis_tasks_tests::*;

#[test]
fn json_has_one_line_for_each_call_with_its_tool_success_duration_and_time() {
    let machine = Machine::new();
    machine.model.script([
        Reply::shell("sleep 0.1; echo slept")
            .and_shell("exit 3")
            .and_call("read_file", json!({"path": "absent"})),
        Reply::text("over"),
    ]);
    let task = machine.spawn("Work");
    task.wait();

    let lines = task.logs();
    let calls: Vec<_> = lines.iter().filter(|line| line.get("tool").is_some()).collect();
    let told: Vec<_> = calls.iter().map(|call| json!([call["tool"], call["success"]])).collect();
    assert_eq!(told, [json!(["shell", true]), json!(["shell", false]), json!(["read_file", false])]);
    assert!(calls[0]["duration_ms"].as_u64().unwrap() >= 100);
    assert_eq!((&calls[0]["output"], &calls[1]["ending"]), (&json!("slept\n"), &json!("exit status 3")));
    assert!(lines.iter().all(|line| line["time"].as_str().is_some_and(|time| time.ends_with('Z'))));
    assert_eq!(lines.last().unwrap()["outcome"], json!({"answered": "over"}));
}

#[test]
fn text_is_harmless_even_in_a_pipe_and_json_is_exact() {
    let machine = Machine::new();
    machine.model.script([Reply::text("a\x1b[2Jb")]);
    let task = machine.spawn("Talk");
    task.wait();
    task.verb("logs").ok().assert_has("> Talk").assert_has(r"a\x1b[2Jb").assert_lacks("\x1b");
    assert!(task.logs().iter().any(|line| line["text"] == "a\x1b[2Jb"));
}

#[test]
fn a_running_commands_output_so_far_is_shown_and_nothing_is_started() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    let task = machine.spawn_with(&command.text(), &["--agent", "shell"]);
    command.until_started();
    task.crash();
    until("the output is shown", || task.verb("logs").ok().contains("build began"));
    assert_eq!(task.state(), "crashed");
}

#[test]
fn following_goes_on_until_the_task_stops_working() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn("Build it");
    let (text, json) =
        (task.verb("logs").arg("-f").start(), task.verb("logs").args(&["-f", "--json"]).start());
    text.until_prints("build began");
    json.until_prints("call_started");
    command.release();

    text.exits(0).stdout.assert_has("build ended").assert_has("built");
    let followed: Vec<Value> = json.exits(0).stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(followed, task.logs());
}

#[test]
fn damage_is_named_after_what_came_before_it() {
    let machine = Machine::new();
    let task = machine.idle_task();
    task.ask("second");
    task.until_no_agent();
    let log = task.path("log");
    machine.write(&log, machine.read(&log).replacen("echo: second", "echo: sec0nd", 1));

    let shown = task.verb("logs").exits(125);
    shown.stdout.assert_has("echo: hello");
    shown.stderr.assert_has("log.jsonl");
}
