//! The page of one task: its conversation, what it needs, and its changes.

mod call;
mod changes;
mod conversation;
mod diff;
mod panels;
mod stream;
mod text;

use askama::Template;
use axum::{
    Router,
    extract::State,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use basis_tasks_runtime::{Feed, Result, TaskId, TaskReport, Tasks, cli};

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

/// An error as a page, since a link in a notification may lead to a task that is gone or damaged.
#[derive(Template)]
#[template(path = "task/problem.html")]
struct Problem(ApiError);

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0.status, Html(self.to_string())).into_response()
    }
}

async fn page(State(app): State<App>, task: Result<Task, ApiError>) -> Result<Html<String>, Problem> {
    let (Task(id), program) = (task?, app.program.clone());
    let page = app.run(move |tasks| {
        let mut conversation = read(tasks, &id, None)?;
        let task = &tasks.status(&id)?.report;
        let (entries, _) = conversation.take_entries();
        Ok(Page { task, panels: Panels::of(tasks, task, &program)?, entries, conversation }.to_string())
    });
    Ok(Html(page.await?))
}

/// The entries just before this one.
async fn earlier(
    State(app): State<App>,
    Task(id): Task,
    Params(end): Params<Position>,
) -> Result<Html<String>, ApiError> {
    app.run_long(move |tasks| Ok(read(tasks, &id, Some(end))?.take_entries().0)).await.map(Html)
}

/// The last entries before `end`, or of all. A long log is read from its start only if its end has none.
fn read(tasks: &Tasks, task: &TaskId, end: Option<Position>) -> Result<Conversation> {
    let read_from = |mut feed: Feed| -> Result<_> {
        let mut conversation = end.map_or_else(Conversation::default, Conversation::before);
        feed.poll(|item| conversation.add(item))?;
        Ok(conversation)
    };
    let recent = read_from(cli::exact_recent_feed(tasks, task)?)?;
    if recent.has_entries() { Ok(recent) } else { read_from(tasks.feed(task)?) }
}
