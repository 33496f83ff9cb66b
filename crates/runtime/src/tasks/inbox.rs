//! The messages of a task: queueing one, and where each stands.

use std::{collections::BTreeMap, convert::Infallible};

use basis_tasks_core::{
    At, Control, Digest, Event, FORMAT, HistoryEvent, MAX_MESSAGE_BYTES, Mail, MessageId, Outcome, Queue,
    Refusal, Rewind, State, TaskId, Timestamp, UserMessage, admit, clip,
};
use serde::Serialize;

use super::{Tasks, spawn::unique_seed};
use crate::{
    Error, Result,
    engine::{Clock, SystemClock},
    follow::Follower,
    options,
};

/// A message to send.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Message {
    pub text: String,
    /// Makes a repeat a no-op.
    pub id: Option<String>,
    /// Deliver it before the running turn's next model request.
    pub steer: bool,
    /// Deliver it no sooner. Meanwhile it holds up no other message.
    pub at: Option<At>,
}

impl Message {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Tasks {
    /// Queues the message durably.
    pub fn send(&self, task: &TaskId, message: Message) -> Result<MessageId> {
        check_text("message", &message.text)?;
        let now = SystemClock.now();
        let until = message.at.map(|at| options::instant_of(at, now, now, &self.env)).transpose()?;
        let keyed = message.id.is_some();
        let key = message.id.unwrap_or_else(|| format!("m-{}", &Digest::of(unique_seed()).as_str()[..12]));
        let id = MessageId::from_key(&key).map_err(Error::refused)?;
        let text = Digest::of(&message.text);
        if !keyed || !self.holds(task, &id, &text)? {
            let (state, _) = self.store.load(task)?;
            if state.lifecycle.cancelled {
                return Err(Refusal::Cancelled.into());
            } else if state.flow().is_some() {
                return Err(Error::refused(basis_tasks_core::workflow::TAKES_NO_MESSAGES));
            } else if state.is_batch() {
                return Err(Error::refused(basis_tasks_core::children::BATCH_TAKES_NO_MESSAGES));
            } else if state.lifecycle.queue.is_full() {
                return Err(Error::refused(Queue::FULL));
            }
            if until.is_some() && state.task.format < FORMAT {
                self.tell(task, Control::Upgrade)?;
            }
            let mut message =
                UserMessage { steer: message.steer, ..UserMessage::new(id.clone(), message.text) };
            message.hold.until = until;
            self.store.post(task, &Mail::Message { message, keyed })?;
        }
        self.wake(task)
            .map_err(|error| error.with_hint(format!("message {id} is queued; do not send it again")))?;
        // Of two senders with one id and two texts, the first in the queue wins.
        if keyed {
            self.holds(task, &id, &text)?;
        }
        Ok(id)
    }

    /// Whether the task has accepted this message. Fails if it has accepted another with that id.
    fn holds(&self, task: &TaskId, id: &MessageId, text: &Digest) -> Result<bool> {
        let staged = self.store.peek(task)?.into_iter().find_map(|waiting| match waiting.mail {
            Mail::Message { message, .. } if waiting.receipt.is_some() && message.id == *id => {
                Some(Digest::of(&*message.text))
            }
            _ => None,
        });
        match self.store.taken(task, id)?.or(staged) {
            Some(known) if known != *text => {
                Err(Error::refused(format!("the id {id} was used for another text; choose a new id")))
            }
            known => Ok(known.is_some()),
        }
    }
}

/// `what` is "prompt", "message" or the like.
pub(crate) fn check_text(what: &str, text: &str) -> Result<()> {
    let problem = match text {
        _ if text.trim().is_empty() => "is blank; give some text",
        _ if text.len() > MAX_MESSAGE_BYTES => "is more than 4 MiB; put it in a file, and point to that",
        _ if text.contains('\0') => "is binary data, not text; put it in a file, and point to that",
        _ => return Ok(()),
    };
    Err(Error::refused(format!("the {what} {problem}")))
}

/// One message of a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InboxItem {
    pub id: MessageId,
    pub state: MessageState,
    /// Why it was not answered.
    pub reason: Option<String>,
    /// The start of its text.
    pub preview: String,
    /// The encoding that was guessed for its file.
    pub encoding: Option<String>,
    pub steer: bool,
    /// The time that it was sent for.
    pub at: Option<Timestamp>,
}

/// Where a message stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessageState {
    Pending,
    InFlight,
    Answered,
    Failed,
    Withdrawn,
    Rejected,
}

impl MessageState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::InFlight => "in_flight",
            Self::Answered => "answered",
            Self::Failed => "failed",
            Self::Withdrawn => "withdrawn",
            Self::Rejected => "rejected",
        }
    }
}

impl Tasks {
    /// In order of delivery, with files that are not accepted yet, and without the prompt. A message for
    /// later is listed where it arrived.
    pub fn inbox(&self, task: &TaskId) -> Result<Vec<InboxItem>> {
        let mut waiting: Vec<_> = self.store.peek(task)?.into_iter().map(Some).collect();
        let places: BTreeMap<_, _> = waiting
            .iter()
            .flatten()
            .enumerate()
            .filter_map(|(index, it)| Some((it.receipt.clone()?, index)))
            .collect();
        let mut rows = Rows::default();
        let mut follower = Follower::from_start(&self.store, task)?;
        follower.catch_up(|state, record| {
            rows.note(state, &record.event);
            if let Some(index) = record.receipt.as_ref().and_then(|receipt| places.get(receipt)) {
                waiting[*index] = None;
            }
        })?;
        // A file that was in the inbox at the first look may have reached the log since.
        let still_there: Vec<_> = if waiting.iter().flatten().any(|it| it.receipt.is_none()) {
            self.store.peek(task)?
        } else {
            Vec::new()
        };
        let remaining: std::collections::BTreeSet<_> =
            still_there.iter().filter_map(|it| wanted_id(&it.mail)).collect();
        let state = follower.state();
        for it in waiting.into_iter().flatten() {
            let Some(id) = wanted_id(&it.mail) else { continue };
            if it.receipt.is_some() || remaining.contains(id) || !rows.0.contains_key(id) {
                let Ok(event) = admit(state, it.mail, |id| {
                    Ok::<_, Infallible>(rows.0.get(id).map(|row| row.text.clone()))
                });
                rows.note(state, &event);
            }
        }
        Ok(rows.finish(state))
    }
}

pub(super) fn wanted_id(mail: &Mail) -> Option<&MessageId> {
    match mail {
        Mail::Message { message, .. } => Some(&message.id),
        Mail::Rejected { id, .. } => Some(id),
        Mail::Control(_) => None,
    }
}

#[derive(Default)]
struct Rows(BTreeMap<MessageId, Row>);

struct Row {
    /// Its arrival, or for a steering message that of the turn that it joined, and then its own.
    order: (usize, usize),
    text: Digest,
    item: InboxItem,
}

impl Rows {
    fn note(&mut self, before: &State, event: &Event) {
        if let Some((id, text)) = event.takes_id() {
            let (state, arrival) = (MessageState::Pending, self.0.len() + 1);
            let mut item = InboxItem {
                id: id.clone(),
                state,
                reason: None,
                preview: String::new(),
                encoding: None,
                steer: false,
                at: None,
            };
            if let Event::Received(message) = event {
                item.preview =
                    message.text.trim_start().lines().next().unwrap_or_default().chars().take(120).collect();
                (item.encoding, item.steer) = (message.encoding.clone(), message.steer);
                item.at = message.hold.until;
            }
            self.0.insert(id.clone(), Row { order: (arrival, arrival), text, item });
        }
        let turn = before.conversation.turn.as_ref();
        match event {
            Event::Rejected { id, reason } => self.end(id, &Outcome::Rejected(reason.as_str().into())),
            Event::Withdrawn { id, reason } => self.end(id, &Outcome::Withdrawn(reason.as_str().into())),
            Event::TurnEnded { outcome, .. } => {
                turn.iter()
                    .flat_map(|turn| turn.messages())
                    .for_each(|message| self.end(&message.id, outcome));
            }
            Event::History(HistoryEvent::Rewound(rewind)) => {
                rewind.withdrawn.keys().for_each(|id| self.end(id, &Rewind::withdrawal()));
            }
            Event::Steered { message } => {
                let joined = turn.and_then(|turn| self.0.get(&turn.message.id)).map_or(0, |row| row.order.0);
                self.0.entry(message.clone()).and_modify(|row| row.order.0 = joined);
            }
            _ => {}
        }
    }

    fn end(&mut self, id: &MessageId, outcome: &Outcome) {
        if let Some(Row { item, .. }) = self.0.get_mut(id) {
            item.reason = (!outcome.is_answer()).then(|| clip(outcome.text(), 2000).into_owned());
            item.state = match outcome {
                Outcome::Answered(_) => MessageState::Answered,
                Outcome::Withdrawn(_) => MessageState::Withdrawn,
                Outcome::Rejected(_) => MessageState::Rejected,
                _ => MessageState::Failed,
            };
        }
    }

    fn finish(mut self, state: &State) -> Vec<InboxItem> {
        for message in state.conversation.turn.iter().flat_map(|turn| turn.messages()) {
            self.0
                .entry(message.id.clone())
                .and_modify(|row| (row.item.state, row.item.reason) = (MessageState::InFlight, None));
        }
        let mut rows: Vec<_> = self.0.into_values().filter(|row| !row.item.id.is_prompt()).collect();
        rows.sort_by_key(|row| row.order);
        rows.into_iter().map(|row| row.item).collect()
    }
}
