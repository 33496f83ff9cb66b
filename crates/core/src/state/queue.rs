//! Messages that wait for their turn.

use std::{collections::VecDeque, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Letter, MessageId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    letters: VecDeque<Arc<Letter>>,
    bytes: usize,
    /// Spares a search of the queue before each request.
    steering: usize,
}

impl Queue {
    /// Past either limit, messages are refused.
    const MAX_LETTERS: usize = 100_000;
    const MAX_BYTES: usize = 256 << 20;
    pub const FULL: &str =
        "the queue is full (100,000 messages or 256 MiB); let the task catch up, then send again";

    pub fn is_full(&self) -> bool {
        self.letters.len() >= Self::MAX_LETTERS || self.bytes >= Self::MAX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub fn len(&self) -> usize {
        self.letters.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Letter>> {
        self.letters.iter()
    }

    pub fn front(&self) -> Option<&Arc<Letter>> {
        self.letters.front()
    }

    pub fn first_steering(&self) -> Option<&Arc<Letter>> {
        if self.steering == 0 { None } else { self.iter().find(|letter| letter.steer) }
    }

    pub(crate) fn push_back(&mut self, letter: Arc<Letter>) {
        self.count(&letter);
        self.letters.push_back(letter);
    }

    pub(crate) fn push_front(&mut self, letter: Arc<Letter>) {
        self.count(&letter);
        self.letters.push_front(letter);
    }

    pub(crate) fn remove(&mut self, id: &MessageId) -> Option<Arc<Letter>> {
        let letter = self.letters.remove(self.letters.iter().position(|letter| letter.id == *id)?)?;
        self.bytes -= letter.text.len();
        self.steering -= usize::from(letter.steer);
        Some(letter)
    }

    fn count(&mut self, letter: &Letter) {
        self.bytes += letter.text.len();
        self.steering += usize::from(letter.steer);
    }
}
