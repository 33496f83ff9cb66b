//! What only the command line and its server need: look-ups, and the JSON that they share. It is no stable API.

use std::{collections::BTreeMap, path::PathBuf};

pub use basis_tasks_core::exactly;
use basis_tasks_core::{
    BudgetKind, CallId, Level, MessageId, PlanStep, SHELL, SandboxMode, TaskId, TaskReport,
    children::BlockCause,
    rules::{Cause, Decision, Finding, Target},
    workflow::StepName,
};
use basis_tasks_repo::{Checkout, Git};
use serde::Serialize;

pub use crate::tasks::shell_word;
use crate::{
    Advice, AgentKind, Config, Error, Feed, MergeOptions, MergeProgress, Merged, Result, Spawn, Tasks,
    engine::{Clock, SystemClock},
    options::{real_paths, resolve},
};

/// The task whose call holds this one up: itself, or a descendant.
pub fn blocker(tasks: &Tasks, task: &TaskId) -> Result<TaskId> {
    let mut line = vec![task.clone()];
    while let Some(last) = line.last()
        && let Some(by) = tasks.store.load(last)?.0.lifecycle.block.and_then(|block| block.by)
        && let BlockCause::Child { task: child, .. } = *by
        && !line.contains(&child)
    {
        line.push(child);
    }
    Ok(line.pop().unwrap_or_else(|| task.clone()))
}

/// What a person can do about a task that has stopped. `program` is how each command begins.
pub fn advice(tasks: &Tasks, task: &TaskReport, program: &str) -> Vec<Advice> {
    tasks.advice(task, program)
}

/// The budget that blocks `task`, and whose it is: its own, an ancestor's or a descendant's.
pub fn spent_budget(tasks: &Tasks, task: &TaskId) -> Result<(TaskId, Option<BudgetKind>)> {
    tasks.spent_budget(task)
}

/// [`Tasks::recent_feed`], but all of an outside agent's: the end of one of its calls needs the start.
pub fn exact_recent_feed(tasks: &Tasks, task: &TaskId) -> Result<Feed> {
    let is_outside = tasks.store.load(task)?.0.outside_agent().is_some();
    if is_outside { tasks.feed(task) } else { tasks.recent_feed(task) }
}

/// The task's plan, as its model last gave it.
pub fn plan(tasks: &Tasks, task: &TaskId) -> Result<Vec<PlanStep>> {
    Ok(tasks.store.load(task)?.0.conversation.plan)
}

/// The rule that asks before every call of `tool`, in the task whose call holds this one up.
/// A block's reason names only the other kinds of rule.
pub fn rule_on_tool(tasks: &Tasks, task: &TaskId, tool: &str) -> Result<Option<Cause>> {
    let policy = tasks.store.load(&blocker(tasks, task)?)?.0.settings.policy;
    Ok(match policy.judge(tool, Target::Other("")) {
        Decision::Ask(cause) if cause.finding == Finding::Tool => Some(cause),
        _ => None,
    })
}

/// The call with this id of ours, or else the open call to which the model gave this id.
pub fn find_call(tasks: &Tasks, task: &TaskId, call: &str) -> Result<CallId> {
    let (state, _) = tasks.store.load(task)?;
    let by_models_id = || {
        let calls = state.conversation.calls()?;
        let index = calls.list.iter().position(|made| made.id == call && !call.is_empty())?;
        Some(CallId { reply: calls.reply, index })
    };
    call.parse().or_else(|bad| {
        let hint = format!("`basis-tasks show {task}` gives the ids of its calls");
        by_models_id().ok_or_else(|| Error::refused(bad).with_hint(hint))
    })
}

/// Whether the checkout that the task was spawned in has changes which its worktree does not get.
pub fn leaves_changes_behind(tasks: &Tasks, task: &TaskId) -> Result<bool> {
    let Some(spec) = tasks.store.load(task)?.0.lifecycle.history.worktree else { return Ok(false) };
    Ok(!Checkout::find(&Git::new(&tasks.env), &spec.checkout)?.uncommitted()?.is_empty())
}

/// What the rules of `task`, or else of a task made as `spawn` says, decide for a command line or a path.
pub fn judge(
    tasks: &Tasks,
    task: Option<&TaskId>,
    spawn: Spawn,
    tool: &str,
    argument: &str,
) -> Result<Decision> {
    let (settings, env) = match task {
        Some(task) => (tasks.store.load(task)?.0.settings, tasks.store.env(task)?),
        None => {
            // So that it needs no model, and makes no folder for a sandbox.
            let options = spawn.options.clone().agent(AgentKind::Shell).validate(Level::Strict);
            let spawn = tasks.with_profiles(spawn.options(options.sandbox(SandboxMode::Off)), None)?;
            let workdir = spawn.workdir.as_deref().unwrap_or(".".as_ref());
            let (env, program) = (tasks.env.clone(), tasks.program.as_ref());
            (resolve(&spawn.options, workdir, &env, None, program, SystemClock.now())?.settings, env)
        }
    };
    if tool == SHELL {
        return Ok(settings.policy.judge(tool, Target::Command(argument)));
    }
    let folders = settings.policy.folders_to_resolve(tool).unwrap_or_default();
    let real = real_paths(&settings.workdir, argument.as_ref(), &folders, &env);
    Ok(settings.policy.judge(tool, Target::File { written: argument.as_ref(), real: &real }))
}

/// The branch to rebase onto: `named` if the repository has it, or else the current one.
pub fn base_branch(tasks: &Tasks, spawn: &Spawn, named: Option<&str>) -> Result<String> {
    let checkout = Checkout::find(&Git::new(&tasks.env), spawn.workdir.as_deref().unwrap_or(".".as_ref()))?;
    match named {
        Some(name) if checkout.has_commit(name)? => Ok(name.to_owned()),
        Some(name) => {
            Err(Error::refused(format!("the repository has no branch {name:?}; `git branch` lists them")))
        }
        None => {
            checkout.branch()?.ok_or_else(|| Error::refused("no branch is checked out; name one with --base"))
        }
    }
}

/// Refuses what no task takes as a `what`, such as a blank "prompt".
pub fn check_text(what: &str, text: &str) -> Result<()> {
    crate::tasks::check_text(what, text)
}

/// Refuses if this process is a task's command. `action` completes "cannot …".
pub fn require_person(tasks: &Tasks, action: &str) -> Result<()> {
    tasks.require_person(action)
}

/// Where people reach the page from elsewhere, without a closing slash.
pub fn public_url(tasks: &Tasks) -> Result<Option<String>> {
    Ok(Config::find_public_url(&tasks.env)?)
}

/// The profiles that a new task can name.
pub fn profile_names(tasks: &Tasks) -> Result<Vec<String>> {
    Ok(Config::load(&tasks.env)?.profile_names().into_iter().map(str::to_owned).collect())
}

/// What each step of a workflow needs, whether or not that has ended. Empty for another kind of task.
pub fn step_needs(tasks: &Tasks, task: &TaskId) -> Result<BTreeMap<StepName, Vec<StepName>>> {
    let (state, _) = tasks.store.load(task)?;
    let steps = state.flow().into_iter().flat_map(|flow| flow.workflow().steps());
    Ok(steps.map(|step| (step.name.clone(), step.needs.clone())).collect())
}

/// The checkout that the task's worktree was made from; for a batch or workflow, that of its first.
pub fn checkout_of(tasks: &Tasks, task: &TaskId) -> Result<PathBuf> {
    let parts = tasks.with_worktrees(task)?;
    let spec = parts.iter().find_map(|part| tasks.store.load(part).ok()?.0.lifecycle.history.worktree);
    Ok(match spec {
        Some(spec) => spec.checkout,
        None => tasks.store.load(task)?.0.settings.workdir,
    })
}

/// [`Tasks::merge_all`], with the task of each outcome.
pub fn merge_each(
    tasks: &Tasks,
    named: &[TaskId],
    options: &MergeOptions,
    progress: impl Fn(&TaskId, MergeProgress<'_>),
) -> Result<Vec<(TaskId, Result<Merged>)>> {
    tasks.merge_named(named, options, progress)
}

/// What `merge --json` says of one task.
#[derive(Serialize)]
pub struct MergeRow<'a> {
    pub task: &'a TaskId,
    /// `merged`, `would_merge`, `already_merged` or `left`.
    pub result: &'static str,
    pub reason: Option<String>,
    pub hint: Option<&'a str>,
    #[serde(flatten)]
    pub merged: Option<&'a Merged>,
}

impl<'a> MergeRow<'a> {
    pub fn new(task: &'a TaskId, outcome: &'a Result<Merged>, is_dry_run: bool) -> Self {
        let result = match outcome {
            Ok(merged) if merged.files.is_empty() => "already_merged",
            Ok(_) if is_dry_run => "would_merge",
            Ok(_) => "merged",
            Err(_) => "left",
        };
        let (merged, error) = (outcome.as_ref().ok(), outcome.as_ref().err());
        Self { task, result, reason: error.map(Error::to_string), hint: error.and_then(Error::hint), merged }
    }
}

/// What `send --json` prints.
#[derive(Serialize)]
pub struct Sent {
    pub id: MessageId,
    pub task: TaskId,
}
