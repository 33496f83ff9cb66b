//! Snapshots and the index of ids: they spare reading the log, and change no result.

use std::fs;

use basis_tasks_core::{Digest, Event, Outcome, State};
use basis_tasks_store::Store;

use crate::fixture::{Files, id, received};

const MESSAGES: usize = 1500;

/// A log that is long enough for several snapshots and for the index to grow.
fn long_log() -> (Files, State) {
    log_with_outcomes_of(600)
}

fn log_with_outcomes_of(bytes: usize) -> (Files, State) {
    let files = Files::new();
    let mut owner = files.owner();
    for number in 0..MESSAGES {
        let name = format!("m{number}");
        owner.add(received(&name, &name));
        owner.add(Event::TurnStarted { message: id(&name) });
        let outcome = Outcome::Failed("x".repeat(bytes).into());
        owner.add(Event::TurnEnded { message: id(&name), outcome, forget: true });
        owner.add(Event::ReplyWritten { id: id(&name) });
        owner.journal.snapshot(&owner.state).unwrap();
    }
    (files, owner.state)
}

fn assert_results(files: &Files, state: &State) {
    assert_eq!(&files.store.load(&files.task).unwrap().0, state);
    assert_eq!(files.store.taken(&files.task, &id("m7")).unwrap(), Some(Digest::of("m7")));
    let mut owner = files.owner();
    assert_eq!(&owner.state, state);
    for name in (0..MESSAGES).map(|number| format!("m{number}")) {
        assert_eq!(owner.journal.taken(&id(&name)).unwrap(), Some(Digest::of(&name)));
    }
    assert_eq!(owner.journal.taken(&id("other")).unwrap(), None);
}

#[test]
fn a_short_log_gets_no_caches() {
    let files = Files::new();
    let mut owner = files.owner();
    owner.add(received("m", &"x".repeat(200_000)));
    owner.journal.snapshot(&owner.state).unwrap();
    assert!(!files.paths.folder.join("snapshot").exists() && !files.paths.folder.join("ids").exists());
}

#[test]
fn with_caches_the_start_of_the_log_is_not_read() {
    let (files, state) = long_log();
    let mut bytes = files.log();
    bytes[5000] ^= 1;
    files.set_log(&bytes);
    assert_results(&files, &state);
    assert!(files.records().unwrap_err().is_damage());
}

#[test]
fn the_state_near_the_end_is_the_same_from_a_snapshot_as_from_the_start() {
    let (short, _) = long_log();
    assert_eq!(short.store.load_near_end(&short.task).unwrap(), None);

    let (files, _) = log_with_outcomes_of(3000);
    let sound = files.log();
    let mut damaged = sound.clone();
    damaged[5000] ^= 1;
    files.set_log(&damaged);
    let (state, position) = files.store.load_near_end(&files.task).unwrap().unwrap();
    assert!((256 << 10..260 << 10).contains(&(sound.len() as u64 - position.offset)));

    files.set_log(&sound);
    for name in ["snapshot", "snapshot.old"] {
        fs::remove_file(files.paths.folder.join(name)).unwrap();
    }
    assert_eq!(files.store.load_near_end(&files.task).unwrap(), Some((state, position)));
}

#[test]
fn harm_to_a_cache_changes_no_result() {
    let (files, state) = long_log();
    let harms: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().skip(100).step_by(997).for_each(|byte| *byte ^= 1),
        |bytes| bytes.iter_mut().rev().take(4096).for_each(|byte| *byte = 0),
    ];
    for path in ["snapshot", "ids"].map(|name| files.paths.folder.join(name)) {
        let sound = fs::read(&path).unwrap();
        for harm in harms {
            let mut bytes = sound.clone();
            harm(&mut bytes);
            fs::write(&path, bytes).unwrap();
            assert_results(&files, &state);
        }
        fs::remove_file(&path).unwrap();
        assert_results(&files, &state);
    }
}

#[test]
fn caches_of_a_longer_log_are_passed_over() {
    let (files, _) = long_log();
    let bytes = files.log();
    let early: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').take(6).collect();
    files.set_log(&early.concat());
    assert_eq!(files.store.load(&files.task).unwrap().0.seq, 6);
    assert_eq!(files.store.taken(&files.task, &id("m7")).unwrap(), None);
}
