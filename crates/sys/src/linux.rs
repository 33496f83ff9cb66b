//! The calls that only Linux has.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    process::Command,
    sync::OnceLock,
};

use rustix::{io::Errno, process::PidfdFlags};

use crate::{Process, Signal, Writers, numbers_in, raw, to_pid};

/// Differs after each boot.
pub fn boot_id() -> Option<String> {
    static KNOWN: OnceLock<String> = OnceLock::new();
    let read = || Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned());
    // A failure is not kept, since it may only be a lack of descriptors.
    KNOWN.get().or_else(|| read().map(|id| KNOWN.get_or_init(|| id))).cloned()
}

/// The live process with this pid.
pub fn process(pid: u32) -> Option<Process> {
    let mut stat = [0; 1024];
    let length = rustix::io::read(File::open(format!("/proc/{pid}/stat")).ok()?, &mut stat).ok()?;
    // The name comes first, and may hold any byte, brackets included.
    let after_name = stat[..length].rsplit(|byte| *byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
    let [state, parent, _, session, .., threads, _, start] = *fields.get(..20)? else { return None };
    // A process whose first thread has ended shows as a zombie while the others work on.
    if matches!(state, "Z" | "X") && matches!(threads, "0" | "1") {
        return None;
    }
    Some(Process {
        pid,
        parent: parent.parse().ok()?,
        session: session.parse().ok()?,
        start: start.parse().ok()?,
    })
}

/// Every live process that can be seen.
pub fn processes() -> Vec<Process> {
    numbers_in("/proc").into_iter().filter_map(process).collect()
}

/// A variable of the environment that a process was started with, if we may read it.
pub fn environment_value(pid: u32, name: &str) -> Option<Vec<u8>> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut entries = environment.split(|byte| *byte == 0);
    entries.find_map(|entry| Some(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec()))
}

/// Signals `pid` only if it is still the process that began at `start`, and says whether it did.
pub fn signal_if_same(pid: u32, start: u64, signal: Signal) -> bool {
    let Some(target) = to_pid(pid) else { return false };
    // Opened before the check, so that it cannot refer to a later owner of the pid.
    let handle = rustix::process::pidfd_open(target, PidfdFlags::empty());
    crate::process_start(pid) == Some(start)
        && match handle {
            Ok(handle) => rustix::process::pidfd_send_signal(handle, signal.into()).is_ok(),
            Err(Errno::SRCH) => false,
            Err(_) => rustix::process::kill_process(target, signal.into()).is_ok(),
        }
}

/// Whether anyone has `file` open for writing. It must itself be open for reading only.
pub fn writers(file: &File) -> Writers {
    // NFS, CIFS and SMB2 refuse a lease that the server has not delegated as if there were a writer.
    const REMOTE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    let is_remote = || rustix::fs::fstatfs(file).is_ok_and(|found| REMOTE.contains(&(found.f_type as u32)));
    match raw::try_read_lease(file) {
        Ok(()) => Writers::None,
        Err(error) if error.kind() == io::ErrorKind::WouldBlock && !is_remote() => Writers::Some,
        Err(_) => Writers::CannotTell,
    }
}

/// A command that runs this very binary, even if its file was replaced or deleted.
pub fn own_program() -> io::Result<Command> {
    const OWN: &str = "/proc/self/exe";
    fs::symlink_metadata(OWN).map_err(|error| io::Error::new(error.kind(), format!("{OWN}: {error}")))?;
    let mut command = Command::new(OWN);
    command.arg0(std::env::args_os().next().unwrap_or_else(|| "basis-tasks".into()));
    Ok(command)
}

/// Has `ps` show `basis-tasks`, where [`own_program`] would leave `exe`. Call it on the main thread.
pub fn name_process() {
    let _ = rustix::thread::set_name(c"basis-tasks");
}

/// Makes orphaned descendants children of this process.
pub fn become_subreaper() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

pub fn close_inherited() {
    raw::close_inherited(numbers_in("/proc/self/fd"));
}

pub fn last_signal() -> i32 {
    libc::SIGRTMAX()
}
