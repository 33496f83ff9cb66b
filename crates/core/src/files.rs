//! Calls of the file tools, and what the model has seen of each file.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{Digest, Event, HistoryEvent, Purpose, Span, State, Timestamp, is_default};

const MAX_IDLE_PERIODS: usize = 32;
/// The kernel stamps files from a clock that lags by up to a tick, so a command's first write can seem to
/// precede the command.
const FILE_CLOCK_LAG: Span = Span::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadFile {
    pub path: PathBuf,
    /// The first line to give, counted from 1.
    pub offset: Option<u64>,
    pub limit: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileChange {
    Write { path: PathBuf, content: String },
    Edit { path: PathBuf, old: String, new: String, replace_all: bool },
}

impl FileChange {
    pub fn path(&self) -> &Path {
        let (Self::Write { path, .. } | Self::Edit { path, .. }) = self;
        path
    }
}

/// A file's content before and after a change. Logged first, it makes the change safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    /// `None` if there was no file.
    pub before: Option<Digest>,
    pub after: Digest,
}

/// What a file tool did, as its result records it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileAccess {
    /// With links resolved. Within the working directory it is relative, so that it holds in a fork.
    pub path: String,
    /// Of the whole file, after the call.
    pub digest: Digest,
    pub kind: AccessKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessKind {
    Read {
        /// The first line that was shown.
        first: u64,
        /// The first later line that was not shown whole. `None` at the end of the file.
        next: Option<u64>,
        /// Of the lines that were shown with a placeholder in them.
        #[serde(default, skip_serializing_if = "is_default")]
        placeholder_lines: Vec<Digest>,
    },
    Write,
    Edit {
        before: Digest,
    },
}

/// The version of a file that the model knows, and how much of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub digest: Digest,
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    /// It has edited the file without reading it.
    Unread,
    /// It has read a part, which includes all lines before this one.
    Before(u64),
    Whole,
}

/// What the model has seen of files. It is part of the conversation, so a rewind takes it back too.
///
/// It is stored when a task continues another. It has no cap, since a forgotten file would lose its protection. It grows by one hash for each file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenFiles {
    files: Arc<BTreeMap<String, Seen>>,
    /// Reads whose results no request has carried yet. A write in the same reply cannot rely on them.
    undelivered: BTreeMap<String, Seen>,
    placeholder_lines: Arc<BTreeSet<Digest>>,
}

impl SeenFiles {
    pub fn get(&self, path: &str) -> Option<&Seen> {
        self.files.get(path)
    }

    pub fn has_placeholder_line(&self, digest: &Digest) -> bool {
        self.placeholder_lines.contains(digest)
    }

    pub fn record(&mut self, FileAccess { path, digest, kind }: &FileAccess) {
        let seen = |extent| Seen { digest: digest.clone(), extent };
        match kind {
            AccessKind::Read { first, next, placeholder_lines } => {
                let earlier = self.undelivered.get(path).or(self.files.get(path));
                let extent = match earlier.filter(|it| it.digest == *digest).map(|it| it.extent) {
                    Some(Extent::Whole) => Extent::Whole,
                    Some(Extent::Before(unread)) => Extent::after_page(unread, *first, *next),
                    Some(Extent::Unread) | None => Extent::after_page(1, *first, *next),
                };
                self.undelivered.insert(path.clone(), seen(extent));
                if !placeholder_lines.is_empty() {
                    Arc::make_mut(&mut self.placeholder_lines).extend(placeholder_lines.iter().cloned());
                }
            }
            AccessKind::Write => {
                self.undelivered.remove(path);
                Arc::make_mut(&mut self.files).insert(path.clone(), seen(Extent::Whole));
            }
            AccessKind::Edit { before } => {
                let unread = || Seen { digest: before.clone(), extent: Extent::Unread };
                let known = Arc::make_mut(&mut self.files).entry(path.clone()).or_insert_with(unread);
                // An edit on top of someone else's change does not show the model that change.
                let versions = [known].into_iter().chain(self.undelivered.get_mut(path));
                for version in versions.filter(|it| it.digest == *before) {
                    // The edit may have moved the lines.
                    let is_part = matches!(version.extent, Extent::Before(_));
                    *version = seen(if is_part { Extent::Before(1) } else { version.extent });
                }
            }
        }
    }

    /// The model has replied, so it has seen all results so far.
    pub fn deliver(&mut self) {
        if !self.undelivered.is_empty() {
            Arc::make_mut(&mut self.files).extend(std::mem::take(&mut self.undelivered));
        }
    }
}

impl Extent {
    /// `unread` is the first line that the model had not seen before the page from `first` to `next`.
    fn after_page(unread: u64, first: u64, next: Option<u64>) -> Self {
        match next {
            _ if first > unread => Self::Before(unread),
            Some(next) => Self::Before(next.max(unread)),
            None => Self::Whole,
        }
    }
}

/// The periods, since a conversation began, in which the task ran no command in the foreground. A file that
/// was changed in one of them, and not by a file tool, may hold someone else's work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdlePeriods {
    /// Oldest first.
    closed: Vec<Range<Timestamp>>,
    /// The start of the period that has not ended.
    since: Option<Timestamp>,
}

impl IdlePeriods {
    pub fn after(time: Timestamp) -> Self {
        Self { closed: Vec::new(), since: Some(time) }
    }

    /// The millisecond in which a command ended is still that command's.
    pub fn contains(&self, time: Timestamp) -> bool {
        self.since.is_some_and(|since| since < time)
            || self.closed.iter().any(|period| period.start < time && time + FILE_CLOCK_LAG < period.end)
    }

    fn close(&mut self, now: Timestamp) {
        self.closed.extend(self.since.filter(|since| *since + FILE_CLOCK_LAG < now).map(|since| since..now));
        // Joining the oldest two costs at most a needless read, where dropping one could cost a file.
        if self.closed.len() > MAX_IDLE_PERIODS {
            self.closed[0].start = self.closed.remove(0).start;
        }
    }
}

/// Updates what the model has seen. It runs before `event` is applied.
pub(crate) fn track(state: &mut State, event: &Event) {
    let (now, lifecycle) = (state.time, &mut state.lifecycle);
    let idle = &mut lifecycle.idle_periods;
    match event {
        // Each message of a listener begins a conversation.
        Event::TurnStarted { .. } if idle.since.is_none() || state.settings.listener => {
            *idle = IdlePeriods::after(now)
        }
        Event::History(HistoryEvent::Snapshotted { .. }) if lifecycle.history.first_files.is_none() => {
            idle.since = Some(now)
        }
        Event::History(HistoryEvent::Restored) => idle.since = Some(now),
        // The notify command runs beside the turn's.
        Event::CommandStarted { purpose } if *purpose != Purpose::Notify => idle.close(now),
        Event::CommandEnded { folder, .. }
            if lifecycle.notifier.as_ref().is_none_or(|it| it.folder != *folder) =>
        {
            idle.since = Some(now)
        }
        Event::CallEnded(result) if lifecycle.command.is_some() && result.background.is_none() => {
            idle.since = Some(now)
        }
        _ => {}
    }
    let seen = &mut state.conversation.seen_files;
    match event {
        Event::Replied(_) => seen.deliver(),
        Event::CallEnded(result) => result.file.iter().for_each(|access| seen.record(access)),
        _ => {}
    }
}
