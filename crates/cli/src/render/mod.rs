//! Text made fit for a terminal: harmless, cut to width, coloured and in columns.

pub mod markdown;
pub mod output;
mod task;

pub use basis_tasks_core::counted;
use std::{
    borrow::Cow,
    env,
    fmt::Display,
    io::{self, IsTerminal},
    os::fd::AsFd,
};

pub use basis_tasks_runtime::cli::{exactly, shell_word};
pub use task::{
    activity, ago, cached_share, clock_time, cost, local_time, now, pending_call, progress, rounds,
    step_lines, tone_of, totals,
};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Like [`exactly`], but CRLF is just the end of a line.
pub fn harmless(text: &str) -> Cow<'_, str> {
    if text.contains("\r\n") {
        exactly(&text.replace("\r\n", "\n")).into_owned().into()
    } else {
        exactly(text)
    }
}

/// The start of `text` on one line of at most `columns`, with `…` where it was cut.
pub fn one_line(text: &str, columns: usize) -> String {
    // Most cells of a long table are such words.
    let is_plain = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    if text.is_empty() || text.len() <= columns && text.split(' ').all(is_plain) {
        return text.to_owned();
    }
    // Bounds the work for a huge text, with room for marks that take no column.
    let start = &text[..text.floor_char_boundary(columns.saturating_mul(16).saturating_add(256))];
    let line = exactly(&start.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned();
    if line.width() <= columns && start.len() == text.len() {
        return line;
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= columns
    };
    line.chars().take_while(fits).chain(['…']).collect()
}

/// Each line of `text` after `margin`.
pub fn indented(text: &str, margin: &str) -> String {
    text.split('\n').map(|line| format!("{margin}{line}")).collect::<Vec<_>>().join("\n")
}

/// `950`, `12.3k`, `4.0M`.
pub fn short_number(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

/// `[###-------]`.
pub fn bar(done: usize, total: usize) -> String {
    const CELLS: usize = 10;
    let filled = (done.min(total) * CELLS).checked_div(total).unwrap_or(0);
    format!("[{}{}]", "#".repeat(filled), "-".repeat(CELLS - filled))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Emphasis,
    Faint,
    Good,
    Busy,
    Warning,
    Bad,
}

/// What one of our output streams can show.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    /// A terminal whose lines can be redrawn.
    pub is_live: bool,
    /// `None` for a pipe or file.
    pub columns: Option<usize>,
    pub has_colour: bool,
}

impl Screen {
    pub fn stdout() -> Self {
        Self::of(io::stdout())
    }

    pub fn stderr() -> Self {
        Self::of(io::stderr())
    }

    fn of(stream: impl IsTerminal + AsFd) -> Self {
        let is_live = stream.is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb");
        let size = rustix::termios::tcgetwinsize(&stream).ok();
        Self {
            is_live,
            columns: size.map(|size| if size.ws_col == 0 { 80 } else { size.ws_col.into() }),
            has_colour: is_live && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    pub fn paint(self, tone: Tone, text: impl Display) -> String {
        let code = match tone {
            _ if !self.has_colour => return text.to_string(),
            Tone::Plain => return text.to_string(),
            Tone::Strong => 1,
            Tone::Faint => 2,
            Tone::Emphasis => 3,
            Tone::Bad => 31,
            Tone::Good => 32,
            Tone::Warning => 33,
            Tone::Busy => 36,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

/// The most that any cell shows; `--json` has the rest.
const WIDEST_CELL: usize = 200;
const NARROWEST_LAST_COLUMN: usize = 20;
const GAP: &str = "  ";

/// Its cells are made harmless. A column that no row fills is left out.
pub struct Table<const N: usize> {
    rows: Vec<[(Tone, String); N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Self {
        Self { rows: vec![headings.map(|heading| (Tone::Faint, heading.to_owned()))] }
    }

    pub fn row(&mut self, cells: [(Tone, &str); N]) {
        self.rows.push(cells.map(|(tone, text)| (tone, one_line(text, WIDEST_CELL))));
    }

    /// The last column is cut to fit a terminal.
    pub fn render(&self, screen: Screen) -> String {
        let is_filled = |column: &usize| self.rows[1..].iter().any(|row| !row[*column].1.is_empty());
        let width = |column: usize| self.rows.iter().map(|row| row[column].1.width()).max().unwrap_or(0);
        let mut columns: Vec<_> = (0..N).filter(is_filled).map(|column| (column, width(column))).collect();
        let Some((last, _)) = columns.pop() else { return String::new() };
        let used: usize = columns.iter().map(|(_, width)| width + GAP.len()).sum();
        let room =
            screen.columns.map_or(WIDEST_CELL, |all| all.saturating_sub(used).max(NARROWEST_LAST_COLUMN));

        let line = |row: &[(Tone, String); N]| {
            let mut line = String::new();
            for &(column, width) in &columns {
                let (tone, text) = &row[column];
                line.extend([&screen.paint(*tone, text), &" ".repeat(width - text.width()), GAP]);
            }
            line += &screen.paint(row[last].0, one_line(&row[last].1, room));
            line.trim_end().to_owned()
        };
        self.rows.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_can_act_on_a_terminal_or_hide_another() {
        assert_eq!(exactly("a\x1b[2J\u{9b}\r\u{202e}\tb\n"), "a\\x1b[2J\\u{9b}\\r\\u{202e}\tb\n");
        assert_eq!(harmless("a\r\nb\r"), "a\nb\\r");
    }

    #[test]
    fn a_line_is_cut_by_columns() {
        assert_eq!(one_line(" a\n b ", 3), "a b");
        assert_eq!(one_line("日本語です", 6), "日本…");
        assert_eq!(one_line(&"x".repeat(100_000), 4), "xxx…");
    }

    #[test]
    fn a_suggested_word_is_safe_to_paste() {
        assert_eq!(shell_word("/tmp/a-b"), "/tmp/a-b");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }
}
