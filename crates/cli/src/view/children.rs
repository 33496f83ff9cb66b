//! What the steps of a workflow, the tasks of a batch or other children are doing at this moment.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use basis_tasks_runtime::{Feed, TaskId, TaskReport, TaskState, Tasks};

use super::{Line, Page, Transcript, status_line::mark};
use crate::render::{Tone, activity, now, one_line, tone_of};

/// How often the states of unfinished children are read.
const INTERVAL: Duration = Duration::from_millis(500);
/// Only so many are followed line by line.
const MAX_FOLLOWED: usize = 8;
const MAX_NAME_COLUMNS: usize = 20;
const MAX_LINE_BYTES: usize = 1024;

#[derive(Default)]
pub struct Children {
    /// Oldest first.
    unfinished: Vec<TaskReport>,
    finished: BTreeMap<TaskId, TaskState>,
    followed: BTreeMap<TaskId, LastLine>,
    /// When they were last read, and how many of a batch's were done then.
    last_look: Option<(Instant, Option<usize>)>,
}

impl Children {
    /// A batch's log does not tell how its tasks end, so that is added to the page here.
    pub fn refresh(&mut self, tasks: &Tasks, parent: &TaskReport, page: &mut Page) {
        let done = parent.progress.as_ref().filter(|_| parent.batch).map(|progress| progress.done_steps);
        if self.last_look.is_none_or(|(time, was_done)| time.elapsed() >= INTERVAL || was_done != done) {
            let has_reopened = self.last_look.is_some_and(|(_, was_done)| done < was_done);
            self.read_states(tasks, parent, has_reopened, page);
            self.last_look = Some((Instant::now(), done));
        }
        self.followed.values_mut().for_each(LastLine::poll);
    }

    /// A child that cannot be read is passed over: its parent reports that.
    fn read_states(&mut self, tasks: &Tasks, parent: &TaskReport, has_reopened: bool, page: &mut Page) {
        self.unfinished.clear();
        for id in &parent.children {
            // A batch counts its tasks that are done, so only new work for a failed one shows nowhere else.
            let stays = |state: &TaskState| !has_reopened && (!parent.batch || *state != TaskState::Failed);
            if self.finished.get(id).is_some_and(stays) {
                continue;
            }
            let Ok(status) = tasks.status(id) else { continue };
            if !status.state.is_finished() {
                self.finished.remove(id);
                self.unfinished.push(status.report);
            } else if self.finished.insert(id.clone(), status.state) != Some(status.state) && parent.batch {
                show_end(page, &status);
            }
        }
        let running = self.unfinished.iter().filter(|child| child.state == TaskState::Running);
        let mut earlier = std::mem::take(&mut self.followed);
        for child in running.take(MAX_FOLLOWED) {
            let feed = earlier.remove(&child.id).or_else(|| LastLine::of(tasks, &child.id));
            self.followed.extend(feed.map(|feed| (child.id.clone(), feed)));
        }
    }

    /// At most `room` rows, with those that work first.
    pub fn rows(&self, room: usize) -> Vec<Line> {
        let mut children: Vec<_> = self.unfinished.iter().collect();
        children.sort_by_key(|child| child.state != TaskState::Running);
        children.truncate(if children.len() > room { room.saturating_sub(1) } else { room });
        let width = children.iter().map(|child| name(child).chars().count()).max().unwrap_or(0);
        let row = |child: &&TaskReport| {
            let lead = format!("{} {:width$}  ", mark(child.state, now()), name(child));
            let said =
                self.followed.get(&child.id).map(|it| it.last.as_str()).filter(|last| !last.is_empty());
            let doing = one_line(said.unwrap_or(&activity(child, now())), MAX_LINE_BYTES);
            Line::of(tone_of(child.state), lead).and(Tone::Faint, doing)
        };
        let more = Some(self.unfinished.len() - children.len()).filter(|more| *more > 0 && room > 0);
        let more = more.map(|more| Line::of(Tone::Faint, format!("… and {more} more")));
        children.iter().map(row).chain(more).collect()
    }
}

fn name(child: &TaskReport) -> String {
    one_line(child.step.as_deref().or(child.name.as_deref()).unwrap_or(child.id.as_str()), MAX_NAME_COLUMNS)
}

fn show_end(page: &mut Page, child: &TaskReport) {
    let outcome = child.reason.as_deref().or(child.answer.as_deref()).unwrap_or(&child.title);
    let text = format!("{} {}: {}", name(child), child.state, one_line(outcome, 200));
    page.item((tone_of(child.state), &format!("{} ", mark(child.state, now()))), Tone::Plain, &text);
}

/// The newest line of a task's transcript that is not blank.
struct LastLine {
    feed: Feed,
    transcript: Transcript,
    open: String,
    last: String,
}

impl LastLine {
    fn of(tasks: &Tasks, task: &TaskId) -> Option<Self> {
        let feed = tasks.recent_feed(task).ok()?;
        Some(Self { feed, transcript: Transcript::default(), open: String::new(), last: String::new() })
    }

    fn poll(&mut self) {
        let Self { feed, transcript, open, last } = self;
        let _ = feed.poll(|item| {
            transcript.add(&item);
            let (ended, unended) = transcript.page.take();
            for (part, ends_line) in ended.iter().map(|part| (part, true)).chain([(&unended, false)]) {
                open.push_str(&part.text());
                open.truncate(open.floor_char_boundary(MAX_LINE_BYTES));
                let text = open.trim_start_matches([' ', '│']);
                if !text.is_empty() {
                    text.clone_into(last);
                }
                if ends_line {
                    open.clear();
                }
            }
        });
    }
}
