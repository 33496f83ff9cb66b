//! What a build without the `fleet` feature says about fleets. `tests/real/fleet` has the rest.

use basis_tasks_tests::*;

#[test]
fn a_task_that_is_meant_for_a_fleet_does_not_run_here() {
    let machine = Machine::new();
    machine
        .write_config("[fleet]\ndatabase = 'postgres://db.invalid/tasks'\ntemporal = 'temporal.invalid'\n");

    machine.cli(&["spawn", "hello"]).fails(2).assert_has("--features fleet");

    let alone = |args: &[&str]| machine.cli(args).env("BASIS_TASKS_FLEET", "off");
    assert_eq!(alone(&["list"]).json(), json!([]));
    alone(&["worker", "--slots", "4"]).fails(2).assert_has("--features fleet");
}
