//! Errors as HTTP: a status, and JSON with the cause and the next step.

use std::{error::Error as _, fmt::Display};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use basis_tasks_runtime::{BadSetting, Error, ErrorKind, store};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub(crate) struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// The cause.
    pub error: String,
    /// What to do next.
    pub hint: String,
    /// The library refused, and did not say whether the input or the task's state was at fault.
    #[serde(skip)]
    may_be_input: bool,
}

impl ApiError {
    pub fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: error.to_string(), hint: usual_hint(status).to_owned(), may_be_input: false }
    }

    pub fn bad_input(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn internal(error: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    /// For a call with no task whose state could be the reason for a refusal.
    pub fn blame_input(self) -> Self {
        match self.may_be_input {
            true if self.hint == usual_hint(self.status) => Self::bad_input(self.error),
            true => Self::bad_input(self.error).with_hint(self.hint),
            false => self,
        }
    }
}

fn usual_hint(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED => {
            "open the URL that `basis-tasks serve --url` prints, or send its token as `Authorization: Bearer TOKEN`"
        }
        StatusCode::FORBIDDEN => "for a proxy or tunnel of your own, start `serve` with --allow-host NAME",
        StatusCode::CONFLICT => "look at the task's status, and decide again",
        StatusCode::PAYLOAD_TOO_LARGE => "put the text in a file, and point to that",
        StatusCode::REQUEST_TIMEOUT | StatusCode::SERVICE_UNAVAILABLE => "try again in a moment",
        _ if status.is_server_error() => "`basis-tasks doctor` looks for the cause",
        _ => "correct it and send it again; for a program, /api/v1/openapi.json describes each request",
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let is_bad_setting = error.source().is_some_and(|cause| cause.is::<BadSetting>());
        let status = match error.kind() {
            ErrorKind::Refused if is_bad_setting => StatusCode::BAD_REQUEST,
            ErrorKind::Refused => StatusCode::CONFLICT,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let cause = error.source().and_then(|cause| cause.downcast_ref());
        let is_name_taken = matches!(cause, Some(store::Error::NameTaken { .. }));
        Self {
            status,
            error: error.to_string(),
            hint: error.hint().unwrap_or(usual_hint(status)).to_owned(),
            may_be_input: error.kind() == ErrorKind::Refused && !is_name_taken,
        }
    }
}

impl From<askama::Error> for ApiError {
    fn from(error: askama::Error) -> Self {
        Self::internal(format!("cannot render the page: {error}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
