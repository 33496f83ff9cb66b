//! The same work, done by the `basis` binary that `BASIS_BIN` names.

use basis_tasks_tests::*;

use crate::floor::{COMMAND, mean_round_ms};
use crate::measure::*;

pub fn all() {
    let Some(program) = std::env::var_os("BASIS_BIN") else {
        return eprintln!("peer: skipped; name its binary with --basis");
    };
    let spawn_at = |machine: &Machine, prompt: &str, url: &str| {
        let flags = ["spawn", prompt, "--model", "scripted", "--base-url", url];
        machine
            .command(&program)
            .args(&flags)
            .env("BASIS_API_KEY", API_KEY)
            .env("XDG_DATA_HOME", &machine.data)
    };
    let spawn = |machine: &Machine, prompt: &str| spawn_at(machine, prompt, &machine.model.url());
    let warm_machine = || {
        let machine = Machine::without_provider();
        machine.model.keep_only_times();
        spawn(&machine, "hello").timed();
        machine
    };

    let mut stored = 0.0;
    let round = |_| {
        let machine = warm_machine();
        let before = stored_kib(&machine);
        let call = ("spawn", json!({"input": format!("!{COMMAND}")}));
        let time = mean_round_ms(call, |url| _ = spawn_at(&machine, "work", url).timed());
        stored = stored_kib(&machine) - before;
        time
    };
    report("basis_round_ms", median(7, round));
    report("basis_stored_kib", stored);

    let machine = warm_machine();
    report("basis_prompt_to_answer_ms", median(21, |_| ms(spawn(&machine, "hello").timed())));

    machine.model.respond(|_| Reply::silence());
    let asked = machine.model.request_count() + 10;
    let _running: Vec<_> = (0..10).map(|_| spawn(&machine, "hello").start()).collect();
    machine.model.until_request(asked);
    report("basis_mib_a_task_among_10", pss_mib(&machine.processes()) / 10.0);
}
