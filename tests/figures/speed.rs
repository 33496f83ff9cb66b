//! What one task costs.

use std::time::Instant;

use basis_tasks_tests::*;

use crate::floor::{self, COMMAND};
use crate::measure::*;

/// The mean time between the requests of a turn of [`floor::ROUNDS`] commands, which a task with `flags` sees through.
fn round_ms(machine: &Machine, flags: &[&str]) -> f64 {
    floor::mean_round_ms(floor::shell_call(), |url| {
        machine.cli(&["spawn", "work", "--wait", "--base-url", url]).args(flags).timed();
    })
}

pub fn rounds() {
    // In turns, so that a change in the machine's load touches both.
    let samples: Vec<_> = (0..7)
        .map(|_| {
            let machine = warm_machine();
            let before = stored_kib(&machine);
            let ours = round_ms(&machine, &["--name", "it"]);
            machine.task("it").until_no_agent();
            (ours, floor::round_ms(), stored_kib(&machine) - before)
        })
        .collect();
    report("floor_ms", median(7, |at| samples[at].1));
    report("round_ms", median(7, |at| samples[at].0));
    report("round_over_floor", median(7, |at| samples[at].0 / samples[at].1));
    report("stored_kib", samples[0].2);
}

/// A round in each kind of sandbox, over a plain one. It should stay under 1.5.
pub fn sandbox() {
    let round_with = |flags: &[&str]| {
        let machine = warm_machine();
        machine.write(machine.home.join(".ssh/decoy"), "");
        round_ms(&machine, flags)
    };
    for (name, flags) in [
        ("sandboxed_over_plain", &["--sandbox", "workspace"][..]),
        ("hidden_and_offline_over_plain", &["--hide", "~/.ssh", "--network", "off"]),
    ] {
        report(name, median(7, |_| round_with(flags) / round_with(&[])));
    }
}

pub fn latency() {
    let floor = median(5, |_| floor::round_ms());
    let report = |name: &str, time: f64| {
        report(&format!("{name}_ms"), time);
        report(&format!("{name}_over_floor"), time / floor);
    };
    let machine = warm_machine();
    report("prompt_to_answer", median_ms(21, &machine.cli(&["spawn", "hello", "--wait"])));

    let task = machine.idle_task();
    let inbox = task.path("inbox");
    let to_next_request = |action: &dyn Fn()| {
        let (next, began) = (machine.model.request_count() + 1, Instant::now());
        action();
        ms(machine.model.until_request(next).received - began)
    };
    let dropped = |_| {
        let time = to_next_request(&|| std::fs::write(inbox.join("note.txt"), "hello").unwrap());
        task.wait();
        task.until_no_agent();
        time
    };
    report("drop_to_request", median(21, dropped));

    let killed = |_| {
        let stalled = machine.model.request_count() + 51;
        machine.model.script(std::iter::repeat_n(Reply::shell(COMMAND), 50).chain([Reply::silence()]));
        let task = machine.spawn("work");
        machine.model.until_request(stalled);
        let agent = task.agent();
        let time = to_next_request(&|| process::signal(agent, process::Signal::KILL));
        task.wait();
        time
    };
    report("kill_to_request", median(9, killed));
}

pub fn memory() {
    let machine = warm_machine();
    machine.model.respond(|_| Reply::silence());
    (0..10).for_each(|_| drop(machine.spawn("hello")));
    machine.model.until_request(11);
    report("mib_a_task_among_10", pss_mib(&machine.processes()) / 10.0);
}

/// A command whose answer passes its limit is ended there, however much more it would print.
pub fn flood() {
    let machine = warm_machine();
    for (name, command) in
        [("100mb", "yes | head -c 100000000"), ("1000mb", "yes | head -c 1000000000"), ("endless", "yes")]
    {
        let failed = |_| {
            let began = Instant::now();
            machine.cli(&["spawn", "--agent", "shell", "--wait", command]).fails(1).assert_has("16 MiB");
            ms(began.elapsed())
        };
        report(&format!("flood_{name}_ms"), median(5, failed));
    }
}
