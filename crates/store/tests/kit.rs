use std::{fs, ops::ControlFlow, path::PathBuf, sync::Arc};

use basis_tasks_core::{
    Briefing, Created, Event, Letter, Mail, MessageId, Record, Settings, State, TaskId, Timestamp, admit,
    apply,
};
use basis_tasks_store::{Env, FileStore, Journal, Paths, Position, Result, Store};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn id(text: &str) -> MessageId {
    text.to_owned().into()
}

pub fn record(seq: u64, event: Event) -> Record {
    Record { seq, time: Timestamp::from_unix_millis(1_700_000_000_000 + seq as i64), receipt: None, event }
}

pub fn received(name: &str, text: &str) -> Event {
    Event::Received(Arc::new(Letter::new(id(name), text)))
}

pub fn message(name: &str, text: &str) -> Mail {
    Mail::Message { letter: Letter::new(id(name), text), keyed: false }
}

pub fn create(store: &dyn Store, task: &str, name: Option<&str>) -> Result<TaskId> {
    let task: TaskId = task.parse().unwrap();
    let created = Created::new(task.clone(), "work", Settings::default(), Briefing::default());
    let created = Created { name: name.map(str::to_owned), ..created };
    let records = [record(1, Event::Created(Box::new(created))), record(2, received("prompt", "work"))];
    store.create(&task, name, &records, &Env::new()).map(|()| task)
}

pub fn records(store: &dyn Store, task: &TaskId) -> Result<Vec<Record>> {
    let mut all = Vec::new();
    store.read(task, Position::START, &mut |record| {
        all.push(record);
        ControlFlow::Continue(())
    })?;
    Ok(all)
}

/// The holder of a lock, doing what an agent does.
pub struct Owner {
    pub journal: Box<dyn Journal>,
    pub state: State,
}

impl Owner {
    pub fn of(store: &dyn Store, task: &TaskId) -> Self {
        let mut journal = store.lock(task).unwrap().expect("the lock is free");
        Self { state: journal.load().unwrap(), journal }
    }

    pub fn add(&mut self, event: Event) {
        self.append(record(self.state.seq + 1, event));
    }

    fn append(&mut self, record: Record) {
        self.journal.append(&record).unwrap();
        apply(&mut self.state, &record);
    }

    /// Logs a batch of staged mail, and leaves it staged.
    pub fn log_mail(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for receipt in self.journal.staged().unwrap() {
            let mail = self.journal.open(&receipt).unwrap().unwrap();
            let event = admit(&self.state, mail, |id| self.journal.taken(id)).unwrap();
            self.append(Record { receipt: Some(receipt), ..record(self.state.seq + 1, event.clone()) });
            events.push(event);
        }
        events
    }

    pub fn take_mail(&mut self) -> Vec<Event> {
        let batch = self.journal.staged().unwrap();
        let events = self.log_mail();
        self.journal.discard(&batch).unwrap();
        events
    }
}

/// A file store with one task.
pub struct Files {
    pub root: TempDir,
    pub store: FileStore,
    pub task: TaskId,
    pub paths: Paths,
}

impl Files {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let store = FileStore::new(root.path().join("data"));
        let task = create(&store, "0123456789ab", None).unwrap();
        Self { paths: store.paths(&task), root, store, task }
    }

    pub fn owner(&self) -> Owner {
        Owner::of(&self.store, &self.task)
    }

    pub fn drop_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.paths.inbox.join(name);
        fs::write(&path, content).unwrap();
        path
    }

    pub fn log(&self) -> Vec<u8> {
        fs::read(&self.paths.log).unwrap()
    }

    pub fn set_log(&self, bytes: &[u8]) {
        // In place: ext4 flushes a file that was emptied and written again.
        let file = fs::OpenOptions::new().write(true).open(&self.paths.log).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, bytes, 0).unwrap();
        file.set_len(bytes.len() as u64).unwrap();
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        records(&self.store, &self.task)
    }
}

pub fn names_in(folder: &std::path::Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}
