use std::path::{Path, PathBuf};

use anyhow::Context as _;
use basis_tasks_runtime::{Diff, EntryKind, TaskReport, TaskState, TimelineEntry, Transcript};

use crate::{
    context::Context,
    exit::Exit,
    render::{
        Screen, cost, harmless,
        markdown::{fenced, inline},
        output,
    },
};

const EXAMPLES: &str = "\
Examples:
  basis-tasks export nightly > nightly.md
  basis-tasks export nightly -o nightly.html
  basis-tasks export nightly --format json | jq '.timeline[] | select(.kind == \"crash\")'";

/// Write out all that a task did, as Markdown, JSON or one HTML page
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    task: String,
    /// Default: as the output file's name ends, or else markdown
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file, not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "md")]
    Markdown,
    Json,
    #[value(alias = "htm")]
    Html,
}

impl Format {
    fn of(file: &Path) -> Option<Self> {
        clap::ValueEnum::from_str(file.extension()?.to_str()?, true).ok()
    }
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let transcript = context.tasks.transcript(&context.tasks.find(&self.task)?, None)?;
        let format = (self.format.or(context.json.then_some(Format::Json)))
            .or_else(|| Format::of(self.output.as_deref()?))
            .unwrap_or(Format::Markdown);
        let text = match format {
            Format::Markdown => markdown(&transcript),
            Format::Json => serde_json::to_string_pretty(&transcript)? + "\n",
            Format::Html => html(&transcript, changes(context, &transcript.task).as_ref()),
        };
        match &self.output {
            Some(file) => {
                std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?;
                output::note(format!("Wrote {}.", file.display()));
            }
            None => drop(output::write(text)?),
        }
        Ok(Exit::Done)
    }
}

/// What a merge would bring, or once that is nothing, what the task had changed.
fn changes(context: &Context, task: &TaskReport) -> Option<Diff> {
    let diff = |to| context.tasks.diff(&task.id, None, to).ok().filter(|diff| !diff.files.is_empty());
    diff(None).or_else(|| diff(Some(task.checkpoint?)))
}

/// The summary that heads a page.
fn facts(transcript: &Transcript) -> Vec<(&'static str, String)> {
    let task = &transcript.task;
    let count =
        |kind| Some(transcript.timeline.iter().filter(|entry| entry.kind == kind).count().to_string());
    // A listener's budgets count only its last message.
    let spent = if task.listener { &task.usage } else { &task.spent };
    let facts = [
        ("Task", Some(task.id.to_string())),
        ("Name", task.name.clone()),
        ("State", Some(task.state.to_string())),
        ("Cost", cost(spent).or_else(|| (spent.unpriced_steps > 0).then(|| "unknown".to_owned()))),
        ("Model", task.model.clone()),
        ("Branch", task.branch.clone()),
        ("Started", Some(task.created.to_string())),
        ("Turns", count(EntryKind::Turn)),
        ("Calls", count(EntryKind::Call)),
        ("Crashes", count(EntryKind::Crash)),
        ("Tokens", Some(format!("{} in, {} out", spent.input_tokens, spent.output_tokens))),
    ];
    facts.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

/// The task's values, if it has any.
fn values(transcript: &Transcript) -> Option<String> {
    serde_json::to_string_pretty(&transcript.values).ok().filter(|_| !transcript.values.is_empty())
}

/// A task as Markdown. Its text stands in code fences, or is escaped, so none of it is markup.
fn markdown(transcript: &Transcript) -> String {
    let facts = facts(transcript).into_iter().map(|(label, text)| format!("- {label}: {}", inline(&text)));
    let mut blocks =
        vec![format!("# {}", inline(&transcript.task.title)), facts.collect::<Vec<_>>().join("\n")];
    blocks.extend(transcript.timeline.iter().map(markdown_entry));
    blocks.extend(values(transcript).map(|values| format!("## Values\n\n{}", fenced(&values))));
    blocks.join("\n\n") + "\n"
}

fn markdown_entry(entry: &TimelineEntry) -> String {
    let (title, time) = (inline(&entry.title), entry.time);
    let undone = if entry.is_undone { ", undone" } else { "" };
    let heading = match entry.kind {
        EntryKind::Turn => format!("## {title} ({time}{undone})"),
        EntryKind::Checkpoint => format!("*{title}{undone}*"),
        _ => format!("**{title}** ({time}{undone})"),
    };
    if entry.text.is_empty() { heading } else { format!("{heading}\n\n{}", fenced(&entry.text)) }
}

const STYLE: &str = include_str!("export.css");
/// Output with more lines than this starts folded.
const UNFOLDED_LINES: usize = 20;
const UNFOLDED_PATCH_LINES: usize = 200;
const MAX_PATCH_BYTES: usize = 1 << 20;

/// A task as one page, with no script and nothing to fetch. All task text goes through [`escape`].
fn html(transcript: &Transcript, diff: Option<&Diff>) -> String {
    let task = &transcript.task;
    let part = |heading: &str, text: &str| format!("<h2>{heading}</h2>\n{}\n", block(text));
    let reason = task.reason.as_deref().map(|reason| part(&format!("Why it is {}", task.state), reason));
    let heading = if task.state == TaskState::Done { "Answer" } else { "An earlier answer" };
    let answer = task.answer.as_deref().map(|answer| part(heading, answer));
    let outcome: String = [reason, answer, diff.map(html_diff)].into_iter().flatten().collect();
    let title = escape(&transcript.task.title);
    let fact =
        |(label, text): (&str, String)| format!("<div><dt>{label}</dt><dd>{}</dd></div>\n", escape(&text));
    let facts: String = facts(transcript).into_iter().map(fact).collect();
    let entries: String = transcript.timeline.iter().map(html_entry).collect();
    let values = values(transcript).map(|values| format!("<h2>Values</h2>\n{}\n", block(&values)));
    let values = values.unwrap_or_default();
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{STYLE}</style>
</head>
<body>
<h1>{title}</h1>
<dl>
{facts}</dl>
{outcome}<h2>Timeline</h2>
<ol class="timeline">
{entries}</ol>
{values}</body>
</html>
"#
    )
}

fn html_diff(diff: &Diff) -> String {
    let patch = String::from_utf8_lossy(&diff.patch[..diff.patch.len().min(MAX_PATCH_BYTES)]);
    let line = |line: &str| match line.bytes().next() {
        Some(b'+') if !line.starts_with("+++ ") => format!("<ins>{}</ins>\n", escape(line)),
        Some(b'-') if !line.starts_with("--- ") => format!("<del>{}</del>\n", escape(line)),
        _ => escape(line) + "\n",
    };
    let lines: String = patch.lines().map(line).collect();
    let rest = if diff.patch.len() > MAX_PATCH_BYTES { "… `basis-tasks diff` has the rest" } else { "" };
    let open = if patch.lines().nth(UNFOLDED_PATCH_LINES).is_none() { " open" } else { "" };
    let plain = Screen { is_live: false, columns: None, has_colour: false };
    let stat = block(&super::diff::stat(plain, &diff.files));
    format!(
        "<h2>Changes</h2>\n{stat}\n<details{open}><summary>Diff</summary><pre>\n{lines}{rest}</pre></details>\n"
    )
}

fn html_entry(entry: &TimelineEntry) -> String {
    let TimelineEntry { kind, time, text, .. } = entry;
    let error = if entry.is_error { " error" } else { "" };
    let (undone, tag) = if entry.is_undone { (" undone", " <small>undone</small>") } else { ("", "") };
    let heading = format!("<strong>{}</strong>{tag} <time>{time}</time>", escape(&entry.title));
    let is_folded = *kind == EntryKind::Result && text.lines().nth(UNFOLDED_LINES).is_some();
    let content = match (text.is_empty(), is_folded) {
        (true, _) => format!("<p>{heading}</p>"),
        (_, true) => format!("<details><summary>{heading}</summary>{}</details>", block(text)),
        _ => format!("<p>{heading}</p>{}", block(text)),
    };
    format!("<li class=\"{}{error}{undone}\">{content}</li>\n", kind.name())
}

/// A browser drops the first line break of a `pre`, so that one is ours.
fn block(text: &str) -> String {
    format!("<pre>\n{}</pre>", escape(text))
}

fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(harmless(text).into_owned(), |text, (sign, entity)| text.replace(*sign, entity))
}
