//! What the verbs that wait have in common: a line of progress, Ctrl+C, and advice on a task that has stopped.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use basis_tasks_runtime::{BlockKind, MessageId, Outcome, Replied, Status, TaskId, TaskState};
use serde::Serialize;
use signal_hook::{consts::SIGINT, iterator::Signals};

use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, Tone, activity, now, one_line, output, pending_call, progress, totals},
};

/// Where a message stands after a wait for it.
#[derive(Serialize)]
pub struct Reply {
    pub id: MessageId,
    pub task: TaskId,
    /// As in `inbox`, where it has ended; otherwise `pending`.
    pub state: &'static str,
    pub answer: Option<String>,
    pub reason: Option<String>,
    #[serde(skip)]
    pub exit: Exit,
}

impl Reply {
    pub fn pending(task: &TaskId, id: &MessageId) -> Self {
        Self {
            id: id.clone(),
            task: task.clone(),
            state: "pending",
            answer: None,
            reason: None,
            exit: Exit::Done,
        }
    }

    /// Waits for the message. If it gets no answer, standard error says why.
    pub fn wait(
        context: &Context,
        task: &TaskId,
        id: &MessageId,
        timeout: Option<Duration>,
    ) -> anyhow::Result<Self> {
        let wait = || context.tasks.wait_for_message(task, id, timeout);
        let pending = Self::pending(task, id);
        Ok(match with_progress(context, std::slice::from_ref(task), wait)? {
            Replied::Outcome(Outcome::Answered(text)) => {
                Self { state: "answered", answer: Some(text.to_string()), ..pending }
            }
            Replied::Outcome(outcome) => {
                let state = match outcome {
                    Outcome::Withdrawn(_) => "withdrawn",
                    Outcome::Rejected(_) => "rejected",
                    _ => "failed",
                };
                tell_failure(task, id, outcome.text());
                Self { state, reason: Some(outcome.text().to_string()), exit: Exit::Failed, ..pending }
            }
            Replied::NeedsPerson(status) => {
                Self { reason: status.reason.clone(), exit: explain(context, &status), ..pending }
            }
            _ => Self { exit: tell_timeout(context, task), ..pending },
        })
    }

    pub fn print(&self, context: &Context) -> anyhow::Result<Exit> {
        match &self.answer {
            _ if context.json => output::json(self)?,
            Some(answer) => output::answer(answer)?,
            None => {}
        }
        Ok(self.exit)
    }
}

pub fn tell_failure(task: &TaskId, message: &MessageId, cause: &str) {
    let what = if message.is_prompt() { "the prompt".to_owned() } else { format!("message {message}") };
    output::error(Tone::Bad, "failed:", &format!("{what} of task {task}: {}", cause.trim_end()), None);
}

pub fn tell_timeout(context: &Context, task: &TaskId) -> Exit {
    let cause = format!("The timeout passed, and task {task} goes on.");
    let hint = format!("To wait again: {}", context.command("wait", task));
    if !output::json_error(&cause, Some(&hint)) {
        output::note(format!("{cause} {hint}"));
    }
    Exit::TimedOut
}

/// Also the time before the first line, so a quick answer shows none.
const REDRAW: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";

/// From now on, Ctrl+C says `farewell` and exits. It never touches a task.
pub fn exit_on_ctrl_c(farewell: String) {
    // Without a handler the signal still ends us, and a shell shows the same code.
    let Ok(mut signals) = Signals::new([SIGINT]) else { return };
    thread::spawn(move || {
        signals.forever().next();
        let _last_writer = io::stderr().lock();
        if Screen::stderr().is_live {
            output::to_stderr(CLEAR_LINE);
        }
        output::note(farewell);
        std::process::exit(Exit::Interrupted.code().into());
    });
}

/// Runs `wait`, and meanwhile shows the first of `tasks` that is at work.
pub fn with_progress<T>(context: &Context, tasks: &[TaskId], wait: impl FnOnce() -> T) -> T {
    exit_on_ctrl_c(match tasks {
        [task] => format!("Task {task} goes on. To stop it: {}", context.command("pause", task)),
        _ => "The tasks go on.".to_owned(),
    });
    if !Screen::stderr().is_live {
        return wait();
    }
    let (waiting, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                let mut statuses = tasks.iter().filter_map(|task| context.tasks.status(task).ok());
                let line = statuses.find(|status| status.state.is_working()).map(|status| line(&status));
                output::to_stderr(&format!("{CLEAR_LINE}{}", line.unwrap_or_default()));
            }
            output::to_stderr(CLEAR_LINE);
        });
        let outcome = wait();
        drop(waiting);
        outcome
    })
}

/// One column short of the terminal, so that it never wraps.
fn line(status: &Status) -> String {
    let name = status.name.as_deref().unwrap_or(status.id.as_str());
    let doing = format!("{name}: {}", activity(status, now()));
    let parts: Vec<_> =
        [doing].into_iter().chain(status.progress.as_ref().map(progress)).chain(totals(status)).collect();
    one_line(&parts.join(" · "), Screen::stderr().columns.unwrap_or(80).saturating_sub(1))
}

/// Says on standard error why a task is not done, and gives the exit code for its state.
pub fn explain(context: &Context, status: &Status) -> Exit {
    let (id, reason) = (&status.id, status.reason.as_deref().unwrap_or_default().trim_end());
    let (exit, label, cause) = match status.state {
        TaskState::Paused => {
            (Exit::NeedsPerson, "stopped:", format!("task {id} is {}", activity(status, now())))
        }
        TaskState::Blocked => {
            let verb = if status.blocked_on == Some(BlockKind::Question) { " asks" } else { "" };
            (Exit::NeedsPerson, "blocked:", format!("task {id}{verb}: {reason}"))
        }
        TaskState::Cancelled => (Exit::Failed, "stopped:", format!("task {id} is cancelled")),
        TaskState::Failed => (Exit::Failed, "failed:", format!("task {id}: {reason}")),
        _ => return Exit::Done,
    };
    let advice = advice(context, status);
    if !output::json_error(&cause, Some(&*advice.join("\n")).filter(|hint| !hint.is_empty())) {
        output::labelled(if exit == Exit::Failed { Tone::Bad } else { Tone::Warning }, label, cause);
        advice.iter().for_each(output::note);
    }
    exit
}

/// The call that waits, if one does, and a line for each thing that a person can do about a stop.
pub fn advice(context: &Context, status: &Status) -> Vec<String> {
    let call = status.pending.as_ref().filter(|_| status.blocked_on == Some(BlockKind::Approval));
    let lines = basis_tasks_runtime::cli::advice(&context.tasks, status, &context.program);
    call.map(pending_call).into_iter().chain(lines.iter().map(ToString::to_string)).collect()
}
