//! Telling processes apart from later ones with the same pid.

use std::sync::OnceLock;

use basis_tasks_core::{BootId, Process};
use basis_tasks_sys::{self as sys, Signal};

static BOOT: OnceLock<BootId> = OnceLock::new();

/// Two hosts of a fleet may share a kernel, but neither sees the other's commands. Call it first.
pub(crate) fn qualify_boot(host: &str) {
    if let Some(boot) = sys::boot_id() {
        let _ = BOOT.set(BootId(format!("{boot}@{host}")));
    }
}

pub(crate) fn this_boot() -> BootId {
    // Where boots cannot be told apart, each process takes itself for a new one, which only errs towards "unknown".
    let unique = || format!("unknown-{:x}", fastrand::u64(..));
    BOOT.get_or_init(|| BootId(sys::boot_id().unwrap_or_else(unique))).clone()
}

pub(crate) fn this_process() -> Process {
    let pid = std::process::id();
    Process { pid, start: sys::process_start(pid).unwrap_or_default(), boot: this_boot() }
}

pub(crate) fn is_alive(process: &Process) -> bool {
    is_of_this_boot(process) && sys::process_start(process.pid) == Some(process.start)
}

/// Signals the process only if its pid is proven to still be its own.
pub(crate) fn signal(process: &Process, signal: Signal) -> bool {
    is_of_this_boot(process) && sys::signal_if_same(process.pid, process.start, signal)
}

fn is_of_this_boot(process: &Process) -> bool {
    process.boot == this_boot() || this_boot().0.starts_with("unknown-")
}

/// `None` if it has ended.
pub(crate) fn of_child(child: &std::process::Child) -> Option<Process> {
    Some(Process { pid: child.id(), start: sys::process_start(child.id())?, boot: this_boot() })
}
