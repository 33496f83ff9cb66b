//! Output and diffs under a heading, of which long ones show a part until a person opens them.

use std::{collections::VecDeque, mem, time::Duration};

use similar::{ChangeTag, TextDiff};

use super::Line;
use crate::render::{Tone, counted, exactly, harmless};

pub const GUTTER: &str = "  │ ";
/// Begins each further row of a line, so that the row cannot pass for a line of its own.
pub const CONTINUED: &str = "  ↪ ";

/// What takes more rows than this is folded to fewer lines, of one row each.
const MAX_UNFOLDED_ROWS: usize = 12;
const FOLDED_LINES: usize = 8;
/// Past this, an excerpt loses its oldest lines.
const MAX_BYTES: usize = 1 << 20;
/// A longer line of output goes on as another, which bounds the work for a frame.
const MAX_LINE_BYTES: usize = 4096;
/// After this, a diff is still right but may be longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
pub const CONTEXT_LINES: usize = 3;

/// Which lines of a long excerpt stay in sight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keep {
    First,
    /// A command's last lines tell how it went.
    #[default]
    Last,
}

#[derive(Debug, Default)]
pub struct Excerpt {
    keep: Keep,
    lines: VecDeque<Line>,
    is_mid_line: bool,
    bytes: usize,
    dropped_lines: usize,
}

impl Excerpt {
    pub fn of(keep: Keep, lines: impl IntoIterator<Item = Line>) -> Self {
        let lines: VecDeque<_> = lines.into_iter().collect();
        Self { keep, bytes: lines.iter().map(size).sum(), lines, ..Self::default() }
    }

    /// More of a command's output. Each state of a progress bar, which ends in a bare CR, gets a line.
    pub fn write(&mut self, text: &str) {
        for part in text.replace("\r\n", "\n").split_inclusive(['\n', '\r']) {
            let shown = exactly(part.trim_end_matches(['\n', '\r']));
            let mut rest = &*shown;
            while !rest.is_empty() {
                let (start, end) = rest.split_at(rest.floor_char_boundary(MAX_LINE_BYTES));
                self.extend_line(start);
                rest = end;
            }
            if part == "\n" && !self.is_mid_line {
                self.add(Line::default());
            }
            self.is_mid_line &= !part.ends_with(['\n', '\r']);
        }
    }

    pub fn add(&mut self, line: Line) {
        self.is_mid_line = false;
        self.bytes += size(&line);
        self.lines.push_back(line);
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= size(&oldest);
            self.dropped_lines += 1;
        }
    }

    fn extend_line(&mut self, text: &str) {
        let is_open = |line: &mut Line| self.is_mid_line && line.bytes() < MAX_LINE_BYTES;
        let open = self.lines.pop_back_if(is_open).inspect(|line| self.bytes -= size(line));
        self.add(open.unwrap_or_default().and(Tone::Plain, text));
        self.is_mid_line = true;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes out the lines that are complete.
    pub fn take_ended(&mut self) -> Self {
        let open = self.lines.pop_back_if(|_| self.is_mid_line);
        let rest = Self { is_mid_line: self.is_mid_line, ..Self::of(self.keep, open) };
        mem::replace(self, rest)
    }

    pub fn rows(&self, columns: usize) -> impl Iterator<Item = Line> {
        let dropped = (self.dropped_lines > 0).then(|| {
            let note = format!("… {} left out", counted(self.dropped_lines, "earlier line"));
            Line::of(Tone::Faint, GUTTER).and(Tone::Faint, note)
        });
        let (gutter, continued) = (Line::of(Tone::Faint, GUTTER), Line::of(Tone::Faint, CONTINUED));
        dropped
            .into_iter()
            .chain(self.lines.iter().flat_map(move |line| line.wrap_words(&gutter, &continued, columns)))
    }

    /// `None` if it is short enough to be shown whole.
    pub fn folded(&self, columns: usize) -> Option<Vec<Line>> {
        self.rows(columns).nth(MAX_UNFOLDED_ROWS)?;
        let hidden = self.lines.len().saturating_sub(FOLDED_LINES);
        let note = match hidden + self.dropped_lines {
            0 => "… Ctrl+O opens the cut lines".to_owned(),
            count => format!("… {} · Ctrl+O opens", counted(count, "more line")),
        };
        let row = |line: &Line| Line::of(Tone::Faint, GUTTER).join(line).cut(columns);
        let shown = self.lines.iter().skip(if self.keep == Keep::Last { hidden } else { 0 });
        let mut rows: Vec<_> = shown.take(FOLDED_LINES).map(row).collect();
        rows.insert(if self.keep == Keep::Last { 0 } else { rows.len() }, row(&Line::of(Tone::Faint, note)));
        Some(rows)
    }
}

/// With what an empty line costs to keep.
fn size(line: &Line) -> usize {
    line.bytes() + 16
}

/// The lines of a text, each after `sign`.
pub fn signed(tone: Tone, sign: &str, text: &str) -> Vec<Line> {
    harmless(text).lines().map(|line| Line::of(tone, format!("{sign}{line}"))).collect()
}

/// An edit, line by line, with so many unchanged lines around each change. A change of line ends shows too.
pub fn diff(old: &str, new: &str, context: usize) -> Vec<Line> {
    let (old, new) = old.strip_suffix('\n').zip(new.strip_suffix('\n')).unwrap_or((old, new));
    let [old, new] = [old, new].map(|text| text.split('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for hunk in diff.grouped_ops(context.min(old.len())) {
        lines.extend((!lines.is_empty()).then(|| Line::of(Tone::Faint, "⋮")));
        for change in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
            let (tone, sign) = match change.tag() {
                ChangeTag::Delete => (Tone::Bad, '-'),
                ChangeTag::Insert => (Tone::Good, '+'),
                ChangeTag::Equal => (Tone::Faint, ' '),
            };
            lines.push(Line::of(tone, format!("{sign} {}", exactly(change.value()))));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(lines: impl IntoIterator<Item = Line>) -> Vec<String> {
        lines.into_iter().map(|line| line.text()).collect()
    }

    #[test]
    fn output_in_fragments_is_put_together() {
        let mut excerpt = Excerpt::default();
        ["\r1/2\r2", "/2\r\n\non", "e\x1b", "\n", "two"].into_iter().for_each(|part| excerpt.write(part));
        assert_eq!(texts(excerpt.rows(40)), ["  │ 1/2", "  │ 2/2", "  │ ", "  │ one\\x1b", "  │ two"]);
    }

    #[test]
    fn a_flood_is_kept_within_bounds_and_every_line_is_counted() {
        let mut excerpt = Excerpt::default();
        excerpt.write(&"line\n".repeat(100_000));
        assert_eq!(excerpt.folded(60).unwrap()[0].text(), "  │ … 99992 more lines · Ctrl+O opens");
        excerpt.write(&"x".repeat(3 * MAX_BYTES));
        assert!(excerpt.lines.iter().map(Line::bytes).sum::<usize>() <= MAX_BYTES);
    }

    #[test]
    fn a_diff_leaves_out_what_is_far_from_a_change_and_hides_no_change() {
        let lines = texts(diff("a\nb\nc\nd\ne\nf\n", "A\nb\nc\nd\ne\nF\n", 1));
        assert_eq!(lines, ["- a", "+ A", "  b", "⋮", "  e", "- f", "+ F"]);
        assert_eq!(texts(diff("a\r\nb", "a\nb\n", usize::MAX)), ["- a\\r", "+ a", "  b", "+ "]);
    }
}
