//! Looking at a task's past. Nothing here writes to a log or starts anything.

use std::{collections::BTreeMap, sync::Arc};

use basis_tasks_core::{Checkpoint, Entry, FilesState, Seq, TaskId, TaskReport};
use basis_tasks_repo::{ChangeKind, Checkout, Commit, Git, Worktree};
use serde::Serialize;
use serde_json::Value;

use super::{
    Entries,
    files::{commit_of, spec_of, unless_missing},
    travel::{files_at, not_made_yet},
};
use crate::{
    Error, Result, Tasks,
    engine::{Clock, SystemClock},
    feed::TimelineEntry,
};

/// A task and all that led up to one point of it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Transcript<T = Vec<TimelineEntry>> {
    pub task: TaskReport,
    pub values: BTreeMap<String, Value>,
    /// What a model would be sent next, in the form of the log.
    #[doc(hidden)]
    pub conversation: Vec<Arc<Entry>>,
    /// What happened, oldest first, with what rewinds have undone.
    pub timeline: T,
    pub checkpoints: Vec<Checkpoint>,
}

/// What differs between the files at two points.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    pub files: Vec<FileChange>,
    /// A unified diff. Its bytes are the files' own, which JSON can only come close to.
    #[serde(serialize_with = "as_text")]
    pub patch: Vec<u8>,
}

fn as_text<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}

/// A file that differs, and how.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FileChange {
    /// From the top of the worktree.
    pub path: String,
    /// `added`, `modified` or `deleted`.
    pub change: &'static str,
    /// Lines added. `None` for a binary file.
    pub insertions: Option<u64>,
    /// Lines removed. `None` for a binary file.
    pub deletions: Option<u64>,
}

impl FileChange {
    pub(super) fn between(worktree: &Worktree, from: &Commit, to: &Commit) -> Result<Vec<Self>> {
        let word = |kind| match kind {
            ChangeKind::Added => "added",
            ChangeKind::Modified => "modified",
            ChangeKind::Deleted => "deleted",
        };
        let changes = worktree.changes(from, to)?.into_iter().zip(worktree.line_counts(from, to)?);
        let files = changes.map(|(change, lines)| {
            let (insertions, deletions) = lines.unzip();
            Self { path: change.path.display().to_string(), change: word(change.kind), insertions, deletions }
        });
        Ok(files.collect())
    }
}

impl Tasks {
    /// Oldest first, with those that a rewind has undone and the forks made at each.
    pub fn checkpoints(&self, task: &TaskId) -> Result<Vec<Checkpoint>> {
        let mut checkpoints = self.timeline(task)?.into_checkpoints();
        for id in self.store.ids()? {
            // Another task's damage is no reason to fail.
            let origin = self.store.load(&id).ok().and_then(|(state, _)| state.lifecycle.history.origin);
            let at = origin.filter(|origin| origin.task == *task).and_then(|origin| origin.checkpoint);
            if let Some(checkpoint) = at.and_then(|at| checkpoints.iter_mut().find(|it| it.id == at)) {
                checkpoint.forks.push(id);
            }
        }
        Ok(checkpoints)
    }

    /// The task as of checkpoint `at`, or as it is now.
    pub fn transcript(&self, task: &TaskId, at: Option<Seq>) -> Result<Transcript> {
        let Transcript { task, values, conversation, timeline: entries, checkpoints } =
            self.lazy_transcript(task, at)?;
        let mut timeline = Vec::new();
        entries.try_for_each(|entry| {
            timeline.push(entry);
            Ok::<_, Error>(())
        })??;
        Ok(Transcript { task, values, conversation, timeline, checkpoints })
    }

    /// As [`transcript`](Self::transcript), for a log of any length: its entries are not kept in memory.
    pub fn lazy_transcript(&self, task: &TaskId, at: Option<Seq>) -> Result<Transcript<Entries>> {
        let whole = self.timeline(task)?;
        let (report, timeline) = match at {
            None => (self.status(task)?.report, whole),
            Some(at) => {
                let then = whole.until(at)?;
                (TaskReport::of(then.state(), true, SystemClock.now()), then)
            }
        };
        let conversation = &timeline.state().conversation;
        Ok(Transcript {
            task: report,
            values: conversation.values.clone(),
            conversation: conversation.entries.clone(),
            checkpoints: timeline.checkpoints().to_vec(),
            timeline: Entries::of(timeline),
        })
    }

    /// Describes what the task's worktree has that no checkpoint holds, such as work in a submodule.
    /// No diff shows it, no fork gets it, and no rewind undoes it. Ignored files do not count.
    pub fn files_left_out(&self, task: &TaskId) -> Result<Option<String>> {
        let (state, _) = self.store.load(task)?;
        let is_in_place = !matches!(state.lifecycle.history.files, FilesState::ToRestore(_));
        match self.made_worktree(&state)?.filter(|_| is_in_place).map(|worktree| worktree.left_out()) {
            None | Some(Err(basis_tasks_repo::Error::WorktreeMissing(_))) => Ok(None),
            Some(left_out) => Ok(left_out?),
        }
    }

    /// What a merge would bring to the checkout that the task was spawned in.
    ///
    /// With a checkpoint, it is what has changed in the worktree: `from` its start, `to` its files now.
    pub fn diff(&self, task: &TaskId, from: Option<Seq>, to: Option<Seq>) -> Result<Diff> {
        let timeline = self.timeline(task)?;
        let state = timeline.state();
        let worktree = self.worktree(state)?;
        let first = state.lifecycle.history.first_files.as_ref().ok_or_else(not_made_yet)?;
        let is_whole = from.is_none() && to.is_none();
        let from = commit_of(from.map_or(Ok(first), |id| files_at(&timeline, id))?)?;
        let last_stored = || commit_of(state.conversation.worktree.files.as_ref().unwrap_or(first));
        let to = match to {
            Some(id) => commit_of(files_at(&timeline, id)?)?,
            None if matches!(state.lifecycle.history.files, FilesState::ToRestore(_)) => last_stored()?,
            None => unless_missing(worktree.snapshot())?.map_or_else(last_stored, Ok)?,
        };
        let (checkout, git) = (&spec_of(state)?.checkout, Git::new(&self.env));
        let to_merge = || worktree.to_merge(&Checkout::find(&git, checkout)?, &to);
        // Nothing can be merged into a checkout that is gone or has no commit in common with the task.
        let (from, to) = is_whole.then(to_merge).and_then(Result::ok).unwrap_or((from, to));
        Ok(Diff { files: FileChange::between(&worktree, &from, &to)?, patch: worktree.patch(&from, &to)? })
    }
}
