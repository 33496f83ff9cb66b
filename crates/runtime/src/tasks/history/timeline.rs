//! A task's timeline, read from its store as it is needed.

use std::{ops::ControlFlow, sync::Arc};

use basis_tasks_core::{Record, Records, TaskId, Timeline};
use basis_tasks_store::{Position, Store};
use serde::{
    Serialize, Serializer,
    ser::{Error as _, SerializeSeq},
};

use crate::{
    Error, Result, Tasks,
    feed::{self, TimelineEntry},
};

pub(super) struct StoredLog {
    store: Arc<dyn Store>,
    task: TaskId,
}

impl Records for StoredLog {
    type Error = Error;

    fn scan(&self, visit: &mut dyn FnMut(&Record) -> ControlFlow<()>) -> Result<()> {
        self.store.read(&self.task, Position::START, &mut |record| visit(&record))?;
        Ok(())
    }
}

impl Tasks {
    pub(super) fn timeline(&self, task: &TaskId) -> Result<Timeline<StoredLog>> {
        Timeline::of(StoredLog { store: self.store.clone(), task: task.clone() })
    }
}

/// The entries of a [`Transcript`](crate::Transcript), read from the log each time they are gone through.
/// It serializes as a list.
pub struct Entries {
    timeline: Timeline<StoredLog>,
    has_undone: bool,
}

impl Entries {
    pub(super) fn of(timeline: Timeline<StoredLog>) -> Self {
        Self { timeline, has_undone: true }
    }

    /// Leaves out what rewinds have undone.
    pub fn drop_undone(&mut self) {
        self.has_undone = false;
    }

    /// Shows `visit` each entry, oldest first, until it fails. The outer error is the log's.
    pub fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(TimelineEntry) -> Result<(), E>,
    ) -> Result<Result<(), E>> {
        let mut outcome = Ok(());
        feed::entries(&self.timeline, |entry| {
            if self.has_undone || !entry.is_undone {
                outcome = visit(entry);
            }
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(outcome)
    }
}

impl Serialize for Entries {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        self.try_for_each(|entry| list.serialize_element(&entry)).map_err(S::Error::custom)??;
        list.end()
    }
}
