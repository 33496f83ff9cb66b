//! The routes that change nothing.

use axum::{Json, extract::State};
use basis_tasks_runtime::{Diff, Filter, Report, ReportQuery, Seq, Status, TaskState};
use serde::Deserialize;
use utoipa::IntoParams;

use super::input::{Params, Task, parse};
use crate::{ApiError, App};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ListParams {
    /// Only tasks with this text in their id, name, messages or last answer
    search: Option<String>,
    /// Only tasks in these states, with commas between
    state: Option<String>,
    /// Only tasks that something has happened to within this long, such as `8h`
    since: Option<String>,
    /// Only the newest so many
    limit: Option<usize>,
}

/// List tasks, newest first
#[utoipa::path(
    get,
    path = "/api/v1/tasks",
    params(ListParams),
    responses((status = OK, description = "As `list --json`", body = Vec<Object>)),
)]
pub(super) async fn list(
    State(app): State<App>,
    Params(params): Params<ListParams>,
) -> Result<Json<Vec<Status>>, ApiError> {
    let mut filter = Filter::default();
    filter.states = each(&params.state).map(state_named).collect::<Result<_, _>>()?;
    (filter.search, filter.since, filter.limit) =
        (params.search, parse("since", params.since)?, params.limit);
    app.run(move |tasks| tasks.list(&filter)).await.map(Json)
}

fn each(list: &Option<String>) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|list| list.split_terminator(','))
}

fn state_named(name: &str) -> Result<TaskState, ApiError> {
    let states = TaskState::VARIANTS.iter().copied();
    states.clone().find(|state| state.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names = states.map(TaskState::name).collect::<Vec<_>>().join(", ");
        ApiError::bad_input(format!("there is no state {name:?}"))
            .with_hint(format!("the states are {names}"))
    })
}

/// Show a task's state, progress, spending and last answer
#[utoipa::path(
    get,
    path = "/api/v1/tasks/{task}",
    params(Task),
    responses((status = OK, description = "As `status --json`", body = Object)),
)]
pub(super) async fn status(State(app): State<App>, Task(task): Task) -> Result<Json<Status>, ApiError> {
    app.run(move |tasks| tasks.status(&task)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct DiffParams {
    /// The checkpoint to compare from
    #[param(value_type = Option<u64>)]
    from: Option<Seq>,
    /// The checkpoint to compare to (default: the files as they are now)
    #[param(value_type = Option<u64>)]
    to: Option<Seq>,
}

/// Show what a merge would bring, or what changed between two checkpoints
#[utoipa::path(
    get,
    path = "/api/v1/tasks/{task}/diff",
    params(Task, DiffParams),
    responses((status = OK, description = "As `diff --json`", body = Object)),
)]
pub(super) async fn diff(
    State(app): State<App>,
    Task(task): Task,
    Params(DiffParams { from, to }): Params<DiffParams>,
) -> Result<Json<Diff>, ApiError> {
    app.run_long(move |tasks| tasks.diff(&task, from, to)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ReportParams {
    /// Only these tasks and their children, with commas between
    tasks: Option<String>,
    /// Leave out what finished longer ago than this (default: `1d`, unless tasks are named)
    since: Option<String>,
}

/// Tell what needs you, what is ready to merge, what failed, and the cost
#[utoipa::path(
    get,
    path = "/api/v1/report",
    params(ReportParams),
    responses((status = OK, description = "As `report --json`", body = Object)),
)]
pub(super) async fn report(
    State(app): State<App>,
    Params(params): Params<ReportParams>,
) -> Result<Json<Report>, ApiError> {
    let mut query = ReportQuery::default();
    (query.since, query.program) = (parse("since", params.since)?, app.program.to_string());
    let report = app.run(move |tasks| {
        query.tasks = each(&params.tasks).map(|name| tasks.find(name)).collect::<Result<_, _>>()?;
        tasks.report(&query)
    });
    report.await.map(Json).map_err(ApiError::blame_input)
}
