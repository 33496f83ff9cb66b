//! What a worker does between activities: it sends the wakes that others failed to, and tidies its host.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use basis_tasks_core::TaskId;
use basis_tasks_repo::Worktree;
use basis_tasks_runtime::internal;
use basis_tasks_store::{RemoteScheduler, Store};

use super::{WorkerState, metrics::Count};
use crate::{Error, Result, host::LocalLock, portable::WORKTREES};

const INTERVAL: Duration = Duration::from_secs(1);
/// A fenced agent has left or been killed long before this.
const FENCED_AGENT_LIMIT: Duration = Duration::from_secs(20);

/// Apart, since wakes wait for Temporal, and a lost task's commands must end without it.
pub fn start(worker: &Arc<WorkerState>) {
    let (waking, cleaning) = (worker.clone(), worker.clone());
    tokio::spawn(async move {
        loop {
            if let Err(error) = send_overdue_wakes(&waking).await {
                tracing::debug!(%error, "cannot send wakes");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    });
    tokio::spawn(async move {
        loop {
            if let Err(error) = clean_up(&cleaning).await {
                tracing::debug!(%error, "cannot clean up");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    });
}

async fn send_overdue_wakes(worker: &WorkerState) -> Result<()> {
    let overdue = worker.with_store(|store| store.take_overdue_wakes()).await;
    worker.metrics.note_database(overdue.is_ok());
    for id in overdue? {
        worker.with_store(move |store| store.wake(&id)).await?;
        worker.metrics.add(Count::LateWakes);
    }
    Ok(())
}

async fn clean_up(worker: &Arc<WorkerState>) -> Result<()> {
    let local_tasks = worker.local_tasks().clone();
    let all: Vec<_> = local_tasks.keys().cloned().collect();
    let active = local_tasks.into_iter().filter_map(|(id, is_active)| is_active.then_some(id)).collect();
    for id in moved(worker, active).await? {
        if let Err(error) = end_commands_of_moved(worker, &id).await {
            tracing::warn!(task = %id, %error);
        }
    }
    for (id, had_repo) in worker.with_store(move |store| store.removed(&names(&all))).await? {
        let data_dir = &worker.fleet.store.data_dir;
        let _ = internal::end_commands(data_dir, &id).await;
        let _ = fs::remove_dir_all(worker.fleet.store.paths(&id).folder);
        // Any other worktree may hold the only copy of its work.
        if had_repo {
            let _ = Worktree::remove_folders(&data_dir.join(WORKTREES).join(id.as_str()));
        }
        worker.local_tasks().remove(&id);
    }
    Ok(())
}

/// Call this before a claim, which erases the only sign that the task has been on another host.
pub async fn clean_up_before_claim(worker: &Arc<WorkerState>, id: &TaskId) {
    let give_up = Instant::now() + FENCED_AGENT_LIMIT;
    while worker.local_tasks().get(id) == Some(&true) && Instant::now() < give_up {
        if moved(worker, vec![id.clone()]).await.is_ok_and(|moved| moved.is_empty()) {
            return;
        } else if let Err(error) = end_commands_of_moved(worker, id).await {
            tracing::warn!(task = %id, %error);
        }
        tokio::time::sleep(INTERVAL / 10).await;
    }
}

/// The database decides, and not Temporal: a task that only comes back here adopts its command.
///
/// The commands' folders stay. Without them, an agent here would take a command for one that never began.
async fn end_commands_of_moved(worker: &Arc<WorkerState>, id: &TaskId) -> Result<()> {
    let data_dir = &worker.fleet.store.data_dir;
    // An agent that still has it leaves within a second, when it sees that it is fenced.
    let Ok(Some(_lock)) = LocalLock::try_take(data_dir, id) else { return Ok(()) };
    if !moved(worker, vec![id.clone()]).await?.is_empty() {
        worker.local_tasks().insert(id.clone(), false);
        let ended = internal::end_commands(data_dir, id).await;
        // The next round tries again.
        let ended = ended.inspect_err(|_| _ = worker.local_tasks().insert(id.clone(), true));
        ended.map_err(Error::cannot("end the commands"))?;
    }
    Ok(())
}

async fn moved(worker: &Arc<WorkerState>, ids: Vec<TaskId>) -> Result<Vec<TaskId>> {
    let host = worker.host.name.clone();
    Ok(worker.with_store(move |store| store.moved_from(&host, &names(&ids))).await?)
}

fn names(ids: &[TaskId]) -> Vec<&str> {
    ids.iter().map(TaskId::as_str).collect()
}
