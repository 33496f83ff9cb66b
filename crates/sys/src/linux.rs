//! The calls that only Linux has.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus,
};
use rustix::{
    fs::{FileType, Mode, OFlags},
    io::Errno,
    process::{DumpableBehavior, PidfdFlags},
    thread::CapabilitySet,
};

use crate::{Grants, Process, Signal, Writers, numbers_in, raw, to_pid};

/// Differs after each boot.
pub fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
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

/// While on, other processes of the same user cannot read or change this one's memory.
pub fn shield_memory(on: bool) -> io::Result<()> {
    let behavior = if on { DumpableBehavior::NotDumpable } else { DumpableBehavior::Dumpable };
    Ok(rustix::process::set_dumpable_behavior(behavior)?)
}

/// Runs `work` on a thread that can use only the granted files, as can the processes that it starts.
/// Fails without running it if the kernel cannot enforce that.
pub fn confined<T: Send>(grants: &Grants, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            match restrict_thread(grants) {
                Ok(RulesetStatus::FullyEnforced) => {}
                Ok(_) => return Err(io::Error::other("the kernel did not enforce every Landlock rule")),
                Err(error) => return Err(io::Error::other(format!("Landlock is not usable ({error})"))),
            }
            drop_powers()?;
            Ok(work())
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn restrict_thread(grants: &Grants) -> Result<RulesetStatus, RulesetError> {
    // The first version that can forbid truncating a file: Linux 6.2.
    const NEEDED: ABI = ABI::V3;
    let rule = |path: &Path, access: BitFlags<AccessFs>| {
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        let handle = handle.ok()?;
        match FileType::from_raw_mode(rustix::fs::fstat(&handle).ok()?.st_mode) {
            FileType::Symlink => None,
            FileType::Directory => Some(PathBeneath::new(handle, access)),
            _ => Some(PathBeneath::new(handle, access & AccessFs::from_file(NEEDED))),
        }
    };
    let all = AccessFs::from_all(NEEDED);
    let reads = grants.read.iter().filter_map(|path| rule(path, AccessFs::from_read(NEEDED)));
    let all_but_devices = all & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    let writes = grants.read_and_write.iter().filter_map(|path| rule(path, all_but_devices));
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(all)?;
    Ok(ruleset.create()?.add_rules(reads.chain(writes).map(Ok::<_, RulesetError>))?.restrict_self()?.ruleset)
}

/// Leaves root only its powers over files and users: with the rest it reads any process's environment
/// in spite of Landlock. `no_new_privs`, which Landlock sets, keeps `exec` from giving them back.
fn drop_powers() -> io::Result<()> {
    let kept = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID
        | CapabilitySet::SETGID
        | CapabilitySet::SETUID
        | CapabilitySet::NET_BIND_SERVICE;
    let mut sets = rustix::thread::capabilities(None)?;
    sets.effective &= kept;
    sets.permitted &= kept;
    sets.inheritable &= kept;
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

pub fn close_inherited() {
    raw::close_inherited(numbers_in("/proc/self/fd"));
}

pub fn last_signal() -> i32 {
    libc::SIGRTMAX()
}
