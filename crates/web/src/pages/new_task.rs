//! The form for a new task.

use std::path::PathBuf;

use askama::Template;
use axum::{extract::State, response::Html};
use basis_tasks_runtime::{Filter, Result, Tasks, cli};

use crate::{ApiError, App};

/// The folders of so many of the latest tasks are offered.
const RECENT_TASKS: usize = 30;

#[derive(Template)]
#[template(path = "new_task.html")]
struct Form {
    /// The first is filled in.
    folders: Vec<PathBuf>,
    profiles: Vec<String>,
}

pub(super) async fn page(State(app): State<App>) -> Result<Html<String>, ApiError> {
    let form = app.run(|tasks| Ok(Form { folders: folders(tasks)?, profiles: cli::profile_names(tasks)? }));
    Ok(Html(form.await?.render()?))
}

fn folders(tasks: &Tasks) -> Result<Vec<PathBuf>> {
    let mut filter = Filter::default();
    filter.limit = Some(RECENT_TASKS);
    let recent = tasks.list(&filter)?.into_iter().filter_map(|status| match status.branch {
        Some(_) => cli::checkout_of(tasks, &status.id).ok(),
        None => Some(status.report.workdir),
    });
    let mut folders = Vec::new();
    for folder in recent.chain(std::env::current_dir().ok()) {
        if folder.is_absolute() && !folder.starts_with(tasks.data_dir()) && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    Ok(folders)
}
