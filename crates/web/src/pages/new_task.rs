//! The form for a new task.

use std::path::PathBuf;

use askama::Template;
use axum::{Extension, extract::State, response::Html};
use basis_tasks_runtime::cli;

use super::overview::Cache;
use crate::{ApiError, App};

#[derive(Template)]
#[template(path = "new_task.html")]
struct Form {
    /// The first is filled in.
    folders: Vec<PathBuf>,
    profiles: Vec<String>,
}

pub(super) async fn page(
    State(app): State<App>,
    Extension(cache): Extension<Cache>,
) -> Result<Html<String>, ApiError> {
    let mut folders = cache.overview(&app).await?.folders.clone();
    folders.extend(std::env::current_dir().ok().filter(|folder| !folders.contains(folder)));
    let profiles = app.run(cli::profile_names).await?;
    Ok(Html(Form { folders, profiles }.to_string()))
}
