//! One task on the memory store, for running the loop with a handler of one's own.

use std::sync::Arc;

use basis_tasks_core::{
    Briefing, Created, Event, Letter, Mail, MessageId, ModelSpec, Record, Settings, TaskId, builtin_tools,
};
use basis_tasks_store::{MemoryStore, Store};

use super::{Clock, Finish, Handler, SystemClock, SystemWorld};
use crate::{Env, Error, Result, tasks::check_text};

/// A task with the built-in tools and default settings, whose log lives as long as this value.
pub struct InMemory {
    store: Arc<dyn Store>,
    id: TaskId,
}

impl InMemory {
    pub fn new(prompt: &str) -> Result<Self> {
        check_text("prompt", prompt)?;
        let (store, id) = (Arc::new(MemoryStore::new(std::env::temp_dir())), TaskId::from_seed(prompt));
        let model = ModelSpec {
            provider: "handler".to_owned(),
            base_url: String::new(),
            model: "handler".to_owned(),
        };
        let settings = Settings { models: vec![model], workdir: ".".into(), ..Settings::default() };
        let briefing = Briefing { tools: builtin_tools().into(), ..Briefing::default() };
        let created = Event::Created(Created::new(id.clone(), prompt, settings, briefing).into());
        let events = [created, Event::Received(Letter::new(MessageId::prompt(), prompt).into())];
        store.create(&id, None, &Record::first(events, SystemClock.now()), &Env::new())?;
        Ok(Self { store, id })
    }

    /// Queues a message for the run under way, or the next.
    pub fn send(&self, text: &str) -> Result<()> {
        check_text("message", text)?;
        self.store.post(
            &self.id,
            &Mail::Message { letter: Letter::new(MessageId::from_stem("message"), text), keyed: false },
        )?;
        Ok(())
    }

    /// Works until nothing is left, on a tokio runtime with I/O and time. To drop the future is to crash
    /// the agent: the next run recovers.
    pub async fn run(&self, handler: &mut impl Handler) -> Result<Finish> {
        let mut journal =
            self.store.lock(&self.id)?.ok_or_else(|| Error::refused("another run is under way"))?;
        Ok(super::run(&mut *journal, handler, &SystemWorld::new(self.store.clone(), self.id.clone())?, None)
            .await?)
    }
}
