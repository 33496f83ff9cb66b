//! Looking at processes and ending them, always by id.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use rustix::process::Signal;

use crate::until;

pub type Pid = u32;

/// Sends a signal. A process that is gone already is no error.
pub fn signal(pid: Pid, signal: Signal) {
    let pid = i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw).expect("a process id");
    let _ = rustix::process::kill_process(pid, signal);
}

/// `kill -9`, returning once the process is dead and its locks are free.
#[track_caller]
pub fn kill(pid: Pid) {
    signal(pid, Signal::KILL);
    until_gone(pid);
}

#[track_caller]
pub fn until_gone(pid: Pid) {
    until(&format!("process {pid} is gone"), || !is_alive(pid));
}

/// A zombie is dead, but only once its last thread has ended: until then its files are open.
pub fn is_alive(pid: Pid) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
    threads > 1 || stat_field(pid, 0).is_some_and(|state| state != "Z" && state != "X")
}

pub fn parent(pid: Pid) -> Option<Pid> {
    stat_field(pid, 1)?.parse().ok()
}

/// Whether the process runs the program at `path`.
pub fn runs(pid: Pid, path: &Path) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program == path)
}

/// Counts from the field after the name, which may itself hold spaces and brackets.
fn stat_field(pid: Pid, index: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(index).map(str::to_owned)
}

/// The live processes that have `path` in their environment or arguments.
pub(crate) fn marked_with(path: &Path) -> Vec<Pid> {
    let mark = path.as_os_str().as_bytes();
    let is_marked = |pid: &Pid| {
        ["environ", "cmdline"].iter().any(|part| {
            fs::read(format!("/proc/{pid}/{part}"))
                .is_ok_and(|bytes| bytes.windows(mark.len()).any(|window| window == mark))
        })
    };
    let entries = fs::read_dir("/proc").expect("/proc is mounted");
    entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_marked).collect()
}
