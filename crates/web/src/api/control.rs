//! The routes that start a task or tell it something.

use std::path::PathBuf;

use axum::{Json, extract::State, http::StatusCode};
use basis_tasks_core::Digest;
use basis_tasks_runtime::{
    Changes, MergeOptions, Message, MessageId, Spawn, Status,
    cli::{self, MergeRow, Sent},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::input::{Body, Task, check_text, parse};
use crate::{ApiError, App};

type Reply<T = Status> = Result<Json<T>, ApiError>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTask {
    prompt: String,
    /// With `~` for home. Default: the server's current folder
    #[schema(value_type = Option<String>)]
    workdir: Option<PathBuf>,
    name: Option<String>,
    /// A profile of the server's config file
    profile: Option<String>,
    /// The same key gives the same task
    key: Option<String>,
    /// Work in a git worktree and branch of its own
    #[serde(default)]
    worktree: bool,
}

#[derive(Serialize)]
pub(super) struct Started {
    #[serde(flatten)]
    status: Status,
    /// What the verb writes to standard error.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

/// Start a task, in the server's environment
#[utoipa::path(
    post,
    path = "/api/v1/tasks",
    request_body = NewTask,
    responses((status = OK, description = "As `spawn --json`: its status, with `id` and any `warnings`", body = Object)),
)]
pub(super) async fn spawn(State(app): State<App>, Body(new): Body<NewTask>) -> Reply<Started> {
    check_text("prompt", &new.prompt)?;
    let mut spawn = Spawn::new(new.prompt);
    (spawn.name, spawn.key, spawn.worktree) = (new.name, new.key, new.worktree);
    spawn.workdir = new.workdir.map(|path| match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    });
    spawn.options.profile = new.profile.map(|name| vec![name]);
    let started = app.run_long(|tasks| {
        let spawned = tasks.spawn(spawn)?;
        Ok(Started { status: tasks.status(&spawned.id)?, warnings: spawned.warnings })
    });
    started.await.map(Json).map_err(ApiError::blame_input)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    body: String,
    /// Sending the same id again does nothing
    id: Option<String>,
    /// Deliver it before the running turn's next model request
    #[serde(default)]
    steer: bool,
}

/// Queue a message
#[utoipa::path(
    post,
    path = "/api/v1/tasks/{task}/messages",
    params(Task),
    request_body = NewMessage,
    responses((status = OK, description = "As `send --json`: `id` and `task`", body = Object)),
)]
pub(super) async fn send(
    State(app): State<App>,
    Task(task): Task,
    Body(new): Body<NewMessage>,
) -> Reply<Sent> {
    check_text("message", &new.body)?;
    new.id.as_deref().map(MessageId::from_key).transpose().map_err(ApiError::bad_input)?;
    let mut message = Message::new(new.body);
    (message.id, message.steer) = (new.id, new.steer);
    app.run(|tasks| Ok(Sent { id: tasks.send(&task, message)?, task })).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Decision {
    /// `pending.id` of the task's status, so that no later call is settled by mistake
    call: String,
    /// For `deny`: what the model is told
    reason: Option<String>,
    /// For `approve`: also allow this very command or path for the rest of the task
    #[serde(default)]
    always: bool,
}

fn check_call(call: &str) -> Result<(), ApiError> {
    if call.trim().is_empty() {
        return Err(
            ApiError::bad_input("`call` is blank").with_hint("give `pending.id` of the task's status")
        );
    }
    Ok(())
}

/// Allow the call that waits for approval
#[utoipa::path(
    post,
    path = "/api/v1/tasks/{task}/approve",
    params(Task),
    request_body = Decision,
    responses((status = OK, description = "The task's status", body = Object)),
)]
pub(super) async fn approve(
    State(app): State<App>,
    Task(task): Task,
    Body(decision): Body<Decision>,
) -> Reply {
    check_call(&decision.call)?;
    let status = app.run(move |tasks| match decision.always {
        true => tasks.approve_always(&task, Some(&decision.call)),
        false => tasks.approve(&task, Some(&decision.call)),
    });
    status.await.map(Json)
}

/// Refuse the call that waits
#[utoipa::path(
    post,
    path = "/api/v1/tasks/{task}/deny",
    params(Task),
    request_body = Decision,
    responses((status = OK, description = "The task's status", body = Object)),
)]
pub(super) async fn deny(State(app): State<App>, Task(task): Task, Body(decision): Body<Decision>) -> Reply {
    check_call(&decision.call)?;
    let reason = decision.reason.unwrap_or_default();
    if !reason.trim().is_empty() {
        check_text("reason", &reason)?;
    }
    app.run(move |tasks| tasks.deny(&task, Some(&decision.call), &reason)).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Answer {
    /// `pending.id` of the task's status
    call: String,
    text: String,
}

/// Answer the question that a task has asked
#[utoipa::path(
    post,
    path = "/api/v1/tasks/{task}/answer",
    params(Task),
    request_body = Answer,
    responses((status = OK, description = "The task's status", body = Object)),
)]
pub(super) async fn answer(State(app): State<App>, Task(task): Task, Body(answer): Body<Answer>) -> Reply {
    check_call(&answer.call)?;
    check_text("answer", &answer.text)?;
    app.run(move |tasks| tasks.answer(&task, Some(&answer.call), &answer.text)).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pause {
    /// End the running command too
    #[serde(default)]
    now: bool,
    /// With `false`, reply as soon as the request is recorded, and not when the running command has ended
    wait: Option<bool>,
}

/// Stop a task until it is resumed
#[utoipa::path(
    post,
    path = "/api/v1/tasks/{task}/pause",
    params(Task),
    request_body = Option<Pause>,
    responses((status = OK, description = "The task's status", body = Object)),
)]
pub(super) async fn pause(State(app): State<App>, Task(task): Task, Body(pause): Body<Pause>) -> Reply {
    let status = app.run_long(move |tasks| match pause.wait {
        Some(false) => tasks.request_pause(&task, pause.now).and_then(|()| tasks.status(&task)),
        _ => tasks.pause(&task, pause.now),
    });
    status.await.map(Json)
}

/// New budgets, as the flags of the same names.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resume {
    step_budget: Option<u64>,
    token_budget: Option<u64>,
    /// In US dollars
    cost_budget: Option<f64>,
    /// Such as `2h`
    time_budget: Option<String>,
    deadline: Option<String>,
}

/// Let a paused or blocked task go on
#[utoipa::path(
    post,
    path = "/api/v1/tasks/{task}/resume",
    params(Task),
    request_body = Option<Resume>,
    responses((status = OK, description = "The task's status", body = Object)),
)]
pub(super) async fn resume(State(app): State<App>, Task(task): Task, Body(resume): Body<Resume>) -> Reply {
    let mut changes = Changes::default();
    let options = &mut changes.options;
    (options.step_budget, options.token_budget) = (resume.step_budget, resume.token_budget);
    options.cost_budget = resume.cost_budget;
    options.time_budget = parse("time_budget", resume.time_budget)?;
    options.deadline = parse("deadline", resume.deadline)?;
    app.run(move |tasks| tasks.resume(&task, &changes)).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancel {
    /// Only withdraw this message, or end its turn
    message: Option<String>,
}

/// End a task for good, with every process that its commands started
#[utoipa::path(
    post,
    path = "/api/v1/tasks/{task}/cancel",
    params(Task),
    request_body = Option<Cancel>,
    responses((status = OK, description = "The task's status", body = Object)),
)]
pub(super) async fn cancel(State(app): State<App>, Task(task): Task, Body(cancel): Body<Cancel>) -> Reply {
    let status = app.run_long(move |tasks| match cancel.message {
        Some(message) => tasks.withdraw(&task, &message.into()),
        None => tasks.cancel(&task),
    });
    status.await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Merge {
    /// The message for what the task left uncommitted, or for `squash`
    message: Option<String>,
    /// Make one commit for each task
    #[serde(default)]
    squash: bool,
    /// Only tell what would land
    #[serde(default)]
    dry_run: bool,
    /// Refuse unless the task's diff still has this digest, as the page that showed it gives it
    reviewed: Option<String>,
}

/// Bring a task's work to the current branch of the checkout that it was spawned in
#[utoipa::path(
    post,
    path = "/api/v1/tasks/{task}/merge",
    params(Task),
    request_body = Option<Merge>,
    responses((status = OK, description = "As `merge --json`: an object, or an array for a batch or workflow", body = Value)),
)]
pub(super) async fn merge(
    State(app): State<App>,
    Task(task): Task,
    Body(merge): Body<Merge>,
) -> Reply<Value> {
    merge.message.as_deref().map(|message| check_text("commit message", message)).transpose()?;
    if let Some(reviewed) = merge.reviewed {
        let task = task.clone();
        let diff = app.run_long(move |tasks| tasks.diff(&task, None, None)).await?;
        if Digest::of(&diff.patch).as_str() != reviewed {
            let error =
                ApiError::new(StatusCode::CONFLICT, "the changes are no longer those that were shown");
            return Err(error.with_hint("load the page again, and review them"));
        }
    }
    let json = app.run_long(move |tasks| {
        let mut options = MergeOptions::new(cli::checkout_of(tasks, &task)?);
        (options.message, options.squash, options.dry_run) = (merge.message, merge.squash, merge.dry_run);
        let mut outcomes = cli::merge_each(tasks, std::slice::from_ref(&task), &options, |_, _| {})?;
        if let [(only, _)] = &outcomes[..]
            && *only == task
        {
            let merged = Ok(outcomes.remove(0).1?);
            return Ok(serde_json::to_value(MergeRow::new(&task, &merged, options.dry_run)));
        }
        let rows = outcomes.iter().map(|(task, outcome)| MergeRow::new(task, outcome, options.dry_run));
        Ok(serde_json::to_value(rows.collect::<Vec<_>>()))
    });
    json.await?.map(Json).map_err(ApiError::internal)
}
