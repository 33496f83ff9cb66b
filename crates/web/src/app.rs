//! What every handler is given: the tasks, and bounded ways to call the blocking library.

use std::{
    io,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::http::StatusCode;
use basis_tasks_runtime::{Feed, Result, TaskId, Tasks};
use tokio::{
    net::unix::pipe,
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::ApiError;

/// More of them queue, and the limit on connections bounds that queue.
const MAX_QUICK_CALLS: usize = 16;
const MAX_LONG_CALLS: usize = 32;
/// Each takes three descriptors, and a process usually has 1,024.
const MAX_FOLLOWERS: usize = 200;
/// For a log whose changes cannot be subscribed to.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct App {
    tasks: Arc<Tasks>,
    /// How a suggested command begins.
    pub program: Arc<str>,
    quick_calls: Arc<Semaphore>,
    long_calls: Arc<Semaphore>,
    followers: Arc<Semaphore>,
}

impl App {
    pub fn new(tasks: Tasks, program: &str) -> Self {
        Self {
            tasks: Arc::new(tasks),
            program: program.into(),
            quick_calls: Arc::new(Semaphore::new(MAX_QUICK_CALLS)),
            long_calls: Arc::new(Semaphore::new(MAX_LONG_CALLS)),
            followers: Arc::new(Semaphore::new(MAX_FOLLOWERS)),
        }
    }

    /// Calls the library on a blocking thread. The call goes on if the client leaves.
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Tasks) -> Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.run_among(&self.quick_calls, call).await
    }

    /// For a call that may wait for a command, so that such calls cannot hold up the quick ones.
    pub async fn run_long<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Tasks) -> Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.run_among(&self.long_calls, call).await
    }

    async fn run_among<T: Send + 'static>(
        &self,
        slots: &Arc<Semaphore>,
        call: impl FnOnce(&Tasks) -> Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = slots.clone().acquire_owned().await.map_err(ApiError::internal)?;
        let tasks = self.tasks.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            call(&tasks)
        });
        Ok(work.await.map_err(ApiError::internal)??)
    }

    /// The task with this id, start of an id, or name.
    pub async fn find(&self, task: String) -> Result<TaskId, ApiError> {
        self.run(move |tasks| tasks.find(&task)).await.map_err(ApiError::blame_input)
    }

    /// Follows the feed that `open` gives.
    pub async fn follow(
        &self,
        open: impl FnOnce(&Tasks) -> Result<Feed> + Send + 'static,
    ) -> Result<Follower, ApiError> {
        let permit = self.followers.clone().try_acquire_owned().map_err(|_| {
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{MAX_FOLLOWERS} event streams are open already"),
            )
        })?;
        let opened = self.run(move |tasks| {
            let mut feed = open(tasks)?;
            Ok((feed.subscribe().and_then(|fd| fd.try_clone_to_owned().ok()), feed))
        });
        let (changed, feed) = opened.await?;
        let changed = changed.and_then(|fd| pipe::Receiver::from_owned_fd_unchecked(fd).ok());
        Ok(Follower { app: self.clone(), feed: Arc::new(Mutex::new(feed)), changed, _permit: permit })
    }
}

/// A task's [`Feed`], which holds no thread while it waits.
pub(crate) struct Follower {
    app: App,
    feed: Arc<Mutex<Feed>>,
    changed: Option<pipe::Receiver>,
    _permit: OwnedSemaphorePermit,
}

impl Follower {
    /// Uses the feed on a blocking thread. Call [`Feed::poll`] after each [`wait`](Self::wait).
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Feed) -> Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let feed = self.feed.clone();
        self.app.run(move |_| read(&mut feed.lock().unwrap_or_else(PoisonError::into_inner))).await
    }

    /// Waits until the log may have grown, `limit` at most. Streamed text and output do not end the wait.
    pub async fn wait(&self, limit: Duration) {
        let Some(changed) = &self.changed else { return tokio::time::sleep(limit.min(POLL_INTERVAL)).await };
        let _ = tokio::time::timeout(limit, changed.readable()).await;
        // The feed drains the descriptor itself, so tokio has to be told that it is no longer ready.
        let _ = changed.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }
}
