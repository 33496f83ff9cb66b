//! What a merge would bring: the diff by file, and the last run of each check.

use std::collections::BTreeMap;

use askama::Template;
use axum::{extract::State, response::Html};
use basis_tasks_core::Digest;
use basis_tasks_runtime::{
    ErrorKind, EventKind, FeedItem, Result, TaskId, TaskReport, TaskState, Tasks, Work, cli,
};

use super::{
    Problem,
    call::CallCard,
    conversation::card,
    diff::{FileDiff, files_of},
    panels::{Heading, Tab},
};
use crate::{
    ApiError, App,
    api::input::Task,
    pages::{counted, label},
};

const MAX_FILES: usize = 500;
const MAX_FILE_ROWS: usize = 2000;
const MAX_ROWS: usize = 20_000;
/// A longer diff, as of a lock file, is folded.
const UNFOLDED_ROWS: usize = 400;

#[derive(Template)]
#[template(path = "task/changes.html")]
struct Changes<'a> {
    task: &'a TaskReport,
    program: &'a str,
    work: Option<Work>,
    files: Vec<FileDiff>,
    /// Of the patch, so that a merge brings only what was shown.
    digest: Option<Digest>,
    /// Why there is no diff, or what it lacks.
    remark: Option<String>,
    checks: Vec<CallCard>,
}

pub(super) async fn page(
    State(app): State<App>,
    task: Result<Task, ApiError>,
) -> Result<Html<String>, Problem> {
    let (Task(id), program) = (task?, app.program.clone());
    let page = app.run_long(move |tasks| {
        let task = &tasks.status(&id)?.report;
        let checks = if task.checks_passed.is_some() { last_checks(tasks, &id)? } else { Vec::new() };
        let mut page = Changes {
            task,
            program: &program,
            work: None,
            files: Vec::new(),
            digest: None,
            remark: None,
            checks,
        };
        if task.branch.is_some() {
            match page.read_files(tasks) {
                Err(error) if error.kind() == ErrorKind::Refused => page.remark = Some(error.to_string()),
                other => other?,
            }
        }
        Ok(page.to_string())
    });
    Ok(Html(page.await?))
}

impl Changes<'_> {
    fn read_files(&mut self, tasks: &Tasks) -> Result<()> {
        self.work = tasks.work(&self.task.id)?;
        // A merge would bring nothing more, so the task's own changes are shown.
        let to = self.task.checkpoint.filter(|_| self.is_merged());
        let patch = tasks.diff(&self.task.id, None, to)?.patch;
        self.digest = Some(Digest::of(&patch));
        self.files = files_of(&String::from_utf8_lossy(&patch), MAX_FILE_ROWS, MAX_ROWS);
        self.remark = tasks.files_left_out(&self.task.id)?.map(|text| cli::exactly(&text).into_owned());
        Ok(())
    }

    fn heading(&self) -> Heading<'_> {
        Heading { task: self.task, tab: Tab::Changes }
    }

    fn is_merged(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.is_merged)
    }

    fn checked(&self) -> Option<bool> {
        self.work.as_ref()?.checked(self.task)
    }

    fn lines(&self) -> (usize, usize) {
        self.files
            .iter()
            .fold((0, 0), |(added, removed), it| (added + it.rows.added, removed + it.rows.removed))
    }
}

fn last_checks(tasks: &Tasks, task: &TaskId) -> Result<Vec<CallCard>> {
    let mut last = BTreeMap::new();
    tasks.feed(task)?.poll(|item| {
        if let FeedItem::Event(event) = item
            && let EventKind::Check { command, .. } = &event.kind
        {
            last.insert(command.clone(), event);
        }
    })?;
    Ok(last.values().filter_map(|event| card(&event.kind)).collect())
}
