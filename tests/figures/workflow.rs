//! Whether a workflow's time grows in step with its size.

use std::time::Instant;

use crate::measure::*;

fn chain(steps: usize) -> String {
    let link = |number: usize| format!("steps.s{number} = {{ run = 'true', needs = 's{}' }}\n", number - 1);
    "steps.s0.run = 'true'\n".to_owned() + &(1..steps).map(link).collect::<String>()
}

fn fan_in(steps: usize) -> String {
    let names: Vec<_> = (1..steps).map(|number| format!("s{number}")).collect();
    let parallel: String = names.iter().map(|name| format!("steps.{name}.run = 'true'\n")).collect();
    format!("{parallel}steps.join = {{ run = 'true', needs = {names:?} }}")
}

fn for_each(steps: usize) -> String {
    format!("steps.list.run = 'seq {}'\nsteps.each = {{ run = 'true', for_each = 'list' }}", steps - 1)
}

/// From `run` to the answer, in a fresh data dir.
fn seconds(file: &str) -> f64 {
    let machine = warm_machine();
    machine.write("flow.toml", file);
    let began = Instant::now();
    let task = machine.task(machine.cli(&["run", "flow.toml"]).ok());
    long_wait("the workflow ends", || task.verb("wait").args(&["--timeout", "1m"]).run().code != Some(124));
    let elapsed = began.elapsed().as_secs_f64();
    assert_eq!(task.state(), "done");
    elapsed
}

pub fn steps() {
    let floor_ms = median(5, |_| crate::floor::round_ms());
    for (shape, file) in [("chain", chain as fn(usize) -> String), ("fan_in", fan_in), ("for_each", for_each)]
    {
        // In turns, so that a change in the machine's load touches both.
        let samples: Vec<_> = (0..5).map(|_| [100, 1000].map(|steps| seconds(&file(steps)))).collect();
        let [small, large] = [0, 1].map(|size| median(5, |at| samples[at][size]));
        report(&format!("workflow_{shape}_100_s"), small);
        report(&format!("workflow_{shape}_1000_s"), large);
        report(&format!("workflow_{shape}_ratio"), large / small);
        // Seconds for 1,000 steps are milliseconds for one.
        report(&format!("workflow_{shape}_step_over_floor"), large / floor_ms);
    }
}
