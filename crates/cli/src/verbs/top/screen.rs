//! Draws the dashboard. Only the rows in sight are laid out.

use std::sync::LazyLock;

use basis_tasks_runtime::{Spent, TaskReport, TaskState, Timestamp};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style},
    text::{Line as Text, Span},
    widgets::{Block, Borders, Paragraph, Row as Cells, Table},
};

use super::dashboard::{Dashboard, Row, needs_person};
use crate::{
    render::{self, Screen, Tone, activity, ago, bar, counted, one_line, short_number, tone_of},
    view::{Footer, Line, status_line},
};

const DEEPEST_INDENT: usize = 6;

struct Column {
    heading: &'static str,
    width: Constraint,
    /// The narrowest screen that has room for it.
    from_width: u16,
    cell: fn(&Row, Timestamp) -> Line,
}

const COLUMNS: [Column; 7] = [
    Column { heading: "  TASK", width: Constraint::Fill(2), from_width: 0, cell: name },
    Column { heading: "STATE", width: Constraint::Length(11), from_width: 0, cell: state },
    Column { heading: "PROGRESS", width: Constraint::Length(12), from_width: 70, cell: progress },
    Column { heading: "TOKENS", width: Constraint::Length(6), from_width: 50, cell: tokens },
    Column { heading: "COST", width: Constraint::Length(7), from_width: 60, cell: cost },
    Column { heading: "AGE", width: Constraint::Length(4), from_width: 90, cell: age },
    Column { heading: "DOING", width: Constraint::Fill(3), from_width: 40, cell: doing },
];

pub fn draw(frame: &mut Frame<'_>, dashboard: &mut Dashboard, now: Timestamp) {
    let whole = frame.area();
    let footer = dashboard.footer((whole.width.into(), usize::from(whole.height).saturating_sub(1)));
    let footer_height = u16::try_from(footer.rows.len()).unwrap_or(u16::MAX);
    let [title, body, bottom] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(footer_height)])
            .areas(whole);
    let wanted = u16::try_from(dashboard.rows.len().max(1) + 2).unwrap_or(u16::MAX);
    let list_height = if body.height < 10 { body.height } else { wanted.min(body.height / 2) };
    let [list, preview] =
        Layout::vertical([Constraint::Length(list_height), Constraint::Fill(1)]).areas(body);

    frame.render_widget(text(&summary(dashboard)), title);
    draw_list(frame, list, dashboard, now);
    draw_preview(frame, preview, dashboard);
    draw_footer(frame, bottom, &footer);
}

fn summary(dashboard: &Dashboard) -> Line {
    let tasks = || dashboard.all.iter().map(|row| &row.task);
    let count = |is_so: fn(TaskState) -> bool| tasks().filter(|task| is_so(task.state)).count();
    let spent = tasks().fold(Spent::default(), |total, task| total + task.usage);
    let (waiting, working) = (count(needs_person), count(TaskState::is_working));
    let parts = [
        (Tone::Plain, Some(counted(dashboard.all.len(), "task"))),
        (Tone::Faint, (dashboard.left_out > 0).then(|| format!("{} older not shown", dashboard.left_out))),
        (Tone::Warning, (waiting > 0).then(|| format!("{waiting} waiting for you"))),
        (Tone::Busy, (working > 0).then(|| format!("{working} working"))),
        (Tone::Plain, (spent.tokens() > 0).then(|| format!("{} tokens", short_number(spent.tokens())))),
        (Tone::Plain, render::cost(&spent)),
        (
            Tone::Warning,
            (!dashboard.filter.is_empty()).then(|| format!("showing /{}", one_line(&dashboard.filter, 30))),
        ),
        (Tone::Bad, dashboard.warning.as_deref().map(|warning| one_line(warning, 200))),
    ];
    let shown = parts.into_iter().filter_map(|(tone, text)| Some((tone, text?)));
    shown.fold(Line::of(Tone::Strong, "basis-tasks"), |line, (tone, text)| {
        line.and(Tone::Faint, " · ").and(tone, text)
    })
}

fn draw_list(frame: &mut Frame<'_>, area: Rect, dashboard: &mut Dashboard, now: Timestamp) {
    if dashboard.rows.is_empty() {
        let hint = match () {
            () if !dashboard.is_loaded => "Reading the tasks…",
            () if dashboard.all.is_empty() => "No tasks yet. Start one with: basis-tasks spawn \"…\"",
            () => "No task matches. Esc shows them all.",
        };
        return frame
            .render_widget(Paragraph::new(vec![Text::default(), text(&Line::of(Tone::Faint, hint))]), area);
    }
    let columns: Vec<_> = COLUMNS.iter().filter(|column| area.width >= column.from_width).collect();
    let in_sight = dashboard.scroll(area.height.saturating_sub(1).into());
    let rows = in_sight.map(|at| {
        let is_selected = at == dashboard.selected;
        let cells = columns.iter().enumerate().map(|(place, column)| {
            let mut cell = text(&(column.cell)(&dashboard.rows[at], now));
            if place == 0 {
                cell.spans.insert(0, Span::raw(if is_selected { "▸ " } else { "  " }));
            }
            cell
        });
        Cells::new(cells).style(style(if is_selected { Tone::Strong } else { Tone::Plain }))
    });
    let headings = Cells::new(columns.iter().map(|column| column.heading)).style(style(Tone::Faint));
    frame.render_widget(Table::new(rows, columns.iter().map(|column| column.width)).header(headings), area);
}

fn draw_preview(frame: &mut Frame<'_>, area: Rect, dashboard: &Dashboard) {
    let Some((task, preview)) = dashboard.selected_task().zip(dashboard.preview.as_ref()) else { return };
    let title =
        Line::of(Tone::Faint, "── ").and(Tone::Plain, format!("{} {} ", task.id, one_line(&task.title, 60)));
    let block = Block::new().borders(Borders::TOP).border_style(style(Tone::Faint)).title(text(&title));
    let inner = block.inner(area);
    let rows: Vec<_> = preview.rows(inner.width.into(), inner.height.into()).iter().map(text).collect();
    frame.render_widget(Paragraph::new(rows).block(block), area);
}

fn draw_footer(frame: &mut Frame<'_>, area: Rect, footer: &Footer) {
    frame.render_widget(Paragraph::new(footer.rows.iter().map(text).collect::<Vec<_>>()), area);
    let place =
        footer.cursor.and_then(|(row, column)| Some((u16::try_from(column).ok()?, u16::try_from(row).ok()?)));
    if let Some((column, row)) = place {
        frame.set_cursor_position((area.x.saturating_add(column), area.y.saturating_add(row)));
    }
}

pub fn label(task: &TaskReport) -> String {
    task.name
        .as_deref()
        .or(task.step.as_deref())
        .map_or_else(|| task.id.to_string(), |name| one_line(name, 60))
}

fn name(row: &Row, _: Timestamp) -> Line {
    let branch = match row.depth.min(DEEPEST_INDENT).checked_sub(1) {
        None => String::new(),
        Some(above) => "  ".repeat(above) + if row.is_last_child { "└ " } else { "├ " },
    };
    Line::of(Tone::Faint, branch).and(Tone::Plain, label(&row.task))
}

fn state(Row { task, .. }: &Row, now: Timestamp) -> Line {
    Line::of(tone_of(task.state), format!("{} {}", status_line::mark(task.state, now), task.state))
}

fn progress(Row { task, .. }: &Row, _: Timestamp) -> Line {
    let bar = task.progress.as_ref().map(|progress| bar(progress.done_steps, progress.total_steps));
    Line::of(Tone::Plain, bar.unwrap_or_default())
}

fn tokens(Row { task, .. }: &Row, _: Timestamp) -> Line {
    let tokens = Some(task.usage.tokens()).filter(|tokens| *tokens > 0);
    Line::of(Tone::Plain, tokens.map(short_number).unwrap_or_default())
}

fn cost(Row { task, .. }: &Row, _: Timestamp) -> Line {
    Line::of(Tone::Plain, render::cost(&task.usage).unwrap_or_default())
}

fn age(Row { task, .. }: &Row, now: Timestamp) -> Line {
    Line::of(Tone::Faint, ago(task.created, now).trim_end_matches(" ago"))
}

fn doing(Row { task, marks, .. }: &Row, now: Timestamp) -> Line {
    let action = task.progress.as_ref().and_then(|progress| progress.current_action.clone());
    let (tone, text) = match &task.reason {
        Some(reason) => (tone_of(task.state), reason.clone()),
        None if task.state == TaskState::Running => {
            (Tone::Plain, action.unwrap_or_else(|| activity(task, now)))
        }
        None => (Tone::Faint, task.title.clone()),
    };
    let marks = if marks.is_empty() { String::new() } else { format!("{marks} · ") };
    Line::of(Tone::Good, marks).and(tone, one_line(&text, 200))
}

fn text(line: &Line) -> Text<'static> {
    line.0.iter().map(|piece| Span::styled(piece.text.clone(), style(piece.tone))).collect()
}

fn style(tone: Tone) -> Style {
    static HAS_COLOUR: LazyLock<bool> = LazyLock::new(|| Screen::stdout().has_colour);
    let plain = Style::new();
    match tone {
        _ if !*HAS_COLOUR => plain,
        Tone::Plain => plain,
        Tone::Strong => plain.bold(),
        Tone::Emphasis => plain.italic(),
        Tone::Faint => plain.dim(),
        Tone::Good => plain.fg(Color::Green),
        Tone::Busy => plain.fg(Color::Cyan),
        Tone::Warning => plain.fg(Color::Yellow),
        Tone::Bad => plain.fg(Color::Red),
    }
}
