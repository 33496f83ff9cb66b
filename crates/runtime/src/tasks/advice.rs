//! What a person can do about a task that has stopped, as lines to type.

use std::{borrow::Cow, fmt};

use basis_tasks_core::{BlockKind, BudgetKind, State, TaskId, TaskReport, TaskState};
use serde::Serialize;

use super::Tasks;
use crate::{
    Result, children,
    engine::{Clock, SystemClock},
};

/// One thing to do. It displays as `To PURPOSE: COMMAND`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// Completes "To …".
    pub purpose: String,
    /// Quoted for a shell. A word in capitals, such as `TEXT`, is for the person to fill in.
    pub command: String,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "To {}: {}", self.purpose, self.command)
    }
}

/// `text` as one word of a shell command that we suggest.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:@+,".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    }
}

impl Tasks {
    /// The likeliest first. `program` is how each command begins, such as `basis-tasks`.
    pub(crate) fn advice(&self, task: &TaskReport, program: &str) -> Vec<Advice> {
        let on = |id: &TaskId, purpose: &str, verb: &str, rest: &str| Advice {
            purpose: purpose.to_owned(),
            command: format!("{program} {verb} {id} {rest}").trim_end().to_owned(),
        };
        let line = |purpose: &str, verb: &str, rest: &str| on(&task.id, purpose, verb, rest);
        let resume = |purpose: &str, rest: &str| line(purpose, "resume", rest);
        match task.state {
            TaskState::Paused | TaskState::Blocked => {}
            TaskState::Failed if task.workflow.is_some() => {
                return vec![resume("run what did not succeed", "")];
            }
            TaskState::Failed if !task.batch && task.model.is_some() => {
                return vec![line("tell it how to go on", "send", "TEXT")];
            }
            TaskState::Damaged => return vec![line("save what is sound", "repair", "")],
            _ => return Vec::new(),
        }
        let is_in_fleet = self.store.remote_scheduler().is_some();
        let once_fixed = resume("go on, once that is fixed", "");
        let mut lines = match (task.blocked_on, &task.pending) {
            (Some(BlockKind::Question), _) => vec![line("answer", "answer", "TEXT")],
            (Some(BlockKind::Approval), Some(pending)) => vec![
                line("allow it", "approve", &format!("--call {}", pending.id)),
                line("refuse it", "deny", &format!("--call {} [REASON]", pending.id)),
            ],
            (Some(BlockKind::Budget), _) => {
                let (owner, budget) = self.spent_budget(&task.id).unwrap_or((task.id.clone(), None));
                vec![on(&owner, "go on, give it more", "resume", budget_flag(budget))]
            }
            (Some(BlockKind::Dependency), _) => {
                vec![resume("start it anyway, from the files as they are then", "")]
            }
            (Some(BlockKind::Check), _) => vec![resume("try again, with or without a fix of your own", "")],
            (Some(BlockKind::Storage), _) if !is_in_fleet => {
                vec![resume("go on, once the disk can be written", "")]
            }
            (Some(BlockKind::Crash), _) => {
                let crashed = task.blocked_by.as_ref().unwrap_or(&task.id);
                vec![
                    on(crashed, "see what had run", "logs", ""),
                    resume("go on, or run a lost command again", ""),
                    on(crashed, "say how a lost command ended", "update", "--result CALL TEXT"),
                ]
            }
            // The folder, key and environment that matter are the worker's.
            (Some(_), _) if is_in_fleet => vec![once_fixed],
            (Some(_), _) if !task.workdir.is_dir() && task.branch.is_some() => match task.checkpoint {
                Some(id) => vec![line("make the worktree anew", "rewind", &format!("--to {id}"))],
                None => vec![once_fixed],
            },
            (Some(_), _) if !task.workdir.is_dir() => vec![resume("go on in another folder", "-C DIR")],
            (Some(_), _) if task.model.is_some() => {
                vec![once_fixed, resume("go on with this shell's key and environment", "--refresh-env")]
            }
            (Some(_), _) => vec![once_fixed],
            (None, _) => vec![resume("go on", "")],
        };
        if let (Some(BlockKind::Crash | BlockKind::Check), Some(message)) =
            (task.blocked_on, &task.message_id)
        {
            let message = format!("--message {}", shell_word(message.as_str()));
            lines.push(line("give that message up", "cancel", &message));
        }
        if task.interrupted_by_user && task.pending.is_some() {
            lines.push(resume("lift the pause as well", ""));
        }
        lines
    }

    /// The budget that blocks `task`, and whose it is: its own, an ancestor's or a descendant's.
    pub(crate) fn spent_budget(&self, task: &TaskId) -> Result<(TaskId, Option<BudgetKind>)> {
        let source = self.source_of_block(task)?;
        let exhausted = |state: State| {
            let spent = children::with_true_spending(&self.store, &state);
            state.exhausted_budget(spent, SystemClock.now()).map(|kind| (state.task.id, Some(kind)))
        };
        let ancestors =
            source.task.lineage.ancestors.iter().filter_map(|id| Some(self.store.load(id).ok()?.0));
        let owner = [source.clone()].into_iter().chain(ancestors).find_map(exhausted);
        // A cost budget also blocks when a reply has no price.
        let unpriced = (source.lifecycle.spent.unpriced_steps > 0).then_some(BudgetKind::Cost);
        Ok(owner.unwrap_or((source.task.id, unpriced)))
    }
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
