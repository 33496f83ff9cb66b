//! The pages, rendered on the server. They change things only through the API.

mod graph;
mod home;
mod new_task;
mod overview;
mod task;
mod timeline;

use std::time::SystemTime;

use axum::{Extension, Router, routing::get};
use basis_tasks_core::counted;
use basis_tasks_runtime::{Spent, TaskReport, Timestamp};

use crate::{App, assets};

pub(crate) fn router() -> Router<App> {
    Router::new()
        .route("/", get(home::page))
        .route("/report", get(home::fragment))
        .route("/new", get(new_task::page))
        .layer(Extension(overview::Cache::default()))
        .merge(task::router())
        .route("/assets/{name}", get(assets::serve))
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// What a person knows the task by.
fn label(task: &TaskReport) -> &str {
    let title = Some(task.title.as_str()).filter(|title| !title.trim().is_empty());
    task.name.as_deref().or(title).unwrap_or(task.id.as_str())
}

/// At most `limit` characters, the last of which shows a cut.
fn shortened(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.01 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

/// `None` if no model has replied.
fn cost(spent: &Spent) -> Option<String> {
    match (spent.cost, spent.unpriced_steps) {
        (None, 0) => None,
        (None, _) => Some("cost unknown".to_owned()),
        (Some(cost), 0) => Some(dollars(cost)),
        (Some(cost), _) => Some(format!("at least {}", dollars(cost))),
    }
}
