//! Spawn, send, wait and the verbs that only read, when nothing goes wrong.

use basis_tasks_tests::{process::Signal, *};

on_every_protocol!(a_prompt_is_answered_and_a_message_continues_the_conversation, the_tools_work_together);

fn a_prompt_is_answered_and_a_message_continues_the_conversation(protocol: Protocol) {
    let machine = Machine::speaking(protocol);
    machine.model.script([Reply::text("first answer").usage(100, 20)]);

    let spawned = machine.cli(&["spawn", "first"]).exits(0);
    let task = machine.task(spawned.stdout.trim());

    assert_eq!((task.wait(), task.reply("prompt.md")), ("first answer".into(), "first answer".into()));
    spawned
        .stderr
        .assert_has(task.path("inbox").to_str().unwrap())
        .assert_has("attach")
        .assert_has("scripted");
    let usage = &task.status()["usage"];
    assert_eq!((&usage["input_tokens"], &usage["output_tokens"]), (&json!(100), &json!(20)));
    assert_eq!(task.ask("second"), "echo: second");
    let request = machine.model.last_request();
    assert_eq!((request.users(), request.answers()), (vec!["first", "second"], vec!["first answer"]));
}

fn the_tools_work_together(protocol: Protocol) {
    let machine = Machine::speaking(protocol);
    let work = Reply::call("write_file", json!({ "path": "new/a.txt", "content": "red fish\n" }))
        .and_call("edit_file", json!({ "path": "new/a.txt", "old": "red", "new": "blue" }))
        .and_call("read_file", json!({ "path": "new/a.txt" }))
        .and_shell("tr a-z A-Z < new/a.txt; exit 9")
        .and_call("fly", json!({}));
    machine.model.script([work, Reply::text("finished")]);

    assert_eq!(machine.cli(&["spawn", "work", "--wait"]).ok(), "finished");

    let request = machine.model.last_request();
    request.results()[2].assert_has("blue fish");
    request.results()[3].assert_has("BLUE FISH").assert_has("9");
    request.results()[4].assert_has("fly");
}

#[test]
fn a_prompt_or_message_reads_the_same_however_it_was_saved_or_handed_over() {
    const TEXT: &str = "Grüße, Zoë\nsecond line";
    let machine = Machine::new();
    let task = machine.idle_task();
    for saved in Saved::ALL {
        machine.write("text.md", saved.encode(TEXT));
        for call in [
            machine.cli(&["spawn", "--file", "text.md"]),
            machine.cli(&["spawn", "-"]).input(saved.encode(TEXT)),
            task.verb("send").args(&["--file", "text.md"]),
        ] {
            assert_eq!(call.arg("--wait").ok(), format!("echo: {TEXT}"), "{saved:?}");
        }
    }
    let guessed = task.verb("send").args(&["-", "--wait"]).input(*b"Gr\xfc\xdfe aus M\xfcnchen").exits(0);
    guessed.stdout.assert_has("Grüße aus München");
    guessed.stderr.assert_has("read as windows-125");
}

#[test]
fn a_task_is_found_by_id_prefix_or_name() {
    let machine = Machine::new();
    let task = machine.spawn_with("hello", &["--name", "my job"]);

    for name in [&task.id, &task.id[..4], "my job"] {
        assert_eq!(machine.task(name).status()["id"], task.id);
    }
    machine.cli(&["spawn", "again", "--name", "my job"]).fails(2).assert_has(&task.id);
}

#[test]
fn a_keyed_message_is_answered_once_and_refused_with_another_text() {
    let machine = Machine::new();
    let task = machine.idle_task();
    let send = |text| task.verb("send").args(&[text, "--id", "job-1", "--wait"]);

    assert_eq!([send("one").ok(), send("one").ok()], ["echo: one", "echo: one"]);

    send("two").fails(2).assert_has("job-1");
    assert_eq!((task.inbox(), machine.model.request_count()), (vec!["job-1 answered".to_owned()], 2));
}

#[test]
fn a_timeout_or_ctrl_c_ends_the_wait_and_not_the_task() {
    let (machine, gate) = (Machine::new(), Gate::new());
    machine.model.script([Reply::text("late").after(&gate)]);
    let task = machine.spawn("slow");

    task.verb("wait").args(&["--timeout", "50ms"]).fails(124).assert_has("goes on");
    let mut terminal = task.verb("wait").at_terminal();
    terminal.until_shows("asking the model");
    process::signal(terminal.pid(), Signal::INT);
    terminal.exits(130);

    gate.open();
    assert_eq!(task.wait(), "late");
}

#[test]
fn waiting_for_several_prints_each_answer_and_fails_if_one_failed() {
    let machine = Machine::without_provider();
    let [one, broken, two] = ["echo one", "echo oops >&2; exit 4", "echo two"]
        .map(|command| machine.spawn_with(command, &["--agent", "shell"]).id);

    let output = machine.cli(&["wait", &one, &broken, &two]).exits(1);

    assert_eq!(output.stdout, "one\ntwo\n");
    output.stderr.assert_has(&broken).assert_has("oops");
    assert_eq!(machine.cli(&["wait", &one, &two]).json()[1]["answer"], "two\n");
}

#[test]
fn a_turn_that_fails_during_a_wait_fails_it_though_a_later_one_is_answered() {
    let machine = Machine::without_provider();
    let command = machine.held_command("first");
    let task = machine.spawn_with(&format!("{}; exit 1", command.text()), &["--agent", "shell"]);
    task.send("echo later");
    let mut terminal = task.verb("wait").at_terminal();
    terminal.until_shows("running a command");

    command.release();

    terminal.exits(1);
    terminal.screen().assert_has("failed: the prompt").assert_has("later");
    assert_eq!(task.wait(), "later");
}

#[test]
fn every_verb_has_json() {
    let machine = Machine::new();
    let spawned = machine.cli(&["spawn", "hello", "--wait"]).json();
    let task = machine.task(spawned["id"].as_str().unwrap());
    assert_eq!(spawned["answer"], "echo: hello");

    assert_eq!(task.verb("send").args(&["one", "--id", "a"]).json()["id"], "a");
    assert_eq!(task.verb("wait").args(&["--message", "a"]).json()["answer"], "echo: one");
    assert_eq!(task.verb("wait").json()["state"], "done");
    assert_eq!(task.verb("inbox").arg("--path").json(), task.status()["inbox"]);
    for (verb, state) in [("pause", "paused"), ("resume", "done"), ("cancel", "cancelled")] {
        assert_eq!(task.verb(verb).json()["state"], state);
    }
    assert_eq!(task.verb("rm").json()["id"], task.id);
    assert_eq!(machine.cli(&["gc"]).json(), json!([]));
    assert_eq!(machine.cli(&["shutdown"]).json()["stopped"], true);
}

#[test]
fn control_characters_pass_only_into_json_and_a_piped_answer() {
    const TEXT: &str = "a\x1b]0;title\x07b\x1b[2J";
    let machine = Machine::new();
    let task = machine.spawn(TEXT);
    task.drop_file("\x1b[2J.txt", TEXT);

    assert_eq!(task.wait(), format!("echo: {TEXT}"));
    assert_eq!(task.status()["answer"], format!("echo: {TEXT}"));
    for call in [task.verb("status"), task.verb("inbox"), machine.cli(&["list"])] {
        call.ok().assert_lacks("\x1b").assert_has("\\x1b[2J");
    }
    let mut terminal = task.verb("wait").at_terminal();
    terminal.exits(0);
    terminal.written().assert_lacks("\x1b]0").assert_has("\\x1b]0");
}

#[test]
fn colour_is_for_terminals_without_no_color() {
    let machine = Machine::new();
    let task = machine.idle_task();
    for call in [task.verb("status"), machine.cli(&["list"])] {
        for (no_color, has_colour) in [("", true), ("1", false)] {
            let mut terminal = call.clone().env("NO_COLOR", no_color).at_terminal();
            terminal.exits(0);
            assert_eq!(terminal.written().contains('\x1b'), has_colour);
        }
    }
}

#[test]
fn a_reader_that_leaves_is_no_error_and_a_full_output_is() {
    let machine = Machine::without_provider();
    let task = machine.spawn_with("seq 1 200000", &["--agent", "shell"]);
    let pipeline = r#"{ "$0" wait "$1"; echo "exit $?" >&2; } | head -n 1"#;

    let output =
        machine.command("/bin/sh").args(&["-c", pipeline]).arg(&machine.program).arg(&task.id).exits(0);

    assert_eq!((&*output.stdout, &*output.stderr), ("1\n", "exit 0\n"));
    task.verb("wait").after_shell("exec >/dev/full").fails(125).assert_has("standard output");
}

#[test]
fn reading_starts_nothing_and_warns_of_work_that_waits() {
    let machine = Machine::new();
    let task = machine.idle_task();
    machine.cli(&["shutdown"]).ok();
    assert_eq!(task.verb("status").exits(0).stderr, "");

    task.drop_file("note.txt", "more");

    task.verb("status").exits(0).stderr.assert_has("no supervisor");
    machine.cli(&["list"]).exits(0).stderr.assert_has("no supervisor");
    task.verb("inbox").ok().assert_has("pending");
    until("nothing runs", || machine.processes().is_empty());
    task.verb("resume").ok();
    assert_eq!(task.reply("note.md"), "echo: more");
}

#[test]
fn a_plan_shows_as_a_bar_in_status_list_and_wait() {
    let machine = Machine::new();
    let steps = json!([{ "title": "read", "status": "done" }, { "title": "write it", "status": "active" }]);
    machine.model.script([Reply::call("plan", json!({ "steps": steps })).usage(1500, 0), Reply::silence()]);
    let task = machine.spawn_with("work", &["--token-budget", "9000"]);

    task.verb("wait").at_terminal().until_shows("[#####-----] 1/2 write it · 1 step · 1.5k/9.0k tokens");

    let progress = json!({ "done_steps": 1, "total_steps": 2, "percent": 50, "current_action": "write it" });
    assert_eq!(task.status()["progress"], progress);
    task.verb("status").ok().assert_has("[#####-----] 1/2 write it");
    machine.cli(&["list"]).ok().assert_has("[#####-----] 1/2 write it");
}
