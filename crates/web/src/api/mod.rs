//! The JSON API. Each route calls what its verb calls, and serializes the same types.

mod control;
pub(crate) mod input;
mod read;

use axum::{
    Json, Router,
    routing::{get, post},
};
use utoipa::{
    OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use crate::{ApiError, App, events};

pub(crate) fn router() -> Router<App> {
    let routes = Router::new()
        .route("/openapi.json", get(describe))
        .route("/report", get(read::report))
        .route("/tasks", get(read::list).post(control::spawn))
        .route("/tasks/{task}", get(read::status))
        .route("/tasks/{task}/diff", get(read::diff))
        .route("/tasks/{task}/events", get(events::events))
        .route("/tasks/{task}/messages", post(control::send))
        .route("/tasks/{task}/approve", post(control::approve))
        .route("/tasks/{task}/deny", post(control::deny))
        .route("/tasks/{task}/answer", post(control::answer))
        .route("/tasks/{task}/pause", post(control::pause))
        .route("/tasks/{task}/resume", post(control::resume))
        .route("/tasks/{task}/cancel", post(control::cancel))
        .route("/tasks/{task}/merge", post(control::merge));
    Router::new().nest("/api/v1", routes)
}

#[derive(OpenApi)]
#[openapi(
    info(title = "basis-tasks", description = "Each route is like a verb of the command, with the same JSON."),
    paths(
        describe, read::report, read::list, read::status, read::diff, events::events, control::spawn,
        control::send, control::approve, control::deny, control::answer, control::pause, control::resume,
        control::cancel, control::merge,
    ),
    components(schemas(ApiError)),
    security(("token" = [])),
)]
struct Description;

const ERRORS: [(&str, &str); 7] = [
    ("400", "Bad input"),
    ("401", "No valid token"),
    ("403", "A `Host` or `Origin` that is not ours"),
    ("404", "No such task"),
    ("409", "Refused in this state"),
    ("413", "Too large"),
    ("default", "A limit was reached, a log is damaged, or the system failed"),
];

/// This description
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, description = "OpenAPI", body = Object)))]
async fn describe() -> Json<openapi::OpenApi> {
    let mut api = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    for operation in api.paths.paths.values_mut().flat_map(|path| path.get.iter_mut().chain(&mut path.post)) {
        operation.tags = None;
        for (status, meaning) in ERRORS {
            let json = Content::new(Some(Ref::from_schema_name("Error")));
            let response = ResponseBuilder::new().description(meaning).content("application/json", json);
            operation.responses.responses.insert(status.to_owned(), response.into());
        }
    }
    Json(api)
}
