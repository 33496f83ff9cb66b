//! The night as a picture: a bar for each task, with its waits, crashes and recoveries.

use std::{cmp::Reverse, collections::VecDeque};

use basis_tasks_runtime::{
    EventKind, FeedItem, ReportEntry, Span, TaskId, TaskReport, TaskState, Tasks, Timestamp,
};

use super::label;

const MAX_BARS: usize = 40;
/// Of one bar's stretches, and of its marks, the latest so many are kept.
const MAX_PARTS: usize = 200;
const MAX_INTERVALS: i64 = 6;
/// The lengths of an interval of the axis, in minutes. The longest has room for a day.
const STEPS: [i64; 11] = [1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Activity {
    Working,
    Waiting,
    NeedsPerson,
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mark {
    Crash,
    Recovery,
}

/// What a task did when.
#[derive(Default)]
pub(super) struct History {
    as_of: Option<(Timestamp, TaskState)>,
    /// Each lasts until the next begins.
    stretches: VecDeque<(Timestamp, Activity)>,
    marks: VecDeque<(Timestamp, Mark)>,
}

/// The tasks that get a bar, oldest first. Unfinished ones have the first claim, and then the latest.
pub(super) fn select(entries: &[ReportEntry]) -> Vec<&ReportEntry> {
    let mut selected: Vec<_> = entries.iter().filter(|entry| !entry.batch && !entry.folded).collect();
    selected.sort_by_key(|entry| (entry.state.is_finished(), Reverse(entry.updated)));
    selected.truncate(MAX_BARS);
    selected.sort_by_key(|entry| entry.created);
    selected
}

impl History {
    pub fn read(tasks: &Tasks, task: &TaskReport) -> Self {
        let mut history = Self { as_of: Some((task.updated, task.state)), ..Self::default() };
        let visit = |item| {
            if let FeedItem::Event(event) = item {
                history.add(event.time, &event.kind);
            }
        };
        // A damaged log gives a shorter bar. The task's entry tells of the damage.
        let _ = tasks.feed(&task.id).and_then(|mut feed| feed.poll(visit));
        let present = match task.state {
            TaskState::Running => Activity::Working,
            state if state.is_working() => Activity::Waiting,
            state if state.is_finished() => Activity::Idle,
            _ => Activity::NeedsPerson,
        };
        history.begin(task.updated, present);
        history
    }

    pub fn holds_for(&self, task: &TaskReport) -> bool {
        self.as_of == Some((task.updated, task.state))
    }

    fn add(&mut self, time: Timestamp, event: &EventKind) {
        match event {
            EventKind::Created { .. } => self.begin(time, Activity::Waiting),
            EventKind::CallStarted { call, .. } if matches!(&*call.tool, "wait" | "wait_task") => {
                self.begin(time, Activity::Waiting);
            }
            EventKind::Retry { delay_ms, .. } => {
                self.begin(time, Activity::Waiting);
                self.begin(time + *delay_ms, Activity::Working);
            }
            EventKind::Message { .. }
            | EventKind::Reply { .. }
            | EventKind::CallStarted { .. }
            | EventKind::Call { .. }
            | EventKind::CheckStarted { .. }
            | EventKind::StepStarted { .. }
            | EventKind::Approved { .. }
            | EventKind::Resumed => self.begin(time, Activity::Working),
            EventKind::Blocked { .. } | EventKind::Paused { .. } => self.begin(time, Activity::NeedsPerson),
            EventKind::Ended { .. } | EventKind::Cancelled => self.begin(time, Activity::Idle),
            EventKind::AgentCrashed { .. } => push(&mut self.marks, (time, Mark::Crash)),
            EventKind::Recovered { after_crash: true, .. } => push(&mut self.marks, (time, Mark::Recovery)),
            _ => {}
        }
    }

    fn begin(&mut self, time: Timestamp, activity: Activity) {
        // The end of a retry's wait was only a forecast.
        self.stretches.retain(|(start, _)| *start <= time);
        if self.stretches.back().is_none_or(|(_, last)| *last != activity) {
            push(&mut self.stretches, (time, activity));
        }
    }
}

fn push<T>(parts: &mut VecDeque<T>, part: T) {
    if parts.len() == MAX_PARTS {
        parts.pop_front();
    }
    parts.push_back(part);
}

pub(super) struct Timeline {
    /// Evenly spaced, from the left edge to the right.
    pub ticks: Vec<Timestamp>,
    pub bars: Vec<Bar>,
}

pub(super) struct Bar {
    pub task: TaskId,
    pub label: String,
    /// The bar in words, for a screen reader and a tooltip.
    pub summary: String,
    /// A CSS class, a place and a width. Places and widths are in percent.
    pub stretches: Vec<(&'static str, f64, f64)>,
    pub crashes: Vec<f64>,
    pub recoveries: Vec<f64>,
}

impl Timeline {
    /// The places of the ticks.
    pub fn grid(&self) -> impl Iterator<Item = f64> {
        (0..self.ticks.len()).map(|at| 100.0 * at as f64 / (self.ticks.len() - 1) as f64)
    }

    /// It goes back `period` at most. `None` without a task.
    pub fn new(tasks: &[(&TaskReport, &History)], now: Timestamp, period: Span) -> Option<Self> {
        let first = tasks.iter().map(|(task, _)| task.created.unix_millis()).min()?;
        // With nothing under way, the hours since the last task ended would only squeeze the bars.
        let end = |task: &TaskReport| if task.state.is_finished() { task.updated } else { now };
        let last = tasks.iter().map(|(task, _)| end(task).unix_millis()).max()?;
        let axis = Axis::covering(first.max(last.saturating_sub_unsigned(period.millis())), last);
        let tick = |at| Timestamp::from_unix_millis(axis.start + at * axis.step);
        Some(Self {
            ticks: (0..=axis.intervals).map(tick).collect(),
            bars: tasks.iter().map(|(task, history)| Bar::new(task, history, &axis, now)).collect(),
        })
    }
}

/// In milliseconds.
#[derive(Debug, PartialEq)]
struct Axis {
    start: i64,
    step: i64,
    intervals: i64,
}

impl Axis {
    /// The shortest whose ticks are round times.
    fn covering(first: i64, last: i64) -> Self {
        let [shorter @ .., longest] = STEPS.map(|minutes| {
            let step = minutes * 60_000;
            let start = first - first.rem_euclid(step.min(3_600_000));
            Self { start, step, intervals: ((last - start + step - 1) / step).max(1) }
        });
        shorter.into_iter().find(|axis| axis.intervals <= MAX_INTERVALS).unwrap_or(longest)
    }

    fn place(&self, time: Timestamp) -> f64 {
        let share = (time.unix_millis() - self.start) as f64 / (self.intervals * self.step) as f64;
        (share * 100.0).clamp(0.0, 100.0)
    }
}

impl Bar {
    fn new(task: &TaskReport, history: &History, axis: &Axis, now: Timestamp) -> Self {
        let ends = history.stretches.iter().skip(1).map(|(start, _)| *start).chain([now]);
        let parts: Vec<_> =
            history.stretches.iter().zip(ends).map(|(&(from, it), to)| (it, from, to)).collect();
        let (mut stretches, mut summary) = (Vec::new(), task.state.to_string());
        for (activity, class, words) in [
            (Activity::Waiting, "idles", "waited"),
            (Activity::NeedsPerson, "asks", "needed you for"),
            (Activity::Working, "works", "worked"),
        ] {
            let mut millis = 0;
            for &(_, from, to) in
                parts.iter().filter(|(it, _, to)| *it == activity && to.unix_millis() > axis.start)
            {
                stretches.push((class, axis.place(from), (axis.place(to) - axis.place(from)).max(0.0)));
                millis += to.since(from).millis();
            }
            if millis >= 1000 {
                summary += &format!(", {words} {}", Span::from_secs(millis / 1000));
            }
        }
        let places = |mark: Mark| -> Vec<f64> {
            let marks =
                history.marks.iter().filter(|(time, it)| *it == mark && time.unix_millis() >= axis.start);
            marks.map(|(time, _)| axis.place(*time)).collect()
        };
        let (crashes, recoveries) = (places(Mark::Crash), places(Mark::Recovery));
        if !crashes.is_empty() {
            summary += &format!(", crashes: {}, recoveries: {}", crashes.len(), recoveries.len());
        }
        Self { task: task.id.clone(), label: label(task).to_owned(), summary, stretches, crashes, recoveries }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60_000;

    fn at(minutes: i64) -> Timestamp {
        Timestamp::from_unix_millis(minutes * MINUTE)
    }

    #[test]
    fn the_axis_is_the_shortest_with_round_ticks() {
        for (first, last, start, step, intervals) in
            [(7, 7, 7, 1, 1), (7, 27, 5, 5, 5), (1330, 1860, 1320, 120, 5), (59, 1499, 0, 360, 5)]
        {
            let expected = Axis { start: start * MINUTE, step: step * MINUTE, intervals };
            assert_eq!(Axis::covering(first * MINUTE, last * MINUTE), expected);
        }
    }

    #[test]
    fn a_bar_shows_each_stretch_and_a_wait_that_was_cut_short() {
        let task = TaskReport::damaged("0123456789ab".parse().unwrap(), String::new(), at(0));
        let mut history = History::default();
        history.begin(at(0), Activity::Working);
        history.begin(at(1), Activity::Waiting);
        history.begin(at(9), Activity::Working);
        history.begin(at(2), Activity::NeedsPerson);

        let bar = Bar::new(&task, &history, &Axis { start: 0, step: MINUTE, intervals: 4 }, at(4));

        assert_eq!(bar.stretches, [("idles", 25.0, 25.0), ("asks", 50.0, 50.0), ("works", 0.0, 25.0)]);
        assert_eq!(bar.summary, "damaged, waited 1m, needed you for 2m, worked 1m");
    }
}
