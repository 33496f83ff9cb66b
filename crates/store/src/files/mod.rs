//! The store in files. `docs/log-format.md` shows the layout.

mod changes;
mod data_dir;
mod env;
mod folder;
mod high_water;
mod ids;
mod inbox;
mod journal;
mod marker;
mod names;
mod snapshot;
mod staging;

use std::{
    any::Any,
    path::{Path, PathBuf},
};

use basis_tasks_core::{Digest, Mail, MessageId, Receipt, Record, State, TaskId};
pub use changes::ChangedTasks;
use data_dir::DataDir;
pub use data_dir::write_atomically;
use folder::Folder;
use ids::Ids;
use inbox::Readiness;
use journal::FileJournal;

use crate::{
    Accepted, Audience, Disk, DiskFile, Env, Error, Journal, Lock, Open, Paths, Position, RealDisk, Result,
    Source, Store, Subscription, Visit, Waiting, error::IoResult, lookup, replay::replay,
};

/// A viewer shows this much in a fraction of a second.
const MAX_SHORT_LOG_BYTES: u64 = 4 << 20;

/// Keeps each task in a folder of a data dir.
#[derive(Clone, Debug)]
pub struct FileStore<D = RealDisk> {
    data: DataDir<D>,
}

impl FileStore {
    /// `data_dir` should be absolute. Nothing is touched until a task is made.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self::on(RealDisk, data_dir)
    }
}

impl<D: Disk> FileStore<D> {
    pub fn on(disk: D, data_dir: impl Into<PathBuf>) -> Self {
        Self { data: DataDir { disk, path: data_dir.into() } }
    }

    /// Makes the data dir, for its owner alone, if it is not there.
    pub fn prepare(&self) -> Result<()> {
        self.data.prepare()
    }

    pub fn data_dir(&self) -> &Path {
        &self.data.path
    }

    /// Holds one folder for each task, named by its id.
    pub fn tasks_folder(&self) -> PathBuf {
        self.data.tasks()
    }

    /// Where the index of tasks is, if there is one.
    #[doc(hidden)]
    pub fn index_folder(&self) -> PathBuf {
        self.data.path.join(changes::INDEX)
    }

    /// Whether the task's inbox has a file that is ready to be accepted.
    pub fn has_finished_file(&self, id: &TaskId) -> bool {
        inbox::has_file(&self.folder(id), |it| matches!(it, Readiness::Ready(_))).unwrap_or(false)
    }

    fn folder(&self, id: &TaskId) -> Folder<D> {
        Folder::new(self.data.clone(), id)
    }
}

impl<D: Disk> Store for FileStore<D> {
    fn create(&self, id: &TaskId, name: Option<&str>, records: &[Record], env: &Env) -> Result<()> {
        let source = |visit: &mut Visit<'_>| {
            let _ = records.iter().cloned().try_for_each(visit);
            Ok(())
        };
        self.create_from(id, name, &source, env)
    }

    fn create_from(&self, id: &TaskId, name: Option<&str>, source: &Source<'_>, env: &Env) -> Result<()> {
        self.data.prepare()?;
        let folder = self.folder(id);
        folder.expect_absent()?;
        let _claim = name.map(|name| names::claim(&folder, name)).transpose()?;
        folder.create(source, env).inspect(|()| changes::note(&folder))
    }

    fn ids(&self) -> Result<Vec<TaskId>> {
        self.data.task_ids()
    }

    fn find(&self, text: &str) -> Result<TaskId> {
        if let Ok(id) = text.parse()
            && self.folder(&id).exists()?
        {
            return Ok(id);
        }
        match names::holder(&self.data, text)? {
            Some(id) => Ok(id),
            None => match lookup::by_prefix(text, self.ids()?) {
                // The index of names is a cache, and may have lost this one.
                Err(error @ Error::NoSuchTask(_)) => names::search(&self.data, text)?.ok_or(error),
                found => found,
            },
        }
    }

    fn load(&self, id: &TaskId) -> Result<(State, Position)> {
        let folder = self.folder(id);
        let log = folder.open_log(Open::Read)?;
        let snapshot = snapshot::read(&folder, &log).map(|saved| (saved.state, saved.position));
        let (state, end) = replay(&log.path, snapshot, |from, visit| log.read(from, visit))?;
        high_water::check(&folder, &log, &state, end)?;
        Ok((state, end))
    }

    fn load_near_end(&self, id: &TaskId) -> Result<Option<(State, Position)>> {
        let folder = self.folder(id);
        let log = folder.open_log(Open::Read)?;
        let length = log.length()?;
        if length <= MAX_SHORT_LOG_BYTES {
            return Ok(None);
        }
        let limit = length - snapshot::MIN_GROWTH;
        let snapshot = snapshot::read_within(&folder, &log, limit).map(|saved| (saved.state, saved.position));
        replay(&log.path, snapshot, |from, visit| log.read_within(from, limit, visit)).map(Some)
    }

    fn read(&self, id: &TaskId, from: Position, visit: &mut Visit<'_>) -> Result<Position> {
        self.folder(id).open_log(Open::Read)?.read(from, visit)
    }

    fn lock(&self, id: &TaskId) -> Result<Option<Box<dyn Journal>>> {
        let folder = self.folder(id);
        let Some(lock) = folder.lock()? else { return Ok(None) };
        changes::note(&folder);
        Ok(Some(Box::new(FileJournal::new(folder, lock))))
    }

    fn is_locked(&self, id: &TaskId) -> Result<bool> {
        let path = self.folder(id).join(folder::LOCK);
        let Some(mut file) = self.data.disk.open(&path, Open::Read).if_found().doing("open", &path)? else {
            return Ok(false);
        };
        Ok(!file.try_lock(Lock::Shared).doing("probe", &path)?)
    }

    fn post(&self, id: &TaskId, mail: &Mail) -> Result<Receipt> {
        let folder = self.folder(id);
        // Files that were dropped before this go first. Trouble with one must not hold up a `cancel`.
        if let Err(error) = inbox::accept(&folder) {
            tracing::debug!(%error, "the inbox was passed over");
        }
        let posted = staging::post(&folder, mail);
        changes::note(&folder);
        folder.or_gone(posted)
    }

    fn accept(&self, id: &TaskId) -> Result<Accepted> {
        let folder = self.folder(id);
        let accepted = inbox::accept(&folder);
        if !matches!(accepted, Ok(Accepted { moved: 0, .. })) {
            changes::note(&folder);
        }
        folder.or_gone(accepted)
    }

    fn peek(&self, id: &TaskId) -> Result<Vec<Waiting>> {
        let folder = self.folder(id);
        folder.expect_present()?;
        inbox::peek(&folder)
    }

    fn has_mail(&self, id: &TaskId) -> Result<bool> {
        let folder = self.folder(id);
        let has_file = inbox::has_file(&folder, |it| !matches!(it, Readiness::Writing))?;
        Ok(has_file || !staging::receipts(&folder)?.is_empty())
    }

    fn taken(&self, id: &TaskId, message: &MessageId) -> Result<Option<Digest>> {
        let folder = self.folder(id);
        let log = folder.open_log(Open::Read)?;
        Ids::load(&folder, &log, Open::Read)?.get(&log, message)
    }

    fn env(&self, id: &TaskId) -> Result<Env> {
        let folder = self.folder(id);
        folder.or_gone(env::read(&folder))
    }

    fn set_env(&self, id: &TaskId, env: &Env) -> Result<()> {
        let folder = self.folder(id);
        folder.or_gone(folder.data.put(&folder.join(env::FILE), &env::encode(env)))
    }

    fn mark_storage_block(&self, id: &TaskId, cause: &str) -> Result<()> {
        let folder = self.folder(id);
        folder.or_gone(marker::set(&folder, cause)).inspect(|()| changes::note(&folder))
    }

    fn storage_block(&self, id: &TaskId) -> Result<Option<String>> {
        marker::cause(&self.folder(id))
    }

    fn clear_storage_block(&self, id: &TaskId) -> Result<()> {
        marker::clear(&self.folder(id))
    }

    fn remove(&self, id: &TaskId, journal: Box<dyn Journal>) -> Result<()> {
        let folder = self.folder(id);
        let name = names::name_of(&folder);
        folder.or_gone(folder.remove())?;
        drop(journal);
        if let Ok(Some(name)) = name {
            names::release(&self.data, &name);
        }
        Ok(())
    }

    fn finish_removals(&self) {
        self.data.finish_removals();
    }

    fn paths(&self, id: &TaskId) -> Paths {
        Paths::new(&self.folder(id).path)
    }

    fn listen(&self, id: &TaskId, audience: Audience) -> Result<Subscription> {
        let subscriptions = self.folder(id).join(folder::SUBSCRIPTIONS);
        self.data.disk.listen(&subscriptions, audience).doing("listen in", &subscriptions)
    }

    fn notify(&self, id: &TaskId, audience: Audience) {
        self.folder(id).notify(audience);
    }

    fn files(&self) -> Option<&FileStore> {
        (self as &dyn Any).downcast_ref()
    }
}
