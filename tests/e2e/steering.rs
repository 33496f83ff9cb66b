//! Messages that join a running turn, and messages that are taken back.

use basis_tasks_tests::*;

on_every_protocol!(a_steering_message_joins_the_turn_ahead_of_the_queue);

fn a_steering_message_joins_the_turn_ahead_of_the_queue(protocol: Protocol) {
    let machine = Machine::speaking(protocol);
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("finished")]);
    let task = machine.spawn("work");
    command.until_started();
    task.verb("send").args(&["later", "--id", "queued"]).ok();
    task.verb("send").args(&["use tabs", "--id", "steer", "--steer"]).ok();

    task.crash();
    command.release();

    assert_eq!(task.wait(), "echo: later");
    assert_eq!(machine.model.requests()[1].users(), ["work", "use tabs"]);
    assert_eq!([task.reply("steer.md"), task.reply("prompt.md")], ["finished", "finished"]);
    assert_eq!(task.inbox(), ["steer answered", "queued answered"]);
}

#[test]
fn a_steering_message_that_comes_too_late_gets_a_turn_of_its_own() {
    let (machine, gate) = (Machine::new(), Gate::new());
    machine.model.script([Reply::text("finished").after(&gate)]);
    let task = machine.spawn("work");
    machine.model.until_request(1);
    let message = task.verb("send").args(&["use tabs", "--steer"]).ok();

    gate.open();

    assert_eq!(task.verb("wait").args(&["--message", &message]).ok(), "echo: use tabs");
}

#[test]
fn withdrawing_takes_a_message_from_the_queue_or_ends_its_turn() {
    let machine = Machine::new();
    let (task, command) = (machine.idle_task(), machine.held_command("build"));
    machine.model.script([Reply::shell(command.text())]);
    for id in ["running", "queued", "kept"] {
        task.verb("send").args(&[id, "--id", id]).ok();
    }
    command.until_started();

    task.verb("cancel").args(&["--message", "queued"]).ok();
    task.verb("cancel").args(&["--message", "running"]).ok();

    assert!(!process::is_alive(command.shell()));
    assert_eq!(task.wait(), "echo: kept");
    assert_eq!(task.inbox(), ["running withdrawn", "queued withdrawn", "kept answered"]);
    assert!(!machine.model.last_request().users().contains(&"queued"));
    task.verb("wait").args(&["--message", "queued"]).fails(1).assert_has("withdrawn");
    task.verb("cancel").args(&["--message", "kept"]).fails(2);
}

#[test]
fn a_new_turn_does_not_show_the_progress_of_the_last() {
    let machine = Machine::new();
    let plan = Reply::call("plan", json!({ "steps": [{ "title": "look", "status": "done" }] }));
    machine.model.script([plan, Reply::text("finished"), Reply::silence()]);
    let task = machine.spawn("work");
    task.wait();
    assert_eq!(task.status()["progress"]["percent"], 100);

    task.send("something else");
    machine.model.until_request(3);

    assert_eq!(task.status()["progress"], Value::Null);
}
