//! Looking at tasks. Nothing here writes or starts anything.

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

use super::{Tasks, step_names};
use crate::{
    Error, ErrorKind, Result,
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
        let search = filter.search.as_deref().map(str::to_lowercase);
        let (mut found, mut numbered) = (Vec::new(), BTreeSet::new());
        let since = filter.since.map(start_of_last);
        for id in self.store.ids()? {
            let (status, state) = match self.look(&id, supervisor_pid) {
                Ok((status, state)) => (status, Some(state)),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => (self.damaged(id, &error, supervisor_pid), None),
            };
            numbered.extend(step_names::plain_name(&status));
            if (filter.states.is_empty() || filter.states.contains(&status.state))
                && since.is_none_or(|since| status.updated >= since)
                && filter
                    .folder
                    .as_deref()
                    .is_none_or(|folder| state.as_ref().is_some_and(|it| belongs_to(it, folder)))
                && search.as_deref().is_none_or(|text| mentions(&status, state.as_ref(), text))
            {
                found.push(status);
            }
        }
        found.iter_mut().for_each(|status| step_names::number_if_among(status, &numbered));
        found.sort_by_key(|status| Reverse(status.created));
        found.truncate(filter.limit.unwrap_or(usize::MAX));
        Ok(found)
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
        let is_traced = report.blocked_on == Some(BlockKind::Error);
        Ok(Status {
            places: Places::new(self.store.paths(&report.id), pid, supervisor_pid, is_traced),
            report,
        })
    }

    pub(super) fn damaged(&self, id: TaskId, error: &Error, supervisor_pid: Option<u32>) -> Status {
        let paths = self.store.paths(&id);
        let time = paths.folder.metadata().and_then(|folder| folder.modified()).map(Timestamp::from);
        let report = TaskReport::damaged(id, error.to_string(), time.unwrap_or_default());
        Status { report, places: Places::new(paths, None, supervisor_pid, false) }
    }
}

impl Places {
    fn new(paths: Paths, pid: Option<u32>, supervisor_pid: Option<u32>, is_traced: bool) -> Self {
        let trace = Some(layout::trace_file(&paths)).filter(|file| is_traced && file.exists());
        let background = background_processes(&paths.calls);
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
    let places = Places::new(paths.clone(), Some(std::process::id()), presence(data_dir).pid(), true);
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

fn belongs_to(state: &State, folder: &Path) -> bool {
    let workdir = &state.settings.workdir;
    let worktree = state.lifecycle.history.worktree.as_ref();
    let origin = worktree.and_then(|it| Some(it.checkout.join(workdir.strip_prefix(&it.root).ok()?)));
    let Ok(folder) = folder.canonicalize() else { return false };
    origin.iter().chain([workdir]).any(|path| path.canonicalize().is_ok_and(|path| path == folder))
}

fn mentions(status: &Status, state: Option<&State>, text: &str) -> bool {
    let said =
        state.iter().flat_map(|state| &state.conversation.entries).filter_map(|entry| match &**entry {
            Entry::User(text) => Some(text.as_str()),
            _ => None,
        });
    let queued = state.iter().flat_map(|state| state.lifecycle.queue.iter()).map(|message| &*message.text);
    let own =
        [Some(status.id.as_str()), status.name.as_deref(), Some(&status.title), status.answer.as_deref()];
    own.into_iter().flatten().chain(said).chain(queued).any(|part| part.to_lowercase().contains(text))
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}
