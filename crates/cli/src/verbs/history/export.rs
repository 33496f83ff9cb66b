use std::path::{Path, PathBuf};

use anyhow::Context as _;
use basis_tasks_runtime::{EntryKind, TimelineEntry, Transcript};

use crate::{
    context::Context,
    exit::Exit,
    render::{harmless, one_line, output},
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
            Format::Html => html(&transcript),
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

/// The summary that heads a page.
fn facts(transcript: &Transcript) -> Vec<(&'static str, String)> {
    let task = &transcript.task;
    let count =
        |kind| Some(transcript.timeline.iter().filter(|entry| entry.kind == kind).count().to_string());
    let facts = [
        ("Task", Some(task.id.to_string())),
        ("Name", task.name.clone()),
        ("State", Some(task.state.to_string())),
        ("Model", task.model.clone()),
        ("Branch", task.branch.clone()),
        ("Started", Some(task.created.to_string())),
        ("Turns", count(EntryKind::Turn)),
        ("Calls", count(EntryKind::Call)),
        ("Crashes", count(EntryKind::Crash)),
        ("Tokens", Some(format!("{} in, {} out", task.usage.input_tokens, task.usage.output_tokens))),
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

fn inline(text: &str) -> String {
    let escape = |c: char| "\\`*_[]<>&#|~$!".contains(c).then_some('\\').into_iter().chain([c]);
    one_line(text, 200).chars().flat_map(escape).collect()
}

/// The fence is longer than any run of backticks in the text, so the text cannot close it.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}", harmless(text).trim_end_matches('\n'))
}

const STYLE: &str = include_str!("export.css");
/// Output with more lines than this starts folded.
const UNFOLDED_LINES: usize = 20;

/// A task as one page, with no script and nothing to fetch. All task text goes through [`escape`].
fn html(transcript: &Transcript) -> String {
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
<h2>Timeline</h2>
<ol class="timeline">
{entries}</ol>
{values}</body>
</html>
"#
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_markup() {
        assert_eq!(fenced("a\n````\n<b>\n"), "`````text\na\n````\n<b>\n`````");
        assert_eq!(inline("<i>\n[a](b)"), "\\<i\\> \\[a\\](b)");
    }
}
