//! What earlier releases stored opens whole, and its tasks go on.

use std::path::Path;

use basis_tasks_tests::*;

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stored/format-1");
const FORMAT_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stored/format-2");

fn machine_with(sample: &str) -> Machine {
    let machine = Machine::speaking(Protocol::Anthropic);
    machine.command("cp").arg("-R").arg(Path::new(sample).join("data")).arg(&machine.data).ok();
    machine
}

/// The sample's working directory and model are long gone.
fn bring_here<'a>(machine: &'a Machine, name: &str, code: i32) -> Task<'a> {
    let task = machine.task(name);
    task.verb("resume").args(&["-C", ".", "--refresh-env", "--base-url", &machine.model.url()]).exits(code);
    task
}

#[test]
fn format_1_reads_as_it_did() {
    assert_reads_as_it_did(FORMAT_1);
}

#[test]
fn format_2_reads_as_it_did() {
    assert_reads_as_it_did(FORMAT_2);
}

#[test]
fn the_waits_of_format_2_end() {
    let machine = machine_with(FORMAT_2);
    let last = bring_here(&machine, "last", 0);

    bring_here(&machine, "later", 0).verb("resume").args(&["--at", "now"]).ok();

    assert_eq!(last.wait(), "echo: Do last");
    machine.task("tonight").verb("wait").fails(1).assert_has("1 of its 4 tasks did not succeed: ui failed");
}

fn assert_reads_as_it_did(sample: &str) {
    let machine = machine_with(sample);
    let views: Vec<Value> =
        serde_json::from_str(&machine.read(Path::new(sample).join("views.json"))).unwrap();

    machine.cli(&["verify"]).ok();

    assert_eq!(machine.cli(&["list"]).json().as_array().unwrap().len(), views.len());
    for view in views {
        let id = view["status"]["id"].as_str().unwrap();
        stored::assert_keeps(&view, &stored::view(&machine.task(id)), id);
    }
}

#[test]
fn an_interrupted_task_of_format_1_gets_its_result_and_its_mail() {
    let machine = machine_with(FORMAT_1);

    let task = bring_here(&machine, "interrupted", 0);

    assert_eq!(task.wait(), "echo: Dropped");
    let request = machine.model.last_request();
    assert_eq!(request.users(), ["Run both", "Sent", "Dropped"]);
    request.results()[1].assert_has("kept");
}

#[test]
fn a_conversation_of_format_1_goes_on_with_its_calls_and_its_message_ids() {
    let machine = machine_with(FORMAT_1);
    let task = bring_here(&machine, "answered", 0);

    task.verb("send").args(&["Another text", "--id", "greeting"]).exits(2);

    assert_eq!(task.ask("More"), "echo: More");
    let request = machine.model.last_request();
    assert_eq!(request.users(), ["Write a.txt", "Grüße", "More"]);
    request.results()[2].assert_has("one");
}

#[test]
fn a_call_that_waits_in_format_1_can_be_approved() {
    let machine = machine_with(FORMAT_1);
    let task = bring_here(&machine, "held", 3);

    task.verb("approve").ok();

    assert_eq!(task.wait(), "echo: Still queued");
    machine.model.last_request().results()[2].assert_has("approved");
}

#[test]
fn a_log_of_format_1_is_marked_before_anything_is_added_to_it() {
    let machine = machine_with(FORMAT_1);
    let log = machine.task("answered").path("log");
    let old = machine.read(&log);

    let task = bring_here(&machine, "answered", 0);

    let new = machine.read(&log);
    let added = new.strip_prefix(&old).expect("the old records are untouched");
    added.lines().next().unwrap().assert_has(r#""kind":"upgraded","format":2"#);
    assert_eq!(task.status()["format"], 2);
    task.verb("verify").ok();
}

/// The first release would ignore the time, and answer at once.
#[test]
fn a_message_for_later_is_staged_only_behind_a_log_of_format_2() {
    let machine = machine_with(FORMAT_1);
    let task = machine.task("answered");

    task.verb("send").args(&["Later", "--at", "+1h"]).ok();

    let log = machine.read(task.path("log"));
    let upgrade = log.lines().rfind(|line| line.contains(r#""kind":"upgraded""#));
    upgrade.expect("the log is upgraded when `send` returns").assert_has("receipt");
    task.until_state("waiting");
}
