//! Look-ups that only the command line needs, for its arguments and its advice. They are no stable API.

use basis_tasks_core::{
    CallId, Level, SHELL, SandboxMode, TaskId, TaskReport,
    children::BlockCause,
    rules::{Decision, Target},
};
use basis_tasks_repo::{Checkout, Git};

pub use crate::tasks::shell_word;
use crate::{
    Advice, AgentKind, Error, Result, Spawn, Tasks,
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
