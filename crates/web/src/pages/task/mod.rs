//! The page of one task: its conversation, what it needs, and its changes.

mod call;
mod changes;
mod conversation;
mod diff;
mod panels;
mod stream;
mod text;

use askama::Template;
use axum::{Router, extract::State, response::Html, routing::get};
use basis_tasks_runtime::{Result, TaskId, TaskReport, Tasks};

use self::{
    conversation::{Conversation, Position},
    panels::Panels,
};
use super::label;
use crate::{
    ApiError, App,
    api::input::{Params, Task},
};

pub(super) fn router() -> Router<App> {
    Router::new()
        .route("/tasks/{task}", get(page))
        .route("/tasks/{task}/earlier", get(earlier))
        .route("/tasks/{task}/updates", get(stream::updates))
        .route("/tasks/{task}/changes", get(changes::page))
}

#[derive(Template)]
#[template(path = "task/page.html")]
struct Page<'a> {
    task: &'a TaskReport,
    panels: Panels,
    entries: String,
    conversation: Conversation,
}

async fn page(State(app): State<App>, Task(id): Task) -> Result<Html<String>, ApiError> {
    let program = app.program.clone();
    let page = app.run(move |tasks| {
        let mut conversation = read(tasks, &id, None)?;
        let task = &tasks.status(&id)?.report;
        let (entries, _) = conversation.take_entries();
        Ok(Page { task, panels: Panels::of(tasks, task, &program)?, entries, conversation }.to_string())
    });
    page.await.map(Html)
}

/// The entries just before this one.
async fn earlier(
    State(app): State<App>,
    Task(id): Task,
    Params(end): Params<Position>,
) -> Result<Html<String>, ApiError> {
    app.run(move |tasks| Ok(read(tasks, &id, Some(end))?.take_entries().0)).await.map(Html)
}

/// The last entries before `end`, or of all.
fn read(tasks: &Tasks, task: &TaskId, end: Option<Position>) -> Result<Conversation> {
    let mut conversation = end.map_or_else(Conversation::default, Conversation::before);
    tasks.feed(task)?.poll(|item| conversation.add(item))?;
    Ok(conversation)
}
