//! The library's examples, run as their readers would.

use basis_tasks_tests::*;

#[test]
fn a_program_spawns_and_waits_with_itself_as_supervisor() {
    let machine = Machine::without_provider();

    assert_eq!(machine.command(example("spawn_and_wait")).ok(), "done: 42\nagain");
}

#[test]
fn a_programs_own_tool_works_under_another_programs_supervisor() {
    let machine = Machine::new();
    machine.idle_task();
    let calls =
        Reply::call("count_words", json!({"text": "to be; $(or) not"})).and_call("count_words", json!({}));
    machine.model.script([calls, Reply::text("four")]);

    assert_eq!(machine.command(example("own_tool")).ok(), "four");

    let request = machine.model.last_request();
    assert!(request.tools.contains(&"count_words".into()));
    assert_eq!(request.results(), ["4 words\n[exit status 0]", "`text` must be a string\n[exit status 1]"]);
}

#[test]
fn a_handler_of_ones_own_runs_the_loop_in_memory() {
    let machine = Machine::without_provider();

    assert_eq!(
        machine.command(example("own_handler")).ok(),
        "asked to call: calendar {\"day\":\"today\"}\ndone: It is Friday."
    );
    assert!(!machine.data.exists());
}
