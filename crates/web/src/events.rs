//! A task's events as server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    extract::State,
    http::HeaderMap,
    response::{
        IntoResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use basis_tasks_runtime::{FeedItem, Seq};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    ApiError, App,
    api::input::{Params, Task},
    app::Follower,
};

/// The removal of a task notifies nobody, and proxies close a stream that is silent for long.
const IDLE_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Start {
    /// Leave out events up to this `seq`. `Last-Event-ID` goes before it.
    #[param(value_type = Option<u64>)]
    after: Option<Seq>,
}

/// Follow a task, as `logs -f --json` does
///
/// A message's `id` is a `seq`, and its data is the events with that `seq`, one JSON object a line. The stream
/// stays open when the task is done, since it may get another message.
#[utoipa::path(
    get,
    path = "/api/v1/tasks/{task}/events",
    params(Task, Start, ("Last-Event-ID" = Option<u64>, Header, description = "Resume after this `seq`")),
    responses((status = OK, description = "Server-sent events", content_type = "text/event-stream", body = String)),
)]
pub(crate) async fn events(
    State(app): State<App>,
    Task(task): Task,
    Params(start): Params<Start>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    let after = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        Some(id) => (id.to_str().ok().and_then(|id| id.parse().ok()))
            .ok_or_else(|| ApiError::bad_input("Last-Event-ID must be the `seq` of an event"))?,
        None => start.after.unwrap_or(0),
    };
    let follower = app.follow(move |tasks| tasks.feed_after(&task, after)).await?;
    let past = read(&follower).await?;
    // Nothing is read until the client has taken what came before. An error ends the stream, and the client
    // is told of it when it reconnects.
    let future = stream::unfold(follower, async |follower| {
        follower.wait(IDLE_INTERVAL).await;
        Some((read(&follower).await.ok()?, follower))
    });
    let messages = stream::iter([past]).chain(future).flat_map(stream::iter).map(Ok::<_, Infallible>);
    let stream = Sse::new(messages).keep_alive(KeepAlive::new().interval(IDLE_INTERVAL));
    Ok(([("x-accel-buffering", "no")], stream))
}

/// The events of one record go in one message. A client takes a message whole or not at all, so a connection
/// that breaks between two events with one `seq` leaves no gap and no repeat.
async fn read(follower: &Follower) -> Result<Vec<Event>, ApiError> {
    let messages = follower.read(|feed| {
        let mut events = Vec::new();
        feed.poll(|item| {
            if let FeedItem::Event(event) = item {
                events.push(event);
            }
        })?;
        let records = events.chunk_by(|a, b| a.seq == b.seq).map(|events| {
            let lines: Vec<_> = events.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
            Ok(Event::default().id(events[0].seq.to_string()).data(lines.join("\n")))
        });
        Ok(records.collect::<serde_json::Result<_>>())
    });
    messages.await?.map_err(ApiError::internal)
}
