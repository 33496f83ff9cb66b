#![cfg(target_os = "linux")]

use std::{
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use basis_tasks_sys::*;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

#[test]
fn only_the_recorded_process_is_signalled_and_a_zombie_is_not_alive() {
    let mut child = Command::new("sleep").arg("600").spawn().unwrap();
    let start = process_start(child.id()).unwrap();
    assert!(!signal_if_same(child.id(), start + 1, Signal::Kill));
    assert!(signal_if_same(child.id(), start, Signal::Term));
    waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
    assert_eq!(process_start(child.id()), None);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert!(!signal_if_same(0, 0, Signal::Term) && !signal_if_same(u32::MAX, 0, Signal::Term));
}

#[test]
fn a_writer_is_seen_and_one_that_breaks_the_lease_does_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("note");
    let writer = File::create(&path).unwrap();
    let reader = File::open(&path).unwrap();
    assert_eq!(writers(&reader), Writers::Some);
    drop(writer);
    // Another test's child may hold a copy of the descriptor until it calls exec.
    assert!((0..1_000_000).any(|_| writers(&reader) == Writers::None));

    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..2000).for_each(|_| drop(File::options().append(true).open(&path)));
            done.store(true, Ordering::Relaxed);
        });
        while !done.load(Ordering::Relaxed) {
            assert_ne!(writers(&reader), Writers::CannotTell);
        }
    });
}

#[test]
fn confinement_ends_with_its_thread() {
    let folder = tempfile::tempdir().unwrap();
    let (inside, outside) = (folder.path().join("inside"), folder.path().join("outside"));
    fs::create_dir(&inside).unwrap();
    let grants = Grants { read_and_write: vec![inside.clone()], ..Grants::default() };
    let write_both = || [inside.join("file"), outside.clone()].map(|path| fs::write(path, "x").is_ok());
    assert_eq!(confined(&grants, write_both).unwrap(), [true, false]);
    assert_eq!(write_both(), [true, true]);
}

#[test]
fn detach_keeps_nothing_of_the_caller() {
    let is_hang_up_ignored = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() & 1 == 1
    };
    let kept = || {
        let in_callers_session = process(std::process::id()).unwrap().session != std::process::id();
        [in_callers_session, fs::exists("/proc/self/fd/9").unwrap(), is_hang_up_ignored()]
    };
    if std::env::var_os("DETACH").is_some() {
        assert_eq!(kept(), [true; 3]);
        detach();
        return assert_eq!(kept(), [false; 3]);
    }
    let script = r#"trap '' HUP; DETACH=1 exec "$0" detach_keeps 9</dev/null"#;
    let run = Command::new("sh").args(["-c", script]).arg(std::env::current_exe().unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&run.stdout).contains("ok. 1 passed"), "{run:?}");
}

#[test]
fn own_program_is_this_binary() {
    let listing = own_program().unwrap().arg("--list").output().unwrap();
    assert!(String::from_utf8_lossy(&listing.stdout).contains("own_program_is_this_binary"));
}
