//! What the verbs that wait have in common.

mod advice;
mod ticker;

use std::time::Duration;

pub use advice::{advice, explain};
use basis_tasks_runtime::{MessageId, Outcome, Replied, TaskId};
use serde::Serialize;
pub use ticker::{exit_on_ctrl_c, with_progress};

use crate::{
    context::Context,
    exit::Exit,
    render::{Tone, output},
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
