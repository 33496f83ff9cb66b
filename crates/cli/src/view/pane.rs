//! Lines that scroll away as any program's do, above a footer that is redrawn in place.

use std::{
    fmt::Write as _,
    io::{self, Write},
    mem,
};

use super::{Line, Page, console};
use crate::render::Screen;

/// An unfinished line is let go at this length, since it is redrawn with every frame.
const LONGEST_OPEN_LINE: usize = 16 << 10;

/// What stays at the bottom. Each row fits the screen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footer {
    pub rows: Vec<Line>,
    /// Row and column. Without one, the cursor rests after the last row.
    pub cursor: Option<(usize, usize)>,
}

pub struct Pane {
    stream: Box<dyn Write>,
    screen: Screen,
    /// The line that is still being written.
    open: Line,
    drawn: Footer,
}

impl Pane {
    pub fn on_stdout() -> Self {
        Self::new(Box::new(io::stdout()), Screen::stdout())
    }

    pub fn on_stderr() -> Self {
        Self::new(Box::new(io::stderr()), Screen::stderr())
    }

    fn new(stream: Box<dyn Write>, screen: Screen) -> Self {
        Self { stream, screen, open: Line::default(), drawn: Footer::default() }
    }

    pub fn screen(&self) -> Screen {
        self.screen
    }

    /// The columns and rows that a footer may use. Terminals differ over the last column, so it stays free.
    pub fn room() -> (usize, usize) {
        let (columns, rows) = console::size();
        (usize::from(columns).saturating_sub(1).max(2), (usize::from(rows) / 2).max(2))
    }

    /// Adds what the page has gained, and redraws the footer. Where nothing can be redrawn, there is none.
    pub fn show(&mut self, page: &mut Page, footer: Footer) -> io::Result<()> {
        if !self.screen.is_live {
            return self.write(&page.take_text(self.screen));
        }
        let mut scrolled = String::new();
        let (ended, open) = page.take();
        for line in ended {
            self.extend(&line);
            self.let_go(&mut scrolled);
        }
        self.extend(&open);
        if self.open.bytes() > LONGEST_OPEN_LINE {
            self.let_go(&mut scrolled);
        }
        let footer = self.under_open_line(footer);
        if scrolled.is_empty() && footer == self.drawn {
            return Ok(());
        }
        let frame = self.erase() + &scrolled + &self.draw(footer);
        self.write(&frame)
    }

    /// Takes the footer away, and leaves the cursor at the start of a fresh line.
    pub fn clear(&mut self, page: &mut Page) -> io::Result<()> {
        page.end_line();
        self.show(page, Footer::default())
    }

    fn extend(&mut self, line: &Line) {
        self.open = mem::take(&mut self.open).join(line);
    }

    fn let_go(&mut self, scrolled: &mut String) {
        scrolled.extend([&mem::take(&mut self.open).paint(self.screen), "\r\n"]);
    }

    fn under_open_line(&self, footer: Footer) -> Footer {
        if self.open.is_empty() {
            return footer;
        }
        let (columns, most_rows) = Self::room();
        let mut rows = self.open.wrap(columns);
        rows.drain(..rows.len().saturating_sub(most_rows - 1));
        footer.under(rows)
    }

    /// If the terminal has become narrower, it has folded our rows, so they are counted anew.
    fn erase(&self) -> String {
        let Some((row, column)) = self.drawn.resting_place() else { return String::new() };
        let columns = usize::from(console::size().0);
        let above = self.drawn.rows.iter().take(row).map(|line| line.width().div_ceil(columns).max(1));
        format!("\r{}\x1b[J", step('A', above.sum::<usize>() + column / columns))
    }

    fn draw(&mut self, footer: Footer) -> String {
        let rows: Vec<_> = footer.rows.iter().map(|row| row.paint(self.screen)).collect();
        let mut frame = rows.join("\r\n");
        if let Some((row, column)) = footer.cursor {
            let _ = write!(frame, "\r{}{}", step('A', rows.len().saturating_sub(row + 1)), step('C', column));
        }
        self.drawn = footer;
        frame
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        self.stream.write_all(text.as_bytes())?;
        self.stream.flush()
    }
}

impl Footer {
    pub fn under(self, mut rows: Vec<Line>) -> Self {
        let cursor = self.cursor.map(|(row, column)| (row + rows.len(), column));
        rows.extend(self.rows);
        Self { rows, cursor }
    }

    fn resting_place(&self) -> Option<(usize, usize)> {
        self.cursor.or_else(|| Some((self.rows.len().checked_sub(1)?, self.rows.last()?.width())))
    }
}

/// Moves the cursor. To a terminal, a count of 0 would mean 1.
fn step(direction: char, count: usize) -> String {
    if count == 0 { String::new() } else { format!("\x1b[{count}{direction}") }
}
