//! Chooses the records that take the places of lost ones, from what the records after the gap tell of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use basis_tasks_core::{
    Agent, CallId, CallResult, Event, MessageId, Outcome, Part, PendingReply, Phase, Purpose, Record, Reply,
    Seq, Stage, State, Stop, ToolCall, Turn, Usage, UserMessage, recovery::Decision,
};

const LOST_TEXT: &str = "[The text of this message was lost to damage in the task's log.]";
const LOST_RESULT: &str =
    "Outcome unknown: the record of this call was lost to damage in the task's log. It may have run.";
const LOST_OUTCOME: &str = "its records were lost to damage in the log, and it may have been acted on; \
                            send it again to have it redone";

/// What is known of the task's messages.
pub(super) struct Ledger {
    /// The outbox, by file name.
    pub replies: BTreeMap<String, String>,
    /// The ids that the new log has used so far.
    pub known: BTreeSet<MessageId>,
}

impl Ledger {
    /// What most likely stood in the next place, as far as later records depend on it.
    pub fn placeholder(&self, state: &State, evidence: &Evidence) -> Option<Event> {
        let mut unknown = evidence.handled.iter().filter(|id| !self.known.contains(id));
        let arrival = |id: &MessageId| Event::Received(Arc::new(UserMessage::new(id.clone(), LOST_TEXT)));
        match &state.conversation.turn {
            Some(turn) if self.is_over(turn, evidence) => Some(self.close(state, turn, evidence)),
            Some(turn) => go_on(state, turn, evidence),
            None => match &evidence.turn {
                OpenTurn::Of(id) if !self.known.contains(id) => Some(arrival(id)),
                _ => self.begin(state, evidence),
            },
        }
        .or_else(|| unknown.next().map(arrival))
        .or_else(|| {
            let is_written = |pending_reply: &&PendingReply| {
                self.replies.contains_key(&pending_reply.file_name())
                    && !evidence.replies_written.contains(&pending_reply.id)
            };
            state
                .lifecycle
                .pending_replies
                .iter()
                .find(is_written)
                .map(|pending_reply| Event::ReplyWritten { id: pending_reply.id.clone() })
        })
    }

    fn is_over(&self, turn: &Turn, evidence: &Evidence) -> bool {
        match &evidence.turn {
            OpenTurn::Of(id) => *id != turn.message.id,
            OpenTurn::None => true,
            OpenTurn::Unknown => evidence.is_last && self.was_replied_to(&turn.message, evidence),
        }
    }

    fn was_replied_to(&self, message: &UserMessage, evidence: &Evidence) -> bool {
        !evidence.handled.contains(&message.id)
            && (self.outcome(message).is_some() || evidence.replies_written.contains(&message.id))
    }

    /// As the outbox has it.
    fn outcome(&self, message: &UserMessage) -> Option<Outcome> {
        [Outcome::Answered, Outcome::Failed].into_iter().find_map(|outcome| {
            let text = self.replies.get(&PendingReply::to(message, outcome("".into())).file_name())?;
            Some(outcome(text.as_str().into()))
        })
    }

    /// The next step towards the end of a turn that ended in the gap.
    fn close(&self, state: &State, turn: &Turn, evidence: &Evidence) -> Event {
        let end = |outcome| Event::TurnEnded { message: turn.message.id.clone(), outcome, forget: false };
        match (self.outcome(&turn.message), &turn.phase) {
            (Some(Outcome::Answered(_)), Phase::Calling(_)) => end_call(turn),
            (Some(Outcome::Answered(answer)), Phase::Asking) if has_own_model(state) => {
                Some(answer_with(&answer))
            }
            (Some(outcome), _) => Some(end(outcome)),
            (None, Phase::Validating(candidate))
                if candidate.has_passed || state.answer_checks().is_empty() =>
            {
                // Its reader has removed the reply.
                let is_sent = evidence.replies_written.contains(&turn.message.id) && candidate.flaw.is_none();
                is_sent.then(|| end(Outcome::Answered(candidate.text.clone())))
            }
            (None, _) => None,
        }
        .unwrap_or_else(|| end(Outcome::Failed(LOST_OUTCOME.into())))
    }

    /// With no turn open: deals with the head of the queue, if the gap did.
    fn begin(&self, state: &State, evidence: &Evidence) -> Option<Event> {
        let next = match &evidence.turn {
            OpenTurn::Of(id) => Some(id),
            _ => evidence.next_message.as_ref(),
        };
        let queue = &state.lifecycle.queue;
        let was_passed = |message: &&Arc<UserMessage>| {
            // A message for later lets others go ahead of it.
            let is_in_line = message.hold.is_over() || message.id.is_prompt();
            next != Some(&message.id)
                && !evidence.handled.contains(&message.id)
                && (next.is_some() && is_in_line || self.was_replied_to(message, evidence))
        };
        let mut before_next = queue.iter().take_while(|message| next != Some(&message.id));
        if let Some(message) = before_next.find(was_passed).filter(|_| next.is_some() || evidence.is_last) {
            return Some(match self.outcome(message) {
                Some(Outcome::Answered(_)) => Event::TurnStarted { message: message.id.clone() },
                _ => Event::Withdrawn { id: message.id.clone(), reason: LOST_OUTCOME.to_owned() },
            });
        }
        let message = match &evidence.turn {
            OpenTurn::Of(id) => queue.iter().find(|message| message.id == *id),
            _ => queue.front().filter(|_| evidence.is_busy()),
        }?;
        // The shell agent's call is named after the start of its turn.
        let is_early = state.settings.agent == Agent::Shell
            && evidence.calls.iter().any(|call| call.reply > state.seq + 1);
        (!is_early).then(|| Event::TurnStarted { message: message.id.clone() })
    }

    /// What is still to be recorded after the last record. The count of lost records at the end is only
    /// an estimate, so their placeholders may not have been enough.
    pub fn last_word(&self, state: &State) -> Option<Event> {
        let evidence = &Evidence::from(&[], true);
        let is_stale = |purpose: &Purpose| match purpose {
            Purpose::Call(call) | Purpose::Answer(call) => {
                state.conversation.calls().is_none_or(|calls| calls.id() != *call)
            }
            Purpose::Check(_) | Purpose::Changes => state.conversation.turn.is_none(),
            _ => false,
        };
        if let Some(command) = state.lifecycle.command.as_ref().filter(|command| is_stale(&command.purpose)) {
            return Some(Event::CommandDropped { folder: command.folder, block: None });
        }
        // A placeholder's text is no request.
        if let Some(message) = state.lifecycle.queue.iter().find(|message| &*message.text == LOST_TEXT) {
            return Some(Event::Withdrawn { id: message.id.clone(), reason: LOST_OUTCOME.to_owned() });
        }
        match &state.conversation.turn {
            Some(turn) if &*turn.message.text == LOST_TEXT => Some(self.close(state, turn, evidence)),
            _ => self.placeholder(state, evidence),
        }
    }

    /// Ids that only the outbox knows. They stay taken, or a new message would meet an old reply.
    pub fn orphaned_replies(&self) -> BTreeSet<MessageId> {
        let stems =
            self.replies.keys().filter_map(|name| name.strip_suffix(".md").or(name.strip_suffix(".error")));
        let is_known = |stem: &str| self.known.contains(&stem.to_owned().into());
        let is_edition = |stem: &str| {
            stem.rsplit_once('.').is_some_and(|(id, n)| is_known(id) && n.parse::<u32>().is_ok())
        };
        stems.filter(|stem| !is_known(stem) && !is_edition(stem)).map(|stem| stem.to_owned().into()).collect()
    }
}

/// Calls the next open call's outcome unknown, unless a sound record after the gap started its command.
pub(super) fn give_up_call(state: &State, last_lost: Seq) -> Option<Event> {
    let turn = state.conversation.turn.as_ref()?;
    let calls = turn.calls().filter(|calls| !calls.has_result() && !matches!(calls.stage, Stage::Lost(_)))?;
    if state.lifecycle.command.as_ref().is_some_and(|command| command.folder > last_lost) {
        return None;
    }
    match state.settings.agent {
        Agent::Shell => Some(Event::CallLost { call: calls.id(), text: LOST_RESULT.to_owned(), end: None }),
        _ => end_call(turn),
    }
}

/// The next step of a turn that goes on after the gap.
fn go_on(state: &State, turn: &Turn, evidence: &Evidence) -> Option<Event> {
    if let Some(calls) = turn.calls() {
        let call = calls.id();
        let is_passed = evidence.moves_on || evidence.calls.iter().any(|later| *later > call);
        let is_settled_later =
            if calls.has_result() { &evidence.calls } else { &evidence.results }.contains(&call);
        return if is_passed && !is_settled_later { end_call(turn) } else { None };
    }
    if !has_own_model(state) {
        return None;
    }
    // Later records have results of this reply's calls. No tool has the placeholders' name, so none can run.
    if let Some(last) = evidence.calls.iter().rfind(|call| call.reply == state.seq + 1) {
        let call = |index| {
            let id = format!("lost-{}", CallId { reply: last.reply, index });
            Part::Call(ToolCall { id, name: "lost_call".to_owned(), arguments: "{}".to_owned(), extra: None })
        };
        return Some(reply((0..=last.index).map(call).collect()));
    }
    evidence.answer.as_deref().filter(|_| turn.phase == Phase::Asking).map(answer_with)
}

/// Gets past the call under way.
fn end_call(turn: &Turn) -> Option<Event> {
    let calls = turn.calls()?;
    Some(if calls.has_result() {
        Event::Approved { call: calls.id(), always: false }
    } else {
        Event::CallEnded(CallResult::new(calls.id(), Err(LOST_RESULT.to_owned())))
    })
}

fn has_own_model(state: &State) -> bool {
    state.settings.agent == Agent::Builtin
}

fn answer_with(text: &str) -> Event {
    reply(vec![Part::text(text)])
}

fn reply(parts: Vec<Part>) -> Event {
    Event::Replied(Reply { parts, stop: Stop::Finished, usage: Usage::default() })
}

/// The turn that is open where the gap ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum OpenTurn {
    #[default]
    Unknown,
    None,
    Of(MessageId),
}

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// No other gap follows.
    pub is_last: bool,
    pub turn: OpenTurn,
    /// The open turn's answer, if the reply that gave it is not among the later records.
    pub answer: Option<Arc<str>>,
    /// The model replies again, or the turn ends, so every earlier call had been settled.
    pub moves_on: bool,
    /// The calls that are named before then, and those of them that get a result.
    pub calls: BTreeSet<CallId>,
    pub results: BTreeSet<CallId>,
    /// The next message to start a turn.
    pub next_message: Option<MessageId>,
    /// Messages that later records take from the queue or end, in order.
    pub handled: Vec<MessageId>,
    pub replies_written: BTreeSet<MessageId>,
}

impl Evidence {
    /// `later` is every sound record after the gap.
    pub fn from(later: &[Record], is_last: bool) -> Self {
        let mut evidence = Self { is_last, ..Self::default() };
        let first = later.first().map_or(0, |record| record.seq);
        // Beyond another gap or a rewind, records say nothing of the turn that is open here.
        let unbroken = later
            .iter()
            .zip(first..)
            .take_while(|(it, seq)| it.seq == *seq && it.event.returns_to().is_none());
        for (record, _) in unbroken {
            evidence.follow_turn(&record.event);
        }
        let mut arrived = BTreeSet::new();
        for record in later {
            arrived.extend(record.event.takes_id().map(|(id, _)| id));
            match &record.event {
                Event::TurnStarted { message: id }
                | Event::Steered { message: id }
                | Event::TurnEnded { message: id, .. }
                | Event::Withdrawn { id, .. }
                    if arrived.insert(id) =>
                {
                    evidence.handled.push(id.clone());
                }
                Event::ReplyWritten { id } if !arrived.contains(id) => {
                    evidence.replies_written.insert(id.clone());
                }
                _ => {}
            }
        }
        evidence
    }

    /// Whether some turn goes on after the gap.
    pub fn is_busy(&self) -> bool {
        self.turn != OpenTurn::None && (self.moves_on || !self.calls.is_empty())
    }

    fn follow_turn(&mut self, event: &Event) {
        let turn = match event {
            Event::TurnStarted { message } => {
                self.next_message.get_or_insert_with(|| message.clone());
                OpenTurn::None
            }
            Event::TurnEnded { message, outcome, .. } => {
                if let (Outcome::Answered(answer), false) = (outcome, self.moves_on) {
                    self.answer = self.calls.is_empty().then(|| answer.clone());
                }
                self.moves_on = true;
                OpenTurn::Of(message.clone())
            }
            Event::Recovered(recovery) if recovery.decision != Decision::None => {
                OpenTurn::Of(recovery.message_id.clone().unwrap_or_else(MessageId::prompt))
            }
            _ => OpenTurn::Unknown,
        };
        if self.turn == OpenTurn::Unknown {
            self.turn = turn;
        }
        self.moves_on |= matches!(event, Event::Replied(_) | Event::TurnStarted { .. });
        if let Some((call, has_result)) = call_of(event).filter(|_| !self.moves_on) {
            self.calls.insert(call);
            self.results.extend(has_result.then_some(call));
        }
    }
}

/// The call that an event is about, and whether it gives that call its result.
fn call_of(event: &Event) -> Option<(CallId, bool)> {
    match event {
        Event::CallEnded(result) => Some((result.call, true)),
        Event::Denied { call, .. } | Event::Answered { call, .. } => Some((*call, true)),
        Event::CommandStarted { purpose: Purpose::Call(call) | Purpose::Answer(call) }
        | Event::ChangePrepared { call, .. }
        | Event::CallStarted { call }
        | Event::CallLost { call, .. }
        | Event::PathsResolved { call, .. }
        | Event::Approved { call, .. } => Some((*call, false)),
        _ => None,
    }
}
