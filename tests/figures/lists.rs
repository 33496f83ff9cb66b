//! Whether `list`, `report` and `top` cost what is asked for, and not what is stored.

use std::time::{Duration, Instant};

use basis_tasks_tests::*;

use crate::measure::*;

/// `list --limit 5` should take at most twice as long among 2,000 tasks as among 200, and `list` at most ten spawns.
pub fn few() {
    let [small, large] = [200, 2000].map(|size| {
        let machine = warm_machine();
        let task = machine.idle_task();
        task.copy(size - 2, Age::Same);
        until_idle(task.supervisor());
        machine.cli(&["list"]).timed();
        let five = median_ms(21, &machine.cli(&["list", "--limit", "5"]));
        let all = median_ms(11, &machine.cli(&["list"]));
        report(&format!("list_five_of_{size}_ms"), five);
        report(&format!("list_{size}_ms"), all);
        report(&format!("list_{size}_over_spawn"), all / median_ms(11, &machine.cli(&["spawn", "hello"])));
        five
    });
    report("list_five_of_2000_over_200", large / small);
}

/// Twenty tasks are of today, and the others are years old.
pub fn many() {
    const RECENT: usize = 20;
    let machine = warm_machine();
    let task = machine.idle_task();
    task.copy(RECENT - 2, Age::Same);
    let mut made = RECENT;
    for size in [10_000, 100_000] {
        let report = |name: &str, value| report(&format!("{name}_among_{size}"), value);
        task.copy(size - made, Age::YearsOld);
        until_idle(task.supervisor());
        let (five, today) = (machine.cli(&["list", "--limit", "5"]), machine.cli(&["report"]));
        report("first_list_ms", ms(five.clone().timed()));
        assert!(today.clone().json()["tasks"].as_array().unwrap().len() < 2 * RECENT);

        report("list_five_ms", median_ms(11, &five));
        report("list_blocked_ms", median_ms(11, &machine.cli(&["list", "--state", "blocked"])));
        report("report_ms", median_ms(11, &today));
        let after_spawn = |_| {
            machine.idle_task();
            ms(five.clone().timed())
        };
        report("list_five_after_spawn_ms", median(5, after_spawn));
        made = size + 5;

        let began = Instant::now();
        let top = machine.cli(&["top"]).at_terminal();
        while !top.written().contains("older") {
            assert!(began.elapsed() < WAIT_TIMEOUT, "top shows no tasks:\n{}", top.screen());
            std::thread::sleep(Duration::from_millis(1));
        }
        report("top_ms", ms(began.elapsed()));
        report("top_cpu_percent", cpu_percent(top.pid(), Duration::from_secs(10)));
        report("top_peak_mib", peak_mib(top.pid()));
        drop(top);

        machine.cli(&["shutdown"]).timed();
        report("report_without_supervisor_ms", median_ms(3, &today));
        task.verb("resume").timed();
    }
}

/// The most memory that the first call takes after the agent has left.
pub fn long_answer() {
    for bytes in [1_600_000, 16_000_000] {
        let machine = warm_machine();
        let task = machine
            .spawn_with(&format!("yes 'a line of an answer' | head -c {bytes}"), &["--agent", "shell"]);
        assert_eq!(task.wait().len(), bytes - 1);
        let supervisor = task.supervisor();
        long_wait("the agent has left", || machine.processes() == [supervisor]);
        for (name, words) in
            [("list", &["list"][..]), ("list_json", &["list", "--json"]), ("report", &["report"])]
        {
            let timed = machine.command("time").args(&["--format", "%M"]).arg(&machine.program).args(words);
            let kib: f64 = timed.exits(0).stderr.trim().parse().expect("GNU time prints a number");
            report(&format!("{name}_with_answer_of_{bytes}_peak_mib"), kib / 1024.0);
        }
    }
}
