//! What the verbs that wait have in common: a line of progress, Ctrl+C, and advice on a task that has stopped.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use basis_tasks_core::BudgetKind;
use basis_tasks_runtime::{BlockKind, MessageId, Outcome, Replied, Status, TaskId, TaskState};
use serde::Serialize;
use signal_hook::{consts::SIGINT, iterator::Signals};

use crate::{
    context::Context,
    exit::Exit,
    render::{Screen, Tone, activity, now, one_line, output, pending_call, progress, shell_word, totals},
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
    output::labelled(Tone::Bad, "failed:", format!("{what} of task {task}: {}", cause.trim_end()));
}

pub fn tell_timeout(context: &Context, task: &TaskId) -> Exit {
    output::note(format!(
        "The timeout passed, and task {task} goes on. To wait again: {}",
        context.command("wait", task)
    ));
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
    let exit = match status.state {
        TaskState::Paused => {
            output::labelled(Tone::Warning, "stopped:", format!("task {id} is {}", activity(status, now())));
            Exit::NeedsPerson
        }
        TaskState::Blocked => {
            let verb = if status.blocked_on == Some(BlockKind::Question) { " asks" } else { "" };
            output::labelled(Tone::Warning, "blocked:", format!("task {id}{verb}: {reason}"));
            Exit::NeedsPerson
        }
        TaskState::Cancelled => {
            output::labelled(Tone::Bad, "stopped:", format!("task {id} is cancelled"));
            Exit::Failed
        }
        TaskState::Failed => {
            output::labelled(Tone::Bad, "failed:", format!("task {id}: {reason}"));
            Exit::Failed
        }
        _ => return Exit::Done,
    };
    advice(context, status).iter().for_each(output::note);
    exit
}

/// The call that waits, if one does, and a line for each thing that a person can do about a stop.
pub fn advice(context: &Context, status: &Status) -> Vec<String> {
    if status.state == TaskState::Failed && status.workflow.is_some() {
        return vec![format!("To run what did not succeed: {}", context.command("resume", &status.id))];
    }
    if !matches!(status.state, TaskState::Paused | TaskState::Blocked) {
        return Vec::new();
    }
    let line = |purpose: &str, verb: &str, rest: &str| {
        format!("To {purpose}: {} {rest}", context.command(verb, &status.id)).trim_end().to_owned()
    };
    let resume = |purpose: &str, rest: &str| line(purpose, "resume", rest);
    let mut lines = match (status.blocked_on, &status.pending) {
        (Some(BlockKind::Question), _) => vec![line("answer", "answer", "TEXT")],
        (Some(BlockKind::Approval), Some(pending)) => vec![
            pending_call(pending),
            line("allow it", "approve", &format!("--call {}", pending.id)),
            line("refuse it", "deny", &format!("--call {} [REASON]", pending.id)),
        ],
        (Some(BlockKind::Budget), _) => {
            let (owner, budget) = basis_tasks_runtime::cli::spent_budget(&context.tasks, &status.id)
                .unwrap_or((status.id.clone(), None));
            vec![format!(
                "To go on, give it more: {} {}",
                context.command("resume", &owner),
                budget_flag(budget)
            )]
        }
        (Some(BlockKind::Check), _) => vec![resume("try again, with or without a fix of your own", "")],
        (Some(BlockKind::Storage), _) if context.fleet.is_none() => {
            vec![resume("go on, once the disk can be written", "")]
        }
        (Some(BlockKind::Crash), _) => {
            let command = |verb| context.command(verb, status.blocked_by.as_ref().unwrap_or(&status.id));
            vec![
                format!("To see what had run: {}", command("logs")),
                resume("go on, or run a lost command again", ""),
                format!("To say how a lost command ended: {} --result CALL TEXT", command("update")),
            ]
        }
        // The folder, key and environment that matter are the worker's.
        (Some(_), _) if context.fleet.is_some() => vec![resume("go on, once that is fixed", "")],
        (Some(_), _) if !status.workdir.is_dir() && status.branch.is_some() => match status.checkpoint {
            Some(id) => vec![line("make the worktree anew", "rewind", &format!("--to {id}"))],
            None => vec![resume("go on, once that is fixed", "")],
        },
        (Some(_), _) if !status.workdir.is_dir() => vec![resume("go on in another folder", "-C DIR")],
        (Some(_), _) if status.model.is_some() => vec![
            resume("go on, once that is fixed", ""),
            resume("go on with this shell's key and environment", "--refresh-env"),
        ],
        (Some(_), _) => vec![resume("go on, once that is fixed", "")],
        (None, _) => vec![resume("go on", "")],
    };
    if let (Some(BlockKind::Crash | BlockKind::Check), Some(message)) =
        (status.blocked_on, &status.message_id)
    {
        lines.push(line(
            "give that message up",
            "cancel",
            &format!("--message {}", shell_word(message.as_str())),
        ));
    }
    if status.interrupted_by_user && status.pending.is_some() {
        lines.push(resume("lift the pause as well", ""));
    }
    lines
}

fn budget_flag(budget: Option<BudgetKind>) -> &'static str {
    match budget {
        Some(BudgetKind::Tokens) => "--token-budget N",
        Some(BudgetKind::Cost) => "--cost-budget USD",
        Some(BudgetKind::Time) => "--time-budget DURATION",
        Some(BudgetKind::Deadline) => "--deadline DURATION",
        _ => "--step-budget N",
    }
}
