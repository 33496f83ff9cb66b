//! What happened while nobody watched, sorted by what it asks of a person.

use std::collections::{BTreeMap, btree_map::Entry};

use basis_tasks_core::{Span, Spent, TaskId, TaskReport, TaskState, Timestamp};
use serde::Serialize;

use super::{
    Advice, Tasks,
    index::Index,
    shell_word,
    status::start_of_last,
    summary::{Details, Reading, Summary},
};
use crate::{FileChange, Result, supervisor::presence};

const DEFAULT_PERIOD: Span = Span::from_secs(24 * 3600);
const SUMMARY_LINES: usize = 5;

/// Which tasks to report on. One that needs a person, or still works, is reported however old it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReportQuery {
    /// These and their descendants; all tasks if empty.
    pub tasks: Vec<TaskId>,
    /// Leave out finished tasks that nothing has happened to for this long. Default: a day, unless tasks are named.
    pub since: Option<Span>,
    /// How each suggested command begins, quoted for a shell.
    pub program: String,
}

impl Default for ReportQuery {
    fn default() -> Self {
        Self { tasks: Vec::new(), since: None, program: "basis-tasks".to_owned() }
    }
}

/// What `report --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The start of the period, if there is one.
    pub since: Option<Timestamp>,
    /// By section, and then oldest first. Children are among them.
    pub tasks: Vec<ReportEntry>,
    /// Lands all that is ready, in order.
    pub merge: Option<Advice>,
    /// If work waits and no supervisor runs.
    pub start_supervisor: Option<Advice>,
    pub totals: ReportTotals,
}

/// The parts of a report, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReportSection {
    NeedsPerson,
    ReadyToMerge,
    Failed,
    /// It works or waits, or only a child of it needs a person.
    Unfinished,
    /// Done with nothing left to merge, or cancelled.
    Finished,
}

/// One task of a report. It dereferences to its [`TaskReport`], whose answer is cut to its first lines.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReportEntry {
    #[serde(flatten)]
    pub task: TaskReport,
    pub section: ReportSection,
    /// Its parent's entry speaks for it.
    pub folded: bool,
    /// Why it needs a person, and the lines to type.
    pub needs: Option<String>,
    pub advice: Vec<Advice>,
    /// Whether its present files passed its checks. `None` if it has no check.
    pub checked: Option<bool>,
    /// In US dollars, with its reported children. `None` if no reply had a price.
    pub cost: Option<f64>,
    /// The same, in full.
    pub total: Spent,
    /// These three are `None` without a worktree.
    pub files_changed: Option<usize>,
    pub insertions: Option<u64>,
    pub deletions: Option<u64>,
    pub merged: bool,
    /// Why its worktree could not be read.
    pub files_error: Option<String>,
    pub crashes_survived: usize,
}

impl std::ops::Deref for ReportEntry {
    type Target = TaskReport;

    fn deref(&self) -> &TaskReport {
        &self.task
    }
}

/// Over the whole life of the reported tasks, each counted once.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ReportTotals {
    #[serde(flatten)]
    pub spent: Spent,
    /// Tasks of outside agents, which have told no cost.
    pub unmetered_tasks: usize,
    pub asks_expired: u32,
    pub crashes_survived: usize,
}

/// What a report needs of one task.
struct Found {
    task: TaskReport,
    details: Details,
}

impl From<Summary> for Found {
    fn from(Summary { status, details, .. }: Summary) -> Self {
        let mut task = status.report;
        task.answer = task.answer.as_deref().map(first_lines);
        Self { task, details }
    }
}

impl Tasks {
    /// It starts nothing, and runs git only for the tasks that it reports.
    pub fn report(&self, query: &ReportQuery) -> Result<Report> {
        let period = query.since.or(query.tasks.is_empty().then_some(DEFAULT_PERIOD));
        let since = period.map(start_of_last);
        let (found, spending) = self.select(&query.tasks, since)?;

        let mut totals = ReportTotals::default();
        let mut tasks = Vec::new();
        for (id, Found { task, details }) in &found {
            let parent = task.parent.as_ref().and_then(|parent| found.get(parent)).map(|it| &it.task);
            let is_childs_block = task.blocked_by.as_ref().is_some_and(|child| found.contains_key(child));
            let entry = self.entry(task, parent, is_childs_block, spending[id], &query.program);
            if parent.is_none() {
                totals.spent = totals.spent + entry.total;
            }
            totals.unmetered_tasks += usize::from(details.is_unmetered);
            totals.asks_expired += entry.asks_expired;
            totals.crashes_survived += entry.crashes_survived;
            tasks.push(entry);
        }
        tasks.sort_by_key(|entry| (entry.section, entry.created));

        let ready = tasks.iter().filter(|entry| entry.section == ReportSection::ReadyToMerge);
        let names: Vec<_> = ready.map(|entry| self.word_for(entry)).collect();
        let merge = (!names.is_empty()).then(|| Advice {
            purpose: "merge".to_owned(),
            command: format!("{} merge {}", query.program, names.join(" ")),
        });
        let has_supervisor = self.store.remote_scheduler().is_some() || presence(&self.data_dir).is_running();
        // `resume` would lift the time of a resume for later, and on a parent it would reach paused children.
        let stranded = tasks.iter().filter(|entry| !has_supervisor && entry.state.is_working());
        let has_side_effect = |entry: &&ReportEntry| entry.wake_at.is_some() || !entry.children.is_empty();
        let start_supervisor = stranded.min_by_key(has_side_effect).map(|entry| Advice {
            purpose: "start one".to_owned(),
            command: match has_side_effect(&entry) {
                true => format!("{} supervise", query.program),
                false => format!("{} resume {}", query.program, entry.id),
            },
        });
        Ok(Report { since, tasks, merge, start_supervisor, totals })
    }

    /// The tasks to report, and what each has spent with its reported or removed descendants.
    fn select(
        &self,
        named: &[TaskId],
        since: Option<Timestamp>,
    ) -> Result<(BTreeMap<TaskId, Found>, BTreeMap<TaskId, Spent>)> {
        let is_recent = |updated| since.is_none_or(|since| updated >= since);
        let mut read = if named.is_empty() { self.read_current(is_recent)? } else { BTreeMap::new() };
        let mut to_read: Vec<_> = named.iter().chain(read.keys()).cloned().collect();
        // For each task that exists, its parent.
        let mut seen = BTreeMap::new();
        let mut found = BTreeMap::new();
        while let Some(id) = to_read.pop() {
            let Entry::Vacant(unseen) = seen.entry(id.clone()) else { continue };
            let Some(it) = read.remove(&id).or_else(|| self.read_for_report(&id)) else { continue };
            unseen.insert(it.task.parent.clone());
            to_read.extend(
                it.task.children.iter().chain(it.task.parent.as_ref().filter(|_| named.is_empty())).cloned(),
            );
            if is_recent(it.task.updated) || !it.task.state.is_finished() || named.contains(&id) {
                found.insert(id, it);
            }
        }
        // A reported task brings its ancestors. The depth of a family bounds this.
        let ancestors = |id: &TaskId| {
            let parent =
                |id: &&TaskId| seen.get(*id)?.as_ref().and_then(|it| Some(seen.get_key_value(it)?.0));
            let own = seen.get_key_value(id).map(|(id, _)| id);
            std::iter::successors(own, parent).take(basis_tasks_core::children::MAX_DEPTH + 1)
        };
        for id in found.keys().flat_map(ancestors).collect::<Vec<_>>() {
            if !found.contains_key(id) {
                found.extend(self.read_for_report(id).map(|it| (id.clone(), it)));
            }
        }
        let mut spending: BTreeMap<TaskId, Spent> = BTreeMap::new();
        for (id, it) in &found {
            // A damaged child no longer tells who its parent is, or what it spent.
            let is_gone = |child: &TaskId| seen.get(child).is_none_or(Option::is_none);
            let gone = it.details.children.iter().filter(|(child, _)| is_gone(child));
            let own = gone.fold(it.details.own_spent, |sum, (_, spent)| sum + *spent);
            for member in ancestors(id) {
                let total = spending.entry(member.clone()).or_default();
                *total = *total + own;
            }
        }
        Ok((found, spending))
    }

    /// All tasks but those that the index shows to have finished before the period.
    fn read_current(&self, is_recent: impl Fn(Timestamp) -> bool) -> Result<BTreeMap<TaskId, Found>> {
        let mut index = Index::open(self, Reading::default())?;
        index.check();
        let read = (0..index.rows.len()).filter_map(|at| {
            let row = &index.rows[at];
            let summary = (row.finished().is_none() || is_recent(row.updated)).then(|| index.read(at))??;
            Some((summary.status.id.clone(), summary.into()))
        });
        Ok(read.collect())
    }

    /// `None` if the task has been removed.
    fn read_for_report(&self, id: &TaskId) -> Option<Found> {
        self.summary(id, Reading::default(), None).map(Found::from)
    }

    fn entry(
        &self,
        task: &TaskReport,
        parent: Option<&TaskReport>,
        is_childs_block: bool,
        total: Spent,
        program: &str,
    ) -> ReportEntry {
        let work = if task.branch.is_some() { self.work(&task.id) } else { Ok(None) };
        let files_error = work.as_ref().err().map(ToString::to_string);
        let work = work.ok().flatten();
        let merged = work.as_ref().is_some_and(|work| work.is_merged);
        let has_unmerged = work.as_ref().is_some_and(|work| !work.files.is_empty() && !merged);
        let lines =
            |count: fn(&FileChange) -> Option<u64>| Some(work.as_ref()?.files.iter().filter_map(count).sum());
        let section = match task.state {
            TaskState::Blocked if is_childs_block => ReportSection::Unfinished,
            TaskState::Blocked | TaskState::Paused | TaskState::Damaged => ReportSection::NeedsPerson,
            TaskState::Done if has_unmerged => ReportSection::ReadyToMerge,
            TaskState::Failed => ReportSection::Failed,
            TaskState::Done | TaskState::Cancelled => ReportSection::Finished,
            _ => ReportSection::Unfinished,
        };
        let advice = if is_childs_block { Vec::new() } else { self.advice(task, program) };
        let needs = (section == ReportSection::NeedsPerson).then(|| {
            let cause = task.reason.as_deref().unwrap_or(task.state.name()).trim_end().to_owned();
            advice.iter().fold(cause, |text, line| format!("{text}\n{line}"))
        });
        ReportEntry {
            task: task.clone(),
            section,
            folded: parent.is_some_and(|parent| folds(task, section, parent)),
            needs,
            advice,
            checked: match &work {
                Some(work) => work.checked(task),
                None => task.checks_passed.map(|passed| passed && files_error.is_none()),
            },
            cost: total.cost,
            total,
            files_changed: work.as_ref().map(|work| work.files.len()),
            insertions: lines(|file| file.insertions),
            deletions: lines(|file| file.deletions),
            merged,
            files_error,
            crashes_survived: task.recoveries.iter().filter(|it| it.after_crash).count(),
        }
    }

    /// Its name, if that finds it, and otherwise its id.
    fn word_for(&self, task: &TaskReport) -> String {
        let name = task.name.as_deref().filter(|name| self.find(name).is_ok_and(|id| id == task.id));
        shell_word(name.unwrap_or(task.id.as_str())).into_owned()
    }
}

/// A child stands alone when a person has something to do about it that its parent does not show.
fn folds(child: &TaskReport, section: ReportSection, parent: &TaskReport) -> bool {
    match section {
        ReportSection::NeedsPerson => child.state == TaskState::Paused && parent.state == TaskState::Paused,
        ReportSection::ReadyToMerge => false,
        // A batch has no answer that could sum up those of its tasks.
        _ if parent.batch => false,
        ReportSection::Failed => parent.state == TaskState::Done,
        ReportSection::Unfinished | ReportSection::Finished => true,
    }
}

/// A Markdown heading, such as `## Summary`, says nothing by itself.
fn first_lines(answer: &str) -> String {
    let is_heading = |line: &&str| line.starts_with('#') && line.trim_start_matches('#').starts_with(' ');
    let lines = answer.lines().filter(|line| !line.trim().is_empty());
    let headings = lines.clone().take_while(is_heading).count().min(lines.clone().count().saturating_sub(1));
    lines.skip(headings).take(SUMMARY_LINES).collect::<Vec<_>>().join("\n")
}
