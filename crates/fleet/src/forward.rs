//! A local inbox and outbox for a task of the fleet.
//!
//! The inbox is that of a placeholder task in a file store, so every rule for dropped files is the same code.
//! A file's receipt there is its receipt in the database, which makes posting it again a no-op.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use basis_tasks_core::{Created, Event, ModelContext, Receipt, Record, Seq, Settings, TaskId};
use basis_tasks_runtime::engine::{Clock, SystemClock};
use basis_tasks_store::{
    self as store, Audience, Env, FileStore, Journal, RemoteScheduler, Store, write_atomically,
};

use crate::{Error, Fleet, PgStore, Result};

const STATE: &str = ".forward";
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

impl Fleet {
    /// Carries `folder/inbox` to the task, and its replies to `folder/outbox`, until the task is removed.
    /// It may be killed at any time, and waits for servers that are away. `tell` gets word of both ends.
    pub fn forward(&self, folder: &Path, task: &TaskId, tell: impl Fn(&str)) -> Result<()> {
        let mut forwarder = Forwarder::open(&self.store, folder, task)?;
        let subscription = self.store.listen(task, Audience::Viewers)?;
        let (inbox, outbox) = (folder.join("inbox"), folder.join("outbox"));
        tell(&format!(
            "Forwarding task {task}.\n  inbox: {}\n  outbox: {}",
            inbox.display(),
            outbox.display()
        ));
        let (mut has_changes, mut last_complaint) = (true, None);
        loop {
            match forwarder.step(has_changes) {
                Ok(()) => last_complaint = None,
                Err(Error::Store(store::Error::NoSuchTask(_))) => {
                    return Err(Error::System(format!(
                        "task {task}, or {}, has been removed",
                        folder.display()
                    )));
                }
                Err(error) if last_complaint == Some(error.to_string()) => {}
                Err(error) => tell(&format!("Waiting: {}", last_complaint.insert(error.to_string()))),
            }
            has_changes = subscription.wait(Some(BETWEEN_LOOKS));
        }
    }
}

struct Forwarder<'a> {
    remote: &'a PgStore,
    local: FileStore,
    task: &'a TaskId,
    journal: Box<dyn Journal>,
    seq: Seq,
    /// Mail that the database has, and the task's log not yet.
    sent: BTreeSet<Receipt>,
    folder: PathBuf,
    /// The place of the last reply that was written. A reader may remove a reply, and it must not come back.
    cursor: i64,
}

impl<'a> Forwarder<'a> {
    fn open(remote: &'a PgStore, folder: &Path, task: &'a TaskId) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(Error::at(folder))?;
        fs::create_dir_all(folder.join("outbox")).map_err(Error::at(&folder))?;
        let local = FileStore::new(folder.join(STATE));
        let taken = |by: String| Error::Refused(format!("{} {by}; name another folder", folder.display()));
        if let Some(other) = local.ids()?.iter().find(|other| *other != task) {
            return Err(taken(format!("belongs to task {other}")));
        }
        let created = Created::new(task.clone(), "placeholder", Settings::default(), ModelContext::default());
        match local.create(task, None, &[record(1, None, Event::Created(Box::new(created)))], &Env::new()) {
            Err(store::Error::Exists(_)) => {}
            made => made?,
        }
        let mut journal = local.lock(task)?.ok_or_else(|| taken("is being forwarded already".to_owned()))?;
        let paths = local.paths(task);
        for (name, real) in [("inbox", &paths.inbox), ("rejected", &paths.rejected)] {
            link(&folder, name, real).map_err(Error::at(&folder.join(name)))?;
        }
        let cursor =
            fs::read_to_string(folder.join(STATE).join("cursor")).ok().and_then(|it| it.parse().ok());
        let (seq, cursor) = (journal.load()?.seq, cursor.unwrap_or(0));
        Ok(Self { remote, local, task, journal, seq, sent: BTreeSet::new(), folder, cursor })
    }

    fn step(&mut self, has_changes: bool) -> Result<()> {
        if self.local.accept(self.task)?.moved > 0 || has_changes {
            self.send()?;
            self.receive()?;
        }
        Ok(())
    }

    /// A file stays here until the task's log has it, since one that is turned down goes to `rejected/`.
    fn send(&mut self) -> Result<()> {
        let (mut has_sent, mut settled) = (false, Vec::new());
        for receipt in self.journal.staged()? {
            if !self.sent.contains(&receipt) {
                let Some(mail) = self.journal.open(&receipt)? else { continue };
                self.remote.post_once(self.task, &receipt, &mail)?;
                has_sent |= self.sent.insert(receipt.clone());
            }
            let verdict = match self.remote.record_of(self.task, &receipt)?.map(|record| record.event) {
                Some(Event::Rejected { reason, .. } | Event::Refused { reason }) => Event::Refused { reason },
                Some(_) => Event::Tick,
                None => continue,
            };
            self.journal.append(&record(self.seq + 1, Some(receipt.clone()), verdict))?;
            self.seq += 1;
            self.sent.remove(&receipt);
            settled.push(receipt);
        }
        self.journal.discard(&settled)?;
        Ok(if has_sent { self.remote.wake(self.task) } else { Ok(()) }?)
    }

    fn receive(&mut self) -> Result<()> {
        loop {
            let replies = self.remote.replies(self.task, self.cursor)?;
            if replies.is_empty() {
                return Ok(self.remote.accept(self.task).map(drop)?);
            }
            for (place, name, content) in replies {
                let (outbox, cursor) = (self.folder.join("outbox"), self.folder.join(STATE).join("cursor"));
                let file = outbox.join(Path::new(&name).file_name().unwrap_or_default());
                if !file.exists() {
                    fs::create_dir_all(&outbox)
                        .and_then(|()| write_atomically(&file, &content))
                        .map_err(Error::at(&file))?;
                }
                write_atomically(&cursor, place.to_string().as_bytes()).map_err(Error::at(&cursor))?;
                self.cursor = place;
            }
        }
    }
}

fn record(seq: Seq, receipt: Option<Receipt>, event: Event) -> Record {
    Record { seq, time: SystemClock.now(), receipt, event }
}

/// Makes `folder/name` lead to `real`. A folder that is there already becomes it, with its files.
fn link(folder: &Path, name: &str, real: &Path) -> io::Result<()> {
    let path = folder.join(name);
    fs::create_dir_all(real)?;
    match fs::symlink_metadata(&path) {
        Ok(found) if found.is_dir() => fs::rename(&path, real)?,
        Ok(_) if path.canonicalize().ok() == Some(real.canonicalize()?) => return Ok(()),
        _ => {}
    }
    symlink(real.strip_prefix(folder).unwrap_or(real), path)
}
