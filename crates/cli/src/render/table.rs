//! Columns that line up.

use unicode_width::UnicodeWidthStr;

use super::{Screen, Tone, one_line};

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
