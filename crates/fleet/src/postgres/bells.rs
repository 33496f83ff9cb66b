//! The bells of this process, by the channel that rings them.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use basis_tasks_core::TaskId;
use basis_tasks_store::{Audience, Rope};

pub struct Bells {
    /// Signs this process's notifications. It rings its own bells directly, and must not do so twice.
    pub name: String,
    ropes: Mutex<BTreeMap<String, Vec<Rope>>>,
}

impl Default for Bells {
    fn default() -> Self {
        Self { name: super::random().to_string(), ropes: Mutex::default() }
    }
}

/// A task id is hex, so this is safe as an SQL name.
pub fn channel(id: &TaskId, audience: Audience) -> String {
    format!("basis_tasks_{}_{id}", if audience == Audience::Holder { "holder" } else { "viewers" })
}

impl Bells {
    pub fn add(&self, channel: &str, rope: Rope) {
        self.ropes().entry(channel.to_owned()).or_default().push(rope);
    }

    pub fn channels(&self) -> Vec<String> {
        self.ropes().keys().cloned().collect()
    }

    pub fn ring(&self, channel: &str) {
        if let Some(ropes) = self.ropes().get_mut(channel) {
            ropes.retain(Rope::pull);
        }
    }

    pub fn ring_all(&self) {
        self.ropes().retain(|_, ropes| {
            ropes.retain(Rope::pull);
            !ropes.is_empty()
        });
    }

    fn ropes(&self) -> MutexGuard<'_, BTreeMap<String, Vec<Rope>>> {
        self.ropes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
