//! Messages that wait for their turn.

use std::{collections::VecDeque, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Hold, MessageId, Timestamp, UserMessage};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    /// Those with no hold, in order of delivery.
    messages: VecDeque<Arc<UserMessage>>,
    /// While it is held the task has not begun, so all other messages wait behind it.
    held_prompt: Option<Arc<UserMessage>>,
    /// By their time, and then by arrival. Each joins `messages` as if it were sent at its time.
    later: VecDeque<Arc<UserMessage>>,
    bytes: usize,
    /// Spares a search of the queue before each request.
    steering: usize,
}

impl Queue {
    /// Past either limit, messages are refused.
    const MAX_MESSAGES: usize = 100_000;
    const MAX_BYTES: usize = 256 << 20;
    pub const FULL: &str =
        "the queue is full (100,000 messages or 256 MiB); let the task catch up, then send again";

    pub fn is_full(&self) -> bool {
        self.len() >= Self::MAX_MESSAGES || self.bytes >= Self::MAX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.held_prompt.iter().len() + self.messages.len() + self.later.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<UserMessage>> {
        self.held_prompt.iter().chain(&self.messages).chain(&self.later)
    }

    pub fn front(&self) -> Option<&Arc<UserMessage>> {
        self.iter().next()
    }

    /// The message that may start the next turn.
    pub fn next_ready(&self) -> Option<&Arc<UserMessage>> {
        self.messages.front().filter(|_| self.held_prompt.is_none())
    }

    pub fn held_prompt(&self) -> Option<&Arc<UserMessage>> {
        self.held_prompt.as_ref()
    }

    /// The time of the message that is the next to be delivered, of those that are held.
    pub(crate) fn next_release(&self) -> Option<Timestamp> {
        self.held_prompt.as_ref().or(self.later.front())?.hold.until
    }

    pub fn first_steering(&self) -> Option<&Arc<UserMessage>> {
        if self.steering == 0 { None } else { self.messages.iter().find(|message| message.steer) }
    }

    pub(crate) fn push_back(&mut self, message: Arc<UserMessage>) {
        self.count(&message);
        if message.hold.is_over() {
            self.messages.push_back(message);
        } else if message.id.is_prompt() {
            self.held_prompt = Some(message);
        } else {
            let place = self.later.partition_point(|other| other.hold.until <= message.hold.until);
            self.later.insert(place, message);
        }
    }

    pub(crate) fn push_front(&mut self, message: Arc<UserMessage>) {
        self.count(&message);
        self.messages.push_front(message);
    }

    pub(crate) fn remove(&mut self, id: &MessageId) -> Option<Arc<UserMessage>> {
        let take = |messages: &mut VecDeque<Arc<UserMessage>>| {
            messages.remove(messages.iter().position(|message| message.id == *id)?)
        };
        let message = (self.held_prompt.take_if(|prompt| prompt.id == *id))
            .or_else(|| take(&mut self.messages))
            .or_else(|| take(&mut self.later))?;
        self.bytes -= message.text.len();
        self.steering -= usize::from(message.steer);
        Some(message)
    }

    /// The prompt is ready once nothing is left of its hold.
    pub(crate) fn change_prompt_hold(&mut self, change: impl FnOnce(&mut Hold)) {
        let Some(prompt) = &mut self.held_prompt else { return };
        change(&mut Arc::make_mut(prompt).hold);
        if let Some(prompt) = self.held_prompt.take_if(|prompt| prompt.hold.is_over()) {
            self.messages.push_front(prompt);
        }
    }

    /// Ends the holds on times up to `now`.
    pub(crate) fn release(&mut self, now: Timestamp) {
        self.change_prompt_hold(|hold| _ = hold.until.take_if(|time| *time <= now));
        let due = self.later.partition_point(|message| message.hold.until <= Some(now));
        for mut message in self.later.drain(..due) {
            Arc::make_mut(&mut message).hold = Hold::default();
            self.messages.push_back(message);
        }
    }

    fn count(&mut self, message: &UserMessage) {
        self.bytes += message.text.len();
        self.steering += usize::from(message.steer);
    }
}
