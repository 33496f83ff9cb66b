//! A terminal's screen as a picture.

use std::fmt::Write;

use vt100::{Cell, Color, Screen};

const CELL_WIDTH: f32 = 8.4;
const CELL_HEIGHT: f32 = 19.0;
const MARGIN: f32 = 16.0;
const TITLE_HEIGHT: f32 = 32.0;

const STYLE: &str = "text{font:14px ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace;fill:#d8dee9;\
white-space:pre}.bold{font-weight:bold}.dim{opacity:.6}.c1{fill:#f2777a}.c2{fill:#99cc99}.c3{fill:#ffcc66}\
.c6{fill:#66cccc}";

pub fn of(title: &str, screen: &Screen) -> String {
    let columns = screen.size().1.get();
    let rows: Vec<Vec<&Cell>> =
        (0..).map_while(|row| (0..columns).map(|column| screen.cell(row, column)).collect()).collect();
    let used =
        rows.iter().rposition(|row| row.iter().any(|cell| cell.has_contents())).map_or(0, |last| last + 1);
    let (width, height) = (f32::from(columns) * CELL_WIDTH + 2.0 * MARGIN, top_of(used) + MARGIN);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width:.0} {height:.0}\" role=\"img\" \
         xml:space=\"preserve\">\n<title>{title}</title>\n<style>{STYLE}</style>\n\
         <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#1d2127\"/>\n\
         <text x=\"50%\" y=\"24\" text-anchor=\"middle\" class=\"dim\">{title}</text>\n"
    );
    for (number, row) in rows[..used].iter().enumerate() {
        let mut column = 0;
        for run in
            row.chunk_by(|a, b| class(a) == class(b) && a.contents().is_ascii() && b.contents().is_ascii())
        {
            draw(&mut svg, run, column, number);
            column += run.len();
        }
    }
    svg + "</svg>\n"
}

fn top_of(row: usize) -> f32 {
    TITLE_HEIGHT + MARGIN / 2.0 + row as f32 * CELL_HEIGHT
}

/// Each run has its own place and length, so that columns line up in any font.
fn draw(svg: &mut String, run: &[&Cell], column: usize, row: usize) {
    let text: String =
        run.iter().map(|cell| if cell.has_contents() { cell.contents() } else { " " }).collect();
    let (indent, text) = (text.len() - text.trim_start().len(), text.trim());
    if text.is_empty() {
        return;
    }
    let (x, y) = (MARGIN + (column + indent) as f32 * CELL_WIDTH, top_of(row) + 14.0);
    let (length, class) = (text.chars().count() as f32 * CELL_WIDTH, class(run[0]));
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let _ = writeln!(
        svg,
        "<text x=\"{x:.1}\" y=\"{y}\" textLength=\"{length:.1}\" class=\"{class}\">{text}</text>"
    );
}

fn class(cell: &Cell) -> String {
    let colour = if let Color::Idx(index) = cell.fgcolor() { Some(format!("c{index}")) } else { None };
    let weights =
        [(cell.bold(), "bold"), (cell.dim(), "dim")].map(|(is_on, name)| is_on.then(|| name.to_owned()));
    weights.into_iter().chain([colour]).flatten().collect::<Vec<_>>().join(" ")
}
