//! What a list needs of one task, saved beside its log while the task is at rest.
//!
//! The file is a cache: one that is missing, damaged, from another build or for another log is passed over.
//! Its first line has a checksum and the summary. A long answer follows, so that it is read only if it is wanted.

use std::{
    fs::{self, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, BufRead, BufReader, Read, Write},
    num::NonZeroU64,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use basis_tasks_core::{Agent, BUILD, BlockKind, Spent, State, TaskId, TaskReport, TaskState, WaitingOn};
use basis_tasks_store::{Paths, Store};
use basis_tasks_tools::background_processes;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Places, Status, Tasks};
use crate::{
    ErrorKind,
    engine::{Clock, SystemClock},
    layout,
};

pub(super) const SHORT_ANSWER_BYTES: usize = 1000;
/// A log this long gets a summary even in a data dir that has no index.
const LARGE_LOG_BYTES: u64 = 256 << 10;
const CHECKSUM_DIGITS: usize = 8;

pub(super) struct Summary {
    pub status: Status,
    pub details: Details,
    /// If the task is at rest and has no mail: the stamp of its files. The summary holds while they keep it.
    pub stamp: Option<Stamp>,
}

impl Summary {
    fn at_rest(saved: (TaskReport, Details), paths: Paths, reading: Reading, stamp: Option<Stamp>) -> Self {
        let (report, details) = saved;
        let places = Places::at_rest(&report, paths, reading.supervisor_pid);
        Self { status: Status { report, places }, details, stamp }
    }
}

/// What lists and reports need beyond the status.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Details {
    /// Without what a fork's origin spent.
    pub own_spent: Spent,
    pub is_unmetered: bool,
    /// What each child last told it had spent, which is all that is left of one that has been removed.
    pub children: Vec<(TaskId, Spent)>,
    /// With a worktree: the folder of the checkout that its working directory is a copy of.
    pub copy_of: Option<PathBuf>,
}

impl Details {
    fn of(state: &State) -> Self {
        let State { lifecycle, settings, .. } = state;
        let mut own_spent = lifecycle.spent.beyond(lifecycle.inherited_spent);
        // A model that is free has a known cost.
        own_spent.cost = own_spent.cost.or(lifecycle.spent.cost.map(|_| 0.0));
        let worktree = lifecycle.history.worktree.as_ref();
        Self {
            own_spent,
            is_unmetered: matches!(settings.agent, Agent::Outside(_)) && state.lifecycle.spent.cost.is_none(),
            children: lifecycle.children.by_id.iter().map(|(id, child)| (id.clone(), child.spent)).collect(),
            copy_of: worktree
                .and_then(|it| Some(it.checkout.join(settings.workdir.strip_prefix(&it.root).ok()?))),
        }
    }
}

/// How summaries are read.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub supervisor_pid: Option<u32>,
    /// Otherwise answers are cut to [`SHORT_ANSWER_BYTES`].
    pub whole_answers: bool,
    /// Otherwise only the summaries of large logs are saved.
    pub saves_all: bool,
}

impl Tasks {
    /// For a finished task whose row in the index is believed. It looks at the log, and not for mail.
    pub(super) fn saved_summary(&self, id: &TaskId, reading: Reading, stamp: Stamp) -> Option<Summary> {
        let paths = self.store.paths(id);
        let saved = load(&paths, &paths.log.metadata().ok()?, reading)?;
        Some(Summary::at_rest(saved, paths, reading, Some(stamp)))
    }

    /// `None` if the task has been removed. `known` is the stamp of an earlier summary.
    pub(super) fn summary(&self, id: &TaskId, reading: Reading, known: Option<Stamp>) -> Option<Summary> {
        let paths = self.store.paths(id);
        // Before anything is read, so that a change meanwhile shows the next time.
        let log = paths.log.metadata().ok().filter(|_| self.store.files().is_some());
        let stamp = log.as_ref().and_then(|log| Stamp::with_log(log, &paths));
        let log = log.filter(|_| (stamp.is_some() && stamp == known) || is_quiet(&paths));
        let log = log.filter(|_| matches!(self.store.storage_block(id), Ok(None)));
        if let Some(saved) = log.as_ref().and_then(|log| load(&paths, log, reading)) {
            return Some(Summary::at_rest(saved, paths, reading, stamp));
        }

        let (mut status, state) = match self.look(id, reading.supervisor_pid) {
            Ok(found) => found,
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            Err(error) => {
                let status = self.damaged(id.clone(), &error, reading.supervisor_pid);
                return Some(Summary { status, details: Details::default(), stamp: None });
            }
        };
        let log = log.filter(|_| is_at_rest(&state, &status) && status.places.background.is_empty());
        if let Some(log) = log.as_ref().filter(|log| reading.saves_all || log.len() >= LARGE_LOG_BYTES) {
            save(&paths, log, &state);
        }
        if !reading.whole_answers {
            status.report.answer = status.answer.as_deref().map(|answer| shortened(answer).to_owned());
        }
        Some(Summary { status, details: Details::of(&state), stamp: log.and(stamp) })
    }
}

/// For an agent that is leaving, so that not even the first list loads a large log. It must hold the lock.
pub(crate) fn save_summary_if_large(store: &dyn Store, state: &State) {
    let paths = store.paths(&state.task.id);
    if let Some(log) =
        paths.log.metadata().ok().filter(|it| it.len() >= LARGE_LOG_BYTES && store.files().is_some())
    {
        save(&paths, &log, state);
    }
}

/// A file that is still being written becomes mail without a change to its folder, so any file counts.
fn is_quiet(paths: &Paths) -> bool {
    let is_empty = |folder: &Path| folder.read_dir().is_ok_and(|mut files| files.next().is_none());
    is_empty(&paths.inbox) && is_empty(&paths.staging()) && background_processes(&paths.calls).is_empty()
}

/// Whether the report stays as it is until the task gets mail or a record, or its `wake_at` comes.
fn is_at_rest(state: &State, report: &TaskReport) -> bool {
    let lasts = match report.state {
        TaskState::Waiting => report.waiting_on == Some(WaitingOn::Time) && report.wake_at.is_some(),
        TaskState::Blocked => report.blocked_on != Some(BlockKind::Storage),
        other => other == TaskState::Paused || other.is_finished(),
    };
    let lifecycle = &state.lifecycle;
    lasts && lifecycle.children.unsettled.is_empty() && lifecycle.run.as_ref().is_none_or(|run| !run.is_open)
}

fn shortened(answer: &str) -> &str {
    &answer[..answer.floor_char_boundary(SHORT_ANSWER_BYTES)]
}

/// The file's first line.
#[derive(Serialize, Deserialize)]
struct Saved {
    report: TaskReport,
    /// The report's JSON leaves these two out.
    has_command: bool,
    is_reviewed: bool,
    details: Details,
    /// Of the part of the answer that follows the line.
    rest_checksum: u32,
}

/// It covers the build and the log too.
fn checksum(json: &[u8], log: &Metadata) -> String {
    let mut hasher = crc32fast::Hasher::new();
    (BUILD, version_of(log)).hash(&mut hasher);
    hasher.update(json);
    format!("{:08x}", hasher.finalize())
}

fn load(paths: &Paths, log: &Metadata, reading: Reading) -> Option<(TaskReport, Details)> {
    let mut file = BufReader::new(File::open(layout::summary_file(paths)).ok()?);
    let mut line = Vec::new();
    file.read_until(b'\n', &mut line).ok()?;
    let (stated, json) = line.strip_suffix(b"\n")?.split_at_checked(CHECKSUM_DIGITS)?;
    if stated != checksum(json, log).as_bytes() {
        return None;
    }
    let Saved { mut report, has_command, is_reviewed, details, rest_checksum } =
        serde_json::from_str(str::from_utf8(json).ok()?).ok()?;
    (report.has_command, report.is_reviewed) = (has_command, is_reviewed);
    // A cut falls at most three bytes short, between two characters.
    let may_go_on = |answer: &&mut String| reading.whole_answers && answer.len() + 3 >= SHORT_ANSWER_BYTES;
    if let Some(answer) = report.answer.as_mut().filter(may_go_on) {
        let start = answer.len();
        file.read_to_string(answer).ok()?;
        if crc32fast::hash(&answer.as_bytes()[start..]) != rest_checksum {
            return None;
        }
    }
    report.wake_at.is_none_or(|time| SystemClock.now() < time).then_some((report, details))
}

/// Written in place and not synced: the checksums tell a file that is torn, or that two have written at once.
fn save(paths: &Paths, log: &Metadata, state: &State) {
    let mut report = TaskReport::of(state, false, SystemClock.now());
    // A batch works whenever one of its tasks does, which its own log may not show.
    if !is_at_rest(state, &report) || report.batch {
        return;
    }
    let answer = report.answer.take();
    report.answer = answer.as_deref().map(|answer| shortened(answer).to_owned());
    let rest = answer.as_deref().map_or(&[][..], |it| &it.as_bytes()[shortened(it).len()..]);
    let write = || -> io::Result<()> {
        let mut saved = serde_json::to_value(Saved {
            has_command: report.has_command,
            is_reviewed: report.is_reviewed,
            report,
            details: Details::of(state),
            rest_checksum: crc32fast::hash(rest),
        })?;
        drop_defaults(&mut saved);
        let json = saved.to_string();
        let mut file = create_private(&layout::summary_file(paths))?;
        file.write_all(format!("{}{json}\n", checksum(json.as_bytes(), log)).as_bytes())?;
        file.write_all(rest)
    };
    if let Err(error) = write() {
        tracing::debug!(task = %state.task.id, %error, "no summary was saved");
        let _ = fs::remove_file(layout::summary_file(paths));
    }
}

/// Most fields are null or zero, and a list would spend half its time in parsing them.
fn drop_defaults(saved: &mut Value) {
    let mut drop_in = |place, is_default: fn(&Value) -> bool| {
        if let Some(Value::Object(fields)) = saved.pointer_mut(place) {
            fields.retain(|_, value| !is_default(value));
        }
    };
    drop_in("/report", Value::is_null);
    for spent in ["/report/usage", "/report/spent", "/details/own_spent"] {
        // A cost of 0.0 is no integer, and stays: it differs from an unknown cost.
        drop_in(spent, |value| value.is_null() || value.as_u64() == Some(0));
    }
}

pub(super) fn create_private(path: &Path) -> io::Result<File> {
    // A write past `ulimit -f` would kill the process, and no cache is worth that.
    if getrlimit(Resource::Fsize).current.is_some() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// A hash that differs after any change to some files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp(pub NonZeroU64);

impl Stamp {
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(NonZeroU64::MIN | hasher.finish())
    }

    /// Of a task's log and the folders for its mail.
    pub fn of_task(paths: &Paths) -> Option<Self> {
        Self::with_log(&paths.log.metadata().ok()?, paths)
    }

    fn with_log(log: &Metadata, paths: &Paths) -> Option<Self> {
        Some(Self::of((
            version_of(log),
            Self::of_folder(&paths.inbox)?.0,
            Self::of_folder(&paths.staging())?.0,
        )))
    }

    /// `None` if it has changed so lately that the next change might get the same time.
    pub fn of_folder(folder: &Path) -> Option<Self> {
        let found = folder.metadata().ok()?;
        // Some file systems keep whole seconds, or even ones. The others follow a clock that ticks in 10 ms at most.
        let tick_ms = if found.ctime_nsec() == 0 { 2050 } else { 50 };
        let changed_ms = found.ctime().saturating_mul(1000).saturating_add(found.ctime_nsec() / 1_000_000);
        (SystemClock.now().unix_millis().abs_diff(changed_ms) > tick_ms).then(|| Self::of(version_of(&found)))
    }
}

/// With the time of the last change, which no program can set.
fn version_of(file: &Metadata) -> impl Hash {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}
