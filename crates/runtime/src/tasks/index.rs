//! The index of tasks: a short row for each, which tells a list what it need not read.
//!
//! It only selects. What is shown comes from each task's [`Summary`], which is checked against the task's log.
//! `docs/log-format.md` says when a row is believed.

use std::{
    cmp::Reverse,
    collections::HashSet,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    num::NonZeroU64,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use basis_tasks_core::{Span, TaskId, TaskState, Timestamp};
use basis_tasks_store::{FileStore, parts::ChangedTasks};

use super::{
    Tasks, step_names,
    summary::{Reading, Stamp, Summary, create_private},
};
use crate::{
    Result,
    engine::{Clock, SystemClock},
    supervisor::{Presence, presence},
};

/// Fewer tasks are read in about ten milliseconds, and get no index.
const MIN_TASKS: usize = 100;
/// Fewer tasks are checked in about five milliseconds, so that is done each time.
const MIN_TASKS_UNCHECKED: usize = 1000;
/// How long a change that another program has made to a finished task's log may go unseen.
const CHECK_INTERVAL: Span = Span::from_secs(3600);

const ROWS: &str = "rows";
/// Change it with the layout or the meaning of the file. A new build alone keeps the index.
const MAGIC: &[u8] = b"tasks 1\n";
const FINISHED: [TaskState; 3] = [TaskState::Done, TaskState::Failed, TaskState::Cancelled];

type IdBytes = [u8; 12];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Row {
    /// Not a `TaskId`, which would cost an allocation for each row.
    id: IdBytes,
    /// Until it is, the other fields say nothing.
    is_read: bool,
    created: Timestamp,
    pub updated: Timestamp,
    /// As [`Summary::stamp`].
    pub stamp: Option<Stamp>,
    finished: Option<TaskState>,
    /// A batch, whose state follows that of its tasks, or a step's later run, which renames the first.
    pub involves_others: bool,
}

impl Row {
    fn unread(id: IdBytes) -> Self {
        let (created, updated) = Default::default();
        Self { id, is_read: false, created, updated, stamp: None, finished: None, involves_others: false }
    }

    pub fn id(&self) -> Option<TaskId> {
        str::from_utf8(&self.id).ok()?.parse().ok()
    }

    /// How the task has ended, if it has and nothing has happened since.
    pub fn finished(&self) -> Option<TaskState> {
        self.stamp.and(self.finished)
    }
}

fn bytes_of(id: &TaskId) -> IdBytes {
    id.as_str().as_bytes().try_into().unwrap_or_default()
}

/// What the rows are known to cover.
#[derive(Clone, Copy, Default, PartialEq)]
struct Header {
    /// The folder of tasks, as it was when it was last listed.
    folder: Option<Stamp>,
    /// The supervisor that ran when every task was last checked, and when that was.
    supervisor: Option<Stamp>,
    checked: Timestamp,
}

/// Dropping it saves what has been learnt.
pub(super) struct Index<'a> {
    tasks: &'a Tasks,
    reading: Reading,
    header: Header,
    /// Newest first, if [`is_in_use`](Self::is_in_use). Otherwise none has been read.
    pub rows: Vec<Row>,
    pub is_in_use: bool,
    /// `None` if another process is updating the index, or it cannot be written.
    writer: Option<Writer>,
    has_changed: bool,
    is_checked: bool,
}

struct Writer {
    folder: PathBuf,
    _lock: File,
}

impl<'a> Index<'a> {
    /// With a row for each task. Call [`check`](Self::check) before relying on more than their order.
    pub fn open(tasks: &'a Tasks, reading: Reading) -> Result<Self> {
        let (header, rows) = Default::default();
        let mut index = Self {
            tasks,
            reading,
            header,
            rows,
            is_in_use: false,
            writer: None,
            has_changed: false,
            is_checked: false,
        };
        let files = tasks.store.files();
        if files.is_none_or(|files| !files.index_folder().exists()) {
            index.rows = tasks.store.ids()?.iter().map(|id| Row::unread(bytes_of(id))).collect();
            if index.rows.len() < MIN_TASKS {
                return Ok(index);
            }
        }
        if let Some(files) = files {
            (index.is_in_use, index.reading.saves_all) = (true, true);
            index.load(&files.index_folder());
            index.list_tasks(files)?;
            index.read_unread();
        }
        Ok(index)
    }

    /// Takes up the saved rows, and forgets what they say of the tasks that have changed since.
    fn load(&mut self, folder: &Path) {
        self.writer = Writer::lock(folder).ok();
        let notes = ChangedTasks::new(folder);
        // The notes come first: one is cleared only once the saved rows account for it.
        let Some(changed) = notes.list() else {
            self.writer.take_if(|writer| writer.remove_rows().and_then(|()| notes.start()).is_err());
            return;
        };
        match fs::read(folder.join(ROWS)).ok().and_then(|bytes| decode(&bytes)) {
            Some(saved) => (self.header, self.rows) = saved,
            None => self.has_changed = true,
        }
        if changed.is_empty() {
            return;
        }
        let outdated: HashSet<_> = changed.iter().map(bytes_of).collect();
        for row in self.rows.iter_mut().filter(|row| outdated.contains(&row.id)) {
            (*row, self.has_changed) = (Row::unread(row.id), true);
        }
        self.save();
        if self.writer.is_some() {
            changed.iter().for_each(|id| notes.clear(id));
        }
    }

    /// Adds and drops rows if the folder of tasks has changed, whoever changed it.
    fn list_tasks(&mut self, files: &FileStore) -> Result<()> {
        let stamp = Stamp::of_folder(&files.tasks_folder());
        if stamp.is_none() || stamp != self.header.folder {
            let mut ids: HashSet<_> = self.tasks.store.ids()?.iter().map(bytes_of).collect();
            self.rows.retain(|row| ids.remove(&row.id));
            self.rows.extend(ids.into_iter().map(Row::unread));
            (self.header.folder, self.has_changed) = (stamp, true);
        }
        Ok(())
    }

    /// Finds the changes that nobody has noted, if there may be any.
    ///
    /// Notes are not synced, an older release writes none, and only a supervisor notices a dropped file. So they
    /// are complete only for as long as one supervisor runs.
    pub fn check(&mut self) {
        if !self.is_in_use {
            return;
        }
        self.is_checked = true;
        let supervisor = match presence(&self.tasks.data_dir) {
            Presence::Running(Some(holder)) if !holder.is_older_release() => {
                let process = holder.process;
                Some(Stamp::of((process.pid, process.start, process.boot.0)))
            }
            _ => None,
        };
        if supervisor.is_some() && self.rows.len() >= MIN_TASKS_UNCHECKED {
            let (now, then) = (SystemClock.now(), self.header.checked);
            if supervisor == self.header.supervisor && then <= now && now.since(then) < CHECK_INTERVAL {
                return;
            }
            (self.header.supervisor, self.header.checked, self.has_changed) = (supervisor, now, true);
        }
        for row in self.rows.iter_mut().filter(|row| row.stamp.is_some()) {
            if row.stamp != row.id().and_then(|id| Stamp::of_task(&self.tasks.store.paths(&id))) {
                *row = Row::unread(row.id);
            }
        }
        self.read_unread();
    }

    fn read_unread(&mut self) {
        let reading = Reading { whole_answers: false, ..self.reading };
        for at in 0..self.rows.len() {
            if !self.rows[at].is_read {
                self.read_as(at, reading);
            }
        }
        self.rows.sort_by_key(|row| (Reverse(row.created), row.id));
    }

    /// The summary of the task in row `at`, which it brings up to date. `None` if the task has been removed.
    pub fn read(&mut self, at: usize) -> Option<Summary> {
        self.read_as(at, self.reading)
    }

    fn read_as(&mut self, at: usize, reading: Reading) -> Option<Summary> {
        let row = &mut self.rows[at];
        let id = row.id()?;
        // The note of a process that still holds the lock may have been cleared, and it will write no other.
        let is_free =
            self.is_in_use && (row.stamp.is_some() || matches!(self.tasks.store.is_locked(&id), Ok(false)));
        let is_current = self.is_checked && row.finished().is_some();
        let quick =
            row.stamp.filter(|_| is_current).and_then(|it| self.tasks.saved_summary(&id, reading, it));
        let summary = quick.or_else(|| self.tasks.summary(&id, reading, row.stamp));
        let fresh = summary.as_ref().map_or(Row::unread(row.id), |Summary { status, stamp, .. }| Row {
            id: row.id,
            is_read: true,
            created: status.created,
            // A task at work would otherwise have the index saved again by each call.
            updated: if stamp.is_some() { status.updated } else { status.created },
            stamp: stamp.filter(|_| is_free),
            finished: Some(status.state).filter(|state| state.is_finished()),
            involves_others: status.batch || step_names::plain_name(status).is_some(),
        });
        self.has_changed |= std::mem::replace(row, fresh) != fresh;
        summary
    }

    fn save(&mut self) {
        if std::mem::take(&mut self.has_changed)
            && let Some(Err(error)) =
                self.writer.as_ref().map(|it| it.write(&encode(self.header, &self.rows)))
        {
            tracing::debug!(%error, "the index of tasks was not saved");
            self.writer = None;
        }
    }
}

impl Drop for Index<'_> {
    fn drop(&mut self) {
        // A check that a panic has cut short must not count as done.
        if !std::thread::panicking() {
            self.save();
        }
    }
}

impl Writer {
    /// It does not wait, since the index can be read without it.
    fn lock(folder: &Path) -> io::Result<Self> {
        // If the folder cannot be made, neither can the file.
        let _ = DirBuilder::new().mode(0o700).create(folder);
        let lock = create_private(&folder.join("lock"))?;
        fs2::FileExt::try_lock_exclusive(&lock)?;
        Ok(Self { folder: folder.to_owned(), _lock: lock })
    }

    fn remove_rows(&self) -> io::Result<()> {
        match fs::remove_file(self.folder.join(ROWS)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let draft = self.folder.join("rows.new");
        let written = create_private(&draft).and_then(|mut file| file.write_all(bytes));
        written
            .and_then(|()| fs::rename(&draft, self.folder.join(ROWS)))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }
}

const ROW_BYTES: usize = 39;

/// The magic, the header, the rows, and a checksum of all those.
fn encode(header: Header, rows: &[Row]) -> Vec<u8> {
    let stamp = |stamp: Option<Stamp>| stamp.map_or(0, |stamp| stamp.0.get()).to_le_bytes();
    let time = |time: Timestamp| time.unix_millis().to_le_bytes();
    let mut bytes = [MAGIC, &stamp(header.folder), &stamp(header.supervisor), &time(header.checked)].concat();
    for row in rows {
        let finished = FINISHED.iter().position(|state| row.finished == Some(*state));
        let flags = [row.is_read.into(), row.involves_others.into(), finished.map_or(u8::MAX, |at| at as u8)];
        for part in [&row.id[..], &time(row.created), &time(row.updated), &stamp(row.stamp), &flags] {
            bytes.extend_from_slice(part);
        }
    }
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn decode(bytes: &[u8]) -> Option<(Header, Vec<Row>)> {
    let stamp = |bytes: &[u8; 8]| NonZeroU64::new(u64::from_le_bytes(*bytes)).map(Stamp);
    let time = |bytes: &[u8; 8]| Timestamp::from_unix_millis(i64::from_le_bytes(*bytes));
    let (bytes, stated) = bytes.split_last_chunk()?;
    if u32::from_le_bytes(*stated) != crc32fast::hash(bytes) {
        return None;
    }
    let (header, rows) = bytes.strip_prefix(MAGIC)?.split_first_chunk::<24>()?;
    let ([folder, supervisor, checked], _) = header.as_chunks() else { return None };
    let row = |bytes: &[u8; ROW_BYTES]| {
        let (id, rest) = bytes.split_first_chunk()?;
        let ([created, updated, files], &[is_read, involves_others, finished]) = rest.as_chunks() else {
            return None;
        };
        Some(Row {
            id: *id,
            is_read: is_read != 0,
            created: time(created),
            updated: time(updated),
            stamp: stamp(files),
            finished: FINISHED.get(usize::from(finished)).copied(),
            involves_others: involves_others != 0,
        })
    };
    let header = Header { folder: stamp(folder), supervisor: stamp(supervisor), checked: time(checked) };
    Some((header, rows.as_chunks().0.iter().map(row).collect::<Option<_>>()?))
}
