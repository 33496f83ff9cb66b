//! Long histories, long queues and many tasks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fs, thread};

use basis_tasks_tests::*;

use crate::measure::*;

/// Each compaction follows one reply of 2.5 MB, so both tasks end with the same conversation.
pub fn history() {
    for (name, compactions) in [("5mb", 2), ("500mb", 200)] {
        let machine = warm_machine();
        let (mut left, long_text) = (compactions, "x".repeat(2_500_000));
        machine.model.respond(move |request| match request {
            _ if !request.offers_tools() => Reply::text("the gist"),
            _ if !request.results().is_empty() => Reply::overflow(),
            _ if left == 0 => Reply::silence(),
            _ => {
                left -= 1;
                Reply::text(&long_text).and_shell("true")
            }
        });
        let task = machine.spawn("work");
        long_wait("the history is written", || machine.model.request_count() == 2 + 3 * compactions);
        report(&format!("history_{name}_log_mb"), task.path("log").metadata().unwrap().len() as f64 / 1e6);
        report(&format!("history_{name}_status_ms"), median(21, |_| ms(task.verb("status").timed())));
        let resumed = |_| {
            task.verb("pause").ok();
            task.until_no_agent();
            let (next, began) = (machine.model.request_count() + 1, Instant::now());
            task.verb("resume").timed();
            ms(machine.model.until_request(next).received - began)
        };
        report(&format!("history_{name}_resume_ms"), median(11, resumed));
        report(&format!("history_{name}_agent_peak_mib"), peak_mib(task.agent()));
        report(&format!("history_{name}_supervisor_peak_mib"), peak_mib(task.supervisor()));
        // It ends too soon to be looked at, so it is held to the bound instead.
        task.verb("status").after_shell("ulimit -d 20000").ok();
    }
}

pub fn listener() {
    // In turns, so that a change in the machine's load touches both.
    let samples: Vec<_> = (0..5).map(|_| [1000, 10_000].map(answers_a_second)).collect();
    report("listener_1000_a_second", median(5, |at| samples[at][0]));
    report("listener_10000_a_second", median(5, |at| samples[at][1]));
}

fn answers_a_second(files: usize) -> f64 {
    let machine = warm_machine();
    let task = machine.spawn_with("Answer each note.", &["--listener"]);
    let (inbox, outbox, began) = (task.path("inbox"), task.path("outbox"), Instant::now());
    (0..files).for_each(|number| fs::write(inbox.join(format!("{number:05}.txt")), "a note").unwrap());
    task.verb("wait").timed();
    let elapsed = began.elapsed();
    assert_eq!((fs::read_dir(outbox).unwrap().count(), machine.model.request_count()), (files, files + 1));
    files as f64 / elapsed.as_secs_f64()
}

/// Supervisor and agents are killed while every task is in the middle of a command.
pub fn crowd() {
    const TASKS: usize = 500;
    let mut machine = Machine::new();
    machine.set_env("BASIS_TASKS_MAX_RUNNING", TASKS.to_string());
    let gate = fs::File::create(machine.work.join("gate")).unwrap();
    gate.lock().unwrap();
    let command = "echo $BASIS_TASKS_TASK_ID >> runs; flock --shared gate echo through";
    machine.model.respond(move |request| {
        request.results().first().map_or(Reply::shell(command), |it| Reply::text(*it))
    });
    let tasks: Vec<_> = (0..TASKS).map(|_| machine.spawn("work")).collect();
    long_wait("all commands run", || machine.has("runs") && machine.read("runs").lines().count() == TASKS);
    let ours: Vec<_> = machine.processes().into_iter().filter(|pid| process::runs(*pid, binary())).collect();
    report("crowd_mib", pss_mib(&ours));

    let rows = || machine.cli(&["list"]).json().as_array().unwrap().clone();
    let agents: Vec<_> = rows().iter().map(|row| row["pid"].as_u64().unwrap() as process::Pid).collect();
    process::kill(tasks[0].supervisor());
    agents.iter().for_each(|agent| process::signal(*agent, process::Signal::KILL));
    agents.into_iter().for_each(process::until_gone);
    let began = Instant::now();
    tasks[0].verb("resume").ok();
    long_wait("all are taken up", || rows().iter().all(|row| row["recoveries"][0].is_object()));
    report("crowd_recover_ms", ms(began.elapsed()));

    drop(gate);
    long_wait("all are done", || {
        rows().iter().all(|row| row["answer"].as_str().is_some_and(|it| it.starts_with("through")))
    });
    let runs = machine.read("runs");
    assert_eq!((runs.lines().count(), runs.lines().collect::<BTreeSet<_>>().len()), (TASKS, TASKS));
}

pub fn stored() {
    let machine = warm_machine();
    let oldest = machine.idle_task();
    let mut made = 2;
    for size in [200, 2000, 20_000] {
        oldest.copy(size - made, Age::Same);
        let supervisor = oldest.supervisor();
        until_idle(supervisor);
        report(&format!("spawn_among_{size}_ms"), median_ms(11, &machine.cli(&["spawn", "hello"])));
        made = size + 11;
        until_idle(supervisor);
        report(&format!("idle_cpu_percent_{size}"), cpu_percent(supervisor, Duration::from_secs(10)));
        report(&format!("idle_supervisor_mib_{size}"), pss_mib(&[supervisor]));
    }
    let newest = machine.idle_task();
    let inbox = newest.path("inbox");
    // Polling is what is left where the kernel gives no more watches.
    for how in ["watch", "poll"] {
        machine.cli(&["shutdown"]).ok();
        oldest.verb("resume").env("BASIS_TASKS_WATCH", how).after_shell("ulimit -n 1024").ok();
        thread::sleep(Duration::from_secs(10));
        let dropped = |_| {
            let (next, began) = (machine.model.request_count() + 1, Instant::now());
            fs::write(inbox.join("note.txt"), "hello").unwrap();
            let time = ms(machine.model.until_request(next).received - began);
            newest.wait();
            newest.until_no_agent();
            time
        };
        report(&format!("drop_among_20000_{how}_ms"), median(5, dropped));
    }
}
