//! The agent's process: it takes a task's lock, runs the loop with the real handler, and leaves.

mod children;
mod cleared;
mod extended;
mod external;
mod files;
mod handler;
mod mcp;
mod protected;
mod resources;
mod stream;

use std::{path::Path, sync::Arc, time::Duration};

use basis_tasks_core::TaskId;
use basis_tasks_store::Store;
use extended::Extended;
pub(crate) use external::bridge_main;
use handler::RealHandler;

use crate::{
    Error, ErrorKind, Result,
    engine::{self, Ending},
    extension::Extensions,
    host::SystemHost,
    launch,
    supervisor::{self, IfAbsent},
    tasks::save_summary_if_large,
};

/// How often an agent checks that its task still exists. Its open log would take records for ever.
const REMOVAL_CHECK: Duration = Duration::from_secs(1);

/// With `may_leave`, it leaves in a long wait.
pub(crate) fn main(
    store: Arc<dyn Store>,
    extensions: &Extensions,
    data_dir: &Path,
    id: TaskId,
    may_leave: bool,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::system("start the agent's runtime", cause))?;
    // Boxed, or each call on the way down would hold a copy on the stack.
    let outcome = runtime.block_on(Box::pin(work(store, extensions, data_dir, id, may_leave)));
    // A name lookup that hangs must not keep the process.
    runtime.shutdown_background();
    outcome
}

async fn work(
    store: Arc<dyn Store>,
    extensions: &Extensions,
    data_dir: &Path,
    id: TaskId,
    may_leave: bool,
) -> Result<()> {
    // Caught, it leaves an error to the write that passed the limit; by default it would kill.
    let _file_too_large = tokio::signal::unix::signal(rustix::process::Signal::XFSZ.as_raw().into());
    let Some(mut journal) = store.lock(&id)? else { return Ok(()) };
    if store.storage_block(&id)?.is_some() {
        return Ok(());
    }
    let loaded = journal.load();
    let program = loaded.as_ref().ok().and_then(|state| state.settings.program.as_ref());
    if let Some(program) = program.filter(|it| it.runs_in_agent() && launch::should_hand_over(&it.path)) {
        // The lock closes with the exec. If that fails, the task blocks when it needs the program.
        let error = launch::hand_over(&program.path, data_dir, &id);
        tracing::warn!(task = %id, program = program.path, %error, "cannot run the task's program");
    }
    let mut host = SystemHost::new(store.clone(), id.clone())?;
    host.be_supervised(data_dir, may_leave)?;
    tracing::debug!(task = %id, "agent started");

    let mut handler = RealHandler::new(store.clone(), data_dir, &id);
    let mut extended = Extended { inner: &mut handler, extensions, store: &*store };
    let paths = store.paths(&id);
    // Another store's log may be no file.
    let is_in_file = paths.log.exists();
    let is_removed = || is_in_file && matches!(paths.log.try_exists(), Ok(false));
    let removal = async {
        while !is_removed() {
            tokio::time::sleep(REMOVAL_CHECK).await;
        }
    };
    let ending = tokio::select! {
        biased;
        () = removal => Ending::Shutdown,
        finish = async { engine::run(&mut *journal, &mut extended, &host, Some(loaded?)).await } => {
            finish.map_or_else(Ending::StoreFailed, |finish| {
                if matches!(finish.ending, Ending::AtRest | Ending::Waiting) {
                    save_summary_if_large(&*store, &finish.state);
                }
                finish.ending
            })
        }
    };
    handler.close().await;
    if is_removed() {
        tracing::warn!(task = %id, "the task's folder is gone");
        let ended = basis_tasks_tools::end_orphans(&paths.calls).await;
        return ended.map_err(|cause| Error::system("end the task's processes", cause));
    }
    tracing::debug!(task = %id, ?ending, "agent leaves");
    match ending {
        Ending::AtRest | Ending::Shutdown => Ok(()),
        // Only a supervisor can end the wait, and the one that started this agent may have died.
        Ending::Waiting if store.remote_scheduler().is_none() => {
            drop(journal);
            supervisor::wake(&*store, data_dir, &id, IfAbsent::Restart)
        }
        Ending::Waiting => Ok(()),
        Ending::HandlerFailed(cause) => Err(Error::new(ErrorKind::System, cause)),
        Ending::StoreFailed(error) if error.is_storage() => {
            tracing::warn!(task = %id, %error, "blocked on storage");
            store.mark_storage_block(&id, &error.to_string())?;
            drop(journal);
            Box::pin(handler.notify_storage_block(&id, &error.to_string())).await
        }
        Ending::StoreFailed(error) => Err(error.into()),
    }
}
