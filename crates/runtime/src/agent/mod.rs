//! The agent's process: it takes a task's lock, runs the loop with the real handler, and leaves.

mod handler;
mod kit;
mod sandbox;
mod stream;

use std::{path::Path, sync::Arc};

use basis_tasks_core::TaskId;
use basis_tasks_store::{FileStore, Store};
use handler::RealHandler;
pub(crate) use kit::TASK_ID_VARIABLE;
pub(crate) use sandbox::sandbox_of;
pub(crate) use stream::Stream;

use crate::{
    Error, ErrorKind, Result,
    engine::{self, Ending, SystemWorld},
};

pub(crate) fn main(data_dir: &Path, id: TaskId) -> Result<()> {
    main_on(Arc::new(FileStore::new(data_dir)), data_dir, id)
}

pub(crate) fn main_on(store: Arc<dyn Store>, data_dir: &Path, id: TaskId) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::system("start the agent's runtime", cause))?;
    let outcome = runtime.block_on(work(store, data_dir, id));
    // A name lookup that hangs must not keep the process.
    runtime.shutdown_background();
    outcome
}

async fn work(store: Arc<dyn Store>, data_dir: &Path, id: TaskId) -> Result<()> {
    // Caught, it leaves an error to the write that passed the limit; by default it would kill.
    let _file_too_large = tokio::signal::unix::signal(rustix::process::Signal::XFSZ.as_raw().into());
    let Some(mut journal) = store.lock(&id)? else { return Ok(()) };
    if store.storage_block(&id)?.is_some() {
        return Ok(());
    }
    let mut world = SystemWorld::new(store.clone(), id.clone())?;
    world.be_supervised(data_dir)?;
    tracing::debug!(task = %id, "agent started");

    let mut handler = RealHandler::new(store.clone(), data_dir, &id);
    let ending = match engine::run(&mut *journal, &mut handler, &world, None).await {
        Ok(finish) => finish.ending,
        Err(error) => Ending::StoreFailed(error),
    };
    handler.close().await;
    tracing::debug!(task = %id, ?ending, "agent leaves");
    match ending {
        Ending::AtRest | Ending::Shutdown => Ok(()),
        Ending::HandlerFailed(cause) => Err(Error::new(ErrorKind::System, cause)),
        Ending::StoreFailed(error) if error.is_storage() => {
            tracing::warn!(task = %id, %error, "blocked on storage");
            Ok(store.mark_storage_block(&id, &error.to_string())?)
        }
        Ending::StoreFailed(error) => Err(error.into()),
    }
}
