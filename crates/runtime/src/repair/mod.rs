//! Checking logs, and repairing damaged ones.

mod placeholders;
mod rebuild;
#[cfg(test)]
mod tests;

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs,
    ops::{ControlFlow, RangeInclusive},
    path::{Path, PathBuf},
};

use basis_tasks_core::{Event, FORMAT, Record, Seq, TaskId};
use basis_tasks_store::{Error as StoreError, parts};
use rebuild::{DamagedLog, rebuild};
use serde::Serialize;

use crate::{
    Error, ErrorKind, Result, Tasks,
    engine::{Clock, SystemClock},
    supervisor,
};

/// What a reading of a whole log found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    pub id: TaskId,
    pub log: PathBuf,
    /// How many records are sound, up to the problem if there is one.
    pub records: u64,
    pub problem: Option<LogProblem>,
}

/// Why a log cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LogProblem {
    /// `None` if the file itself cannot be read.
    pub line: Option<u64>,
    pub cause: String,
    /// Whether it is damage, which [`Tasks::repair`] deals with.
    pub repairable: bool,
}

/// What a repair did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Repaired {
    /// Where the damaged log is kept. `None` if the log was sound, and nothing was done.
    pub copy: Option<PathBuf>,
    /// How many records were kept, the restored ones included.
    pub kept: usize,
    /// Records with one wrong byte, which their checksums set right.
    pub restored: Vec<Seq>,
    pub lost: Vec<RangeInclusive<Seq>>,
    /// What the loss means for the task's messages and calls, a sentence each.
    pub notes: Vec<String>,
}

impl Tasks {
    /// Reads every record of the log, those before its snapshot too. It changes nothing.
    pub fn verify(&self, task: &TaskId) -> Result<Verified> {
        let (log, records) = (self.store.paths(task).log, Cell::new(0));
        let is_exempt = self.may_have_gaps(task);
        let replayed = parts::replay(&log, None, |from, visit| {
            self.store.read(task, from, &mut |mut record| {
                let seq = record.seq;
                if !is_exempt {
                    end_exemption(&mut record);
                }
                visit(record)?;
                records.set(seq);
                ControlFlow::Continue(())
            })
        });
        let problem = match replayed.and_then(|_| self.store.load(task)) {
            Ok(_) => None,
            Err(error @ StoreError::NoSuchTask(_)) => return Err(error.into()),
            Err(error) => Some(match &error {
                StoreError::Unreadable { line, flaw, .. } => {
                    LogProblem { line: Some(*line), cause: flaw.to_string(), repairable: error.is_damage() }
                }
                StoreError::Io { path, cause, .. } if *path == log => {
                    LogProblem { line: None, cause: cause.to_string(), repairable: false }
                }
                _ => LogProblem { line: None, cause: error.to_string(), repairable: false },
            }),
        };
        Ok(Verified { id: task.clone(), log, records: records.get(), problem })
    }

    /// Whether the log may come from a repair, which format 1 did not mark. A fork may have copied such a log,
    /// and a store without files keeps no sign of one.
    fn may_have_gaps(&self, task: &TaskId) -> bool {
        let log = self.store.paths(task).log;
        !log.exists()
            || log.with_file_name("log.damaged.jsonl").exists()
            || self.store.load(task).is_ok_and(|(state, _)| state.lifecycle.history.origin.is_some())
    }

    /// [`verify`](Self::verify) for every task.
    pub fn verify_all(&self) -> Result<Vec<Verified>> {
        let results = self.store.ids()?.into_iter().map(|task| self.verify(&task));
        results
            .filter(|result| !matches!(result, Err(error) if error.kind() == ErrorKind::NotFound))
            .collect()
    }

    /// Keeps a copy of a damaged log, and replaces it with one that has all its sound records.
    ///
    /// A call that may have run in the lost part is not run again unasked: its outcome is called
    /// unknown, and the task blocks if it was at work there.
    pub fn repair(&self, task: &TaskId) -> Result<Repaired> {
        self.require_person("repair a log")?;
        let is_sound = || {
            let Verified { records, problem, .. } = self.verify(task)?;
            Ok::<_, Error>(
                problem.is_none().then(|| Repaired { kept: records as usize, ..Repaired::default() }),
            )
        };
        if let Some(untouched) = is_sound()? {
            return Ok(untouched);
        }
        let mut journal = self.lock_when_free(task)?.ok_or_else(|| {
            Error::refused(format!("an agent is at work on task {task}"))
                .with_hint("`basis-tasks shutdown` stops it and loses nothing; then repair")
        })?;
        // Another repair may have had the lock.
        if let Some(untouched) = is_sound()? {
            return Ok(untouched);
        }
        let paths = self.store.paths(task);
        let mut salvage = journal.salvage()?;
        if !self.may_have_gaps(task) {
            salvage.records.values_mut().take(1).for_each(end_exemption);
        }
        let found = DamagedLog {
            salvage,
            replies: reply_files(&paths.outbox),
            last_folder: names_in(&paths.calls).filter_map(|name| name.parse().ok()).max().unwrap_or(0),
        };
        let (records, repaired) = rebuild(found, SystemClock.now()).ok_or_else(|| {
            let cause =
                format!("{}: the first record, with the task's settings, is lost", paths.log.display());
            Error::new(ErrorKind::Damaged, cause).with_hint(format!(
                "the replies are still in its outbox; `basis-tasks rm {task}` removes the task"
            ))
        })?;
        let copy = journal.rewrite(&records)?;
        drop(journal);
        supervisor::notify(&self.data_dir, task);
        Ok(Repaired { copy: Some(copy), ..repaired })
    }
}

/// Has the records of format 1 checked too. Loading never does, so that they open as they always did.
fn end_exemption(record: &mut Record) {
    if let Event::Created(created) = &mut record.event {
        created.format = FORMAT;
    }
}

/// By file name.
fn reply_files(outbox: &Path) -> BTreeMap<String, String> {
    let read = |name: String| {
        let path = Some(outbox.join(&name)).filter(|path| path.is_file())?;
        Some((name, fs::read_to_string(path).ok()?))
    };
    names_in(outbox).filter_map(read).collect()
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}
