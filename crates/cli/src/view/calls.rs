//! How a call and its result look.

use basis_tasks_runtime::{Call, Span};

use super::Page;
use crate::render::{Tone, counted, one_line};

pub(super) const GUTTER: &str = "  │ ";
/// Of a file's new text, or an added tool's result. `logs --json` has all of it.
const GLIMPSE_LINES: usize = 12;
const GLIMPSE_COLUMNS: usize = 300;

fn text<'a>(call: &'a Call, name: &str) -> Option<&'a str> {
    call.args.get(name)?.as_str()
}

pub(super) fn heading(page: &mut Page, call: &Call) {
    let (mark, subject) = match (call.tool.as_str(), text(call, "command"), text(call, "path")) {
        ("shell", Some(command), _) => return page.item((Tone::Busy, "$ "), Tone::Strong, command),
        (_, _, Some(path)) => ("• ", path.to_owned()),
        _ => ("• ", call.args.to_string()),
    };
    page.item(
        (Tone::Busy, mark),
        Tone::Strong,
        &one_line(&format!("{} {subject}", call.tool), GLIMPSE_COLUMNS),
    );
}

/// The result of a call that is no command.
pub(super) fn result(page: &mut Page, call: &Call, success: bool, output: &str) {
    let argument = |name| text(call, name).unwrap_or_default();
    match call.tool.as_str() {
        _ if !success => page.item((Tone::Bad, "  ✗ "), Tone::Plain, output),
        "ask_user" => page.item((Tone::Good, "  ✓ "), Tone::Plain, output),
        "read_file" => page.item((Tone::Good, "  ✓ "), Tone::Faint, &counted(output.lines().count(), "line")),
        "shell" => page.flow(GUTTER, Tone::Plain, output),
        "write_file" if text(call, "content").is_some() => {
            glimpse(page, Tone::Good, "+ ", argument("content"))
        }
        "edit_file" if text(call, "new").is_some() => {
            glimpse(page, Tone::Bad, "- ", argument("old"));
            glimpse(page, Tone::Good, "+ ", argument("new"));
        }
        _ => glimpse(page, Tone::Plain, "", output),
    }
}

/// More of a command's output. Each state of a progress bar, which ends in a bare CR, gets a line.
pub(super) fn output(page: &mut Page, text: &str) {
    for part in text.replace("\r\n", "\n").split_inclusive('\r') {
        page.flow(GUTTER, Tone::Plain, part.trim_end_matches('\r'));
        if part.ends_with('\r') {
            page.end_line();
        }
    }
}

pub(super) fn ending(page: &mut Page, success: bool, ending: &str, duration: Span) {
    let mark = if success { (Tone::Good, "  ✓ ") } else { (Tone::Bad, "  ✗ ") };
    let took = if duration == Span::ZERO { String::new() } else { format!(" · {duration}") };
    page.item(mark, if success { Tone::Faint } else { Tone::Plain }, &format!("{ending}{took}"));
}

pub(super) fn step(page: &mut Page, step: &str, success: bool, output: &str) {
    page.item(if success { (Tone::Good, "✓ ") } else { (Tone::Bad, "✗ ") }, Tone::Strong, step);
    glimpse(page, Tone::Plain, "", output);
}

fn glimpse(page: &mut Page, tone: Tone, sign: &str, text: &str) {
    let mut lines = text.lines();
    for line in lines.by_ref().take(GLIMPSE_LINES) {
        let start = &line[..line.floor_char_boundary(GLIMPSE_COLUMNS)];
        page.flow(
            GUTTER,
            tone,
            &format!("{sign}{start}{}\n", if start.len() < line.len() { "…" } else { "" }),
        );
    }
    if let more @ 1.. = lines.count() {
        page.flow(GUTTER, Tone::Faint, &format!("… {}\n", counted(more, "more line")));
    }
}
