//! A model's Markdown as lines for a terminal. Raw HTML stays text, and a link shows where it leads.

use std::mem;

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};

use super::{Line, Page};
use crate::render::{Tone, harmless};

/// Each new part has the whole reply parsed again. Past this length, the rest is shown when it ends.
const MAX_STREAMED_BYTES: usize = 256 << 10;
/// Lists and quotes that are nested deeper are drawn at this depth.
const MAX_DEPTH: usize = 6;
const MARGIN: &str = "  ";
const COLUMN_GAP: &str = "  ";

/// One reply. What more text cannot change goes to the page, and the rest is a draft.
#[derive(Debug, Default)]
pub struct Markdown {
    /// The blocks that start before this byte are on the page.
    shown: usize,
    draft: Vec<Line>,
}

impl Markdown {
    /// `text` is the reply so far.
    pub fn update(&mut self, text: &str, page: &mut Page, has_colour: bool) {
        if text.len() > MAX_STREAMED_BYTES {
            let note = format!("{MARGIN}… a long reply, {} KiB so far", text.len() >> 10);
            self.draft = vec![Line::of(Tone::Faint, note)];
            return;
        }
        // Half a line may parse as anything, and the last block may grow.
        let whole_lines = &text[..line_start(text, text.len())];
        let settled = parse(whole_lines, has_colour);
        let last = settled.last().map_or(0, |block| block.start);
        self.show(settled.iter().filter(|block| block.start < last), page);
        self.shown = self.shown.max(last);

        self.draft.clear();
        for block in parse(text, has_colour).iter().filter(|block| block.start >= self.shown) {
            self.draft.extend(block.follows_gap.then(Line::default));
            self.draft.extend(block.rows(page.columns()));
        }
    }

    /// Shows the rest of the reply, and is then ready for the next.
    pub fn finish(&mut self, text: &str, page: &mut Page, has_colour: bool) {
        mem::take(self).show(parse(text, has_colour).iter(), page);
    }

    pub fn draft(&self) -> &[Line] {
        &self.draft
    }

    fn show<'a>(&self, blocks: impl Iterator<Item = &'a Block>, page: &mut Page) {
        for block in blocks.filter(|block| block.start >= self.shown) {
            if block.follows_gap {
                page.gap();
            }
            page.add(block.rows(page.columns()));
        }
    }
}

/// A paragraph, heading, table, rule, or one line of code.
struct Block {
    /// Where its first line begins in the text.
    start: usize,
    follows_gap: bool,
    /// What stands before its first row, and before each other.
    lead: Line,
    indent: Line,
    body: Body,
}

enum Body {
    Prose(Vec<Line>),
    Code(Line),
    /// The first row has the headings.
    Table(Vec<Vec<Line>>),
    Rule,
}

impl Block {
    fn rows(&self, columns: usize) -> Vec<Line> {
        let room = columns.saturating_sub(self.indent.width());
        let wrap = |lines: &[Line]| {
            let leads = [&self.lead].into_iter().chain(std::iter::repeat(&self.indent));
            let rows =
                lines.iter().zip(leads).map(|(line, lead)| line.wrap_words(lead, &self.indent, columns));
            rows.flatten().collect()
        };
        match &self.body {
            Body::Prose(lines) => wrap(lines),
            // Left for the terminal to fold, so that it can be copied as it is.
            Body::Code(line) => vec![self.lead.clone().and(Tone::Plain, MARGIN).join(line)],
            Body::Table(rows) => wrap(&table(rows, room)),
            Body::Rule => wrap(&[Line::of(Tone::Faint, "─".repeat(room))]),
        }
    }
}

/// In columns if they fit, and otherwise each cell on a line after its heading.
fn table(rows: &[Vec<Line>], room: usize) -> Vec<Line> {
    let Some((headings, body)) = rows.split_first() else { return Vec::new() };
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
    let widths: Vec<_> = (0..headings.len()).map(widest).collect();
    let width = widths.iter().sum::<usize>() + COLUMN_GAP.len() * widths.len().saturating_sub(1);
    if width > room && !body.is_empty() {
        let labelled = |(heading, cell): (&Line, &Line)| heading.clone().and(Tone::Faint, ": ").join(cell);
        let records: Vec<Vec<_>> =
            body.iter().map(|row| headings.iter().zip(row).map(labelled).collect()).collect();
        return records.join(&Line::default());
    }
    let aligned = |row: &Vec<Line>| {
        let (mut line, mut padding) = (Line::default(), String::new());
        for (cell, width) in row.iter().zip(&widths) {
            line = line.and(Tone::Plain, padding).join(cell);
            padding = " ".repeat(width - cell.width()) + COLUMN_GAP;
        }
        line
    };
    let rule = Line::of(Tone::Faint, "─".repeat(width.min(room)));
    [aligned(headings), rule].into_iter().chain(body.iter().map(aligned)).collect()
}

fn line_start(text: &str, at: usize) -> usize {
    text.as_bytes()[..at.min(text.len())]
        .iter()
        .rposition(|byte| b"\n\r".contains(byte))
        .map_or(0, |end| end + 1)
}

/// In the order of the text.
fn parse(text: &str, has_colour: bool) -> Vec<Block> {
    let parser = Parser::new_ext(text, Options::ENABLE_TABLES);
    let mut builder = Builder { text, has_colour, ..Builder::default() };
    // A link's definition is shown where it stands, since the link may be on the page before it comes.
    for (label, link) in parser.reference_definitions().iter() {
        builder.write(link.span.start, Tone::Faint, &format!("[{label}]: {}", link.dest));
        builder.end_block();
    }
    parser.into_offset_iter().for_each(|(event, span)| builder.take(event, span.start));
    builder.blocks.sort_by_key(|block| block.start);
    builder.blocks
}

enum Container {
    Quote,
    /// With the number of its next item, if it has numbers.
    List(Option<u64>),
    Item {
        marker: String,
        is_marked: bool,
    },
}

#[derive(Default)]
struct Builder<'a> {
    text: &'a str,
    /// Without it, headings and code keep their marks.
    has_colour: bool,
    blocks: Vec<Block>,
    containers: Vec<Container>,
    tones: Vec<Tone>,
    /// Of each open link, unless it stands elsewhere in the text.
    addresses: Vec<Option<String>>,
    is_in_code: bool,
    follows_gap: bool,
    /// Where the open block begins.
    start: Option<usize>,
    /// The open block's last line, those before it, and a table's finished rows.
    line: Line,
    lines: Vec<Line>,
    rows: Vec<Vec<Line>>,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, at: usize) {
        let tone = self.tones.last().copied().unwrap_or(Tone::Plain);
        match event {
            Event::Start(tag) => self.open(tag, at),
            Event::End(tag) => self.close(tag, at),
            Event::Text(code) if self.is_in_code => self.code(&code, at),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.write(at, tone, &text),
            Event::Code(code) if self.has_colour => self.write(at, Tone::Busy, &code),
            Event::Code(code) => self.write(at, tone, &format!("`{code}`")),
            // Models break a line only where they mean to.
            Event::SoftBreak | Event::HardBreak => self.write(at, tone, "\n"),
            Event::Rule => {
                self.begin_block();
                self.start = Some(at);
                self.add(Body::Rule);
            }
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag<'_>, at: usize) {
        match tag {
            Tag::Emphasis => return self.tones.push(Tone::Emphasis),
            Tag::Strong | Tag::TableHead => return self.tones.push(Tone::Strong),
            Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. } => {
                self.start.get_or_insert(at);
                let is_inline = link_type == LinkType::Inline;
                return self.addresses.push(is_inline.then(|| dest_url.to_string()));
            }
            Tag::TableRow | Tag::TableCell => return,
            _ => self.begin_block(),
        }
        match tag {
            Tag::Heading { level, .. } => {
                self.tones.push(Tone::Strong);
                if !self.has_colour {
                    self.write(at, Tone::Plain, &format!("{} ", "#".repeat(level as usize)));
                }
            }
            Tag::Table(_) => self.start = Some(at),
            Tag::CodeBlock(_) => self.is_in_code = true,
            Tag::BlockQuote(_) => self.containers.push(Container::Quote),
            Tag::List(first) => self.containers.push(Container::List(first)),
            Tag::Item => {
                let marker = match self.containers.last_mut() {
                    Some(Container::List(Some(next))) => format!("{}. ", mem::replace(next, *next + 1)),
                    _ => "• ".to_owned(),
                };
                self.containers.push(Container::Item { marker, is_marked: false });
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd, at: usize) {
        if matches!(tag, TagEnd::Emphasis | TagEnd::Strong | TagEnd::TableHead | TagEnd::Heading(_)) {
            self.tones.pop();
        }
        match tag {
            TagEnd::Emphasis | TagEnd::Strong => {}
            TagEnd::Link | TagEnd::Image => {
                if let Some(address) = self.addresses.pop().flatten() {
                    self.write(at, Tone::Faint, &format!(" ({address})"));
                }
            }
            TagEnd::TableCell => self.lines.push(mem::take(&mut self.line)),
            TagEnd::TableHead | TagEnd::TableRow => self.rows.push(mem::take(&mut self.lines)),
            TagEnd::Table => {
                let rows = mem::take(&mut self.rows);
                self.add(Body::Table(rows));
            }
            TagEnd::Item | TagEnd::List(_) | TagEnd::BlockQuote(_) => {
                // A reply such as "42." is an item with nothing but its number.
                if matches!(self.containers.last(), Some(Container::Item { is_marked: false, .. })) {
                    self.start.get_or_insert(at);
                }
                self.end_block();
                self.containers.pop();
            }
            _ => {
                self.end_block();
                self.is_in_code = false;
            }
        }
    }

    /// Text is made harmless here, after the parser has turned `&#27;` and its like into characters.
    fn write(&mut self, at: usize, tone: Tone, text: &str) {
        self.start.get_or_insert(at);
        for part in harmless(text).split_inclusive('\n') {
            self.line.push(tone, part.trim_end_matches('\n'));
            if part.ends_with('\n') {
                self.lines.push(mem::take(&mut self.line));
            }
        }
    }

    fn code(&mut self, code: &str, mut at: usize) {
        for part in code.split_inclusive('\n') {
            self.write(at, Tone::Busy, part.trim_end_matches('\n'));
            if part.ends_with('\n') {
                self.end_block();
            }
            at += part.len();
        }
    }

    fn begin_block(&mut self) {
        self.end_block();
        self.follows_gap |= self.containers.is_empty();
    }

    fn end_block(&mut self) {
        let (mut lines, last) = (mem::take(&mut self.lines), mem::take(&mut self.line));
        if self.is_in_code {
            return self.add(Body::Code(last));
        }
        if lines.is_empty() || !last.is_empty() {
            lines.push(last);
        }
        self.add(Body::Prose(lines));
    }

    /// Does nothing unless a block is open.
    fn add(&mut self, body: Body) {
        let Some(start) = self.start.take() else { return };
        let (mut lead, mut indent) = (Line::of(Tone::Plain, MARGIN), Line::of(Tone::Plain, MARGIN));
        // A list and its item are two containers.
        for container in self.containers.iter_mut().rev().take(2 * MAX_DEPTH).rev() {
            match container {
                Container::List(_) => {}
                Container::Quote => {
                    [&mut lead, &mut indent].into_iter().for_each(|it| it.push(Tone::Faint, "▎ "))
                }
                Container::Item { marker, is_marked } => {
                    let blank = " ".repeat(marker.chars().count());
                    lead.push(Tone::Plain, if mem::replace(is_marked, true) { &blank } else { marker });
                    indent.push(Tone::Plain, &blank);
                }
            }
        }
        let (start, follows_gap) = (line_start(self.text, start), mem::take(&mut self.follows_gap));
        self.blocks.push(Block { start, follows_gap, lead, indent, body });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After the text has come in parts of `step` bytes.
    fn shown(text: &str, columns: usize, step: usize) -> String {
        let (mut markdown, mut page) = (Markdown::default(), Page::default());
        page.set_columns(columns);
        for end in (step..text.len()).step_by(step) {
            markdown.update(&text[..text.floor_char_boundary(end)], &mut page, true);
        }
        markdown.finish(text, &mut page, true);
        let lines: Vec<_> = page.take().0.iter().map(|line| line.text().trim_end().to_owned()).collect();
        lines.join("\n").trim_start_matches('\n').to_owned()
    }

    fn whole(text: &str, columns: usize) -> String {
        shown(text, columns, usize::MAX)
    }

    #[test]
    fn blocks_lose_their_marks_and_wrap_under_their_own_indent() {
        let text = "# Done\nSee **the** [guide](a.md).\n\n9. one two three four\n10. five\n    - `six`\n\n\
                    > seven eight nine ten\n\n```sh\nrm *.o *.a # not wrapped\n```";
        let expected = "  Done\n\n  See the guide\n  (a.md).\n\n  9. one two three\n     four\n  10. five\n      • six\n\n  \
                        ▎ seven eight nine\n  ▎ ten\n\n    rm *.o *.a # not wrapped";
        assert_eq!(whole(text, 20), expected);
        assert_eq!(whole("42.", 20), "  42.");
    }

    #[test]
    fn a_table_that_does_not_fit_becomes_a_list() {
        let text = "| File | Lines |\n|-|-|\n| 日本語.rs | 3 |\n| b.rs | 40 |";
        assert_eq!(
            whole(text, 18),
            "  File       Lines\n  ────────────────\n  日本語.rs  3\n  b.rs       40"
        );
        assert_eq!(whole(text, 17), "  File: 日本語.rs\n  Lines: 3\n\n  File: b.rs\n  Lines: 40");
    }

    #[test]
    fn no_markup_yields_a_control_character_or_hides_text() {
        let text = "&#27;[2J `\x1b` [a](&#x9b;b) <i>c</i>\n\n<!-- d\x07 -->\n\n[e]: f&#7;";
        assert_eq!(
            whole(text, 80),
            "  \\x1b[2J \\x1b a (\\u{9b}b) <i>c</i>\n\n  <!-- d\\x07 -->\n  [e]: f\\x07"
        );
    }

    #[test]
    fn a_reply_ends_up_the_same_however_it_was_cut_into_parts() {
        let lines = [
            "word *a",
            "b* é",
            "",
            "- item",
            "  - \\*deep",
            "1.",
            "```",
            "    code",
            "> quote",
            "|a|b|",
            "|-|-|",
            "|-|-|-|",
            "---",
            "#",
            "#tag",
            "<div>",
            "\tx\r",
        ];
        for number in 0..lines.len().pow(3) {
            let [a, b, c] = [0, 1, 2].map(|place| lines[number / lines.len().pow(place) % lines.len()]);
            let text = format!("{a}\n{b}\n{c}\n{a}\nend");
            assert_eq!(shown(&text, 30, 1), whole(&text, 30), "{text:?}");
        }
    }

    #[test]
    fn long_code_reaches_the_page_before_its_fence_closes() {
        let (mut markdown, mut page) = (Markdown::default(), Page::default());
        markdown.update(&format!("```\n{}last", "line\n".repeat(100)), &mut page, true);
        assert_eq!((page.take().0.len(), markdown.draft().len()), (100, 2));
    }

    #[test]
    fn deep_nesting_leaves_room_for_the_text() {
        assert_eq!(whole(&format!("{} deep", ">".repeat(50_000)), 40), format!("  {}deep", "▎ ".repeat(12)));
    }
}
