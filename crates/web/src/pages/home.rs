//! The home page: the report, live, or the results of a search.

use askama::Template;
use axum::{
    Extension,
    extract::{Query, State},
    response::Html,
};
use basis_tasks_runtime::{
    BlockKind, Filter, ReportEntry, ReportSection, TaskId, TaskReport, TaskState, Timestamp, WaitingOn,
};
use pulldown_cmark::{Event, Parser, TagEnd};
use serde::Deserialize;
use serde_json::Value;

use super::{
    cost, counted, dollars, label, now,
    overview::{Cache, Overview, PERIOD},
    shortened,
    timeline::{self, Timeline},
};
use crate::{ApiError, App};

const MAX_ROWS: usize = 50;
const MAX_FINISHED: usize = 15;
const MAX_BUDGETS: usize = 8;
const MAX_RESULTS: usize = 100;
const QUOTE_CHARS: usize = 240;

#[derive(Deserialize)]
pub(super) struct Search {
    q: Option<String>,
}

#[derive(Template)]
#[template(path = "home.html")]
struct Page<'a> {
    report: ReportView<'a>,
}

#[derive(Template)]
#[template(path = "home_search.html")]
struct Results {
    query: String,
    rows: Vec<Row>,
    has_more: bool,
}

pub(super) async fn page(
    State(app): State<App>,
    Extension(cache): Extension<Cache>,
    Query(Search { q }): Query<Search>,
) -> Result<Html<String>, ApiError> {
    let Some(query) = q.map(|query| query.trim().to_owned()) else {
        let overview = cache.overview(&app).await?;
        return Ok(Html(Page { report: ReportView::new(&overview) }.to_string()));
    };
    let mut filter = Filter::default();
    (filter.search, filter.limit) = (Some(query.clone()), Some(MAX_RESULTS + 1));
    let found = app.run(move |tasks| tasks.list(&filter)).await?;
    let rows = found.iter().take(MAX_RESULTS).map(|status| Row::of_task(status)).collect();
    Ok(Html(Results { query, rows, has_more: found.len() > MAX_RESULTS }.to_string()))
}

/// What an open page asks for, to stay up to date.
pub(super) async fn fragment(
    State(app): State<App>,
    Extension(cache): Extension<Cache>,
) -> Result<Html<String>, ApiError> {
    Ok(Html(ReportView::new(&*cache.overview(&app).await?).to_string()))
}

#[derive(Template)]
#[template(path = "home_report.html")]
struct ReportView<'a> {
    overview: &'a Overview,
    needs_person: usize,
    sections: Vec<Section>,
    /// Batches, and other tasks that have a budget for cost.
    budgets: Vec<Budget>,
    timeline: Option<Timeline>,
}

struct Section {
    id: &'static str,
    heading: &'static str,
    tone: &'static str,
    count: usize,
    rows: Vec<Row>,
}

struct Budget {
    task: TaskId,
    label: String,
    text: String,
    /// Spent and allowed, in dollars.
    meter: Option<(f64, f64)>,
}

impl<'a> ReportView<'a> {
    fn new(overview: &'a Overview) -> Self {
        let entries = &overview.entries;
        let section = |id, heading, tone, belongs: fn(&ReportEntry) -> bool| {
            let shown =
                entries.iter().filter(|it| !it.folded && (!it.batch || it.needs.is_some()) && belongs(it));
            let limit = if id == "finished" { MAX_FINISHED } else { MAX_ROWS };
            let rows = shown.clone().take(limit).map(|entry| Row::of_entry(entry, entries)).collect();
            Section { id, heading, tone, count: shown.count(), rows }
        };
        let mut sections = vec![
            section("needs-you", "Needs you", "warn", |it| it.section == ReportSection::NeedsPerson),
            section("ready", "Ready to merge", "good", |it| it.section == ReportSection::ReadyToMerge),
            section("failed", "Failed", "bad", |it| it.section == ReportSection::Failed),
            section("working", "Working", "busy", |it| it.state == TaskState::Running),
            section("waiting", "Waiting", "", |it| {
                it.section == ReportSection::Unfinished && it.state != TaskState::Running
            }),
            section("finished", "Finished", "", |it| it.section == ReportSection::Finished),
        ];
        let needs_person = sections[0].count;
        sections.retain(|section| section.count > 0);
        let bars = timeline::select(entries).into_iter();
        let bars: Vec<_> =
            bars.filter_map(|it| Some((&it.task, &**overview.histories.get(&it.id)?))).collect();
        let budgets =
            entries.iter().filter(|it| it.batch || it.parent.is_none() && it.budgets.cost.is_some());
        Self {
            overview,
            needs_person,
            sections,
            budgets: budgets.take(MAX_BUDGETS).map(Budget::of).collect(),
            timeline: Timeline::new(&bars, now(), PERIOD),
        }
    }

    fn headline(&self) -> String {
        match self.needs_person {
            0 => "Nothing needs you".to_owned(),
            1 => "1 task needs you".to_owned(),
            count => format!("{count} tasks need you"),
        }
    }

    fn cost(&self) -> String {
        let Overview { spent, is_partial, .. } = self.overview;
        match spent.cost {
            Some(cost) if *is_partial => format!("at least {}", dollars(cost)),
            _ => cost(spent).unwrap_or_else(|| dollars(0.0)),
        }
    }

    /// What the cost leaves out, and what else happened.
    fn notes(&self) -> Vec<String> {
        let Overview { entries, spent, unmetered_tasks, .. } = self.overview;
        let sum = |count: fn(&ReportEntry) -> usize| entries.iter().map(count).sum::<usize>();
        let notes = [
            ("Replies without a price", spent.unpriced_steps as usize),
            ("Outside agents, which may not tell their cost", *unmetered_tasks),
            ("Crashes survived", sum(|entry| entry.crashes_survived)),
            ("Asks that expired", sum(|entry| entry.asks_expired as usize)),
        ];
        let notes =
            notes.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}"));
        let tokens = match spent.tokens() {
            count @ ..10_000 => format!("{count} tokens"),
            count @ ..1_000_000 => format!("{} thousand tokens", count / 1000),
            count => format!("{:.1} million tokens", count as f64 / 1e6),
        };
        [tokens].into_iter().chain(notes).collect()
    }
}

impl Budget {
    fn of(entry: &ReportEntry) -> Self {
        let spent = cost(&entry.spent).unwrap_or_else(|| dollars(0.0));
        let limit = entry.budgets.cost;
        Self {
            task: entry.id.clone(),
            label: format!("{}{}", if entry.batch { "Batch " } else { "" }, label(entry)),
            text: limit.map_or(spent.clone(), |limit| format!("{spent} of {}", dollars(limit))),
            meter: limit.map(|limit| (entry.spent.cost.unwrap_or(0.0), limit)),
        }
    }
}

/// One task of a list.
struct Row {
    task: TaskId,
    label: String,
    /// If the label is a name.
    title: Option<String>,
    state: TaskState,
    /// A tone, and what its check found.
    check: Option<(&'static str, &'static str)>,
    facts: Vec<String>,
    /// Words that lead up to a time.
    time: Option<(&'static str, Timestamp)>,
    /// The words of a model, a command or a person.
    quote: Option<String>,
    is_code: bool,
}

impl Row {
    fn of_task(task: &TaskReport) -> Self {
        let call = task.pending.as_ref().filter(|_| task.blocked_on == Some(BlockKind::Approval));
        let quote = match call {
            Some(call) => {
                let main =
                    ["command", "path"].iter().find_map(|key| call.args.get(key).and_then(Value::as_str));
                Some(main.map_or_else(|| call.args.to_string(), str::to_owned))
            }
            None if task.state == TaskState::Done => task.answer.as_deref().map(without_markup),
            // Its phase names the steps.
            None if task.workflow.is_some() => task.reason.clone(),
            None => task.reason.clone().or_else(|| task.progress.as_ref()?.current_action.clone()),
        };
        let progress = task.progress.as_ref().filter(|_| !task.state.is_finished());
        let progress = progress.map(|it| format!("{} of {} steps done", it.done_steps, it.total_steps));
        let time = match (task.retry_at, task.wake_at) {
            (Some(time), _) => Some(("tries again", time)),
            (_, Some(time)) if task.state == TaskState::Blocked => Some(("expires", time)),
            (_, Some(time)) => Some(("until", time)),
            _ if task.state.is_finished() => Some(("ended", task.updated)),
            _ => (!task.state.is_working()).then_some(("since", task.updated)),
        };
        Self {
            task: task.id.clone(),
            label: label(task).to_owned(),
            title: Some(task.title.clone()).filter(|title| !title.is_empty() && title != label(task)),
            state: task.state,
            facts: [activity(task), progress].into_iter().flatten().collect(),
            check: None,
            time,
            quote: quote.map(|text| shortened(text.trim(), QUOTE_CHARS)).filter(|text| !text.is_empty()),
            is_code: call.is_some(),
        }
    }

    fn of_entry(entry: &ReportEntry, all: &[ReportEntry]) -> Self {
        let mut row = Self::of_task(entry);
        if entry.waiting_on == Some(WaitingOn::Task) {
            let awaited = all.iter().filter(|it| entry.after.contains(&it.id) && it.state != TaskState::Done);
            let names: Vec<_> = awaited.map(|it| label(it)).collect();
            if !names.is_empty() {
                row.facts = vec![format!("after {}", names.join(", "))];
            }
        }
        let merged = entry.merged.then(|| "merged".to_owned());
        let facts = [merged, changes(entry), cost(&entry.total)];
        row.check = check(entry);
        row.facts.extend(facts.into_iter().flatten());
        row
    }
}

/// A row has room for two lines, and no layout. What is left is still escaped.
fn without_markup(markdown: &str) -> String {
    let mut text = String::new();
    for event in Parser::new(&shortened(markdown, 4 * QUOTE_CHARS)) {
        match event {
            Event::Text(part) | Event::Code(part) | Event::Html(part) | Event::InlineHtml(part) => {
                text += &part
            }
            Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link) => {}
            Event::End(_) | Event::SoftBreak | Event::HardBreak => text.push(' '),
            _ => {}
        }
    }
    text
}

/// What the state's name leaves unsaid.
fn activity(task: &TaskReport) -> Option<String> {
    let text = match (task.blocked_on, &task.pending, task.waiting_on) {
        _ if task.blocked_by.is_some() => "held up by a child",
        (Some(BlockKind::Approval), Some(call), _) => return Some(format!("asks to approve {}", call.tool)),
        (Some(BlockKind::Question), ..) => "asks a question",
        (.., Some(WaitingOn::Command)) => "for a background command",
        (.., Some(WaitingOn::Task)) => "for another task",
        _ => task.phase.as_deref().filter(|_| task.state == TaskState::Running)?,
    };
    Some(text.to_owned())
}

fn check(entry: &ReportEntry) -> Option<(&'static str, &'static str)> {
    match (entry.checked, entry.checks_passed) {
        _ if entry.state != TaskState::Done || entry.files_error.is_some() => None,
        (Some(true), _) => Some(("good", "check passed")),
        (Some(false), Some(true)) => Some(("warn", "changed since its check")),
        (Some(false), _) => Some(("bad", "check not passed")),
        (None, _) => (entry.section == ReportSection::ReadyToMerge).then_some(("warn", "unchecked")),
    }
}

fn changes(entry: &ReportEntry) -> Option<String> {
    if entry.files_error.is_some() {
        return Some("changes unknown".to_owned());
    }
    let files = entry.files_changed.filter(|files| *files > 0)?;
    Some(format!("{} +{} −{}", counted(files, "file"), entry.insertions?, entry.deletions?))
}
