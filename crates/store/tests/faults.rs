//! A disk that fails, a clock that jumps, and a file system without leases.

use std::{
    ffi::OsString,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use basis_tasks_core::{Event, Outcome, PendingReply};
use basis_tasks_store::{
    Accepted, Audience, Disk, DiskFile, Error, FileStore, Lock, Open, RealDisk, RealFile, Stat, Store,
    Subscription, Writers,
};

use crate::fixture::{Files, Owner, create, id, message, names_in, record};

#[derive(Default)]
struct Plan {
    /// Writes stop half way.
    is_full: bool,
    syncs_fail: bool,
    syncs: usize,
    synced_folders: Vec<PathBuf>,
    clock: Option<Duration>,
}

/// The real disk, with faults and without leases.
#[derive(Clone, Default)]
struct Faulty(Arc<Mutex<Plan>>);

struct FaultyFile(RealFile, Faulty);

impl Faulty {
    fn under(files: &Files) -> (Self, FileStore<Self>) {
        let disk = Self::default();
        (disk.clone(), FileStore::on(disk, files.store.data_dir()))
    }

    fn plan(&self) -> std::sync::MutexGuard<'_, Plan> {
        self.0.lock().unwrap()
    }
}

macro_rules! pass_on {
    ($this:ident => $to:expr; $($name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&$this, $($arg: $type),*) -> $result {
            $to.$name($($arg),*)
        }
    )*};
}

impl Disk for Faulty {
    type File = FaultyFile;

    fn open(&self, path: &Path, mode: Open) -> io::Result<FaultyFile> {
        Ok(FaultyFile(RealDisk.open(path, mode)?, self.clone()))
    }

    fn now(&self) -> Duration {
        self.plan().clock.unwrap_or_else(|| RealDisk.now())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.plan().synced_folders.push(folder.to_owned());
        RealDisk.sync_folder(folder)
    }

    pass_on! { self => RealDisk;
        stat(path: &Path) -> io::Result<Stat>;
        list(folder: &Path) -> io::Result<Vec<OsString>>;
        make_folder(path: &Path) -> io::Result<()>;
        make_private(folder: &Path) -> io::Result<()>;
        sync_everything(near: &Path) -> bool;
        rename(from: &Path, to: &Path) -> io::Result<()>;
        rename_new(from: &Path, to: &Path) -> io::Result<()>;
        remove_file(path: &Path) -> io::Result<()>;
        remove_tree(folder: &Path) -> io::Result<()>;
        random() -> u64;
        sleep(time: Duration) -> ();
        listen(folder: &Path, audience: Audience) -> io::Result<Subscription>;
        notify(folder: &Path, audience: Audience) -> ();
    }
}

impl DiskFile for FaultyFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if self.1.plan().is_full {
            self.0.write_at(&bytes[..bytes.len() / 2], offset)?;
            return Err(ErrorKind::StorageFull.into());
        }
        self.0.write_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        let mut plan = self.1.plan();
        plan.syncs += 1;
        if plan.syncs_fail { Err(io::Error::other("input/output error")) } else { self.0.sync() }
    }

    fn try_lock(&mut self, lock: Lock) -> io::Result<bool> {
        self.0.try_lock(lock)
    }

    fn writers(&self) -> Writers {
        Writers::CannotTell
    }

    pass_on! { self => self.0;
        stat() -> io::Result<Stat>;
        read_at(buffer: &mut [u8], offset: u64) -> io::Result<usize>;
        truncate(length: u64) -> io::Result<()>;
        forget_cache(offset: u64) -> ();
    }
}

#[test]
fn after_a_failed_write_nothing_more_is_written() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    let mut journal = Owner::of(&store, &files.task).journal;
    disk.plan().is_full = true;
    assert!(journal.append(&record(3, Event::Tick)).unwrap_err().is_full_disk());
    disk.plan().is_full = false;
    assert!(matches!(journal.append(&record(3, Event::Tick)), Err(Error::Poisoned(_))));
    drop(journal);
    files.owner().add(Event::RunEnded { to_wait: false });
    assert_eq!(files.records().unwrap()[2..], [record(3, Event::RunEnded { to_wait: false })]);
}

#[test]
fn after_a_failed_sync_nothing_unsynced_is_shown_or_acted_on() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    let receipt = store.post(&files.task, &message("m", "text")).unwrap();
    let mut owner = Owner::of(&store, &files.task);
    owner.log_mail();
    disk.plan().syncs_fail = true;
    assert!(owner.journal.discard(&[receipt]).unwrap_err().is_storage());
    disk.plan().syncs_fail = false;
    let pending_reply =
        PendingReply { id: id("m"), outcome: Outcome::Answered("yes".into()), earlier_replies: 0 };
    assert!(owner.journal.sync().is_err() && owner.journal.write_reply(&pending_reply).is_err());
    assert_eq!(files.records().unwrap().len(), 2);
    assert!(store.has_mail(&files.task).unwrap());
}

#[test]
fn mail_is_accepted_only_into_a_task_that_will_outlast_a_power_cut() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    let as_if_its_maker_died =
        || std::fs::remove_file(store.paths(&files.task).folder.join("synced")).unwrap();
    store.post(&files.task, &message("l", "text")).unwrap();
    assert!(!disk.plan().synced_folders.contains(&store.tasks_folder()));

    as_if_its_maker_died();
    store.post(&files.task, &message("m", "text")).unwrap();
    assert!(disk.plan().synced_folders.contains(&store.tasks_folder()));

    as_if_its_maker_died();
    files.drop_file("note.txt", "text");
    *disk.plan() = Plan { clock: Some(RealDisk.now() + Duration::from_secs(60)), ..Plan::default() };
    assert_eq!(store.accept(&files.task).unwrap().moved, 1);
    assert!(disk.plan().synced_folders.contains(&store.tasks_folder()));
}

#[test]
fn a_clean_log_is_not_synced_again() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    let mut owner = Owner::of(&store, &files.task);
    disk.plan().syncs = 0;
    owner.add(Event::Tick);
    owner.add(Event::Tick);
    (0..3).for_each(|_| owner.journal.sync().unwrap());
    assert_eq!(disk.plan().syncs, 1);
}

#[test]
fn a_full_disk_leaves_no_half_of_anything_and_can_still_be_marked() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    disk.plan().is_full = true;
    assert!(create(&store, "ffffffffffff", None).unwrap_err().is_full_disk());
    assert!(store.post(&files.task, &message("m", "text")).unwrap_err().is_full_disk());
    assert!(store.ids().unwrap().len() == 1 && !store.has_mail(&files.task).unwrap());
    assert!(names_in(&store.data_dir().join("scratch")).is_empty());
    store.mark_storage_block(&files.task, "no space").unwrap();
    assert!(store.storage_block(&files.task).unwrap().is_some());
}

#[test]
fn mail_keeps_its_order_when_the_clock_jumps_back() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    let first = store.post(&files.task, &message("a", "text")).unwrap();
    disk.plan().clock = Some(Duration::from_secs(5));
    let second = store.post(&files.task, &message("b", "text")).unwrap();
    assert_eq!(files.owner().journal.staged().unwrap(), [first, second]);
}

#[test]
fn without_a_lease_a_file_is_taken_once_it_stops_changing() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    let written = RealDisk.stat(&files.drop_file("note.txt", "text")).unwrap().changed;
    for (seconds, moved) in [(1, 0), (3, 1)] {
        disk.plan().clock = Some(written + Duration::from_secs(seconds));
        assert!(store.has_mail(&files.task).unwrap());
        assert_eq!(store.accept(&files.task).unwrap(), Accepted { moved, unsettled: 1 - moved });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn each_dropped_file_is_synced_but_a_flood_is_synced_at_one_go() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    for (count, syncs) in [(3, 3), (200, 0)] {
        (0..count).for_each(|number| drop(files.drop_file(&number.to_string(), "text")));
        *disk.plan() = Plan { clock: Some(RealDisk.now() + Duration::from_secs(60)), ..Plan::default() };
        assert_eq!(store.accept(&files.task).unwrap().moved, count);
        assert_eq!(disk.plan().syncs, syncs);
    }
}

#[test]
fn what_a_dead_writer_left_in_the_scratch_folder_goes_after_an_hour_and_nothing_else_does() {
    let files = Files::new();
    let (disk, store) = Faulty::under(&files);
    let scratch = store.data_dir().join("scratch");
    std::fs::create_dir_all(scratch.join("new-0123456789abcdef/inbox")).unwrap();
    // A folder that was made the data dir by mistake may have these.
    for own in ["experiment", "new-ideas", "removed-files"] {
        std::fs::create_dir(scratch.join(own)).unwrap();
    }
    for (hours, left) in [(0, 4), (2, 3)] {
        disk.plan().clock = Some(RealDisk.now() + Duration::from_secs(hours * 3600));
        store.prepare().unwrap();
        assert_eq!(names_in(&scratch).len(), left);
    }
}
