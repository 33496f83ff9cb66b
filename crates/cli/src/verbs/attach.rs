use std::{
    io::{self, IsTerminal},
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use basis_tasks_runtime::{
    BlockKind, Decision, EventKind, Feed, FeedItem, Filter, MessageId, Pending, Status, TakenUp, TaskId,
    TaskState, Timestamp,
};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{list::table, wait::conclude};
use crate::{
    context::Context,
    exit::{Exit, Refused},
    render::{Tone, activity, harmless, now, output, step_lines},
    view::{
        Children, Console, Edited, Editor, Footer, Input, Keyboard, Line, Pane, Surface, Transcript,
        UserAction,
        recovery::{Tense, sentences},
        status_line,
    },
    waiting::{advice, explain},
};

const EXAMPLES: &str = "\
At a terminal, typed lines are sent as messages, and approvals and questions are settled in place.
Ctrl+D detaches. Ctrl+C pauses, and a second one ends the running command too. /help has the rest.
Elsewhere the conversation goes to standard error, and it ends as `wait` does.

Examples:
  basis-tasks attach nightly
  basis-tasks attach nightly --dry-run
  basis-tasks attach nightly > answer.md";

const HELP: &str = "Enter sends · Alt+Enter starts a new line · Up recalls · y, or n and a reason, settles a call · \
                    Ctrl+O opens the last fold · Ctrl+C pauses · Ctrl+R resumes · Ctrl+D detaches";

/// Take a task up: recover or resume it, and follow it live
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Default: the one unfinished task of this folder
    task: Option<String>,
    /// Only tell how it would be recovered
    #[arg(long)]
    dry_run: bool,
    /// Show even a very long history from its start
    #[arg(long)]
    all: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let task = match &self.task {
            Some(task) => context.tasks.find(task)?,
            None => the_one_here(context)?,
        };
        if self.dry_run {
            return dry_run(context, &task);
        }
        let (tasks, id) = (context.tasks.clone(), task.clone());
        let waited = match stay(context, &task, self.all, move || tasks.wait(&id, None))? {
            Ok(waited) => waited?,
            Err(exit) => return Ok(exit),
        };
        let is_in_sight = io::stdout().is_terminal() && io::stderr().is_terminal();
        match &waited.status.answer {
            _ if context.json => output::json(&waited.status)?,
            Some(answer) if waited.status.state == TaskState::Done && !is_in_sight => output::answer(answer)?,
            _ => {}
        }
        Ok(conclude(context, &waited))
    }
}

/// For `spawn --attach`. Gives an exit code if the person left, and none once the prompt's outcome can be told.
pub fn to_prompt(context: &Context, task: &TaskId) -> Result<Option<Exit>> {
    let (tasks, id) = (context.tasks.clone(), task.clone());
    Ok(stay(context, task, false, move || tasks.wait_for_message(&id, &MessageId::prompt(), None))?.err())
}

/// For `top`, whose console it borrows. Returns when the person leaves.
pub fn visit(context: &Context, task: &TaskId, console: &Console) -> Result<()> {
    take_up(context, task, console, false)?.run::<()>(None).map(drop)
}

pub fn keyboard(context: &Context) -> Keyboard {
    if context.json { Keyboard::None } else { Keyboard::detect() }
}

/// Shows the task until `wait` returns or, if somebody is at the keyboard, until they leave with an exit code.
fn stay<T: Send + 'static>(
    context: &Context,
    task: &TaskId,
    from_start: bool,
    wait: impl FnOnce() -> T + Send + 'static,
) -> Result<Result<T, Exit>> {
    let keyboard = keyboard(context);
    let console = Console::open(keyboard, Surface::Inline).context("cannot set up the terminal")?;
    let session = take_up(context, task, &console, from_start)?;
    let waited = (keyboard == Keyboard::None).then(|| console.later(wait)).transpose()?;
    let left = session.run(waited.as_ref())?;
    drop(console);
    Ok(match left {
        Left::Over(waited) => Ok(waited),
        Left::Cancelled => Err(Exit::Failed),
        Left::Detached => {
            output::note(format!("Detached. To come back: {}", context.command("attach", task)));
            Err(Exit::Done)
        }
        Left::Interrupted(status) => {
            explain(context, &status);
            Err(Exit::Interrupted)
        }
    })
}

fn take_up<'a>(
    context: &'a Context,
    task: &'a TaskId,
    console: &'a Console,
    from_start: bool,
) -> Result<Session<'a>> {
    // A batch has no conversation to take up, but a person can watch its tasks and settle their calls.
    if console.keyboard == Keyboard::Keys && context.tasks.status(task)?.batch {
        let mut session = Session::new(context, task, console, from_start)?;
        session.transcript.note(
            Tone::Faint,
            &format!("Task {task} is a batch. To talk to one of its tasks, attach to that."),
        );
        return Ok(session);
    }
    let taken = context.tasks.take_up(task)?;
    let mut session = Session::new(context, task, console, from_start)?;
    introduce(&mut session.transcript, &taken);
    if session.feed.skipped() > 0 {
        session.transcript.note_skipped(session.feed.skipped());
    }
    if matches!(taken.before.state, TaskState::Crashed | TaskState::Paused | TaskState::Blocked) {
        for change in context.tasks.drift(task)? {
            session
                .transcript
                .note(Tone::Warning, &format!("The task keeps its recorded settings, but: {change}"));
        }
    }
    Ok(session)
}

/// A recovery is told where the log records it, so that what is said is what was done.
fn introduce(transcript: &mut Transcript, TakenUp { before, recovery, .. }: &TakenUp) {
    let name = before.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let found = match recovery {
        None => "An agent is at work, so there is nothing to recover.".to_owned(),
        Some(recovery) if recovery.decision == Decision::None => sentences(recovery, Tense::Done).concat(),
        Some(_) => "No agent was at work on its open turn.".to_owned(),
    };
    transcript.note(Tone::Faint, &format!("Task {}{name}: {}. {found}", before.id, activity(before, now())));
}

fn dry_run(context: &Context, task: &TaskId) -> Result<Exit> {
    let recovery = context.tasks.recovery(task)?;
    if context.json {
        output::json(&recovery)?;
    } else {
        if context.tasks.status(task)?.places.pid.is_some() {
            output::note("An agent is at work, so nothing needs recovery. If it died now:");
        }
        output::line(harmless(&sentences(&recovery, Tense::Would).join("\n")))?;
    }
    Ok(Exit::Done)
}

/// Children do not count, unless their parent is no choice.
fn the_one_here(context: &Context) -> Result<TaskId> {
    let mut here = Filter::default();
    here.folder = Some(".".into());
    let mut choices = context.tasks.list(&here)?;
    choices.retain(|task| !task.state.is_finished());
    let ids: Vec<_> = choices.iter().map(|task| task.id.clone()).collect();
    choices.retain(|task| task.parent.as_ref().is_none_or(|parent| !ids.contains(parent)));
    let problem = match &choices[..] {
        [task] => return Ok(task.id.clone()),
        [] => "this folder has no unfinished task; name a task, which `basis-tasks list` shows",
        _ => {
            output::to_stderr(&format!("{}\n", table(&choices)));
            "this folder has several unfinished tasks; name one of those above"
        }
    };
    Err(Refused(problem.to_owned()).into())
}

/// Streamed text and output wake no subscriber.
const WHILE_WORKING: Duration = Duration::from_millis(50);
/// Nor does the death of the supervisor.
const WHILE_IDLE: Duration = Duration::from_millis(500);
/// A long history is written out in parts of so many items.
const ITEMS_AT_ONCE: usize = 256;

pub(crate) enum Left<T> {
    Detached,
    /// By Ctrl+C.
    Interrupted(Box<Status>),
    Cancelled,
    /// With what was waited for.
    Over(T),
}

pub(crate) struct Session<'a> {
    context: &'a Context,
    task: &'a TaskId,
    console: &'a Console,
    feed: Feed,
    pub transcript: Transcript,
    children: Children,
    pane: Pane,
    /// If somebody is there to type.
    prompt: Option<Prompt>,
    /// When the present activity began.
    since: Timestamp,
    interrupts: u32,
    /// The reason of the block that advice was last given for.
    advised: Option<String>,
}

impl<'a> Session<'a> {
    pub fn new(
        context: &'a Context,
        task: &'a TaskId,
        console: &'a Console,
        from_start: bool,
    ) -> Result<Self> {
        let prompt = (console.keyboard != Keyboard::None).then(Prompt::default);
        let pane = if prompt.is_some() { Pane::on_stdout() } else { Pane::on_stderr() };
        let feed = if from_start { context.tasks.feed(task) } else { context.tasks.recent_feed(task) }?;
        let mut transcript = match pane.screen() {
            screen if screen.is_live && !context.json => {
                Transcript::rich(screen, console.keyboard == Keyboard::Keys)
            }
            _ => Transcript::default(),
        };
        transcript.set_columns(Pane::room().0);
        Ok(Self {
            context,
            task,
            console,
            feed,
            transcript,
            children: Children::default(),
            pane,
            prompt,
            since: now(),
            interrupts: 0,
            advised: None,
        })
    }

    pub fn run<T>(mut self, waited: Option<&Receiver<T>>) -> Result<Left<T>> {
        let left = self.follow(waited);
        self.transcript.finish();
        let _ = self.pane.clear(&mut self.transcript.page);
        left
    }

    fn follow<T>(&mut self, waited: Option<&Receiver<T>>) -> Result<Left<T>> {
        let mut revived = Instant::now();
        self.feed.subscribe();
        loop {
            // Looked at first, so that all that led up to it is shown.
            let over = waited.and_then(|waited| waited.try_recv().ok());
            let status = self.show()?;
            let has_stopped = !status.state.is_working();
            match over {
                _ if self.interrupts > 2 || self.interrupts > 0 && has_stopped => {
                    return Ok(Left::Interrupted(status.into()));
                }
                Some(over) if self.interrupts == 0 => return Ok(Left::Over(over)),
                _ if waited.is_none() && status.state == TaskState::Cancelled => return Ok(Left::Cancelled),
                _ => {}
            }
            if waited.is_none() && revived.elapsed() >= WHILE_IDLE {
                self.feed.ensure_supervisor()?;
                revived = Instant::now();
            }
            self.console.wait(self.feed.subscribe(), if has_stopped { WHILE_IDLE } else { WHILE_WORKING });
            while let Some(input) = self.console.next_input() {
                if !self.take(input, &status)? {
                    self.show()?;
                    return Ok(Left::Detached);
                }
            }
        }
    }

    /// A screen that cannot be written to must not change how the wait ends, so its errors are passed over.
    fn show(&mut self) -> Result<Status> {
        let Self { feed, transcript, pane, since, .. } = self;
        transcript.set_columns(Pane::room().0);
        let mut counter = (1..=ITEMS_AT_ONCE).cycle();
        feed.poll(|item| {
            if let FeedItem::Event(event) = &item
                && begins_activity(&event.kind)
            {
                *since = event.time;
            }
            transcript.add(&item);
            if counter.next() == Some(ITEMS_AT_ONCE) {
                let _ = pane.show(&mut transcript.page, Footer::default());
            }
        })?;
        let status = self.feed.status()?;
        if let Some(pending) = status.pending.as_ref().filter(|_| self.prompt.is_some()) {
            self.transcript.ensure_shown(status.reason.as_deref().unwrap_or_default(), pending);
        }
        if self.pane.screen().is_live && !self.context.json {
            self.children.refresh(&self.context.tasks, &status, &mut self.transcript.page);
        }
        self.advise(&status);
        let footer = self.footer(&status);
        let _ = self.pane.show(&mut self.transcript.page, footer);
        Ok(status)
    }

    /// For a block that cannot be settled in place. Without a prompt, the end of the wait gives the advice.
    fn advise(&mut self, status: &Status) {
        let is_stuck =
            status.state == TaskState::Blocked && status.pending.is_none() && self.prompt.is_some();
        let reason = status.reason.clone().filter(|_| is_stuck);
        if reason.is_some() && reason != self.advised {
            if status.blocked_on == Some(BlockKind::Storage) {
                // The log could not record it.
                self.transcript
                    .note(Tone::Warning, &format!("Blocked: {}", reason.as_deref().unwrap_or_default()));
            }
            let advice = advice(self.context, status).join("\n");
            self.transcript.page.unwrapped_item((Tone::Faint, "· "), Tone::Faint, &advice);
        }
        self.advised = reason;
    }

    fn footer(&mut self, status: &Status) -> Footer {
        let (columns, rows) = Pane::room();
        let line = status_line::of(status, self.since, now(), columns);
        if let Some(prompt) = &mut self.prompt
            && prompt.handle_status(status)
            && self.console.keyboard == Keyboard::Lines
        {
            // Such a terminal shows no footer.
            self.transcript.note(Tone::Faint, &prompt.hint(status));
        }
        let below =
            self.prompt.as_mut().map(|prompt| prompt.layout(status, (columns, rows - 1))).unwrap_or_default();
        let room = rows.saturating_sub(below.rows.len() + 1);
        let children = self.children.rows(if status.workflow.is_some() { room / 2 } else { room });
        let steps = status.workflow.iter().flat_map(|workflow| step_lines(workflow, room - children.len()));
        let mut above = self.transcript.draft();
        above.drain(..above.len().saturating_sub(rows - 1));
        let steps: Vec<_> = steps.map(|(tone, text)| Line::of(tone, text)).collect();
        above.extend(steps.iter().chain(&children).map(|row| row.cut(columns)).chain([line]));
        below.under(above)
    }

    /// False if the person detaches.
    fn take(&mut self, input: Input, status: &Status) -> io::Result<bool> {
        match (input, &mut self.prompt) {
            (Input::Key(key), Some(prompt)) => match prompt.press(key) {
                Typed::Nothing => {}
                Typed::Help => self.transcript.note(Tone::Faint, HELP),
                Typed::OpenFold => self.transcript.open_fold(),
                Typed::Detach => return Ok(false),
                Typed::UserAction(action) => self.perform(&action),
            },
            (Input::Paste(text), Some(prompt)) => prompt.paste(&text),
            (Input::Interrupt, _) => self.interrupt(status),
            (Input::Suspend, _) => {
                let _ = self.pane.clear(&mut self.transcript.page);
                self.console.suspend()?;
            }
            (Input::Ending(signal), _) => {
                self.transcript.finish();
                let _ = self.pane.clear(&mut self.transcript.page);
                self.console.die(signal);
            }
            _ => {}
        }
        Ok(true)
    }

    fn interrupt(&mut self, status: &Status) {
        self.interrupts += 1;
        // `status` is from before the wait, and a message may have come since.
        let is_finished = self.context.tasks.status(self.task).is_ok_and(|now| now.state.is_finished());
        if self.interrupts <= 2 && !is_finished {
            self.perform(&UserAction::Pause { now: self.interrupts == 2 });
        }
        if self.interrupts == 1 && status.has_command && status.state.is_working() {
            self.transcript
                .note(Tone::Warning, "What is running may finish first. Press Ctrl+C again to end it now.");
        }
    }

    /// Success shows in the log. On a failure the person's text goes back into the line.
    fn perform(&mut self, action: &UserAction) {
        if let Err(error) = action.perform(&self.context.tasks, self.task) {
            self.transcript.note(Tone::Bad, &format!("That did not work: {error}"));
            if let (UserAction::Send(text) | UserAction::Answer(_, text), Some(prompt)) =
                (action, &mut self.prompt)
                && self.console.keyboard == Keyboard::Keys
            {
                prompt.paste(text);
            }
        }
    }
}

fn begins_activity(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::Message { .. }
            | EventKind::Reply { .. }
            | EventKind::CallStarted { .. }
            | EventKind::Call { .. }
            | EventKind::CheckStarted { .. }
            | EventKind::Check { .. }
            | EventKind::Resumed
            | EventKind::Approved { .. }
    )
}

#[derive(Default)]
pub(crate) struct Prompt {
    editor: Editor,
    /// What waited when the line was begun. A half-typed message must not settle a call that comes up meanwhile.
    pending: Option<Pending>,
}

pub(crate) enum Typed {
    Nothing,
    UserAction(Box<UserAction>),
    Help,
    OpenFold,
    Detach,
}

impl Prompt {
    pub fn paste(&mut self, text: &str) {
        self.editor.paste(text);
    }

    pub fn press(&mut self, key: KeyEvent) -> Typed {
        match (key.modifiers, key.code) {
            (KeyModifiers::CONTROL, KeyCode::Char('r')) => {
                return Typed::UserAction(UserAction::Resume.into());
            }
            (KeyModifiers::CONTROL, KeyCode::Char('o')) => return Typed::OpenFold,
            _ => {}
        }
        match self.editor.press(key) {
            Edited::Entered(line) if line.trim_end() == "/help" => Typed::Help,
            Edited::Entered(line) if !line.trim().is_empty() => {
                Typed::UserAction(UserAction::of_line(line, self.pending.take()).into())
            }
            Edited::Closed => Typed::Detach,
            _ => Typed::Nothing,
        }
    }

    /// An empty line is for whatever waits now. True if that has changed.
    pub fn handle_status(&mut self, status: &Status) -> bool {
        let has_changed = self.editor.is_empty() && self.pending != status.pending;
        if has_changed {
            self.pending.clone_from(&status.pending);
        }
        has_changed
    }

    pub fn hint(&self, status: &Status) -> String {
        let is_unattended = status.places.pid.or(status.places.supervisor_pid).is_none();
        let hint = match &self.pending {
            Some(pending) if pending.question.is_some() => "type your answer",
            Some(_) => "type y, or n and a reason",
            None if status.state.is_working() && is_unattended => "no supervisor runs; Ctrl+R starts one",
            None if matches!(status.state, TaskState::Paused | TaskState::Blocked) => "Ctrl+R resumes",
            None if status.batch || status.workflow.is_some() => "/help · Ctrl+C pauses",
            None => "type a message, or /help · Ctrl+C pauses",
        };
        format!("{hint} · Ctrl+D detaches")
    }

    pub fn layout(&self, status: &Status, room: (usize, usize)) -> Footer {
        let label = match &self.pending {
            Some(pending) if pending.question.is_some() => Line::of(Tone::Warning, "answer> "),
            Some(_) => Line::of(Tone::Warning, "approve? "),
            None => Line::of(Tone::Busy, "> "),
        };
        let mut footer = self.editor.layout(&label, room);
        if let (true, Some(row)) = (self.editor.is_empty(), footer.rows.last_mut()) {
            *row = row.clone().and(Tone::Faint, self.hint(status)).cut(room.0);
        }
        footer
    }
}
