//! What the home page shows, kept between requests so that only what has changed is read again.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use basis_tasks_runtime::{
    Advice, Board, Report, ReportEntry, ReportQuery, Result, Span, Spent, TaskId, TaskReport, TaskState,
    Tasks, Timestamp,
};
use tokio::sync::{Mutex, watch};

use super::{
    now,
    timeline::{self, History},
};
use crate::{ApiError, App};

pub(super) const PERIOD: Span = Span::from_secs(24 * 3600);
/// Tasks without a parent that are reported on, the most urgent first. Each may cost some runs of git.
const MAX_ROOTS: usize = 200;
const MAX_FINISHED: usize = 1000;
/// A request that has waited this long for a refresh gets the overview before it, unless that is too old.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_AGE: Span = Span::from_secs(10);
/// After a slow refresh, the next waits this many times as long, so open pages take a fifth of a core at most.
const REST_FACTOR: u32 = 4;
/// A worktree can be edited, and its branch merged, with no record in a log.
const REPORT_LIFETIME: Duration = Duration::from_secs(30);

/// The report of the last day, with the histories for its timeline.
#[derive(Default)]
pub(super) struct Overview {
    /// By section, and then latest first.
    pub entries: Vec<ReportEntry>,
    pub histories: BTreeMap<TaskId, Arc<History>>,
    pub start_supervisor: Option<Advice>,
    pub spent: Spent,
    pub unmetered_tasks: usize,
    /// Whether some tasks of the period are not among the entries, and so not in the spending.
    pub is_partial: bool,
    /// Of any age.
    pub has_tasks: bool,
    read_at: Timestamp,
}

/// Nothing is read while no page asks.
#[derive(Clone, Default)]
pub(super) struct Cache {
    reader: Arc<Mutex<Reader>>,
    latest: watch::Sender<Option<Arc<Overview>>>,
}

impl Cache {
    pub async fn overview(&self, app: &App) -> std::result::Result<Arc<Overview>, ApiError> {
        let (Self { reader, latest }, app) = (self.clone(), app.clone());
        let previous = latest.borrow().clone().filter(|it| now().since(it.read_at) <= MAX_AGE);
        let mut reader = match (reader.clone().try_lock_owned(), &previous) {
            (Ok(reader), _) => reader,
            (Err(_), Some(previous)) => return Ok(previous.clone()),
            (Err(_), None) => reader.lock_owned().await,
        };
        // A task of its own, so that it goes on when this request ends.
        let refresh = tokio::spawn(async move {
            let program = app.program.clone();
            let job = move |tasks: &Tasks| {
                let overview = reader.refresh(tasks, &program);
                latest.send_replace(overview.as_ref().ok().cloned());
                overview
            };
            app.run(job).await
        });
        let refreshed =
            async { refresh.await.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())) };
        match previous {
            Some(previous) => tokio::time::timeout(REFRESH_TIMEOUT, refreshed).await.unwrap_or(Ok(previous)),
            None => refreshed.await,
        }
    }
}

#[derive(Default)]
struct Reader {
    board: Option<Board>,
    trees: BTreeMap<TaskId, Tree>,
    overview: Arc<Overview>,
    rests_until: Option<Instant>,
}

/// The report on a task and its descendants, and what it holds for.
struct Tree {
    report: Report,
    members: Vec<Arc<TaskReport>>,
    had_supervisor: bool,
    read_at: Instant,
}

impl Reader {
    fn refresh(&mut self, tasks: &Tasks, program: &str) -> Result<Arc<Overview>> {
        let started = Instant::now();
        if self.rests_until.is_none_or(|time| time <= started) {
            let is_first = self.board.is_none();
            self.overview = self.read(tasks, program)?.into();
            let took = started.elapsed();
            self.rests_until =
                (took > REFRESH_TIMEOUT / 2 && !is_first).then(|| Instant::now() + took * REST_FACTOR);
        }
        Ok(self.overview.clone())
    }

    fn read(&mut self, tasks: &Tasks, program: &str) -> Result<Overview> {
        let board = self.board.get_or_insert_with(|| tasks.board().with_latest_finished(MAX_FINISHED));
        board.refresh()?;
        let had_supervisor = board.has_supervisor();
        let all: BTreeMap<_, _> = board.reports().map(|task| (&task.id, task)).collect();
        let trees = current_trees(&all, now());
        let is_cut_short = board.left_out() > 0 && all.values().all(|task| is_current(task, now()));
        let mut overview = Overview {
            is_partial: is_cut_short || trees.len() > MAX_ROOTS,
            has_tasks: !all.is_empty(),
            ..Overview::default()
        };
        let mut known = std::mem::take(&mut self.trees);
        for (root, members) in trees.into_iter().take(MAX_ROOTS) {
            let still_holds = |tree: &Tree| {
                tree.had_supervisor == had_supervisor
                    && tree.read_at.elapsed() < REPORT_LIFETIME
                    && tree.members.iter().map(Arc::as_ptr).eq(members.iter().map(Arc::as_ptr))
            };
            let tree = match known.remove(&root.id).filter(still_holds) {
                Some(tree) => tree,
                None => {
                    let mut query = ReportQuery::default();
                    (query.tasks, query.since) = (vec![root.id.clone()], Some(PERIOD));
                    query.program = program.to_owned();
                    Tree { report: tasks.report(&query)?, members, had_supervisor, read_at: Instant::now() }
                }
            };
            overview.add(&tree.report);
            self.trees.insert(root.id.clone(), tree);
        }
        overview.entries.sort_by_key(|entry| (entry.section, Reverse(entry.created)));
        for entry in timeline::select(&overview.entries) {
            let kept = self.overview.histories.get(&entry.id).filter(|history| history.holds_for(entry));
            let history = kept.cloned().unwrap_or_else(|| History::read(tasks, entry).into());
            overview.histories.insert(entry.id.clone(), history);
        }
        Ok(Overview { read_at: now(), ..overview })
    }
}

impl Overview {
    fn add(&mut self, report: &Report) {
        self.entries.extend(report.tasks.iter().cloned());
        self.spent = self.spent + report.totals.spent;
        self.unmetered_tasks += report.totals.unmetered_tasks;
        self.start_supervisor = self.start_supervisor.take().or_else(|| report.start_supervisor.clone());
    }
}

type ById<'a> = BTreeMap<&'a TaskId, &'a Arc<TaskReport>>;

/// The tasks that are unfinished or recent, under their topmost ancestors, the most urgent tree first.
fn current_trees<'a>(all: &ById<'a>, now: Timestamp) -> Vec<(&'a TaskReport, Vec<Arc<TaskReport>>)> {
    let mut trees = BTreeMap::new();
    for &task in all.values().filter(|task| is_current(task, now)) {
        let line = std::iter::successors(Some(task), |task| all.get(task.parent.as_ref()?).copied());
        let root = line.take(basis_tasks_core::children::MAX_DEPTH + 1).last().unwrap_or(task);
        trees.entry(&root.id).or_insert((&**root, Vec::new())).1.push(task.clone());
    }
    let urgency = |task: &Arc<TaskReport>| {
        let rank = match task.state {
            TaskState::Blocked | TaskState::Paused | TaskState::Damaged => 0,
            TaskState::Running => 1,
            TaskState::Done if task.branch.is_some() => 2,
            TaskState::Done | TaskState::Cancelled => 4,
            _ => 3,
        };
        (rank, Reverse(task.updated))
    };
    let mut trees: Vec<_> = trees.into_values().collect();
    trees.sort_by_cached_key(|(_, members)| members.iter().map(urgency).min());
    trees
}

fn is_current(task: &TaskReport, now: Timestamp) -> bool {
    !task.state.is_finished() || now.since(task.updated) <= PERIOD
}
