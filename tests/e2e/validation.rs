//! What an answer must pass, and the escalation that follows a failure.

use basis_tasks_tests::*;

const CHECK: &str = "test -e fixed || { echo $((1 + 1)) tests fail; exit 1; }";

fn models_asked(machine: &Machine) -> Vec<String> {
    machine.model.requests().into_iter().map(|request| request.model).collect()
}

#[test]
fn an_answer_that_was_cut_off_passes_only_at_level_none() {
    let machine = Machine::new();
    let cut = Reply::text("half").at_token_limit();
    machine.model.script([cut.clone(), cut, Reply::text("whole")]);

    assert_eq!(machine.spawn_with("work", &["--validate", "none"]).wait(), "half");
    assert_eq!(machine.spawn("work").wait(), "whole");
}

#[test]
fn a_failed_check_goes_back_to_the_model_and_status_shows_the_verdict() {
    let machine = Machine::new();
    machine.model.script([Reply::text("claimed"), Reply::shell("touch fixed"), Reply::text("finished")]);
    let task = machine.spawn_with("work", &["--check", "true", "--check", CHECK]);

    assert_eq!(task.wait(), "finished");

    machine.model.requests()[1].last_user().assert_has("2 tests fail");
    let verdict = json!({ "passed": true, "issues": [], "suggestions": [], "confidence": 1.0 });
    assert_eq!(task.status()["validation"], verdict);
}

#[test]
fn the_default_ladder_ends_with_a_person_whose_fix_is_checked_again() {
    let machine = Machine::new();
    machine.model.respond(|_| Reply::text("claimed"));
    let task = machine.spawn_with("work", &["--check", CHECK, "--fallback-model", "other"]);

    task.verb("wait").fails(3).assert_has("2 tests fail");

    assert_eq!(models_asked(&machine), ["scripted", "scripted", "scripted", "other"]);
    assert_eq!((&task.status()["blocked_on"], &task.status()["answer"]), (&json!("check"), &Value::Null));
    task.verb("status").ok().assert_has("failed, with confidence");
    machine.write("fixed", "");
    task.verb("resume").ok();
    assert_eq!((task.wait(), machine.model.request_count()), ("claimed".into(), 4));
}

#[test]
fn the_place_on_the_ladder_survives_a_crash() {
    let machine = Machine::new();
    machine.model.script([Reply::text("claimed"), Reply::silence()]);
    let task = machine.spawn_with("work", &["--check", CHECK, "--on-invalid", "retry,abort"]);
    machine.model.until_request(2);

    task.crash();

    task.verb("wait").fails(1).assert_has("2 tests fail");
    assert_eq!(machine.model.request_count(), 3);
}

#[test]
fn a_running_check_is_adopted_after_a_crash() {
    let machine = Machine::new();
    let check = machine.held_command("check");
    let task = machine.spawn_with("work", &["--check", &check.text()]);
    check.until_started();

    task.crash();
    check.release();

    assert_eq!((task.wait(), check.runs(), machine.model.request_count()), ("echo: work".into(), 1, 1));
}

#[test]
fn a_review_has_a_fresh_context_and_only_a_readable_pass_counts() {
    let machine = Machine::new();
    let verdict = |passed: bool| {
        let verdict =
            json!({ "passed": passed, "issues": [], "suggestions": ["add a test"], "confidence": 0.6 });
        Reply::text(verdict.to_string())
    };
    machine.model.script([
        Reply::shell("git init -q; echo $((6 * 7)) > result.txt"),
        Reply::text("first try"),
        Reply::text("Looks good to me!"),
        Reply::text("second try"),
        verdict(false),
        Reply::text("third try"),
        verdict(true),
    ]);
    let task = machine.spawn_with("compute it", &["--validate", "full"]);

    assert_eq!(task.wait(), "third try");

    let requests = machine.model.requests();
    assert_eq!((requests[2].messages.len(), requests[2].offers_tools()), (1, false));
    requests[2].last_user().assert_has("compute it").assert_has("first try").assert_has("+42");
    requests[5].last_user().assert_has("add a test");
    assert_eq!(task.status()["validation"]["confidence"], 0.6);
}

#[test]
fn a_check_after_a_call_runs_only_for_its_tools_and_the_model_sees_it_fail() {
    let machine = Machine::new();
    let write = |path| Reply::call("write_file", json!({ "path": path, "content": "" }));
    machine.model.script([Reply::shell("true"), write("other"), write("fixed"), Reply::text("finished")]);
    let check = format!("echo x >> checks; {CHECK}");

    machine.spawn_with("work", &["--check-after", "write_file,edit_file", &check]).wait();

    assert_eq!(machine.read("checks"), "x\nx\n");
    machine.model.requests()[2].body.to_string().assert_has("2 tests fail");
}

#[test]
fn the_same_failure_five_times_is_a_stuck_loop() {
    for (command, seconds) in [("exit 1", 600.0), ("seq 100000; exit 1", 600.0), ("exec sleep 600", 0.05)] {
        let machine = Machine::new();
        let arguments = json!({ "command": command, "timeout_seconds": seconds });
        machine.model.respond(move |_| Reply::call("shell", arguments.clone()));
        let task = machine.spawn_with("work", &["--on-invalid", "abort", "--step-budget", "7"]);

        task.verb("wait").fails(1).assert_has("5 times in a row");

        assert_eq!(machine.model.request_count(), 5, "{command}");
    }
}

#[test]
fn a_failure_that_changes_is_no_stuck_loop() {
    let machine = Machine::new();
    machine.model.respond(|_| Reply::shell("echo x >> runs; wc -l runs; exit 1"));
    let task = machine.spawn_with("work", &["--on-invalid", "abort", "--step-budget", "7"]);

    task.verb("wait").fails(3).assert_has("--step-budget");
}

#[test]
fn a_message_that_cannot_pass_can_be_given_up_and_the_next_is_answered() {
    let machine = Machine::new();
    let task = machine.spawn_with("work", &["--check", CHECK, "--on-invalid", "ask_user"]);
    task.verb("wait").fails(3).assert_has(&format!("cancel {} --message prompt", task.id));
    let next = task.send("next");
    machine.write("fixed", "");

    task.verb("cancel").args(&["--message", "prompt"]).ok();

    assert_eq!(task.reply(&format!("{next}.md")), "echo: next");
}

#[test]
fn giving_up_fails_the_turn_once_and_keeps_the_conversation() {
    let machine = Machine::new();
    let reply = Reply::shell("touch before").and_call("give_up", json!({"reason": "no access"}));
    machine.model.script([reply.and_shell("touch after"), Reply::text("again")]);
    let task = machine.spawn_with("work", &["--check", "touch checked", "--fallback-model", "other"]);

    assert!(task.verb("wait").fails(1).contains("gave up: no access"));
    assert_eq!(["before", "after", "checked"].map(|file| machine.has(file)), [true, false, false]);
    assert_eq!((machine.model.request_count(), task.ask("more")), (1, "again".into()));
    let request = machine.model.last_request();
    assert_eq!((request.users(), request.results().len()), (vec!["work", "more"], 3));
}

#[test]
fn an_approval_is_not_shown_as_a_recovery() {
    let machine = Machine::without_provider();
    let task = machine.spawn_with("true", &["--agent", "shell", "--ask-before", "shell", "--check", "true"]);
    task.verb("wait").fails(3);
    task.until_no_agent();
    task.verb("approve").ok();
    task.wait();

    let status = task.verb("status").ok();
    assert!(!status.contains("recoveries") && status.contains("passed its checks"), "{status}");
}
