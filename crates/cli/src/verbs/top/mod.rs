mod dashboard;
mod screen;

use std::{
    collections::VecDeque,
    io::{self, BufWriter, Stdout},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use basis_tasks_runtime::{Error, TaskId, TaskState, Tasks};
use dashboard::{Dashboard, Row, Wish};
use ratatui::{Terminal, TerminalOptions, Viewport, backend::CrosstermBackend, layout::Rect};

use super::attach;
use crate::{
    context::Context,
    exit::{Exit, Refused},
    marks::Marks,
    render::{Tone, now, one_line},
    view::{
        Console, Input, InputSender, Keyboard, Line, Page, Surface, Transcript, UserAction,
        status_line::FRAME,
    },
};

const EXAMPLES: &str = "\
What needs a person comes first. The keys are shown at the bottom; arrows, j and k move.

Examples:
  basis-tasks top";

/// How often the tasks are looked over. A look that takes long is followed by a longer rest.
const LOOK_OVER: Duration = Duration::from_millis(300);
/// Of the finished tasks, only so many are shown: those that finished last.
const MAX_FINISHED: usize = 1000;
const MARKS_INTERVAL: Duration = Duration::from_secs(2);

/// Watch and steer all tasks on one screen
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if attach::keyboard(context) != Keyboard::Keys {
            return Err(
                Refused("top needs a terminal; a script can use `basis-tasks list --json`".into()).into()
            );
        }
        let console = Console::open(Keyboard::Keys, Surface::Whole).context("cannot set up the terminal")?;
        let ((sender, looks), tasks) = (mpsc::sync_channel(1), context.tasks.clone());
        console.start(move |input_sender| look_over(&tasks, &sender, input_sender))?;
        Top { context, console, dashboard: Dashboard::default(), looks, actions: Vec::new(), display: None }
            .run()
    }
}

/// The rows, how many tasks they leave out, and a warning for the title.
type Look = (Vec<Row>, usize, Option<String>);
type Display = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

struct Top<'a> {
    context: &'a Context,
    console: Console,
    dashboard: Dashboard,
    looks: Receiver<Look>,
    /// Those under way, each with its task.
    actions: Vec<(TaskId, Receiver<Result<&'static str>>)>,
    /// With its size. Dropped whenever something else has used the screen.
    display: Option<(Display, (u16, u16))>,
}

impl Top<'_> {
    fn run(mut self) -> Result<Exit> {
        loop {
            self.gather()?;
            self.draw()?;
            let is_spinning = self.dashboard.rows.iter().any(|row| row.task.state == TaskState::Running);
            self.console.wait(None, if is_spinning { FRAME } else { Duration::from_secs(1) });
            while let Some(input) = self.console.next_input() {
                if let Some(exit) = self.take(input)? {
                    return self.leave().map(|()| exit);
                }
            }
        }
    }

    fn gather(&mut self) -> io::Result<()> {
        let dashboard = &mut self.dashboard;
        if let Ok((rows, left_out, warning)) = self.looks.try_recv() {
            dashboard.update(rows);
            (dashboard.left_out, dashboard.warning) = (left_out, warning);
        }
        self.actions.retain(|(task, action)| {
            action.try_recv().map(|done| dashboard.notice = Some(notice(task, done))).is_err()
        });
        let selected = dashboard.selected_task().map(|task| task.id.clone());
        if selected.as_ref() != dashboard.preview.as_ref().map(|preview| &preview.task) {
            dashboard.preview =
                selected.map(|task| Preview::start(&self.context.tasks, task, &self.console)).transpose()?;
        }
        Ok(())
    }

    fn draw(&mut self) -> io::Result<()> {
        let size = self.console.size();
        let (mut display, _) = match self.display.take().filter(|(_, drawn)| *drawn == size) {
            Some(display) => display,
            None => {
                self.console.clear()?;
                // A fixed viewport never asks the terminal anything, so no answer can be taken for typing.
                let options = TerminalOptions { viewport: Viewport::Fixed(Rect::new(0, 0, size.0, size.1)) };
                (Terminal::with_options(CrosstermBackend::new(BufWriter::new(io::stdout())), options)?, size)
            }
        };
        display.draw(|frame| screen::draw(frame, &mut self.dashboard, now()))?;
        self.display = Some((display, size));
        Ok(())
    }

    fn take(&mut self, input: Input) -> io::Result<Option<Exit>> {
        match input {
            Input::Key(key) => match self.dashboard.press(key) {
                Some(Wish::Quit) => return Ok(Some(Exit::Done)),
                Some(Wish::Attach(task)) => self.attach(&task)?,
                Some(Wish::UserAction(task, action)) => self.perform(task, *action)?,
                None => {}
            },
            Input::Paste(text) => self.dashboard.paste(&text),
            Input::Interrupt => return Ok(Some(Exit::Interrupted)),
            Input::Suspend => {
                self.display = None;
                self.console.suspend()?;
            }
            Input::Ending(signal) => self.console.die(signal),
            Input::Refresh => {}
        }
        Ok(None)
    }

    fn attach(&mut self, task: &TaskId) -> io::Result<()> {
        (self.display, self.dashboard.preview) = (None, None);
        self.console.take(Surface::Inline)?;
        if let Err(error) = attach::visit(self.context, task, &self.console) {
            self.dashboard.notice = Some(notice(task, Err(error)));
        }
        self.console.take(Surface::Whole)
    }

    fn perform(&mut self, task: TaskId, action: UserAction) -> io::Result<()> {
        let (tasks, id) = (self.context.tasks.clone(), task.clone());
        self.actions.push((task, self.console.later(move || action.perform(&tasks, &id))?));
        Ok(())
    }

    /// A message that was typed just before leaving must not be lost.
    fn leave(self) -> Result<()> {
        drop((self.display, self.console));
        self.actions.into_iter().try_for_each(|(_, action)| action.recv()?.map(drop))
    }
}

fn notice(task: &TaskId, done: Result<&str>) -> Line {
    match done {
        Ok(done) => Line::of(Tone::Good, format!("{task}: {done}")),
        Err(error) => Line::of(Tone::Bad, one_line(&format!("{task}: {error}"), 400)),
    }
}

fn look_over(tasks: &Tasks, looks: &SyncSender<Look>, input_sender: &InputSender) {
    let mut board = tasks.board().with_latest_finished(MAX_FINISHED);
    let mut told = None;
    let (mut marks, mut has_new_marks, mut marks_due) = (Marks::default(), false, Instant::now());
    loop {
        let began = Instant::now();
        let refreshed = board.refresh();
        let is_stranded = board.reports().any(|task| task.state.is_working()) && !board.has_supervisor();
        let warning = refreshed.as_ref().err().map(ToString::to_string);
        let warning = warning.or_else(|| is_stranded.then(|| "no supervisor runs; r starts one".to_owned()));
        let rest = LOOK_OVER.max(began.elapsed() * 4).min(LOOK_OVER * 5);
        if refreshed.unwrap_or(false) || std::mem::take(&mut has_new_marks) || told.as_ref() != Some(&warning)
        {
            let mut rows = dashboard::arrange(&board.reports().cloned().collect::<Vec<_>>());
            for row in rows.iter_mut().filter(|row| row.task.state.is_finished()) {
                row.marks = marks.get(&row.task.id);
            }
            if looks.send((rows, board.left_out(), warning.clone())).is_err()
                || !input_sender.send(Input::Refresh)
            {
                return;
            }
            told = Some(warning);
        }
        // A merge leaves no trace in a log, so git is asked again: for a fiftieth of the time at most.
        let asked = Instant::now();
        if asked >= marks_due {
            let earlier =
                std::mem::replace(&mut marks, Marks::of(tasks, board.reports().map(|task| &**task)));
            has_new_marks = marks != earlier;
            marks_due = asked + MARKS_INTERVAL.max(asked.elapsed() * 50);
        }
        thread::sleep(rest);
    }
}

/// More than any screen shows.
const KEPT_LINES: usize = 300;
const KEPT_BYTES_OF_A_LINE: usize = 8 << 10;
/// A task that the selection only passes over is not read.
const SETTLE: Duration = Duration::from_millis(40);

/// Dropping it ends the thread.
pub(crate) struct Preview {
    pub task: TaskId,
    tail: Arc<Mutex<Tail>>,
}

/// The last of them is still being written.
#[derive(Clone, Default)]
struct Tail(VecDeque<Line>);

impl Preview {
    pub fn start(tasks: &Tasks, task: TaskId, console: &Console) -> io::Result<Self> {
        let preview = Self { task: task.clone(), tail: Arc::default() };
        let (tasks, shared) = (tasks.clone(), preview.tail.clone());
        console.start(move |input_sender| {
            thread::sleep(SETTLE);
            if let Err(error) = follow(&tasks, &task, &shared, input_sender) {
                let mut page = Page::default();
                page.item((Tone::Bad, "✗ "), Tone::Plain, &error.to_string());
                lock(&shared).add(&mut page);
                input_sender.send(Input::Refresh);
            }
        })?;
        Ok(preview)
    }

    /// The last rows, for a space of this size.
    pub fn rows(&self, columns: usize, count: usize) -> Vec<Line> {
        let tail = lock(&self.tail);
        let lines = tail.0.iter().rev().skip_while(|line| line.is_empty());
        let mut rows: Vec<_> =
            lines.flat_map(|line| line.wrap(columns).into_iter().rev()).take(count).collect();
        rows.reverse();
        rows
    }
}

fn follow(
    tasks: &Tasks,
    task: &TaskId,
    shared: &Arc<Mutex<Tail>>,
    input_sender: &InputSender,
) -> Result<(), Error> {
    let is_wanted = || Arc::strong_count(shared) > 1;
    if !is_wanted() {
        return Ok(());
    }
    let (mut feed, mut transcript, mut tail) =
        (tasks.recent_feed(task)?, Transcript::default(), Tail::default());
    while is_wanted() {
        let mut has_changes = false;
        feed.poll(|item| {
            transcript.add(&item);
            tail.add(&mut transcript.page);
            has_changes = true;
        })?;
        if has_changes {
            *lock(shared) = tail.clone();
            input_sender.send(Input::Refresh);
        }
        thread::sleep(FRAME);
    }
    Ok(())
}

fn lock(tail: &Mutex<Tail>) -> MutexGuard<'_, Tail> {
    tail.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tail {
    fn add(&mut self, page: &mut Page) {
        let (ended, open) = page.take();
        let mut line = self.0.pop_back().unwrap_or_default();
        for (part, ends_line) in ended.into_iter().map(|part| (part, true)).chain([(open, false)]) {
            for piece in part.0 {
                let room = KEPT_BYTES_OF_A_LINE.saturating_sub(line.bytes());
                line.push(piece.tone, &piece.text[..piece.text.floor_char_boundary(room)]);
            }
            if ends_line {
                self.0.push_back(std::mem::take(&mut line));
            }
        }
        self.0.push_back(line);
        self.0.drain(..self.0.len().saturating_sub(KEPT_LINES));
    }
}
