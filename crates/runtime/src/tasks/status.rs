//! Looking at tasks. Nothing here starts anything, or writes more than a cache.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use basis_tasks_core::{
    BlockKind, Entry, Span, State, TaskId, TaskReport, TaskState, Timestamp, Trace,
    recovery::{self, Recovery},
};
use basis_tasks_store::Paths;
use basis_tasks_tools::{BackgroundProcess, background_processes};
use serde::Serialize;

use super::{
    Tasks,
    index::{Index, Row},
    step_names,
    summary::Reading,
};
use crate::{
    Error, Result,
    engine::{Clock, SystemClock},
    layout, process,
    supervisor::presence,
};

/// A task at one instant. It dereferences to its [`TaskReport`], and is what `status --json` prints.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    #[serde(flatten)]
    pub report: TaskReport,
    #[serde(flatten)]
    pub places: Places,
}

/// A task's processes and files.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Places {
    /// The live agent's.
    pub pid: Option<u32>,
    pub supervisor_pid: Option<u32>,
    #[serde(serialize_with = "lossy")]
    pub log: PathBuf,
    #[serde(serialize_with = "lossy")]
    pub inbox: PathBuf,
    #[serde(serialize_with = "lossy")]
    pub outbox: PathBuf,
    /// The last effects and events, after a panic or at a turn's cap.
    pub trace: Option<String>,
    /// The live processes that its commands have in the background, at most 50.
    pub background: Vec<BackgroundProcess>,
}

impl std::ops::Deref for Status {
    type Target = TaskReport;

    fn deref(&self) -> &TaskReport {
        &self.report
    }
}

/// Which tasks to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Text, in any letter case, of the id, name, messages or last answer.
    pub search: Option<String>,
    /// Any state, if empty.
    pub states: Vec<TaskState>,
    /// Only tasks that work in this folder, or in a worktree's copy of it.
    pub folder: Option<PathBuf>,
    /// Only tasks that something has happened to within this long.
    pub since: Option<Span>,
    pub limit: Option<usize>,
    /// Cut each answer to its first 1,000 bytes, which spares reading a long one.
    pub short_answers: bool,
}

impl Tasks {
    pub fn status(&self, task: &TaskId) -> Result<Status> {
        let (mut status, state) = self.look(task, presence(&self.data_dir).pid())?;
        self.number_if_superseded(&mut status, &state);
        Ok(status)
    }

    /// Newest first. A task that cannot be read is listed as damaged.
    pub fn list(&self, filter: &Filter) -> Result<Vec<Status>> {
        let supervisor_pid = presence(&self.data_dir).pid();
        let reading = Reading { supervisor_pid, whole_answers: !filter.short_answers, ..Reading::default() };
        let search = filter.search.as_deref().map(str::to_lowercase);
        let (since, limit) = (filter.since.map(start_of_last), filter.limit.unwrap_or(usize::MAX));
        let passes = |state, updated| {
            (filter.states.is_empty() || filter.states.contains(&state))
                && since.is_none_or(|since| updated >= since)
        };
        let may_pass =
            |row: &Row| row.involves_others || row.finished().is_none_or(|it| passes(it, row.updated));

        let mut index = Index::open(self, reading)?;
        // Only the newest few are cheaper to look at one by one.
        if since.is_some() || !filter.states.is_empty() || filter.limit.is_none() {
            index.check();
        }
        let (mut found, mut numbered) = (Vec::new(), BTreeSet::new());
        for at in 0..index.rows.len() {
            if index.is_in_use && found.len() >= limit {
                break;
            }
            let Some(summary) = may_pass(&index.rows[at]).then(|| index.read(at)).flatten() else { continue };
            let (status, copy_of) = (summary.status, summary.details.copy_of);
            numbered.extend(step_names::plain_name(&status));
            if passes(status.state, status.updated)
                && filter
                    .folder
                    .as_deref()
                    .is_none_or(|folder| is_among(folder, copy_of.iter().chain([&status.workdir])))
                && search.as_deref().is_none_or(|text| self.mentions(&status, text))
            {
                found.push(status);
            }
        }
        found.iter_mut().for_each(|status| step_names::number_if_among(status, &numbered));
        // A status is large, and this moves each only once.
        found.sort_by_cached_key(|status| Reverse(status.created));
        found.truncate(limit);
        Ok(found)
    }

    /// `text` is in lower case.
    fn mentions(&self, status: &Status, text: &str) -> bool {
        let has_text = |part: &str| part.to_lowercase().contains(text);
        let in_log = |(State { conversation, lifecycle, .. }, _)| {
            let said = conversation.entries.iter().filter_map(|entry| match &**entry {
                Entry::User(text) => Some(text.as_str()),
                _ => None,
            });
            let queued = lifecycle.queue.iter().map(|message| &*message.text);
            said.chain(queued).chain(conversation.answer.as_deref()).any(has_text)
        };
        [status.id.as_str(), &status.title].into_iter().chain(status.name.as_deref()).any(has_text)
            || self.store.load(&status.id).is_ok_and(in_log)
    }

    /// What an agent would do if it took the task up now.
    pub fn recovery(&self, task: &TaskId) -> Result<Recovery> {
        self.recovery_of(&self.store.load(task)?.0)
    }

    pub(crate) fn recovery_of(&self, state: &State) -> Result<Recovery> {
        let calls = self.store.paths(&state.task.id).calls;
        let trace: Option<Trace> = (state.lifecycle.command.as_ref())
            .map(|command| basis_tasks_tools::trace(&calls, command.folder))
            .transpose()
            .map_err(|cause| Error::system("look at the command's folder", cause))?;
        Ok(recovery::plan(state, trace, &process::this_boot()))
    }

    /// What has changed since the task's settings were recorded, in sentences. The task keeps its settings.
    pub fn drift(&self, task: &TaskId) -> Result<Vec<String>> {
        let (state, _) = self.store.load(task)?;
        if state.is_batch() {
            return Ok(Vec::new());
        }
        // A worktree's HEAD moves with the task's own commits, so it is the user's that counts.
        let checkout = state.lifecycle.history.worktree.as_ref().map(|worktree| &worktree.checkout);
        Ok(crate::options::drift(&state.task.sources, checkout.unwrap_or(&state.settings.workdir)))
    }

    /// Mail is looked for first: what moves into the log meanwhile is then seen there.
    pub(super) fn look(&self, id: &TaskId, supervisor_pid: Option<u32>) -> Result<(Status, State)> {
        let has_mail = self.store.has_mail(id)?;
        let (mut state, position) = self.store.load(id)?;
        let is_open = |state: &State| state.lifecycle.run.as_ref().is_some_and(|run| run.is_open);
        let mut pid = self.agent_pid(&state)?;
        // An agent that has left in good order since the load is no crash.
        if pid.is_none() && is_open(&state) {
            let stop = &mut |_| std::ops::ControlFlow::Break(());
            if !self.store.read(id, position, stop).is_ok_and(|end| end == position) {
                state = self.store.load(id)?.0;
                pid = self.agent_pid(&state)?;
            }
        }
        Ok((self.status_of(&state, has_mail, pid, supervisor_pid)?, state))
    }

    pub(crate) fn agent_pid(&self, state: &State) -> Result<Option<u32>> {
        match &state.lifecycle.run {
            Some(run)
                if run.is_open
                    && self.store.is_locked(&state.task.id)?
                    && (self.store.remote_scheduler().is_some() || process::is_alive(&run.process)) =>
            {
                Ok(Some(run.process.pid))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn status_of(
        &self,
        state: &State,
        has_mail: bool,
        pid: Option<u32>,
        supervisor_pid: Option<u32>,
    ) -> Result<Status> {
        let mut report = TaskReport::of(state, pid.is_some(), SystemClock.now());
        report.spent = crate::children::with_true_spending(&self.store, state);
        if has_mail && matches!(report.state, TaskState::Done | TaskState::Failed) {
            (report.state, report.reason) = (TaskState::Queued, None);
        }
        if matches!(report.state, TaskState::Done | TaskState::Failed) && self.has_unreported_work(state) {
            (report.state, report.reason) = (TaskState::Running, None);
        }
        if let Some(cause) = self.store.storage_block(&state.task.id)?.filter(|_| !state.lifecycle.cancelled)
        {
            (report.state, report.blocked_on) = (TaskState::Blocked, Some(BlockKind::Storage));
            report.reason = Some(format!("the log cannot be written: {cause}"));
        }
        let paths = self.store.paths(&report.id);
        let background = background_processes(&paths.calls);
        Ok(Status { places: Places::new(paths, pid, supervisor_pid, is_traced(&report), background), report })
    }

    pub(super) fn damaged(&self, id: TaskId, error: &Error, supervisor_pid: Option<u32>) -> Status {
        let paths = self.store.paths(&id);
        let time = paths.folder.metadata().and_then(|folder| folder.modified()).map(Timestamp::from);
        let report = TaskReport::damaged(id, error.to_string(), time.unwrap_or_default());
        let background = background_processes(&paths.calls);
        Status { report, places: Places::new(paths, None, supervisor_pid, false, background) }
    }
}

fn is_traced(report: &TaskReport) -> bool {
    report.blocked_on == Some(BlockKind::Error)
}

impl Places {
    /// For a task that has no process.
    pub(super) fn at_rest(report: &TaskReport, paths: Paths, supervisor_pid: Option<u32>) -> Self {
        Self::new(paths, None, supervisor_pid, is_traced(report), Vec::new())
    }

    fn new(
        paths: Paths,
        pid: Option<u32>,
        supervisor_pid: Option<u32>,
        is_traced: bool,
        background: Vec<BackgroundProcess>,
    ) -> Self {
        let trace = is_traced.then(|| layout::trace_file(&paths)).filter(|file| file.exists());
        let Paths { log, inbox, outbox, .. } = paths;
        Self {
            pid,
            supervisor_pid,
            log,
            inbox,
            outbox,
            background,
            trace: trace.map(|file| file.display().to_string()),
        }
    }
}

/// The JSON of a [`Status`], from that of its report, as the task's own agent sees it, with the `url` of its page.
pub(crate) fn with_places(report: &str, paths: &Paths, data_dir: &Path, url: Option<String>) -> String {
    let (pid, background) = (Some(std::process::id()), background_processes(&paths.calls));
    let places = Places::new(paths.clone(), pid, presence(data_dir).pid(), true, background);
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(report).unwrap_or_default();
    if let Ok(serde_json::Value::Object(more)) = serde_json::to_value(places) {
        fields.extend(more);
    }
    fields.extend(url.map(|url| ("url".to_owned(), url.into())));
    format!("{}\n", serde_json::Value::Object(fields))
}

pub(super) fn start_of_last(period: Span) -> Timestamp {
    Timestamp::from_unix_millis(SystemClock.now().unix_millis().saturating_sub_unsigned(period.millis()))
}

fn is_among<'a>(folder: &Path, mut paths: impl Iterator<Item = &'a PathBuf>) -> bool {
    let Ok(folder) = folder.canonicalize() else { return false };
    paths.any(|path| path.canonicalize().is_ok_and(|path| path == folder))
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}
