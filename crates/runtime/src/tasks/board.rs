//! Every task's report, kept up to date by reading only the logs that have changed.

use std::{cmp::Reverse, collections::HashMap, path::Path, sync::Arc, time::SystemTime};

use basis_tasks_core::{Span, TaskId, TaskReport};

use super::{
    Tasks,
    index::{Index, Row},
    summary::{Reading, Stamp},
};
use crate::{
    Result,
    engine::{Clock, SystemClock},
    supervisor::presence,
};

/// For this long after a task has finished, it is read again until the index has it as at rest.
const SETTLING: Span = Span::from_secs(60);

/// For a dashboard. Its reports leave out the answers, which may be large.
pub struct Board {
    tasks: Tasks,
    entries: HashMap<TaskId, Entry>,
    max_finished: usize,
    left_out: usize,
}

struct Entry {
    report: Arc<TaskReport>,
    had_agent: bool,
    marks: Marks,
    /// That of its row in the index.
    stamp: Option<Stamp>,
}

/// The sizes and times of the log, the two folders of mail and the task's folder.
type Marks = [Option<(u64, SystemTime)>; 4];

impl Tasks {
    /// Empty until it is [refreshed](Board::refresh).
    pub fn board(&self) -> Board {
        Board { tasks: self.clone(), entries: HashMap::new(), max_finished: usize::MAX, left_out: 0 }
    }
}

impl Board {
    /// Lets it leave out the finished tasks that are not among the latest `count`.
    #[must_use]
    pub fn with_latest_finished(self, count: usize) -> Self {
        Self { max_finished: count, ..self }
    }

    /// Tells whether anything has changed.
    pub fn refresh(&mut self) -> Result<bool> {
        let tasks = self.tasks.clone();
        let mut index = Index::open(&tasks, Reading::default())?;
        index.check();
        let wanted = self.select(&index.rows);
        let left_out = index.rows.len() - wanted.len();
        let mut has_changed = std::mem::replace(&mut self.left_out, left_out) != left_out;
        let mut earlier = std::mem::replace(&mut self.entries, HashMap::with_capacity(wanted.len()));
        for at in wanted {
            let Some(id) = index.rows[at].id() else { continue };
            let entry = match earlier.remove(&id) {
                Some(entry) if self.still_holds(&entry, &index, at) => Some(entry),
                old => {
                    let (old, new) = (old.map(|it| it.report), self.read(&id, &mut index, at));
                    has_changed |= old.as_ref() != new.as_ref().map(|it| &it.report);
                    new
                }
            };
            self.entries.extend(entry.map(|entry| (id, entry)));
        }
        Ok(has_changed || !earlier.is_empty())
    }

    /// How many finished tasks are not among the reports.
    pub fn left_out(&self) -> usize {
        self.left_out
    }

    /// In no order.
    pub fn reports(&self) -> impl Iterator<Item = &Arc<TaskReport>> {
        self.entries.values().map(|entry| &entry.report)
    }

    pub fn has_supervisor(&self) -> bool {
        self.tasks.store.remote_scheduler().is_some() || presence(&self.tasks.data_dir).is_running()
    }

    fn select(&self, rows: &[Row]) -> Vec<usize> {
        let (mut finished, others): (Vec<_>, Vec<_>) =
            (0..rows.len()).partition(|at| rows[*at].finished().is_some());
        let count = self.max_finished;
        if finished.len() > count {
            finished.select_nth_unstable_by_key(count, |at| (Reverse(rows[*at].updated), *at));
            finished.truncate(count);
        }
        [others, finished].concat()
    }

    fn read(&self, id: &TaskId, index: &mut Index<'_>, at: usize) -> Option<Entry> {
        // Taken before the log is read, so that a change meanwhile shows the next time.
        let marks = if index.rows[at].stamp.is_none() { self.marks(id) } else { Marks::default() };
        let status = index.read(at)?.status;
        let (had_agent, mut report) = (status.places.pid.is_some(), status.report);
        report.answer = None;
        Some(Entry { report: report.into(), had_agent, marks, stamp: index.rows[at].stamp })
    }

    fn marks(&self, id: &TaskId) -> Marks {
        let paths = self.tasks.store.paths(id);
        let mark = |path: &Path| path.metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
        [mark(&paths.log), mark(&paths.inbox), mark(&paths.staging()), mark(&paths.folder)]
    }

    /// An agent's death and the end of a wait leave no mark, nor does a log that is kept in no file.
    fn still_holds(
        &self,
        Entry { report, had_agent, marks, stamp }: &Entry,
        index: &Index<'_>,
        at: usize,
    ) -> bool {
        let now = SystemClock.now();
        if report.retry_at.or(report.wake_at).is_some_and(|time| time <= now) {
            return false;
        }
        if index.rows[at].stamp.is_some() {
            return index.rows[at].stamp == *stamp;
        }
        let is_settling =
            index.is_in_use && report.state.is_finished() && now.since(report.updated) < SETTLING;
        !is_settling
            && marks[0].is_some()
            && *marks == self.marks(&report.id)
            && (!had_agent || self.tasks.store.is_locked(&report.id).unwrap_or(false))
    }
}
