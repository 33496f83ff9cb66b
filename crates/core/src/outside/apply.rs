//! Folds an outside agent's events into the state.

use std::sync::Arc;

use super::{
    spending,
    state::{Gap, Gate, OpenCall, Underway},
};
use crate::{
    BlockKind, CallEnd, CallId, Candidate, DENIED, Entry, Exit, Fault, FaultClass, Finished, Flaw,
    OUTCOME_UNKNOWN, OutsideCall, OutsideEvent, OutsideSession, Part, Phase, PromptEnd, Reading, Report,
    Request, Span, State, Stop, ToolCall, clip,
};

/// Our conversation only serves to retell, and the log has each text whole.
const RETOLD_BYTES: usize = 2048;
/// An agent that worked this long before it was lost is in no crash loop.
const LONG_WORK: Span = Span::from_secs(60);

pub(crate) fn start(state: &mut State) -> Option<()> {
    state.conversation.kind.outside_mut()?.underway = Underway::default();
    state.conversation.attempt.request.retry = None;
    let turn = state.conversation.turn.as_mut()?;
    // From here on the message cannot go back to the queue: the agent may act on it unseen.
    turn.has_acted = true;
    turn.replies += 1;
    Some(())
}

pub(crate) fn event(state: &mut State, event: &OutsideEvent) -> Option<()> {
    match event {
        OutsideEvent::Reported { folder, report } => {
            state.bridge().filter(|command| command.folder == *folder)?;
            state.conversation.kind.outside_mut()?.underway.reports += 1;
            receive(state, report);
            lift_needless_block(state);
        }
        OutsideEvent::GapExplained { note } => {
            state.conversation.kind.outside_mut()?.gap = None;
            state.conversation.entries.push(Arc::new(Entry::User(note.clone())));
        }
    }
    Some(())
}

fn receive(state: &mut State, report: &Report) -> Option<()> {
    let underway = &mut state.conversation.kind.outside_mut()?.underway;
    underway.has_just_spent = matches!(report, Report::Used(Reading::Estimate { .. } | Reading::Cost { .. }));
    match report {
        Report::Opened { session } => {
            let known = state.outside_session().filter(|old| old.id == *session).map_or(0, |old| old.known);
            let fingerprint = state.fingerprint(known)?;
            let cost = state
                .lifecycle
                .outside_session
                .take()
                .filter(|old| old.id == *session)
                .and_then(|old| old.cost);
            state.lifecycle.outside_session =
                Some(OutsideSession { id: session.clone(), known, fingerprint, may_know_more: true, cost });
        }
        Report::Said(text) => {
            (underway.has_acted, underway.answer) = (true, text.as_str().into());
            let text = Part::text(clip(text, 8 * RETOLD_BYTES));
            state.conversation.entries.push(Arc::new(Entry::Assistant(vec![text])));
        }
        Report::Called(call) => {
            (underway.has_acted, underway.answer) = (true, Arc::default());
            underway.calls.push(OpenCall { call: call.clone(), gate: Gate::Passed });
        }
        Report::Asked(call) => {
            *underway.open(call.number)? = OpenCall { call: call.clone(), gate: Gate::Waiting };
        }
        Report::Allowed { call } => underway.open(*call)?.gate = Gate::Passed,
        Report::Returned { call, outcome, text } => {
            let open =
                underway.calls.remove(underway.calls.iter().position(|open| open.call.number == *call)?);
            underway.has_finished_a_call |= *outcome != CallEnd::NotRun;
            let text = if let Gate::Denied(note) = &open.gate { note } else { text };
            close_call(state, &open.call, text, *outcome != CallEnd::Done);
        }
        Report::Planned(steps) => state.conversation.plan = steps.clone(),
        Report::Used(reading) => spending::count(state, reading)?,
        Report::Ended(end) => underway.end = Some(end.clone()),
    }
    Some(())
}

/// The bridge has gone, and all its reports are in.
pub(crate) fn end(state: &mut State, was_stop_requested: bool, finished: &Finished) -> Option<()> {
    spending::settle(state);
    let underway = std::mem::take(&mut state.conversation.kind.outside_mut()?.underway);
    lift_needless_block(state);
    for OpenCall { call, gate } in &underway.calls {
        let text = match gate {
            Gate::Passed => OUTCOME_UNKNOWN,
            Gate::Waiting | Gate::Approved => "Not run: the turn was interrupted before this call began.",
            Gate::Denied(note) => note,
        };
        close_call(state, call, text, true);
    }
    let end = underway.end.unwrap_or_else(|| match finished.exit {
        _ if was_stop_requested => PromptEnd::Interrupted,
        Exit::NotStarted(_) => PromptEnd::NeedsPerson(format!("the outside agent {}", finished.describe())),
        Exit::Unknown => PromptEnd::Lost("the outside agent was lost along with its keeper".into()),
        _ => PromptEnd::Lost(format!("the bridge to the outside agent died: {}", finished.describe())),
    });
    if end == PromptEnd::Answered(Stop::Refused) {
        refusal(state, &underway.answer);
        return Some(());
    }
    let is_answered = matches!(end, PromptEnd::Answered(_));
    if underway.has_acted || is_answered {
        let known = state.conversation.entries.len();
        let fingerprint = state.fingerprint(known)?;
        let session = state.lifecycle.outside_session.take()?;
        state.lifecycle.outside_session =
            Some(OutsideSession { known, fingerprint, may_know_more: false, ..session });
    }
    let (turn, request) = (state.conversation.turn.as_mut()?, &mut state.conversation.attempt.request);
    if underway.has_acted && !is_answered {
        let was_lost = matches!(end, PromptEnd::Lost(_));
        state.conversation.kind.outside_mut()?.gap = Some(Gap { turn_start: turn.start, was_lost });
    }
    if underway.has_finished_a_call {
        request.failures = 0;
    }
    if is_answered || underway.has_finished_a_call && finished.duration_ms >= LONG_WORK {
        *request = Request::default();
    }
    match end {
        PromptEnd::Answered(stop) => {
            let flaw = (stop != Stop::Finished).then_some(Flaw::CutText);
            turn.phase = Phase::Validating(Candidate::new(underway.answer, flaw));
        }
        PromptEnd::Interrupted => {}
        PromptEnd::Lost(cause) => fail(request, FaultClass::Transient, cause),
        PromptEnd::NeedsPerson(cause) => fail(request, FaultClass::NeedsPerson, cause),
        PromptEnd::BrokeRule(cause) => {
            fail(request, FaultClass::NeedsPerson, cause);
            request.has_broken_rule = true;
        }
        // It is no loss, so it uses up none of the agent's tries.
        PromptEnd::Limited { cause, resets_at } => {
            let retry_after = Some(resets_at.since(state.time));
            request.fault = Some(Fault { retry_after, ..Fault::new(FaultClass::NeedsPerson, cause) });
            let earliest = &mut state.conversation.attempt.earliest_reset;
            *earliest = Some(earliest.map_or(resets_at, |other| other.min(resets_at)));
        }
    }
    Some(())
}

/// A fault, whose text stays out of the conversation. By the protocol the agent drops a prompt that it
/// refused, with all that followed, so the next prompt retells the work in a new conversation.
fn refusal(state: &mut State, text: &str) {
    if !text.is_empty() {
        state.conversation.entries.pop_if(|entry| matches!(**entry, Entry::Assistant(_)));
    }
    state.lifecycle.outside_session = None;
    let name = state.outside_agent().map_or("the agent", |agent| &agent.name);
    let cause = format!("{name} declined to answer. {}", clip(text, 2000));
    fail(&mut state.conversation.attempt.request, FaultClass::Permanent, cause.trim_end().into());
}

/// A person's word on a call: an approval, or a denial with its note.
pub(crate) fn settle(state: &mut State, call: CallId, denial: Option<&str>) -> Option<()> {
    let number = state.waiting_outside_call().filter(|(waiting, _)| *waiting == call)?.1.number;
    let underway = &mut state.conversation.kind.outside_mut()?.underway;
    underway.open(number)?.gate = denial.map_or(Gate::Approved, |note| Gate::Denied(note.into()));
    // The stored record has no field for the reason: it is whatever the note adds to the fixed words.
    underway.has_unsent_reason |= denial.is_some_and(|note| note != DENIED);
    state.lifecycle.block = None;
    Some(())
}

fn fail(request: &mut Request, class: FaultClass, cause: String) {
    request.fault = Some(Fault::new(class, cause));
    request.failures += 1;
    request.all_failures += 1;
}

fn close_call(state: &mut State, call: &OutsideCall, text: &str, is_error: bool) {
    let arguments = call.shown_arguments().to_string();
    let arguments = clip(&arguments, RETOLD_BYTES).into_owned();
    let call = Part::Call(ToolCall { id: call.id.clone(), name: call.tool.clone(), arguments, extra: None });
    let result = Entry::result(clip(text, RETOLD_BYTES), is_error);
    state.conversation.entries.extend([Entry::Assistant(vec![call]), result].map(Arc::new));
}

/// The call that a person was to decide on may have gone with its agent.
fn lift_needless_block(state: &mut State) {
    if state.waiting_outside_call().is_none() {
        state.lifecycle.block.take_if(|block| block.on == BlockKind::Approval);
    }
}

impl Underway {
    fn open(&mut self, number: u32) -> Option<&mut OpenCall> {
        self.calls.iter_mut().find(|open| open.call.number == number)
    }
}
