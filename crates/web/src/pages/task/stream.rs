//! Keeps an open page up to date, with server-sent events.

use std::time::{Duration, Instant};

use axum::{
    extract::State,
    response::{IntoResponse, Sse, sse::Event},
};
use basis_tasks_runtime::{Seq, TaskId, TaskReport, TaskState, cli};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{conversation::Conversation, panels::Panels};
use crate::{
    ApiError, App,
    api::input::{Params, Task},
    app::Follower,
};

/// Streamed text and output wake no subscriber. A busy task sends no more updates than this, either.
const STREAMING_INTERVAL: Duration = Duration::from_millis(100);
/// A crash, or a child's progress, changes the status and not the log.
const STATUS_INTERVAL: Duration = Duration::from_secs(2);
/// The page takes a much longer silence for a broken connection.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

/// As [`Conversation::resume_query`] writes it.
#[derive(Deserialize)]
pub(super) struct Resume {
    after: Seq,
    seen: Seq,
}

/// The page takes it whole or not at all, and resumes with its query. So no entry is lost or doubled.
#[derive(Serialize)]
struct Update {
    resume: String,
    entries: String,
    /// There were too many, so these do not follow on from those that the page has.
    has_gap: bool,
    /// These two only if they have changed.
    live: Option<String>,
    panels: Option<Panels>,
}

pub(super) async fn updates(
    State(app): State<App>,
    Task(task): Task,
    Params(resume): Params<Resume>,
) -> Result<impl IntoResponse, ApiError> {
    let id = task.clone();
    let follower = app.follow(move |tasks| {
        let recent = cli::exact_recent_feed(tasks, &id)?;
        if recent.skipped() <= resume.after { Ok(recent) } else { tasks.feed_after(&id, resume.after) }
    });
    let follower = follower.await?;
    let conversation = Conversation::after(resume.seen);
    let mut watcher = Watcher { app, task, follower, conversation, live: None, status: None };
    let first = watcher.read().await?;
    // An error ends the stream, and the page is told of it when it reconnects.
    let rest = stream::unfold(watcher, async |mut watcher| Some((watcher.next().await.ok()?, watcher)));
    let events = stream::iter([first]).chain(rest).map(|update| Event::default().json_data(update));
    Ok(([("x-accel-buffering", "no")], Sse::new(events)))
}

struct Watcher {
    app: App,
    task: TaskId,
    follower: Follower,
    conversation: Conversation,
    /// As last sent.
    live: Option<String>,
    status: Option<LastStatus>,
}

struct LastStatus {
    panels: Panels,
    read_at: Instant,
    /// How long to wait for the log before looking anyway.
    interval: Duration,
}

impl Watcher {
    /// The next change, or an empty update as a heartbeat.
    async fn next(&mut self) -> Result<Update, ApiError> {
        let heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        loop {
            let interval = self.status.as_ref().map_or(STATUS_INTERVAL, |status| status.interval);
            tokio::join!(self.follower.wait(interval), tokio::time::sleep(STREAMING_INTERVAL));
            let update = self.read().await?;
            let has_changed = !update.entries.is_empty() || update.live.is_some() || update.panels.is_some();
            if has_changed || Instant::now() >= heartbeat {
                return Ok(update);
            }
        }
    }

    async fn read(&mut self) -> Result<Update, ApiError> {
        let (seq, mut conversation) = (self.conversation.seq(), std::mem::take(&mut self.conversation));
        let read = self.follower.read(move |feed| {
            feed.poll(|item| conversation.add(item))?;
            Ok((conversation.take_entries(), conversation.live(), conversation))
        });
        let ((entries, has_gap), live, conversation) = read.await?;
        self.conversation = conversation;
        // At the short interval most reads find only more text, which changes no status.
        let is_current = self.conversation.seq() == seq
            && (self.status.as_ref()).is_some_and(|it| {
                it.interval == STREAMING_INTERVAL && it.read_at.elapsed() < STATUS_INTERVAL / 4
            });
        let panels = if is_current { None } else { self.changed_panels().await? };
        let live = (self.live.replace(live.clone()).as_ref() != Some(&live)).then_some(live);
        Ok(Update { resume: self.conversation.resume_query(), entries, has_gap, live, panels })
    }

    async fn changed_panels(&mut self) -> Result<Option<Panels>, ApiError> {
        let (task, program) = (self.task.clone(), self.app.program.clone());
        let read = self.app.run(move |tasks| {
            let status = tasks.status(&task)?;
            Ok((Panels::of(tasks, &status, &program)?, interval(&status)))
        });
        let (panels, interval) = read.await?;
        let before =
            self.status.replace(LastStatus { panels: panels.clone(), read_at: Instant::now(), interval });
        Ok(before.is_none_or(|before| before.panels != panels).then_some(panels))
    }
}

fn interval(task: &TaskReport) -> Duration {
    match task.state {
        _ if task.batch || task.workflow.is_some() => STATUS_INTERVAL,
        TaskState::Running => STREAMING_INTERVAL,
        state if state.is_working() => STATUS_INTERVAL,
        _ => HEARTBEAT_INTERVAL,
    }
}
