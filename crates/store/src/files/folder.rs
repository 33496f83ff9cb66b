//! One task's folder: its making, its lock and its removal.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use basis_tasks_core::{Record, TaskId};

use super::{DataDir, env, ids, marker, snapshot};
use crate::{
    Audience, Disk, DiskFile, Env, Error, Lock, Open, Result, Source,
    error::IoResult,
    log::{self, Log},
};

pub const LOG: &str = "log.jsonl";
pub const LOCK: &str = "lock";
pub const INBOX: &str = "inbox";
pub const STAGING: &str = "staging";
pub const OUTBOX: &str = "outbox";
pub const REJECTED: &str = "rejected";
/// Holds a FIFO for each subscription.
pub const SUBSCRIPTIONS: &str = "bells";
pub const CALLS: &str = "calls";
/// An empty file, made once the folder's own name is durable.
const SYNCED: &str = "synced";

/// A probe lasts microseconds, unless its process is descheduled in the middle.
const PROBE_RETRIES: u32 = 2000;
const PROBE_PAUSE: Duration = Duration::from_millis(1);

pub struct Folder<D> {
    pub data: DataDir<D>,
    pub id: TaskId,
    pub path: PathBuf,
}

impl<D: Disk> Folder<D> {
    pub fn new(data: DataDir<D>, id: &TaskId) -> Self {
        Self { path: data.tasks().join(id.as_str()), id: id.clone(), data }
    }

    pub fn disk(&self) -> &D {
        &self.data.disk
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.data.stat(&self.path)?.is_some())
    }

    pub fn expect_present(&self) -> Result<()> {
        if self.exists()? { Ok(()) } else { Err(Error::no_task(&self.id)) }
    }

    /// The task's maker may have died before its last sync. Whoever vouches for the task, or for mail
    /// in it, makes up for that. Once is enough, and without the mark it is only done again.
    pub fn sync_name(&self) -> Result<()> {
        let mark = self.join(SYNCED);
        if self.disk().stat(&mark).is_err() {
            self.data.sync_folder(&self.data.tasks())?;
            let _ = self.disk().open(&mark, Open::Create);
        }
        Ok(())
    }

    /// The caller may report a task that exists as made.
    pub fn expect_absent(&self) -> Result<()> {
        if !self.exists()? {
            return Ok(());
        }
        self.sync_name()?;
        Err(Error::Exists(self.id.clone()))
    }

    /// Puts a failure down to the task's removal, if it is gone.
    pub fn or_gone<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(
            |error| if matches!(self.exists(), Ok(false)) { Error::no_task(&self.id) } else { error },
        )
    }

    /// The path of a subfolder, which is made again if someone has removed it.
    pub fn subfolder(&self, name: &str) -> Result<PathBuf> {
        let path = self.join(name);
        if self.data.stat(&path)?.is_none() {
            self.data.make_folder(&path)?;
            self.data.sync_folder(&self.path)?;
        }
        Ok(path)
    }

    pub fn open_log(&self, mode: Open) -> Result<Log<D::File>> {
        let path = self.join(LOG);
        Ok(Log::new(self.or_gone(self.disk().open(&path, mode).doing("open", &path))?, &path))
    }

    pub fn notify(&self, audience: Audience) {
        self.disk().notify(&self.join(SUBSCRIPTIONS), audience);
    }

    pub fn create(&self, source: &Source<'_>, env: &Env) -> Result<()> {
        let draft = self.data.draft()?;
        if let Err(error) = self.build(&draft, source, env) {
            self.data.delete(&draft);
            self.expect_absent()?;
            return Err(error);
        }
        self.sync_name()
    }

    /// All writes come before the first sync, so that a journalling file system commits them together.
    fn build(&self, draft: &Path, source: &Source<'_>, env: &Env) -> Result<()> {
        let begin = || {
            self.disk().make_folder(draft)?;
            for name in [INBOX, STAGING, OUTBOX, CALLS, SUBSCRIPTIONS] {
                self.disk().make_folder(&draft.join(name))?;
            }
            self.disk().open(&draft.join(LOCK), Open::Create)?;
            self.data.write(&draft.join(marker::CLEAR), &marker::BLANK)?;
            self.disk().open(&draft.join(LOG), Open::Replace)
        };
        let log = Log::new(begin().doing("create", &self.path)?, &self.join(LOG));
        log::write_all(&log, source)?;
        let finish = || {
            let env = self.data.write(&draft.join(env::FILE), &env::encode(env))?;
            log.file.sync()?;
            env.sync()?;
            self.disk().sync_folder(draft)?;
            self.disk().rename(draft, &self.path)
        };
        finish().doing("create", &self.path)
    }

    /// Returns where the old log is kept.
    pub fn rewrite_log(&self, records: &[Record]) -> Result<PathBuf> {
        let (log, lines) = (self.join(LOG), log::encode_all(records)?);
        let mut copy = self.join("log.damaged.jsonl");
        for number in 2_u64.. {
            if self.data.stat(&copy)?.is_none() {
                break;
            }
            copy = self.join(&format!("log.damaged-{number}.jsonl"));
        }
        self.data.put(&copy, &self.data.read(&log).doing("read", &log)?)?;
        for cache in [snapshot::FILE, snapshot::PREVIOUS, ids::FILE].map(|name| self.join(name)) {
            self.disk().remove_file(&cache).if_found().doing("remove", &cache)?;
        }
        self.data.sync_folder(&self.path)?;
        self.data.put(&log, &lines)?;
        Ok(copy)
    }

    pub fn lock(&self) -> Result<Option<D::File>> {
        let path = self.join(LOCK);
        for _ in 0..PROBE_RETRIES {
            let mut file = self.or_gone(self.disk().open(&path, Open::Create).doing("open", &path))?;
            if file.try_lock(Lock::Exclusive).doing("lock", &path)? {
                // The last holder may have removed the task, and its id may be in use again.
                let locked = file.stat().doing("look at", &path)?.identity;
                if self.data.stat(&path)?.is_some_and(|found| found.identity == locked) {
                    return Ok(Some(file));
                }
            } else if !file.try_lock(Lock::Shared).doing("probe", &path)? {
                return Ok(None);
            }
            drop(file);
            // Uneven, so that two who want the lock do not keep each other out with their probes.
            self.disk().sleep(PROBE_PAUSE.mul_f64(f64::from(self.disk().random() as u8) / 128.0));
        }
        Err(std::io::Error::new(ErrorKind::TimedOut, "a stopped process holds it")).doing("lock", &path)
    }

    pub fn remove(&self) -> Result<()> {
        let trash = match self.data.move_to_trash(&self.path) {
            // Removing tasks is the way out of a full disk, so it must not need room in another folder.
            Err(error) if error.is_full_disk() => {
                let aside = self.data.tasks().join(format!(".{}", self.id));
                self.data.delete(&aside);
                self.disk().rename(&self.path, &aside).doing("remove", &self.path)?;
                aside
            }
            result => result?,
        };
        self.data.sync_folder(&self.data.tasks())?;
        for audience in [Audience::Holder, Audience::Viewers] {
            self.disk().notify(&trash.join(SUBSCRIPTIONS), audience);
        }
        self.data.delete(&trash);
        self.data.sweep();
        Ok(())
    }
}
