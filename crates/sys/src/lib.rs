//! The system calls that basis-tasks needs. Linux gets the exact ones; other Unixes get a fallback.

mod files;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "built here only so that tests keep it working"))]
mod portable;
#[expect(unsafe_code, reason = "the calls to libc")]
mod raw;
#[cfg_attr(not(target_os = "linux"), path = "sandbox/unsupported.rs")]
mod sandbox;
mod signals;

use std::path::PathBuf;

pub use files::{Draft, forget_cache, make_fifo, remove_tree, rename_new, sync_file_system};
#[cfg(target_os = "linux")]
use linux as os;
pub use os::{
    become_subreaper, boot_id, environment_value, name_process, own_program, process, processes,
    signal_if_same, writers,
};
#[cfg(not(target_os = "linux"))]
use portable as os;
pub use raw::with_signals_blocked;
pub use sandbox::{Confinement, Namespaces, can_limit_sockets, confined};
pub use signals::{Caught, Signals};

/// A live process. Its `pid` and `start` together name it within one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub session: u32,
    pub start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Term,
    Kill,
    /// `SIGCONT`: a stopped process acts on no other signal but `Kill`.
    Continue,
    /// `SIGUSR1`, which [`Signals`] reports as a request.
    Request,
}

impl From<Signal> for rustix::process::Signal {
    fn from(signal: Signal) -> Self {
        match signal {
            Signal::Term => Self::TERM,
            Signal::Kill => Self::KILL,
            Signal::Continue => Self::CONT,
            Signal::Request => Self::USR1,
        }
    }
}

/// Whether any process has a file open for writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writers {
    None,
    Some,
    CannotTell,
}

/// The trees that a confined process may use. A path that is missing, or is a link, grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grants {
    pub read: Vec<PathBuf>,
    pub read_and_write: Vec<PathBuf>,
}

/// What a confined process finds at a path, which has no link before its last name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub at: PathBuf,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A file or folder that cannot be opened. Mounts inside it can be reached by name.
    Hidden,
    /// A folder that holds only the mounts inside it.
    Empty,
    /// What is at this path outside. Like any mount, it cannot be renamed or removed.
    Tree(PathBuf),
    /// What is at the same path outside, read-only.
    ReadOnly,
    /// A new set of pseudo-terminals.
    Terminals,
    /// A symbolic link, in an `Empty` folder.
    Link(PathBuf),
}

/// A process that keeps a network namespace open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamespaceHolder {
    pub pid: u32,
    pub start: u64,
    pub descriptor: i32,
    pub cookie: u64,
}

/// The start time of a live process, in units that only serve to compare. A zombie has none.
pub fn process_start(pid: u32) -> Option<u64> {
    process(pid).map(|process| process.start)
}

/// Cuts a fresh process loose from whoever started it: a session of its own, no inherited descriptor
/// above 2, no signal blocked, and none ignored but `SIGPIPE`.
///
/// Call it before opening anything. A process that leads a process group cannot change session, so
/// start it without one.
pub fn detach() {
    // This fails for a session leader too, which has what it asks for.
    let _ = rustix::process::setsid();
    os::close_inherited();
    raw::reset_signals(os::last_signal());
    name_process();
}

fn to_pid(pid: u32) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.try_into().ok()?)
}

/// The numbers that name entries of a folder such as `/proc` or `/dev/fd`.
fn numbers_in<T: std::str::FromStr>(folder: &str) -> Vec<T> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
