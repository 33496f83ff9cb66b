use basis_tasks_runtime::{
    Advice, BlockKind, Report, ReportEntry, ReportQuery, ReportSection, Span, Spent, TaskState, Timestamp,
    WaitingOn,
};
use unicode_width::UnicodeWidthStr;

use crate::{
    context::Context,
    exit::{Exit, Refused},
    render::{
        Screen, Tone, activity, cost, counted, harmless,
        markdown::{fenced, inline},
        now, one_line, output, pending_call, short_number,
    },
};

const EXAMPLES: &str = "\
A task that needs a person, or is not finished, is shown however old it is.

Examples:
  basis-tasks report
  basis-tasks report tonight --markdown | mail -s \"Last night\" me@example.com
  basis-tasks report --since 7d --json | jq .totals.cost";

const WIDEST_LABEL: usize = 24;
/// For a pipe or a file.
const DEFAULT_COLUMNS: usize = 80;
const QUOTE_MARGIN: &str = "    │ ";
const MAX_FINISHED: usize = 15;
/// The lines for all the answers that are ready, so that ten fit a screen. Each gets one or two.
const ANSWER_LINES: usize = 10;
const REASON_LINES: usize = 3;

/// Tell what happened: what needs you, what is ready to merge, what failed, and the cost
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Only these tasks and their children
    #[arg(value_name = "TASK")]
    tasks: Vec<String>,
    /// Leave out what finished longer ago than this (default: 1d, unless tasks are named)
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    /// Print Markdown, for mail or chat
    #[arg(long)]
    markdown: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        if self.markdown && context.json {
            return Err(Refused("--markdown and --json are two formats; give only one".into()).into());
        }
        let mut query = ReportQuery::default();
        (query.tasks, query.since) = (context.find_all(&self.tasks)?, self.since);
        query.program.clone_from(&context.program);
        let now = now();
        let report = context.tasks.report(&query)?;
        if context.json {
            output::json(&report)?;
        } else {
            let page = Page::of(context, &report, now);
            output::line(if self.markdown { page.markdown() } else { page.text(Screen::stdout()) })?;
        }
        Ok(Exit::Done)
    }
}

/// The words of a report, the same in every format. None of them is harmless yet.
struct Page {
    headline: String,
    /// A line for each batch. Its tasks stand in the sections.
    batches: Vec<String>,
    sections: Vec<Section>,
    totals: Vec<String>,
}

struct Section {
    heading: &'static str,
    tone: Tone,
    items: Vec<Item>,
    closing: Vec<String>,
}

struct Item {
    label: String,
    facts: String,
    /// The words of a model, a command or a person.
    quote: Vec<String>,
    commands: Vec<String>,
}

impl Page {
    fn of(context: &Context, report: &Report, now: Timestamp) -> Self {
        let stranded = report.start_supervisor.iter().map(|advice| format!("No supervisor runs. {advice}"));
        let merge = report.merge.iter().map(Advice::to_string);
        let parts = [
            (ReportSection::NeedsPerson, "Needs you", Tone::Warning, Vec::new()),
            (ReportSection::ReadyToMerge, "Ready to merge", Tone::Good, merge.collect()),
            (ReportSection::Failed, "Failed", Tone::Bad, Vec::new()),
            (ReportSection::Unfinished, "Not finished", Tone::Busy, stranded.collect()),
            (ReportSection::Finished, "Finished", Tone::Strong, Vec::new()),
        ];
        let section = |(section, heading, tone, mut closing): (_, _, _, Vec<String>)| {
            let entries = report.tasks.iter().filter(|entry| entry.section == section && !entry.folded);
            let mut entries: Vec<_> = entries.filter(|entry| !entry.batch || entry.needs.is_some()).collect();
            if section == ReportSection::Finished && entries.len() > MAX_FINISHED {
                let older = entries.drain(..entries.len() - MAX_FINISHED).count();
                closing.push(format!("… and {older} older, which --json has"));
            }
            let mut items: Vec<_> =
                entries.into_iter().map(|entry| Item::of(context, report, entry, now)).collect();
            // Tasks that wait for one shared budget are told of it once.
            for at in 1..items.len() {
                if items[at - 1].commands == items[at].commands && !items[at].commands.is_empty() {
                    (items[at - 1].commands, items[at - 1].quote) = Default::default();
                    items[at - 1].facts += " · as the next";
                }
            }
            Section { heading, tone, items, closing }
        };
        let mut sections: Vec<_> = parts.into_iter().map(section).collect();
        sections.retain(|section| !section.items.is_empty() || !section.closing.is_empty());

        let period = report.since.map(|since| {
            let period = Span::from_secs(now.since(since).millis().div_ceil(1000));
            format!(" in the last {period}")
        });
        let headline = match report.tasks.iter().filter(|entry| !entry.batch).count() {
            0 if report.tasks.is_empty() => {
                format!("No task{}. --since looks further back.", period.unwrap_or_default())
            }
            count => format!("{}{}", counted(count, "task"), period.unwrap_or_default()),
        };
        let batches =
            report.tasks.iter().filter(|entry| entry.batch).map(|entry| batch(report, entry)).collect();
        Self { headline, batches, sections, totals: totals(report) }
    }

    fn text(&self, screen: Screen) -> String {
        let columns = columns();
        let items = || self.sections.iter().flat_map(|section| &section.items);
        let label = |item: &Item| one_line(&item.label, WIDEST_LABEL);
        let width = items().map(|item| label(item).width()).max().unwrap_or(0);
        let mut lines = vec![screen.paint(Tone::Strong, &self.headline)];
        lines.extend(self.batches.iter().flat_map(|line| wrapped(line, " ", columns)));
        for section in &self.sections {
            lines.push(format!("\n{}", screen.paint(section.tone, section.heading)));
            for item in &section.items {
                let label = label(item);
                let facts =
                    wrapped(&item.facts, " · ", columns - width - 4).join(&format!("\n{:1$}", "", width + 4));
                let padding = " ".repeat(width - label.width());
                lines.push(
                    format!("  {}{padding}  {facts}", screen.paint(Tone::Strong, &label))
                        .trim_end()
                        .to_owned(),
                );
                let margin = screen.paint(Tone::Faint, QUOTE_MARGIN);
                lines.extend(
                    item.quote
                        .iter()
                        .map(|line| format!("{margin}{}", one_line(line, columns - QUOTE_MARGIN.width()))),
                );
                // A command is never cut, so that it can be pasted.
                lines.extend(item.commands.iter().map(|line| format!("    {}", harmless(line))));
            }
            lines.extend(section.closing.iter().map(|line| format!("  {}", harmless(line))));
        }
        lines.extend((!self.totals.is_empty()).then(String::new));
        lines.extend(self.totals.iter().flat_map(|line| wrapped(line, " ", columns)));
        lines.join("\n")
    }

    fn markdown(&self) -> String {
        let block = |lines: &[String]| (!lines.is_empty()).then(|| fenced(&lines.join("\n")));
        let mut blocks = vec![format!("# {}", inline(&self.headline))];
        blocks.extend(self.batches.iter().map(|line| inline(line)));
        for section in &self.sections {
            blocks.push(format!("## {}", section.heading));
            for item in &section.items {
                blocks.push(format!("**{}**: {}", inline(&item.label), inline(&item.facts)));
                let quote = item.quote.iter().map(|line| format!("│ {}", one_line(line, columns())));
                blocks.extend(block(&quote.chain(item.commands.iter().cloned()).collect::<Vec<_>>()));
            }
            blocks.extend(block(&section.closing));
        }
        blocks.extend(self.totals.iter().map(|line| inline(line)));
        blocks.join("\n\n")
    }
}

impl Item {
    fn of(context: &Context, report: &Report, entry: &ReportEntry, now: Timestamp) -> Self {
        let facts = [
            state(report, entry, now),
            children(report, entry).map(|counts| format!("children: {counts}")),
            check(entry).map(str::to_owned),
            diffstat(entry),
            price(&entry.total),
            entry.name.is_none().then(|| one_line(&entry.title, 40)),
        ];
        let call = entry.pending.as_ref().filter(|_| entry.blocked_on == Some(BlockKind::Approval));
        let (text, room) = match (entry.section, call) {
            (ReportSection::NeedsPerson, Some(call)) => {
                (pending_call(call).split_once('\n').map(|(_, arguments)| arguments.to_owned()), REASON_LINES)
            }
            (ReportSection::ReadyToMerge, _) => {
                let ready = report.tasks.iter().filter(|it| it.section == entry.section).count();
                (entry.answer.clone(), (ANSWER_LINES / ready).clamp(1, 2))
            }
            (ReportSection::Finished, _) => (entry.answer.clone().filter(|_| !entry.merged), 1),
            (ReportSection::Unfinished, _) => {
                (entry.reason.clone().filter(|_| entry.blocked_by.is_none()), 1)
            }
            _ => (entry.reason.clone(), REASON_LINES),
        };
        let text = text.unwrap_or_default();
        let is_trouble = matches!(entry.section, ReportSection::NeedsPerson | ReportSection::Failed);
        let width = columns() - QUOTE_MARGIN.width();
        let mut lines = text.lines().filter(|line| !line.trim().is_empty()).flat_map(|line| match call {
            None if is_trouble => wrapped(line, " ", width),
            _ => vec![line.to_owned()],
        });
        let mut quote: Vec<_> = lines.by_ref().take(room).collect();
        // Nobody should approve, or act on, what they have seen only the start of.
        let is_cut = lines.next().is_some() || quote.iter().any(|line| one_line(line, width).contains('…'));
        let whole = (is_cut && is_trouble)
            .then(|| format!("To read it all: {}", context.command("status", &entry.id)));
        quote.extend(entry.files_error.clone());
        Self {
            label: label(entry),
            facts: facts.into_iter().flatten().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" · "),
            quote,
            commands: whole.into_iter().chain(entry.advice.iter().take(2).map(Advice::to_string)).collect(),
        }
    }
}

/// Harmless lines of at most `columns`, broken at `joint`.
fn wrapped(text: &str, joint: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for part in text.split(joint).map(|part| one_line(part, columns)) {
        match lines.last_mut() {
            Some(line) if line.width() + joint.width() + part.width() <= columns => {
                line.extend([joint, &part])
            }
            _ => lines.push(part),
        }
    }
    lines
}

fn columns() -> usize {
    Screen::stdout().columns.unwrap_or(DEFAULT_COLUMNS).max(40)
}

fn label(entry: &ReportEntry) -> String {
    entry.name.clone().unwrap_or_else(|| entry.id.to_string())
}

/// Nothing where the section's heading says it.
fn state(report: &Report, entry: &ReportEntry, now: Timestamp) -> Option<String> {
    let text = match (entry.section, entry.blocked_on, &entry.pending) {
        (ReportSection::ReadyToMerge | ReportSection::Failed, ..) => return None,
        (ReportSection::Finished, ..) if entry.merged => "merged".to_owned(),
        (ReportSection::Unfinished, Some(_), _) => "held up by a child".to_owned(),
        (_, Some(BlockKind::Approval), Some(call)) => format!("asks to approve {}", call.tool),
        (_, Some(BlockKind::Question), _) => "asks a question".to_owned(),
        _ => match awaited(report, entry) {
            names if names.is_empty() => activity(entry, now),
            names => format!("waiting for {}", names.join(", ")),
        },
    };
    let expiry = entry.pending.as_ref().and_then(|call| call.expires_at).filter(|_| entry.needs.is_some());
    let left = expiry.map(|at| format!(", for {} more", Span::from_secs(at.since(now).millis() / 1000)));
    Some(text + &left.unwrap_or_default())
}

/// The unfinished tasks that `entry` waits to come after.
fn awaited(report: &Report, entry: &ReportEntry) -> Vec<String> {
    let is_awaited = |other: &&ReportEntry| entry.after.contains(&other.id) && other.state != TaskState::Done;
    let others = if entry.waiting_on == Some(WaitingOn::Task) { &report.tasks[..] } else { &[] };
    others.iter().filter(is_awaited).map(label).collect()
}

fn batch(report: &Report, batch: &ReportEntry) -> String {
    let counts = children(report, batch).unwrap_or_else(|| "no tasks".to_owned());
    let budget = batch
        .budgets
        .cost
        .map(|limit| format!(" · {} of ${limit}", cost(&batch.spent).as_deref().unwrap_or("$0")));
    format!("Batch {}: {counts}{}", label(batch), budget.unwrap_or_default())
}

/// `2 done, 1 failed`.
fn children(report: &Report, parent: &ReportEntry) -> Option<String> {
    if parent.children.is_empty() {
        return None;
    }
    let children: Vec<_> = report.tasks.iter().filter(|it| it.parent.as_ref() == Some(&parent.id)).collect();
    let count = |state: &TaskState| {
        let count = children.iter().filter(|child| child.state == *state).count();
        (count > 0).then(|| format!("{count} {state}"))
    };
    let counts: Vec<_> = TaskState::VARIANTS.iter().filter_map(count).collect();
    (!counts.is_empty()).then(|| counts.join(", "))
}

fn check(entry: &ReportEntry) -> Option<&'static str> {
    match (entry.checked, entry.checks_passed) {
        _ if entry.state != TaskState::Done || entry.files_error.is_some() => None,
        (Some(true), _) => Some("check passed"),
        (Some(false), Some(true)) => Some("changed since its check"),
        (Some(false), _) => Some("check not passed"),
        (None, _) => entry.children.is_empty().then_some("unchecked"),
    }
}

fn diffstat(entry: &ReportEntry) -> Option<String> {
    match entry.files_changed {
        _ if entry.files_error.is_some() => Some("changes unknown".to_owned()),
        Some(0) if entry.state == TaskState::Done => Some("no changes".to_owned()),
        None | Some(0) => None,
        Some(files) => {
            Some(format!("{} +{} -{}", counted(files, "file"), entry.insertions?, entry.deletions?))
        }
    }
}

fn price(spent: &Spent) -> Option<String> {
    cost(spent).or_else(|| (spent.unpriced_steps > 0).then(|| "cost unknown".to_owned()))
}

fn totals(report: &Report) -> Vec<String> {
    if report.tasks.is_empty() {
        return Vec::new();
    }
    let tally = |what: &str, count: fn(&ReportEntry) -> usize| {
        let entries = report.tasks.iter().filter(|entry| count(entry) > 0);
        let (total, names) =
            (entries.clone().map(count).sum::<usize>(), entries.map(label).collect::<Vec<_>>());
        (total > 0).then(|| format!("{what}: {total} ({})", one_line(&names.join(", "), 55)))
    };
    let (spent, unmetered) = (&report.totals.spent, report.totals.unmetered_tasks);
    let gaps = [
        (spent.unpriced_steps > 0)
            .then(|| format!("no price for {}", counted(spent.unpriced_steps as usize, "step"))),
        (unmetered > 0).then(|| format!("no figure from {}", counted(unmetered, "outside agent"))),
    ];
    let gaps = gaps.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let cost = match (cost(spent), gaps.is_empty()) {
        (Some(cost), true) => cost,
        (Some(cost), false) => format!("{}, and an unknown amount ({gaps})", cost.trim_end_matches('+')),
        (None, true) => "nothing, since no model replied".to_owned(),
        (None, false) => format!("unknown ({gaps})"),
    };
    let tokens = (spent.tokens() > 0).then(|| format!(" · {} tokens", short_number(spent.tokens())));
    let lines = [
        tally("Asks that expired", |entry| entry.asks_expired as usize),
        tally("Crashes survived", |entry| entry.crashes_survived),
        Some(format!("Cost in all: {cost}{}", tokens.unwrap_or_default())),
    ];
    lines.into_iter().flatten().collect()
}
