//! What all groups share.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use basis_tasks_tests::{Invocation, Machine, process::Pid};

static FIGURES: Mutex<BTreeMap<String, f64>> = Mutex::new(BTreeMap::new());

pub fn report(name: &str, value: f64) {
    println!("{name} {value:.*}", if value < 1.0 { 3 } else { 2 });
    FIGURES.lock().unwrap().insert(name.to_owned(), value);
}

pub fn figures() -> BTreeMap<String, f64> {
    FIGURES.lock().unwrap().clone()
}

pub fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn median(count: usize, sample: impl FnMut(usize) -> f64) -> f64 {
    let mut samples: Vec<_> = (0..count).map(sample).collect();
    samples.sort_by(f64::total_cmp);
    samples[count / 2]
}

/// A machine whose supervisor is up.
pub fn warm_machine() -> Machine {
    let machine = Machine::new();
    machine.model.keep_only_times();
    machine.idle_task();
    machine
}

/// For waits that take longer than a test may.
pub fn long_wait(what: &str, mut condition: impl FnMut() -> bool) {
    let give_up = Instant::now() + Duration::from_secs(900);
    while !condition() {
        assert!(Instant::now() < give_up, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn median_ms(count: usize, call: &Invocation) -> f64 {
    median(count, |_| ms(call.clone().timed()))
}

/// The share of one core that the process takes over the next `period`.
pub fn cpu_percent(pid: Pid, period: Duration) -> f64 {
    let before = busy_time(pid);
    std::thread::sleep(period);
    let busy = busy_time(pid).checked_sub(before);
    // A thread that has ended takes its time with it, so the period is measured again.
    busy.map_or_else(|| cpu_percent(pid, period), |busy| busy.div_duration_f64(period) * 100.0)
}

/// Until the process has taken less than a twentieth of a core for two seconds.
pub fn until_idle(pid: Pid) {
    long_wait("the process is idle", || cpu_percent(pid, Duration::from_secs(2)) < 5.0);
}

/// The processor time of its present threads.
fn busy_time(pid: Pid) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanoseconds = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    let times: Vec<_> = threads.filter_map(nanoseconds).collect();
    assert!(!times.is_empty(), "the kernel keeps no schedstat");
    Duration::from_nanos(times.iter().sum())
}

/// Proportional set size: pages that processes share count once.
pub fn pss_mib(pids: &[Pid]) -> f64 {
    pids.iter().map(|pid| mib_in(&format!("/proc/{pid}/smaps_rollup"), "Pss:")).sum()
}

pub fn peak_mib(pid: Pid) -> f64 {
    mib_in(&format!("/proc/{pid}/status"), "VmHWM:")
}

/// Zero for a process that has just ended.
fn mib_in(file: &str, label: &str) -> f64 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let kib =
        text.lines().find_map(|line| line.strip_prefix(label)?.trim_end_matches("kB").trim().parse().ok());
    kib.unwrap_or(0.0) / 1024.0
}

pub fn stored_kib(machine: &Machine) -> f64 {
    machine.data_files().iter().flat_map(|file| file.metadata()).map(|about| about.len()).sum::<u64>() as f64
        / 1024.0
}
