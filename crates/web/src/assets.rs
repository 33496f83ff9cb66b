//! The styles and scripts, which are part of the binary.

use axum::{
    extract::Path,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(crate) async fn serve(Path(name): Path<String>) -> Response {
    let (media_type, content) = match name.as_str() {
        "icon.svg" => ("image/svg+xml", include_str!("../assets/icon.svg")),
        "base.css" => (CSS, include_str!("../assets/base.css")),
        "app.js" => (SCRIPT, include_str!("../assets/app.js")),
        "home.css" => (CSS, include_str!("../assets/home.css")),
        "home.js" => (SCRIPT, include_str!("../assets/home.js")),
        "new_task.js" => (SCRIPT, include_str!("../assets/new_task.js")),
        "task.css" => (CSS, include_str!("../assets/task.css")),
        "task.js" => (SCRIPT, include_str!("../assets/task.js")),
        "changes.js" => (SCRIPT, include_str!("../assets/changes.js")),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    ([(CONTENT_TYPE, media_type)], content).into_response()
}
