//! One line that says what a task is doing, for how long, and what it has spent.

use std::time::Duration;

use basis_tasks_runtime::{Span, TaskReport, TaskState, Timestamp};

use super::Line;
use crate::render::{Tone, activity, clock_time, one_line, progress, tone_of, totals};

/// How often the spinner moves.
pub const FRAME: Duration = Duration::from_millis(100);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

/// `since` is when the present activity began.
pub fn of(task: &TaskReport, since: Timestamp, now: Timestamp, columns: usize) -> Line {
    let mut line = Line::of(
        tone_of(task.state),
        format!("{} {}", mark(task.state, now), one_line(&activity(task, now), columns)),
    );
    let mut add = |tone, text: String| {
        line.push(Tone::Faint, " · ");
        line.push(tone, &text);
    };
    if task.state == TaskState::Running {
        add(Tone::Plain, Span::from_secs(now.since(since).millis() / 1000).to_string());
    }
    if let Some(time) = task.pending.as_ref().and_then(|pending| pending.expires_at).or(task.wake_at) {
        add(Tone::Plain, format!("until {}", clock_time(time, now)));
    }
    if let Some(steps) = task.progress.as_ref().filter(|_| !task.state.is_finished()) {
        add(Tone::Plain, one_line(&progress(steps), columns / 2));
    }
    if task.queued > 0 && (task.message_id.is_some() || !task.state.is_working()) {
        add(Tone::Plain, format!("{} queued", task.queued));
    }
    totals(task).for_each(|total| add(Tone::Faint, total));
    line.cut(columns)
}

pub fn mark(state: TaskState, now: Timestamp) -> char {
    match state {
        TaskState::Running => {
            SPINNER
                [(u128::from(now.unix_millis().unsigned_abs()) / FRAME.as_millis()) as usize % SPINNER.len()]
        }
        TaskState::Done => '✓',
        TaskState::Paused => '‖',
        TaskState::Blocked => '?',
        _ if state.is_working() => '…',
        _ => '✗',
    }
}
