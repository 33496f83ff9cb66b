//! Reading a request. Unlike axum's own extractors, these refuse with an [`ApiError`].

use std::{fmt::Display, str::FromStr, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{StatusCode, request::Parts},
};
use basis_tasks_core::MAX_MESSAGE_BYTES;
use basis_tasks_runtime::{TaskId, cli};
use futures_util::StreamExt;
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::{ApiError, App};

/// Room for the longest message, with JSON's escapes.
const MAX_BODY_BYTES: usize = 2 * MAX_MESSAGE_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The task that the path names.
#[derive(IntoParams)]
#[into_params(names("task"), parameter_in = Path)]
pub(crate) struct Task(
    /// An id, the start of one, or a name
    #[param(value_type = String)]
    pub TaskId,
);

impl FromRequestParts<App> for Task {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let Path(name) = Path::from_request_parts(parts, app).await.map_err(ApiError::bad_input)?;
        app.find(name).await.map(Self)
    }
}

/// The query string.
pub(crate) struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, ApiError> {
        Query::try_from_uri(&parts.uri).map(|Query(params)| Self(params)).map_err(ApiError::bad_input)
    }
}

/// A JSON object, whatever the content type says. No body counts as `{}`.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &App) -> Result<Self, ApiError> {
        let bytes = tokio::time::timeout(BODY_TIMEOUT, read(request.into_body())).await.map_err(|_| {
            ApiError::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body took over {BODY_TIMEOUT:?} to arrive"),
            )
        })??;
        let json = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii() {
            [] => b"{}",
            json @ [b'{', ..] => json,
            _ => return Err(ApiError::bad_input("the body must be a JSON object, in UTF-8")),
        };
        let value = serde_json::from_slice(json);
        value.map(Self).map_err(|cause| ApiError::bad_input(format!("the body is not valid: {cause}")))
    }
}

async fn read(body: axum::body::Body) -> Result<Vec<u8>, ApiError> {
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large("body", MAX_BODY_BYTES));
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(ApiError::bad_input)?);
        if bytes.len() > MAX_BODY_BYTES {
            return Err(too_large("body", MAX_BODY_BYTES));
        }
    }
    Ok(bytes)
}

fn too_large(what: &str, limit: usize) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the {what} is more than {} MiB", limit >> 20))
}

/// The library's own check, made first so that its refusal is not taken for one of the task's state.
pub(super) fn check_text(what: &str, text: &str) -> Result<(), ApiError> {
    if text.len() > MAX_MESSAGE_BYTES {
        return Err(too_large(what, MAX_MESSAGE_BYTES));
    }
    cli::check_text(what, text).map_err(ApiError::bad_input)
}

/// Reads a field as the flag of that name is read.
pub(super) fn parse<T: FromStr<Err: Display>>(
    field: &str,
    text: Option<String>,
) -> Result<Option<T>, ApiError> {
    text.map(|text| text.parse().map_err(|cause| ApiError::bad_input(format!("{field}: {cause}"))))
        .transpose()
}
