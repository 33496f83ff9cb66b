//! What `serve` costs among many tasks, and with many viewers.

use std::time::{Duration, Instant};

use basis_tasks_tests::*;

use crate::measure::*;

fn home_ms(server: &Served) -> f64 {
    let began = Instant::now();
    let page = server.get("/").expect(200);
    let time = ms(began.elapsed());
    page.assert_has("hello");
    time
}

/// All tasks are of today. The page should come within 200 ms.
pub fn home() {
    for size in [2000, 20_000] {
        let machine = warm_machine();
        let task = machine.idle_task();
        task.copy(size - 2, Age::Same);
        until_idle(task.supervisor());
        // Builds the index.
        machine.cli(&["report"]).timed();
        let server = machine.serve();
        report(&format!("home_first_among_{size}_ms"), home_ms(&server));
        let later = |_| {
            // Long enough for the server to look at the tasks again, rather than repeat its last page.
            std::thread::sleep(Duration::from_secs(1));
            home_ms(&server)
        };
        report(&format!("home_among_{size}_ms"), median(11, later));
    }
}

/// Each follows a task of its own, to which nothing happens. A hundred should take under 1% of a core.
pub fn streams() {
    for size in [10, 100] {
        let machine = warm_machine();
        let task = machine.spawn_with("hello", &["--at", "+1d"]);
        task.until_no_agent();
        let server = machine.serve();
        let ids = task.copy(size, Age::Same);
        let streams: Vec<_> =
            ids.iter().map(|id| server.get(&format!("/api/v1/tasks/{id}/events"))).collect();
        let pid = server.process.pid();
        until_idle(pid);
        report(&format!("streams_{size}_cpu_percent"), cpu_percent(pid, Duration::from_secs(30)));
        report(&format!("streams_{size}_mib"), pss_mib(&[pid]));
        for (id, mut stream) in ids.iter().zip(streams) {
            machine.task(id).verb("pause").ok();
            let mut events = std::iter::from_fn(|| stream.message()).flat_map(|(_, events)| events);
            assert!(events.any(|event| event.to_string().contains("paused")), "a stream has ended");
        }
    }
}
