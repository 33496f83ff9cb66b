//! Tasks a minute on one worker and on three, against a slow scripted model. `scripts/fleet-bench` runs this.

#[expect(dead_code, reason = "the tests use the rest")]
mod rig;

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use basis_tasks_tests::*;
use rig::Fleet;

const SLOTS: usize = 4;
const TASKS_A_SLOT: usize = 4;
const REPLY_TIME: Duration = Duration::from_secs(3);
const WAITING: usize = 100;
const GOAL: f64 = 2.5;

fn main() {
    println!("{SLOTS} slots a worker. A task is two replies of {REPLY_TIME:?} each, and one command.\n");
    println!(
        "| Workers | Tasks | Tasks a minute | Commits a task | PostgreSQL CPU a task | Temporal CPU a task |"
    );
    println!("|---|---|---|---|---|---|");
    let [one, three] = [1, 3].map(measure);
    println!("\nThree workers do {:.2} times the work of one.", three / one);
    measure_waiting();
    assert!(three / one >= GOAL, "the goal is {GOAL}");
}

/// What the servers spend on tasks whose commands only wait: heartbeats, and looks for mail.
fn measure_waiting() {
    let fleet = Fleet::start();
    let _worker = fleet.worker("ann", &["--slots", &WAITING.to_string()]);
    for _ in 0..WAITING {
        fleet.client.spawn_with("echo >> began; sleep 600", &["--agent", "shell"]);
    }
    until("all have begun", || fleet.client.has("began") && fleet.client.read("began").len() == WAITING);
    let (before, began) = (servers_cpu(&fleet), Instant::now());
    thread::sleep(Duration::from_secs(15));
    let (after, task_seconds) = (servers_cpu(&fleet), began.elapsed().as_secs_f64() * WAITING as f64);
    let [postgres, temporal] = [0, 1].map(|server| (after[server] - before[server]) / task_seconds);
    println!(
        "Each of {WAITING} waiting tasks costs PostgreSQL {postgres:.2} ms of CPU a second, and Temporal {temporal:.2} ms."
    );
}

fn servers_cpu(fleet: &Fleet) -> [f64; 2] {
    ["postgres/postmaster.pid", "temporal.pid"].map(|file| cpu_millis(&fleet.servers.read(file)))
}

fn measure(workers: usize) -> f64 {
    let (fleet, tasks) = (Fleet::start(), workers * SLOTS * TASKS_A_SLOT);
    let client = &fleet.client;
    client.model.respond(|request| {
        let (gate, is_first) = (Gate::new(), request.results_this_turn() == 0);
        let reply = if is_first { Reply::shell("true") } else { Reply::text("done") }.after(&gate);
        thread::spawn(move || {
            thread::sleep(REPLY_TIME);
            gate.open();
        });
        reply
    });
    let _workers: Vec<_> =
        (0..workers).map(|n| fleet.worker(&n.to_string(), &["--slots", &SLOTS.to_string()])).collect();
    let commits = || fleet.sql("SELECT pg_snapshot_xmax(pg_current_snapshot())").parse::<f64>().unwrap();
    let cpu = || servers_cpu(&fleet);
    let (commits_before, cpu_before, began) = (commits(), cpu(), Instant::now());

    let ids: Vec<_> = (0..tasks).map(|_| client.spawn_with("work", &["--shared-dir"]).id).collect();
    ids.iter().for_each(|id| assert_eq!(client.task(id).wait(), "done"));

    let (rate, each) =
        (tasks as f64 / began.elapsed().as_secs_f64() * 60.0, |total: f64| total / tasks as f64);
    let [postgres, temporal] = [0, 1].map(|server| each(cpu()[server] - cpu_before[server]));
    let commits = each(commits() - commits_before);
    println!("| {workers} | {tasks} | {rate:.1} | {commits:.0} | {postgres:.0} ms | {temporal:.0} ms |");
    rate
}

/// Of the process that the file names, and of its children, living or not.
fn cpu_millis(pid_file: &str) -> f64 {
    let server: u32 = pid_file.lines().next().unwrap().parse().unwrap();
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    let family = pids.filter(|&pid| pid == server || process::parent(pid) == Some(server));
    let ticks = |stat: String| -> f64 {
        let times = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(4);
        times.map(|ticks| ticks.parse::<f64>().unwrap()).sum()
    };
    // Linux counts in hundredths of a second.
    family.filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok()).map(ticks).sum::<f64>()
        * 10.0
}
