//! Text in tones, before it meets a screen.

use std::mem;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::render::{Screen, Tone, harmless};

const TAB_STOP: usize = 8;

/// Harmless text in one tone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub tone: Tone,
    pub text: String,
}

/// Pieces without a newline.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line(pub Vec<Piece>);

impl Line {
    pub fn of(tone: Tone, text: impl Into<String>) -> Self {
        Self::default().and(tone, text)
    }

    pub fn and(mut self, tone: Tone, text: impl Into<String>) -> Self {
        self.push(tone, &text.into());
        self
    }

    pub fn push(&mut self, tone: Tone, text: &str) {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.tone == tone => last.text.push_str(text),
            _ => self.0.push(Piece { tone, text: text.to_owned() }),
        }
    }

    pub fn join(mut self, other: &Self) -> Self {
        other.0.iter().for_each(|piece| self.push(piece.tone, &piece.text));
        self
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|piece| piece.text.as_str()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|piece| piece.text.len()).sum()
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|piece| piece.text.width()).sum()
    }

    pub fn paint(&self, screen: Screen) -> String {
        self.0.iter().map(|piece| screen.paint(piece.tone, &piece.text)).collect()
    }

    /// Rows of at most `columns`, with tabs as spaces. There is at least one.
    pub fn wrap(&self, columns: usize) -> Vec<Self> {
        let (mut rows, mut row, mut used) = (Vec::new(), Self::default(), 0);
        for (tone, c) in self.chars() {
            let (c, times) = if c == '\t' { (' ', TAB_STOP - used % TAB_STOP) } else { (c, 1) };
            let width = width_of(c);
            for _ in 0..times {
                if used > 0 && used + width > columns {
                    rows.push(mem::take(&mut row));
                    used = 0;
                }
                row.push(tone, c.encode_utf8(&mut [0; 4]));
                used += width;
            }
        }
        rows.push(row);
        rows
    }

    /// Rows of at most `columns`, broken between words where they can be. The first begins with `lead`, and the
    /// others with `indent`. A break takes the place of one space, and nothing else is lost.
    pub fn wrap_words(&self, lead: &Self, indent: &Self, columns: usize) -> Vec<Self> {
        let expanded = self.wrap(usize::MAX).swap_remove(0);
        let chars: Vec<_> = expanded.chars().collect();
        let (mut rows, mut rest) = (Vec::new(), &chars[..]);
        while rows.is_empty() || !rest.is_empty() {
            let mut row = if rows.is_empty() { lead.clone() } else { indent.clone() };
            let (end, next) = row_break(rest, columns.saturating_sub(row.width()));
            rest[..end].iter().for_each(|(tone, c)| row.push(*tone, c.encode_utf8(&mut [0; 4])));
            rows.push(row);
            rest = &rest[next..];
        }
        rows
    }

    /// As much as fits one row.
    pub fn cut(&self, columns: usize) -> Self {
        match &self.wrap(columns)[..] {
            [row, _, ..] => row.wrap(columns.saturating_sub(1)).swap_remove(0).and(Tone::Faint, "…"),
            rows => rows[0].clone(),
        }
    }

    fn chars(&self) -> impl Iterator<Item = (Tone, char)> {
        self.0.iter().flat_map(|piece| piece.text.chars().map(|c| (piece.tone, c)))
    }
}

/// The emoji selector widens the character before it.
fn width_of(c: char) -> usize {
    if c == '\u{fe0f}' { 1 } else { c.width().unwrap_or(0) }
}

/// Where a row of `room` columns ends, and where the next begins.
fn row_break(chars: &[(Tone, char)], room: usize) -> (usize, usize) {
    let (mut used, mut best, mut has_word) = (0, None, false);
    for (at, &(_, c)) in chars.iter().enumerate() {
        let width = width_of(c);
        // Scripts with wide characters put no spaces between words.
        if has_word && (c == ' ' || width > 1) {
            best = Some((at, at + usize::from(c == ' ')));
        }
        has_word |= c != ' ';
        used += width;
        if used > room && at > 0 {
            return best.unwrap_or((at, at));
        }
    }
    (chars.len(), chars.len())
}

/// Takes text as it comes, makes it harmless, and hands it on as lines.
#[derive(Debug, Default)]
pub struct Page {
    /// Begins each line.
    margin: String,
    /// With it, items are wrapped at words.
    columns: Option<usize>,
    ended: Vec<Line>,
    open: Line,
    /// Whether the open line has begun, here or in what was taken earlier.
    is_mid_line: bool,
    is_after_gap: bool,
}

impl Page {
    pub fn set_margin(&mut self, margin: String) {
        self.margin = margin;
    }

    pub fn set_columns(&mut self, columns: usize) {
        self.columns = Some(columns);
    }

    pub fn columns(&self) -> usize {
        self.columns.unwrap_or(usize::MAX)
    }

    /// Adds lines that are harmless and laid out already.
    pub fn add(&mut self, lines: impl IntoIterator<Item = Line>) {
        self.end_line();
        for line in lines {
            self.is_after_gap = false;
            self.ended.push(line);
        }
    }

    /// Goes on with the open line. Each line that `text` begins starts with `gutter`.
    pub fn flow(&mut self, gutter: &str, tone: Tone, text: &str) {
        for part in harmless(text).split_inclusive('\n') {
            if !mem::replace(&mut self.is_mid_line, true) {
                self.open.push(Tone::Faint, &self.margin);
                self.open.push(Tone::Faint, gutter);
            }
            self.is_after_gap = false;
            self.open.push(tone, part.trim_end_matches('\n'));
            if part.ends_with('\n') {
                self.end_line();
            }
        }
    }

    pub fn end_line(&mut self) {
        if mem::take(&mut self.is_mid_line) {
            self.ended.push(mem::take(&mut self.open));
        }
    }

    /// A marked item on lines of its own. All but the first are indented, so none can pass for another item.
    pub fn item(&mut self, mark: (Tone, &str), tone: Tone, text: &str) {
        let Some(columns) = self.columns else { return self.unwrapped_item(mark, tone, text) };
        let (mut lead, indent) =
            (Line::of(mark.0, mark.1), Line::of(Tone::Plain, " ".repeat(mark.1.width())));
        let text = harmless(text);
        for line in text.strip_suffix('\n').unwrap_or(&text).split('\n') {
            self.add(Line::of(tone, line).wrap_words(&lead, &indent, columns));
            lead.clone_from(&indent);
        }
    }

    /// For commands to copy, which a line break would spoil.
    pub fn unwrapped_item(&mut self, mark: (Tone, &str), tone: Tone, text: &str) {
        self.end_line();
        self.flow("", mark.0, mark.1);
        self.flow(&" ".repeat(mark.1.width()), tone, text);
        self.end_line();
    }

    pub fn gap(&mut self) {
        self.end_line();
        if !mem::replace(&mut self.is_after_gap, true) {
            self.ended.push(Line::default());
        }
    }

    /// What was written since the last call: pieces that each end a line, and then one that does not.
    pub fn take(&mut self) -> (Vec<Line>, Line) {
        (mem::take(&mut self.ended), mem::take(&mut self.open))
    }

    /// The same, for a stream that is only ever added to.
    pub fn take_text(&mut self, screen: Screen) -> String {
        let (ended, open) = self.take();
        ended.iter().map(|line| line.paint(screen) + "\n").chain([open.paint(screen)]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(lines: &[Line]) -> Vec<String> {
        lines.iter().map(Line::text).collect()
    }

    #[test]
    fn a_wide_character_is_never_split_across_rows() {
        assert_eq!(texts(&Line::of(Tone::Plain, "a日本語").wrap(4)), ["a日", "本語"]);
        assert_eq!(texts(&Line::of(Tone::Plain, "日本").wrap(0)), ["日", "本"]);
        assert_eq!(texts(&Line::of(Tone::Plain, "a\tb").wrap(20)), ["a       b"]);
    }

    #[test]
    fn rows_break_between_words_and_inside_only_those_that_fit_no_row() {
        let (lead, indent) = (Line::of(Tone::Plain, "> "), Line::of(Tone::Plain, "  "));
        let rows = |text, columns| texts(&Line::of(Tone::Plain, text).wrap_words(&lead, &indent, columns));
        assert_eq!(rows("one two three", 9), ["> one two", "  three"]);
        assert_eq!(rows("a abcdefg", 7), ["> a", "  abcde", "  fg"]);
        assert_eq!(rows("a 日本語", 7), ["> a 日", "  本語"]);
        assert_eq!(rows("ab", 0), ["> a", "  b"]);
        assert_eq!(rows("", 9), ["> "]);
    }

    #[test]
    fn text_in_fragments_gets_one_gutter_a_line() {
        let mut page = Page::default();
        for fragment in ["on", "e\n\ntw", "o\x1b\n"] {
            page.flow("| ", Tone::Plain, fragment);
        }
        assert_eq!(texts(&page.take().0), ["| one", "| ", "| two\\x1b"]);
    }
}
