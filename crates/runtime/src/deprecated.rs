//! Names of earlier releases. Each stands for, or calls, the one that replaced it.
#![allow(deprecated)]

use std::os::fd::BorrowedFd;

use serde::Serialize;

// Re-exports, since the variants of a type alias cannot be imported.
#[deprecated = "renamed to `EntryKind`"]
pub use crate::feed::EntryKind as MomentKind;
#[deprecated = "renamed to `EventKind`"]
pub use crate::feed::EventKind as What;
use crate::{CallId, Feed, FeedItem, Result, Seq, Spawn, TaskId, Tasks, TimelineEntry, Timestamp, cli};

#[deprecated = "renamed to `TimelineEntry`"]
pub type Moment = TimelineEntry;

#[deprecated = "use `TaskEvent`"]
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Happening {
    pub seq: Seq,
    pub time: Timestamp,
    #[serde(flatten)]
    pub what: What,
}

#[deprecated = "use `FeedItem`"]
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum News {
    Happened(Box<Happening>),
    Text(String),
    TextDropped,
    Output(String),
    #[non_exhaustive]
    OutputSkipped {
        bytes: u64,
    },
}

impl Feed {
    #[deprecated = "use `poll`"]
    pub fn read(&mut self, mut visit: impl FnMut(News)) -> Result<()> {
        self.poll(|item| {
            visit(match item {
                FeedItem::Event(event) => {
                    News::Happened(Happening { seq: event.seq, time: event.time, what: event.kind }.into())
                }
                FeedItem::Text(text) => News::Text(text),
                FeedItem::TextDropped => News::TextDropped,
                FeedItem::Output(text) => News::Output(text),
                FeedItem::OutputSkipped { bytes } => News::OutputSkipped { bytes },
            });
        })
    }

    #[deprecated = "renamed to `subscribe`"]
    pub fn bell(&mut self) -> Option<BorrowedFd<'_>> {
        self.subscribe()
    }

    #[deprecated = "renamed to `ensure_supervisor`"]
    pub fn revive(&self) -> Result<()> {
        self.ensure_supervisor()
    }
}

impl Tasks {
    #[deprecated = "it serves only the command line"]
    pub fn blocker(&self, task: &TaskId) -> Result<TaskId> {
        cli::blocker(self, task)
    }

    #[deprecated = "it serves only the command line"]
    pub fn owner_of_spent_budget(&self, task: &TaskId) -> Result<TaskId> {
        Ok(self.spent_budget(task)?.0)
    }

    #[deprecated = "it serves only the command line"]
    pub fn find_call(&self, task: &TaskId, call: &str) -> Result<CallId> {
        cli::find_call(self, task, call)
    }

    #[deprecated = "it serves only the command line"]
    pub fn leaves_changes_behind(&self, task: &TaskId) -> Result<bool> {
        cli::leaves_changes_behind(self, task)
    }

    #[deprecated = "it serves only the command line"]
    pub fn base_branch(&self, spawn: &Spawn, named: Option<&str>) -> Result<String> {
        cli::base_branch(self, spawn, named)
    }
}
