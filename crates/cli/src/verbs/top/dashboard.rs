//! What `top` shows, in which order, and what each key does to it.

use std::{cmp::Reverse, collections::HashMap, mem, ops::Range, sync::Arc};

use basis_tasks_runtime::{Pending, TaskId, TaskReport, TaskState};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{Preview, screen::label};
use crate::{
    render::{Tone, pending_call},
    view::{Edited, Editor, Footer, Line, Page, UserAction},
};

const KEYS: [(&str, &str); 9] = [
    ("q", "quit"),
    ("enter", "attach"),
    ("s", "send"),
    ("y", "approve"),
    ("n", "deny"),
    ("p", "pause"),
    ("r", "resume"),
    ("c", "cancel"),
    ("/", "find"),
];

#[derive(Default)]
pub struct Dashboard {
    pub all: Vec<Row>,
    /// Those that pass the filter.
    pub rows: Vec<Row>,
    /// Finished tasks that are not among `all`.
    pub left_out: usize,
    pub is_loaded: bool,
    pub warning: Option<String>,
    pub filter: String,
    pub selected: usize,
    pub preview: Option<Preview>,
    /// How the last action went.
    pub notice: Option<Line>,
    in_sight: Range<usize>,
    mode: Mode,
}

/// A question holds on to its task, since the list may move under it.
#[derive(Default)]
enum Mode {
    #[default]
    Browsing,
    Confirming {
        task: TaskId,
        action: UserAction,
        question: Vec<Line>,
        is_in_sight: bool,
    },
    Typing {
        task: TaskId,
        purpose: Purpose,
        prompt: Line,
        editor: Editor,
    },
    Finding(Editor),
}

enum Purpose {
    Message,
    Answer(Pending),
    Denial(Pending),
}

pub enum Wish {
    Quit,
    Attach(TaskId),
    UserAction(TaskId, Box<UserAction>),
}

impl Dashboard {
    pub fn selected_task(&self) -> Option<&TaskReport> {
        Some(&self.rows.get(self.selected)?.task)
    }

    pub fn update(&mut self, all: Vec<Row>) {
        (self.all, self.is_loaded) = (all, true);
        self.apply_filter();
    }

    /// The selection stays with its task.
    fn apply_filter(&mut self) {
        let (chosen, wanted) = (self.selected_task().map(|task| task.id.clone()), self.filter.to_lowercase());
        let passes = |Row { task, .. }: &&Row| {
            let texts =
                [task.id.as_str(), task.name.as_deref().unwrap_or_default(), &task.title, task.state.name()];
            wanted.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&wanted))
        };
        self.rows = self.all.iter().filter(passes).cloned().collect();
        let found = self.rows.iter().position(|row| Some(&row.task.id) == chosen.as_ref());
        self.select(found.unwrap_or(self.selected));
    }

    fn select(&mut self, row: usize) {
        self.selected = row.min(self.rows.len().saturating_sub(1));
    }

    /// The rows to draw, moved no further than the selection needs.
    pub fn scroll(&mut self, height: usize) -> Range<usize> {
        let start = self.in_sight.start.min(self.rows.len().saturating_sub(height)).min(self.selected);
        let start = start.max((self.selected + 1).saturating_sub(height));
        self.in_sight = start..(start + height).min(self.rows.len());
        self.in_sight.clone()
    }

    pub fn paste(&mut self, text: &str) {
        if let Mode::Typing { editor, .. } | Mode::Finding(editor) = &mut self.mode {
            editor.paste(text);
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Wish> {
        self.notice = None;
        match mem::take(&mut self.mode) {
            Mode::Browsing | Mode::Finding(_) if key.code == KeyCode::Esc => {
                self.filter.clear();
                self.apply_filter();
            }
            _ if key.code == KeyCode::Esc => {}
            Mode::Browsing => return self.browse(key),
            Mode::Confirming { task, action, is_in_sight, .. } => {
                return (is_in_sight && key == KeyCode::Char('y').into())
                    .then(|| Wish::UserAction(task, action.into()));
            }
            Mode::Finding(mut editor) => {
                if editor.press(key) == Edited::Typing {
                    self.filter = editor.text().to_owned();
                    self.mode = Mode::Finding(editor);
                    self.apply_filter();
                }
            }
            Mode::Typing { task, purpose, prompt, mut editor } => match (editor.press(key), purpose) {
                (Edited::Entered(text), Purpose::Denial(call)) => {
                    return Some(Wish::UserAction(task, UserAction::Deny(call, text).into()));
                }
                (Edited::Entered(text), _) if text.trim().is_empty() => {}
                (Edited::Entered(text), Purpose::Answer(call)) => {
                    return Some(Wish::UserAction(task, UserAction::Answer(call, text).into()));
                }
                (Edited::Entered(text), Purpose::Message) => {
                    return Some(Wish::UserAction(task, UserAction::Send(text).into()));
                }
                (Edited::Typing, purpose) => self.mode = Mode::Typing { task, purpose, prompt, editor },
                (Edited::Closed, _) => {}
            },
        }
        None
    }

    fn browse(&mut self, key: KeyEvent) -> Option<Wish> {
        let page = self.in_sight.len().max(1);
        match key.code {
            _ if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {}
            KeyCode::Char('q') => return Some(Wish::Quit),
            KeyCode::Down | KeyCode::Char('j') => self.select(self.selected + 1),
            KeyCode::Up | KeyCode::Char('k') => self.select(self.selected.saturating_sub(1)),
            KeyCode::PageDown => self.select(self.selected + page),
            KeyCode::PageUp => self.select(self.selected.saturating_sub(page)),
            KeyCode::Home | KeyCode::Char('g') => self.select(0),
            KeyCode::End | KeyCode::Char('G') => self.select(usize::MAX),
            KeyCode::Char('/') => self.mode = Mode::Finding(Editor::default()),
            code => return self.act(code),
        }
        None
    }

    fn act(&mut self, key: KeyCode) -> Option<Wish> {
        let chosen = self.rows.get(self.selected)?.task.clone();
        let (task, name) = (chosen.id.clone(), label(&chosen));
        let typing = |purpose, prompt: String| Mode::Typing {
            task: task.clone(),
            purpose,
            prompt: Line::of(Tone::Busy, prompt),
            editor: Editor::default(),
        };
        let confirming =
            |action, question| Mode::Confirming { task: task.clone(), action, question, is_in_sight: false };
        self.mode = match (key, chosen.pending.clone()) {
            (KeyCode::Enter | KeyCode::Char('a'), _) => return Some(Wish::Attach(task)),
            (KeyCode::Char('p'), _) => {
                return Some(Wish::UserAction(
                    task,
                    UserAction::Pause { now: chosen.interrupted_by_user }.into(),
                ));
            }
            (KeyCode::Char('r'), _) => return Some(Wish::UserAction(task, UserAction::Resume.into())),
            (KeyCode::Char('s' | 'y'), Some(call)) if call.question.is_some() => {
                typing(Purpose::Answer(call), format!("answer {name}> "))
            }
            (KeyCode::Char('s'), _) => typing(Purpose::Message, format!("to {name}> ")),
            (KeyCode::Char('n'), Some(call)) => typing(Purpose::Denial(call), "reason, if any> ".to_owned()),
            (KeyCode::Char('y'), Some(call)) => {
                let question = approval(&name, &call);
                confirming(UserAction::Approve(call), question)
            }
            (KeyCode::Char('y' | 'n'), None) => {
                self.notice = Some(Line::of(Tone::Warning, format!("No call of {name} waits.")));
                Mode::Browsing
            }
            (KeyCode::Char('c'), _) => confirming(
                UserAction::Cancel,
                vec![Line::of(Tone::Warning, format!("Cancel {name} for good? y/n"))],
            ),
            _ => Mode::Browsing,
        };
        None
    }

    pub fn footer(&mut self, (columns, rows): (usize, usize)) -> Footer {
        let wrapped = |lines: &[Line]| lines.iter().flat_map(|line| line.wrap(columns)).collect::<Vec<_>>();
        let rows = match &mut self.mode {
            Mode::Typing { prompt, editor, .. } => return editor.layout(prompt, (columns, rows / 2)),
            Mode::Finding(editor) => return editor.layout(&Line::of(Tone::Busy, "/"), (columns, 1)),
            Mode::Confirming { question, is_in_sight, .. } => {
                let question = wrapped(question);
                *is_in_sight = question.len() <= rows;
                let too_long =
                    Line::of(Tone::Warning, "That is too long to show here. Attach to see it whole.");
                if *is_in_sight { question } else { vec![too_long] }
            }
            Mode::Browsing => {
                let add = |line: Line, (key, does)| {
                    line.and(Tone::Strong, key).and(Tone::Faint, format!(" {does}  "))
                };
                let notice = wrapped(self.notice.as_slice()).into_iter().take(rows / 2);
                notice.chain([KEYS.into_iter().fold(Line::default(), add)]).collect()
            }
        };
        Footer { rows, cursor: None }
    }
}

fn approval(name: &str, call: &Pending) -> Vec<Line> {
    let mut page = Page::default();
    let stage = if call.result.is_some() { "has run" } else { "waits to run" };
    page.item((Tone::Warning, "? "), Tone::Warning, &format!("{name}: this call {stage}"));
    page.item((Tone::Plain, "  "), Tone::Strong, &pending_call(call));
    page.item((Tone::Warning, "? "), Tone::Warning, "Approve this? y/n");
    page.take().0
}

#[derive(Clone, Debug)]
pub struct Row {
    pub task: Arc<TaskReport>,
    pub depth: usize,
    pub is_last_child: bool,
    pub marks: &'static str,
}

pub fn needs_person(state: TaskState) -> bool {
    matches!(state, TaskState::Blocked | TaskState::Paused | TaskState::Damaged)
}

/// Lower comes first.
fn urgency(state: TaskState) -> u8 {
    match state {
        TaskState::Blocked => 0,
        _ if needs_person(state) => 1,
        _ if state.is_working() && state != TaskState::Queued => 2,
        TaskState::Queued => 3,
        _ => 4,
    }
}

/// A task is as urgent as its most urgent descendant. Among equals, newer roots and older siblings come first.
pub fn arrange(tasks: &[Arc<TaskReport>]) -> Vec<Row> {
    let index: HashMap<&TaskId, usize> = tasks.iter().enumerate().map(|(at, task)| (&task.id, at)).collect();
    let parent = |at: usize| index.get(tasks[at].parent.as_ref()?).copied();

    let mut urgencies = vec![u8::MAX; tasks.len()];
    let mut children = vec![Vec::new(); tasks.len()];
    let mut roots = Vec::new();
    for (at, task) in tasks.iter().enumerate() {
        parent(at).map_or(&mut roots, |parent| &mut children[parent]).push(at);
        let (own, mut member) = (urgency(task.state), Some(at));
        while let Some(at) = member.filter(|at| urgencies[*at] > own) {
            (urgencies[at], member) = (own, parent(at));
        }
    }
    roots.sort_by_key(|&at| (urgencies[at], Reverse(tasks[at].created), &tasks[at].id));

    let mut rows = Vec::with_capacity(tasks.len());
    let mut stack: Vec<_> = roots.into_iter().rev().map(|at| (at, 0, false)).collect();
    while let Some((at, depth, is_last_child)) = stack.pop() {
        rows.push(Row { task: tasks[at].clone(), depth, is_last_child, marks: "" });
        children[at].sort_by_key(|&at| (urgencies[at] > 0, tasks[at].created, &tasks[at].id));
        stack.extend(
            children[at].iter().rev().enumerate().map(|(from_end, &at)| (at, depth + 1, from_end == 0)),
        );
    }
    rows
}

#[cfg(test)]
mod tests {
    use basis_tasks_runtime::Timestamp;

    use super::*;

    #[test]
    fn a_family_with_a_blocked_member_comes_first_and_an_orphan_is_not_lost() {
        let tasks = [
            ("parent", None, TaskState::Running),
            ("elder", Some("parent"), TaskState::Done),
            ("asking", Some("parent"), TaskState::Blocked),
            ("orphan", Some("removed"), TaskState::Done),
            ("busy", None, TaskState::Running),
            ("newest", None, TaskState::Done),
        ];
        let report = |(time, (name, parent, state)): (i64, (&str, Option<&str>, TaskState))| {
            let mut task = TaskReport::damaged(
                TaskId::from_seed(name),
                String::new(),
                Timestamp::from_unix_millis(time),
            );
            (task.title, task.parent, task.state) = (name.to_owned(), parent.map(TaskId::from_seed), state);
            Arc::new(task)
        };
        let rows = arrange(&(0..).zip(tasks).map(report).collect::<Vec<_>>());
        let shown: Vec<_> = rows.iter().map(|row| " ".repeat(row.depth) + &row.task.title).collect();
        assert_eq!(shown, ["parent", " asking", " elder", "busy", "newest", "orphan"]);
    }
}
