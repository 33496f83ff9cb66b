use std::{
    convert::Infallible,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use basis_tasks_runtime::{Diff, Entries, EntryKind, TaskId, TaskReport, TaskState, TimelineEntry};

use crate::{
    context::Context,
    exit::Exit,
    render::{
        Screen, cost, harmless,
        markdown::{fenced, inline},
        output,
    },
};

type Transcript = basis_tasks_runtime::Transcript<Entries>;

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
        let transcript = context.tasks.lazy_transcript(&context.tasks.find(&self.task)?, None)?;
        let format = (self.format.or(context.json.then_some(Format::Json)))
            .or_else(|| Format::of(self.output.as_deref()?))
            .unwrap_or(Format::Markdown);
        let write = |out: &mut dyn Write| match format {
            Format::Markdown => markdown(out, &transcript),
            Format::Json => output::json_to(out, &transcript),
            Format::Html => html(out, &transcript, &changes_of_all(context, &transcript.task)),
        };
        match &self.output {
            Some(file) => {
                let problem = || format!("cannot write {}", file.display());
                output::buffered(File::create(file).with_context(problem)?, write)?.with_context(problem)?;
                output::note(format!("Wrote {}.", file.display()));
            }
            None => output::stream(write)?,
        }
        Ok(Exit::Done)
    }
}

/// Each with its heading. A workflow or a batch has those of its tasks.
fn changes_of_all(context: &Context, task: &TaskReport) -> Vec<(String, Diff)> {
    let of_part = |id: TaskId| {
        let part = context.tasks.status(&id).ok()?;
        let name = part.name.as_deref().unwrap_or(id.as_str());
        let heading = if id == task.id { "Changes".to_owned() } else { format!("Changes of {name}") };
        Some((heading, changes(context, &part)?))
    };
    context.tasks.with_worktrees(&task.id).unwrap_or_default().into_iter().filter_map(of_part).collect()
}

/// What a merge would bring, or once that is nothing, what the task had changed.
fn changes(context: &Context, task: &TaskReport) -> Option<Diff> {
    let diff = |to| context.tasks.diff(&task.id, None, to).ok().filter(|diff| !diff.files.is_empty());
    diff(None).or_else(|| diff(Some(task.checkpoint?)))
}

/// The summary that heads a page.
fn facts(transcript: &Transcript) -> anyhow::Result<Vec<(&'static str, String)>> {
    let task = &transcript.task;
    let mut counts = [EntryKind::Turn, EntryKind::Call, EntryKind::Crash].map(|kind| (kind, 0_u64));
    transcript.timeline.try_for_each(|entry| {
        counts.iter_mut().for_each(|(kind, count)| *count += u64::from(*kind == entry.kind));
        Ok::<_, Infallible>(())
    })??;
    let [turns, calls, crashes] = counts.map(|(_, count)| Some(count.to_string()));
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
        ("Turns", turns),
        ("Calls", calls),
        ("Crashes", crashes),
        ("Tokens", Some(format!("{} in, {} out", spent.input_tokens, spent.output_tokens))),
    ];
    Ok(facts.into_iter().filter_map(|(label, text)| Some((label, text?))).collect())
}

/// The task's values, if it has any.
fn values(transcript: &Transcript) -> Option<String> {
    serde_json::to_string_pretty(&transcript.values).ok().filter(|_| !transcript.values.is_empty())
}

/// A task as Markdown. Its text stands in code fences, or is escaped, so none of it is markup.
fn markdown(out: &mut dyn Write, transcript: &Transcript) -> anyhow::Result<()> {
    writeln!(out, "# {}\n", inline(&transcript.task.title))?;
    for (label, text) in facts(transcript)? {
        writeln!(out, "- {label}: {}", inline(&text))?;
    }
    transcript.timeline.try_for_each(|entry| writeln!(out, "\n{}", markdown_entry(&entry)))??;
    if let Some(values) = values(transcript) {
        writeln!(out, "\n## Values\n\n{}", fenced(&values))?;
    }
    Ok(())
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
fn html(out: &mut dyn Write, transcript: &Transcript, diffs: &[(String, Diff)]) -> anyhow::Result<()> {
    let task = &transcript.task;
    let part = |heading: &str, text: &str| format!("<h2>{heading}</h2>\n{}\n", block(text));
    let reason = task.reason.as_deref().map(|reason| part(&format!("Why it is {}", task.state), reason));
    let heading = if task.state == TaskState::Done { "Answer" } else { "An earlier answer" };
    let answer = task.answer.as_deref().map(|answer| part(heading, answer));
    let diffs = diffs.iter().map(|(heading, diff)| html_diff(heading, diff));
    let outcome: String = [reason, answer].into_iter().flatten().chain(diffs).collect();
    let title = escape(&transcript.task.title);
    let fact =
        |(label, text): (&str, String)| format!("<div><dt>{label}</dt><dd>{}</dd></div>\n", escape(&text));
    let facts: String = facts(transcript)?.into_iter().map(fact).collect();
    let values = values(transcript).map(|values| format!("<h2>Values</h2>\n{}\n", block(&values)));
    let values = values.unwrap_or_default();
    write!(
        out,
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
"#
    )?;
    transcript.timeline.try_for_each(|entry| out.write_all(html_entry(&entry).as_bytes()))??;
    Ok(writeln!(out, "</ol>\n{values}</body>\n</html>")?)
}

fn html_diff(heading: &str, diff: &Diff) -> String {
    let heading = escape(heading);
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
        "<h2>{heading}</h2>\n{stat}\n<details{open}><summary>Diff</summary><pre>\n{lines}{rest}</pre></details>\n"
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
