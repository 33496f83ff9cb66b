//! Tasks that wait for a time: what they cost meanwhile, and what happens when all come due at once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use basis_tasks_tests::*;

use crate::measure::*;

const MAX_RUNNING: i32 = 4;
const COMMAND: &str = "echo start $BASIS_TASKS_TASK_ID >> runs; sleep 0.01; echo end >> runs";

pub fn for_a_time() {
    for size in [1000, 10_000] {
        let report = |name: &str, value| report(&format!("waiting_{size}_{name}"), value);
        let mut machine = Machine::new();
        machine.set_env("BASIS_TASKS_MAX_RUNNING", MAX_RUNNING.to_string());
        // Time enough to make the tasks and to watch them wait.
        let delay = Duration::from_secs(60 + size as u64 / 100);
        let due = Instant::now() + delay;
        let task =
            machine.spawn_with(COMMAND, &["--agent", "shell", "--at", &format!("+{}s", delay.as_secs())]);
        task.until_state("waiting");
        task.until_no_agent();
        task.copy(size - 1, Age::Same);
        let supervisor = task.supervisor();
        until_idle(supervisor);

        report("cpu_percent", cpu_percent(supervisor, Duration::from_secs(30)));
        report("mib", pss_mib(&[supervisor]));
        assert!(Instant::now() < due, "the machine is too slow: the tasks came due while they were measured");
        assert_eq!((machine.processes(), machine.has("runs")), (vec![supervisor], false));

        long_wait("the first has started", || machine.has("runs"));
        report("first_start_ms", ms(due.elapsed()));
        let whole_length = size * "start 0123456789ab\nend\n".len();
        long_wait("all have run", || {
            machine.work.join("runs").metadata().unwrap().len() >= whole_length as u64
        });
        report("all_run_s", due.elapsed().as_secs_f64());
        long_wait("all agents have left", || machine.processes() == [supervisor]);

        let runs = machine.read("runs");
        let starts: Vec<_> = runs.lines().filter(|line| *line != "end").collect();
        assert_eq!((starts.len(), starts.iter().collect::<BTreeSet<_>>().len()), (size, size));
        let at_once = runs.lines().scan(0, |count, line| {
            *count += if line == "end" { -1 } else { 1 };
            Some(*count)
        });
        let most = at_once.max().unwrap();
        assert!(most <= MAX_RUNNING, "{most} worked at once");
        report("most_at_once", most.into());
        assert_eq!(machine.cli(&["list", "--state", "done"]).ok().lines().count(), 1 + size);
    }
}
