//! What the runtime asks of a store.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use basis_tasks_core::{Digest, Mail, MessageId, PendingReply, Receipt, Record, Seq, State, TaskId};
use serde::{Deserialize, Serialize};

use crate::{Error, FileStore, Result, Subscription};

/// The most receipts that [`Journal::staged`] gives at once.
pub const MAX_BATCH: usize = 256;
/// With this much mail waiting for the log, [`Store::post`] refuses messages. It still takes controls.
pub const MAX_BACKLOG: usize = 100_000;

/// A task's environment, provider key included.
pub type Env = BTreeMap<OsString, OsString>;

/// Holds tasks. Nothing here needs a task's lock; what does is in [`Journal`].
pub trait Store: Send + Sync {
    /// Makes a task from its first records, whole and durably, or not at all.
    ///
    /// Fails with [`Exists`](Error::Exists) if the id is in use, and otherwise with
    /// [`NameTaken`](Error::NameTaken) if the name is.
    fn create(&self, id: &TaskId, name: Option<&str>, records: &[Record], env: &Env) -> Result<()>;

    /// As [`create`](Self::create), for more records than should be in memory at once.
    fn create_from(&self, id: &TaskId, name: Option<&str>, source: &Source<'_>, env: &Env) -> Result<()> {
        let mut records = Vec::new();
        source(&mut |record| {
            records.push(record);
            ControlFlow::Continue(())
        })?;
        self.create(id, name, &records, env)
    }

    /// Every task, in the order of their ids.
    fn ids(&self) -> Result<Vec<TaskId>>;

    /// The task with this id, or else this name, or else the only id that starts this way.
    fn find(&self, text: &str) -> Result<TaskId>;

    /// The state after the last whole record. It writes nothing.
    fn load(&self, id: &TaskId) -> Result<(State, Position)>;

    /// A state shortly before the end of a long log, for a viewer to begin at. `None` if the log is short,
    /// or this store cannot tell.
    fn load_near_end(&self, _id: &TaskId) -> Result<Option<(State, Position)>> {
        Ok(None)
    }

    /// Shows `visit` each record after `from`, and returns the position after the last one shown.
    ///
    /// Fails with [`Rewritten`](Error::Rewritten) if the log no longer holds `from`.
    fn read(&self, id: &TaskId, from: Position, visit: &mut Visit<'_>) -> Result<Position>;

    /// The whole log, in memory.
    fn records(&self, id: &TaskId) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        self.read(id, Position::START, &mut |record| {
            records.push(record);
            ControlFlow::Continue(())
        })?;
        Ok(records)
    }

    /// Takes the task's lock, unless another holds it. It retries briefly, since
    /// [`is_locked`](Self::is_locked) takes the lock shared for a moment.
    fn lock(&self, id: &TaskId) -> Result<Option<Box<dyn Journal>>>;

    fn is_locked(&self, id: &TaskId) -> Result<bool>;

    /// Stages mail durably, and notifies the holder.
    fn post(&self, id: &TaskId, mail: &Mail) -> Result<Receipt>;

    /// Stages the finished files of the inbox, oldest first, and notifies the holder.
    /// Any number of processes may do so at once.
    fn accept(&self, id: &TaskId) -> Result<Accepted>;

    /// Staged mail and then the inbox's files, in order of delivery. It writes nothing.
    ///
    /// Peek first and load second: mail that moves on meanwhile is then seen in the state. Skip mail
    /// whose receipt is in the state: a crash before its unlink leaves the staged file behind.
    fn peek(&self, id: &TaskId) -> Result<Vec<Waiting>>;

    /// Whether [`peek`](Self::peek) would find anything. It reads no message.
    fn has_mail(&self, id: &TaskId) -> Result<bool>;

    /// The digest of the text that holds a message id in the log. Staged mail does not count.
    fn taken(&self, id: &TaskId, message: &MessageId) -> Result<Option<Digest>>;

    fn env(&self, id: &TaskId) -> Result<Env>;

    /// Replaces the environment, whole and durably.
    fn set_env(&self, id: &TaskId, env: &Env) -> Result<()>;

    /// Notes that the log cannot be written, and notifies the viewers. It works on a full disk.
    fn mark_storage_block(&self, id: &TaskId, cause: &str) -> Result<()>;

    /// The cause given to [`mark_storage_block`](Self::mark_storage_block), until it is cleared.
    fn storage_block(&self, id: &TaskId) -> Result<Option<String>>;

    fn clear_storage_block(&self, id: &TaskId) -> Result<()>;

    /// Removes the task at one stroke, and frees its name. The journal is the proof that nothing runs.
    fn remove(&self, id: &TaskId, journal: Box<dyn Journal>) -> Result<()>;

    /// Deletes what a [`remove`](Self::remove) that was killed has left.
    fn finish_removals(&self) {}

    /// Where the task's files are. It does not look whether they exist.
    fn paths(&self, id: &TaskId) -> Paths;

    /// Subscribes to what `audience` is notified of. Listen first and look second, so that nothing is missed.
    fn listen(&self, id: &TaskId, audience: Audience) -> Result<Subscription>;

    /// A notification is a hint, so this cannot fail.
    fn notify(&self, id: &TaskId, audience: Audience);

    #[doc(hidden)]
    #[deprecated = "use `notify`"]
    fn ring(&self, id: &TaskId, audience: Audience) {
        self.notify(id, audience);
    }

    /// This store, if it is the one in this machine's files. Only that one has an index of its tasks.
    #[doc(hidden)]
    fn files(&self) -> Option<&FileStore> {
        None
    }

    /// What stands in for the supervisor, if several machines share this store.
    #[doc(hidden)]
    fn remote_scheduler(&self) -> Option<&dyn RemoteScheduler> {
        None
    }
}

/// Gives tasks their agents, on whichever machine.
#[doc(hidden)]
pub trait RemoteScheduler {
    /// Sees that an agent takes the task up, if it needs one.
    fn wake(&self, id: &TaskId) -> Result<()>;
}

/// The right to write a task's log. Dropping it frees the lock and notifies the viewers; it does not sync.
pub trait Journal: Send {
    /// Drops a torn tail, makes the log durable, and replays it. Call it before anything else.
    fn load(&mut self) -> Result<State>;

    /// Adds the record, whose number must be the next. After a failed write or sync, every write fails.
    fn append(&mut self, record: &Record) -> Result<()>;

    /// Makes what was appended durable. It costs nothing if nothing was.
    fn sync(&mut self) -> Result<()>;

    /// Notifies the viewers.
    fn announce(&mut self);

    /// The oldest staged mail, [`MAX_BATCH`] at most. Earlier discards are durable once it returns any.
    fn staged(&mut self) -> Result<Vec<Receipt>>;

    /// Reads staged mail. A file that is no message comes back as [`Mail::Rejected`].
    ///
    /// `None` means there is nothing to record: a writer had the file after all, so it is back in the inbox.
    fn open(&mut self, receipt: &Receipt) -> Result<Option<Mail>>;

    /// Syncs the log, then lets go of mail that it records. A dropped file whose text the log does not
    /// hold goes to `rejected/`.
    fn discard(&mut self, receipts: &[Receipt]) -> Result<()>;

    /// As [`Store::taken`], with every record appended so far.
    fn taken(&mut self, message: &MessageId) -> Result<Option<Digest>>;

    /// Syncs the log, then puts the reply in the outbox, whole and durably. An existing file is left as it is.
    fn write_reply(&mut self, pending_reply: &PendingReply) -> Result<()>;

    /// Saves `state`, the state after the last record, if the log has grown enough for that to pay.
    /// Call it freely. It fails only if the log cannot be synced.
    fn snapshot(&mut self, state: &State) -> Result<()>;

    /// What can be read of a damaged log. It needs no [`load`](Self::load), and writes nothing.
    fn salvage(&mut self) -> Result<Salvage> {
        Err(Error::Backend("this store cannot repair a log".to_owned()))
    }

    /// Sets a copy of the log aside, then replaces the log at one stroke. Returns where the copy is.
    fn rewrite(&mut self, _records: &[Record]) -> Result<PathBuf> {
        Err(Error::Backend("this store cannot repair a log".to_owned()))
    }
}

/// What can be read of a damaged log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Salvage {
    pub records: BTreeMap<Seq, Record>,
    /// Those of the records in which the checksum showed one wrong byte, and what it had been.
    pub restored: Vec<Seq>,
    /// The first record fails its checksum. It is among the records as it reads, since a task needs one.
    pub first_is_unchecked: bool,
    /// About how many records were lost after the last of these.
    pub lost_at_end: u64,
}

pub type Visit<'a> = dyn FnMut(Record) -> ControlFlow<()> + 'a;

/// Shows its visitor the records of a new log in turn, until that breaks.
pub type Source<'a> = dyn Fn(&mut Visit<'_>) -> Result<()> + 'a;

/// A place between two records of a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The number of the record before it.
    pub seq: Seq,
    /// The store's own way to find the place, such as a byte offset.
    pub offset: u64,
    /// The store's own proof that the record before it is still the same.
    pub check: u32,
}

impl Position {
    pub const START: Self = Self { seq: 0, offset: 0, check: 0 };
}

/// What one look at an inbox did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accepted {
    pub moved: usize,
    /// Files that are still being written. No event may tell when they are done, so look again soon.
    pub unsettled: usize,
}

/// Mail that the log may not have yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    /// `None` for a file that is still in the inbox.
    pub receipt: Option<Receipt>,
    pub mail: Mail,
}

/// Whom a notification is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The holder of the lock, who waits for mail.
    Holder,
    /// Those who follow the log.
    Viewers,
}

/// The files of a task that others than the store use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    pub folder: PathBuf,
    pub log: PathBuf,
    pub inbox: PathBuf,
    pub outbox: PathBuf,
    /// Made when the first file is rejected.
    pub rejected: PathBuf,
    /// Holds a folder for each command.
    pub calls: PathBuf,
    /// The reply that is streaming in, for viewers. The store never touches it.
    pub live: PathBuf,
}

impl Paths {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            log: folder.join("log.jsonl"),
            inbox: folder.join("inbox"),
            outbox: folder.join("outbox"),
            rejected: folder.join("rejected"),
            calls: folder.join("calls"),
            live: folder.join("live"),
        }
    }

    /// Where a [`FileStore`] keeps the mail that waits for the log.
    #[doc(hidden)]
    pub fn staging(&self) -> PathBuf {
        self.folder.join("staging")
    }
}

/// A new log has a record, and counts from 1.
#[doc(hidden)]
pub fn expect_first_records(records: &[Record]) -> Result<()> {
    if records.is_empty() {
        return Err(Error::OutOfSequence { expected: 1, given: 0 });
    }
    (1..).zip(records).try_for_each(|(expected, record)| expect_seq(expected, record))
}

#[doc(hidden)]
pub fn expect_seq(expected: Seq, record: &Record) -> Result<()> {
    if record.seq == expected { Ok(()) } else { Err(Error::OutOfSequence { expected, given: record.seq }) }
}
