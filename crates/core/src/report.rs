//! A task's state as people and scripts are told it.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    BlockKind, Budgets, CallId, Intent, MessageId, Outcome, Phase, PlanStep, Purpose, Seq, Spent, State,
    StepStatus, TaskId, Timestamp, Verdict, recovery::Recovered,
};

/// Where a task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    Queued,
    Running,
    Retrying,
    Crashed,
    Paused,
    Blocked,
    Done,
    Failed,
    Cancelled,
    /// Its log cannot be read.
    Damaged,
    /// For a time, another task or a background command. It goes on by itself.
    Waiting,
}

/// What a [waiting](TaskState::Waiting) task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitingOn {
    Time,
    Task,
    Command,
}

impl TaskState {
    /// The states of the first release. Its length is part of its type, so it cannot grow.
    #[deprecated(note = "use `TaskState::VARIANTS`, which has every state")]
    pub const ALL: [Self; 10] = [
        Self::Queued,
        Self::Running,
        Self::Retrying,
        Self::Crashed,
        Self::Paused,
        Self::Blocked,
        Self::Done,
        Self::Failed,
        Self::Cancelled,
        Self::Damaged,
    ];

    pub const VARIANTS: &[Self] = &[
        Self::Queued,
        Self::Running,
        Self::Waiting,
        Self::Retrying,
        Self::Crashed,
        Self::Paused,
        Self::Blocked,
        Self::Done,
        Self::Failed,
        Self::Cancelled,
        Self::Damaged,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Retrying => "retrying",
            Self::Crashed => "crashed",
            Self::Paused => "paused",
            Self::Blocked => "blocked",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Damaged => "damaged",
        }
    }

    /// Whether the task will go on by itself.
    pub fn is_working(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Waiting | Self::Retrying | Self::Crashed)
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl State {
    pub fn task_state(&self, has_agent: bool, now: Timestamp) -> TaskState {
        let lifecycle = &self.lifecycle;
        let has_command = lifecycle
            .command
            .as_ref()
            .is_some_and(|command| command.is_stop_requested || lifecycle.block.is_none())
            || self.running_in_background().any(|command| command.is_stop_requested);
        let is_calling =
            has_agent && self.conversation.calls().is_some_and(|calls| calls.stage == crate::Stage::Started);
        let has_stopped =
            lifecycle.paused && !has_command && !is_calling && !lifecycle.children.is_stopping();
        let is_retrying =
            self.conversation.attempt.request.retry.as_ref().is_some_and(|retry| now < retry.at);
        match () {
            () if lifecycle.cancelled => TaskState::Cancelled,
            () if self.has_files_to_update() && has_agent => TaskState::Running,
            () if self.has_files_to_update()
                && !(self.was_left_by_crash() && self.conversation.turn.is_some()) =>
            {
                TaskState::Queued
            }
            () if has_stopped && self.is_paused_indefinitely() => TaskState::Paused,
            () if lifecycle.block.is_some() => TaskState::Blocked,
            () if has_stopped && self.resumes_at().is_some_and(|time| now < time) => TaskState::Waiting,
            () if has_stopped => TaskState::Queued,
            () if let Some(state) = self.batch_state() => state,
            // An outcome counts once its reply file is in place.
            () if !self.has_work()
                && lifecycle
                    .pending_replies
                    .iter()
                    .all(|pending_reply| matches!(pending_reply.outcome, Outcome::Rejected(_))) =>
            {
                let has_failed =
                    self.conversation.last.as_ref().is_some_and(|(_, outcome)| !outcome.is_answer());
                if has_failed { TaskState::Failed } else { TaskState::Done }
            }
            () if !has_agent && self.was_left_by_crash() && self.conversation.turn.is_some() => {
                TaskState::Crashed
            }
            () if is_retrying => TaskState::Retrying,
            () if self.waiting_on(has_agent, now).is_some() => TaskState::Waiting,
            () if has_agent || !crate::schedule::awaits(self, now).is_empty() => TaskState::Running,
            () => TaskState::Queued,
        }
    }

    /// The cause of a wait, and the time at which it ends at the latest.
    fn waiting_on(&self, has_agent: bool, now: Timestamp) -> Option<(WaitingOn, Option<Timestamp>)> {
        if let Some(wait) = crate::hold::waiting_on(self, now).filter(|_| self.lifecycle.command.is_none()) {
            return Some(wait);
        }
        if let Some((_, until)) = self.open_wait().filter(|(_, until)| now < *until) {
            let call = self.conversation.calls()?.current()?;
            let Ok(Intent::Wait(wait)) = Intent::of(call, &self.model_context.tools) else { return None };
            let on = if wait.commands(self).next().is_some() { WaitingOn::Command } else { WaitingOn::Time };
            return Some((on, Some(until)));
        }
        // A workflow's steps are its work, so it is running while they do. So is a pause that is not complete.
        let is_idle = !has_agent && self.flow().is_none() && !self.is_halted();
        (is_idle && !crate::schedule::awaits(self, now).is_empty()).then_some((WaitingOn::Task, None))
    }

    /// What the open turn is in the middle of, as in "paused while …".
    fn activity(&self) -> Option<&'static str> {
        Some(
            match (
                self.lifecycle.command.as_ref().map(|command| &command.purpose),
                &self.conversation.turn.as_ref()?.phase,
            ) {
                (Some(Purpose::Call(_) | Purpose::Answer(_)), _) => "running a command",
                (Some(Purpose::Prompt), _) if self.waiting_outside_call().is_some() => "waiting for approval",
                (Some(Purpose::Check(_)), _) => "running a check",
                (_, Phase::Prompting) => "prompting the outside agent",
                (_, Phase::Stepping) => "running its steps",
                (_, Phase::Asking) => "asking the model",
                (_, Phase::Calling(calls)) => match self.lifecycle.block.as_ref().map(|block| block.on) {
                    Some(BlockKind::Approval) => "waiting for approval",
                    Some(BlockKind::Question) => "waiting for an answer",
                    _ if matches!(calls.stage, crate::Stage::Waiting(_)) => "waiting",
                    _ => "calling a tool",
                },
                (_, Phase::Validating(_)) => "validating the answer",
            },
        )
    }

    /// A check that was added after the answer has not been passed.
    fn checks_passed(&self) -> Option<bool> {
        let (checks, conversation) = (self.answer_checks(), &self.conversation);
        let is_answered = conversation.turn.is_none()
            && conversation.last.as_ref().is_some_and(|(_, outcome)| outcome.is_answer());
        let passed = conversation.passed_checks.as_ref().filter(|_| is_answered);
        (!checks.is_empty())
            .then(|| passed.is_some_and(|it| checks.iter().all(|check| it.commands.contains(check))))
    }

    pub(crate) fn note_pause(&mut self) {
        if !self.lifecycle.paused {
            self.lifecycle.paused_while = self.activity().map(str::to_owned);
        }
    }
}

/// All of a task's status that its log alone gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskReport {
    pub id: TaskId,
    pub name: Option<String>,
    pub title: String,
    pub state: TaskState,
    /// When retrying, blocked, failed or damaged.
    pub reason: Option<String>,
    /// What it is doing, or was doing when it stopped.
    pub phase: Option<String>,
    /// Whether a command is under way, which a pause waits for.
    #[serde(skip)]
    pub has_command: bool,
    /// The last answer.
    pub answer: Option<String>,
    /// The message of the open turn.
    pub message_id: Option<MessageId>,
    /// Messages that wait for their turn.
    pub queued: usize,
    pub interrupted_by_user: bool,
    pub blocked_on: Option<BlockKind>,
    /// The child that waits for a person, if that is why this task does.
    pub blocked_by: Option<TaskId>,
    pub pending: Option<Pending>,
    pub retry_at: Option<Timestamp>,
    /// When it goes on by itself at the latest, if its wait has such a time.
    pub wake_at: Option<Timestamp>,
    /// Approvals and questions that `--ask-timeout` has settled.
    pub asks_expired: u32,
    pub waiting_on: Option<WaitingOn>,
    pub progress: Option<Progress>,
    pub validation: Option<Verdict>,
    /// Whether its latest turn ended in an answer that passed its checks. `None` if it has no check.
    pub checks_passed: Option<bool>,
    /// Whether a model reviews its answers.
    #[serde(skip)]
    pub is_reviewed: bool,
    /// Of this task alone.
    pub usage: Spent,
    /// What counts against the budgets.
    pub spent: Spent,
    pub budgets: Budgets,
    pub model: Option<String>,
    pub workdir: PathBuf,
    pub listener: bool,
    /// Whether it is a batch, which has no work but that of its `children`.
    pub batch: bool,
    pub parent: Option<TaskId>,
    /// Oldest first.
    pub children: Vec<TaskId>,
    /// The tasks that it comes after.
    pub after: Vec<TaskId>,
    /// The part of its parent's workflow that it does.
    pub step: Option<String>,
    pub workflow: Option<crate::workflow::WorkflowReport>,
    pub values: BTreeMap<String, Value>,
    /// The checkpoint that it has last reached or returned to.
    pub checkpoint: Option<Seq>,
    pub origin: Option<crate::Origin>,
    /// Its own git branch, if it has a worktree.
    pub branch: Option<String>,
    pub run: Option<RunReport>,
    pub recoveries: Vec<Recovered>,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub format: u32,
}

/// The call that waits for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pending {
    pub id: CallId,
    pub tool: String,
    pub args: Value,
    pub question: Option<String>,
    /// If the call has run, and it is the result that waits.
    pub result: Option<String>,
    /// When `--ask-timeout` settles it, if nobody has.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub expires_at: Option<Timestamp>,
}

/// How far a task is through its plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    pub done_steps: usize,
    pub total_steps: usize,
    pub percent: usize,
    pub current_action: Option<String>,
}

/// One agent's stretch of work on a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunReport {
    pub id: Seq,
    pub parent_id: Option<Seq>,
    pub resume_count: u64,
}

impl TaskReport {
    #[doc(hidden)]
    pub fn of(state: &State, has_agent: bool, now: Timestamp) -> Self {
        let State { task, settings, lifecycle, conversation, .. } = state;
        let task_state = state.task_state(has_agent, now);
        let block = lifecycle.block.as_ref().filter(|_| !lifecycle.cancelled);
        let retry = conversation.attempt.request.retry.as_ref().filter(|_| task_state == TaskState::Retrying);
        let failure = conversation.last.as_ref().filter(|_| task_state == TaskState::Failed);
        let reason = (block.map(|block| block.reason.clone()))
            .or_else(|| Some(retry?.cause.clone()))
            .or_else(|| state.batch_failures().filter(|_| task_state == TaskState::Failed))
            .or_else(|| Some(failure?.1.text().to_string()));
        let pending = Pending::of(state);
        let wait = state.waiting_on(has_agent, now).filter(|_| task_state == TaskState::Waiting);
        let workflow = state.workflow_report();
        Self {
            id: task.id.clone(),
            name: task.name.clone().or_else(|| task.lineage.step_name.clone()),
            title: task.title.clone(),
            state: task_state,
            reason,
            has_command: lifecycle.command.is_some(),
            phase: if let Some(activity) = workflow.as_ref().and_then(|it| it.activity()) {
                let doing = if state.gate().is_some() { "waiting for approval of" } else { "running" };
                Some(format!("{doing} {activity}"))
            } else if state.resumes_at().is_some() && lifecycle.command.is_none() {
                None
            } else if lifecycle.paused && state.has_work() {
                lifecycle.paused_while.clone()
            } else {
                state.activity().map(str::to_owned)
            },
            answer: conversation.answer.as_deref().map(str::to_owned),
            message_id: conversation.turn.as_ref().map(|turn| turn.message.id.clone()),
            queued: lifecycle.queue.len(),
            interrupted_by_user: state.is_paused_indefinitely(),
            blocked_on: block.map(|block| block.on),
            blocked_by: block.and(state.blocking_child().cloned()),
            wake_at: wait
                .and_then(|(_, until)| until)
                .or(pending.as_ref().and_then(|pending| pending.expires_at))
                .or(state.resumes_at()),
            pending,
            retry_at: retry.map(|retry| retry.at),
            asks_expired: lifecycle.approvals.expired,
            waiting_on: wait.map(|(on, _)| on),
            progress: workflow.as_ref().map_or_else(
                || state.batch_progress().or_else(|| Progress::of(&conversation.plan)),
                |it| it.progress(),
            ),
            validation: conversation.validation.clone(),
            checks_passed: state.checks_passed(),
            is_reviewed: settings.validate == crate::Level::Full,
            usage: lifecycle.spent,
            spent: state.spent(),
            budgets: settings.budgets.clone(),
            model: state
                .outside_agent()
                .map(ToString::to_string)
                .or_else(|| Some(state.model()?.model.clone())),
            workdir: settings.workdir.clone(),
            listener: settings.listener,
            batch: state.is_batch(),
            parent: task.parent.clone(),
            children: lifecycle.children.child_ids(),
            after: lifecycle.dependencies.tasks.clone(),
            step: task.lineage.step.as_ref().map(ToString::to_string),
            workflow,
            values: conversation.values.clone(),
            checkpoint: lifecycle.history.current,
            origin: lifecycle.history.origin.clone(),
            branch: lifecycle.history.worktree.as_ref().map(|worktree| worktree.branch.clone()),
            run: (lifecycle.run.as_ref()).map(|run| RunReport {
                id: run.id,
                parent_id: run.parent_id,
                resume_count: run.resume_count,
            }),
            recoveries: lifecycle.recoveries.iter().cloned().collect(),
            created: task.created,
            updated: state.time,
            format: task.format,
        }
    }

    /// For a task whose log cannot be read.
    #[doc(hidden)]
    pub fn damaged(id: TaskId, cause: String, time: Timestamp) -> Self {
        let blank = State::new(crate::Created::new(id, "", Default::default(), Default::default()), time);
        Self { state: TaskState::Damaged, reason: Some(cause), ..Self::of(&blank, false, time) }
    }
}

impl Pending {
    pub(crate) fn of(state: &State) -> Option<Self> {
        let pending = Self::untimed(state)?;
        Some(Self { expires_at: state.ask_expires_at().or(pending.expires_at), ..pending })
    }

    fn untimed(state: &State) -> Option<Self> {
        if state.lifecycle.block.as_ref()?.by.is_some() {
            return state.pending_elsewhere();
        }
        if let Some((id, call)) = state.waiting_outside_call() {
            let (tool, args) = (call.tool.clone(), call.shown_arguments());
            return Some(Self { id, tool, args, question: None, result: None, expires_at: None });
        }
        let (block, calls) = (state.lifecycle.block.as_ref()?, state.conversation.calls()?);
        let call =
            calls.current().filter(|_| matches!(block.on, BlockKind::Approval | BlockKind::Question))?;
        Some(Self {
            id: calls.id(),
            tool: call.name.clone(),
            args: call.shown_arguments(),
            question: (block.on == BlockKind::Question).then(|| block.reason.clone()),
            result: state.conversation.last_result().filter(|_| calls.has_result()).map(str::to_owned),
            expires_at: None,
        })
    }
}

impl Progress {
    #[doc(hidden)]
    pub fn of(plan: &[PlanStep]) -> Option<Self> {
        let with = |status| plan.iter().filter(move |step| step.status == status);
        let done_steps = with(StepStatus::Done).count();
        Some(Self {
            done_steps,
            total_steps: plan.len(),
            percent: (done_steps * 100).checked_div(plan.len())?,
            current_action: with(StepStatus::Active).next().map(|step| step.title.clone()),
        })
    }
}
