//! The vendors' own SDKs read the scripted model as our tests assume, so it is a fair stand-in.

use basis_tasks_tests::*;

use crate::component;

on_every_protocol!(the_sdk_reads_text_calls_and_usage, the_sdk_sees_an_error_in_the_stream);

fn sdk(machine: &Machine, protocol: Protocol) -> Invocation {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/real/read_with_sdk.py");
    let python = component("vendor-sdks").join("bin/python");
    machine.command(python).args(&[script, protocol.provider(), &machine.model.url()])
}

fn the_sdk_reads_text_calls_and_usage(protocol: Protocol) {
    let machine = Machine::without_provider();
    let calls = Reply::text("Let me see, señor.").and_shell("ls").and_call("read_file", json!({"path": "é"}));
    machine.model.script([calls.thinking("Files first").usage(11, 5), Reply::text("All seen").usage(23, 2)]);

    let readings: Value = serde_json::from_str(&sdk(&machine, protocol).ok()).unwrap();

    let calls = json!([["shell", {"command": "ls"}], ["read_file", {"path": "é"}]]);
    assert_eq!(readings[0], json!({"text": "Let me see, señor.", "calls": calls, "tokens": [11, 5]}));
    assert_eq!(readings[1], json!({"text": "All seen", "calls": [], "tokens": [23, 2]}));
    let replay = machine.model.last_request();
    assert_eq!((replay.thoughts(), replay.results()), (vec!["Files first"], vec!["ok", "ok"]));
}

fn the_sdk_sees_an_error_in_the_stream(protocol: Protocol) {
    let machine = Machine::without_provider();
    machine.model.script([Reply::text("Half an answer").overloaded_midway()]);

    let error = sdk(&machine, protocol).fails(1);

    error.assert_has(if protocol == Protocol::Responses { "response.completed" } else { "Overloaded" });
}
