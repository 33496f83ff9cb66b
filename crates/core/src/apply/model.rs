//! A model's replies and faults.

use std::{ops::Range, sync::Arc};

use crate::{
    Calls, Candidate, Checking, Conversation, Entry, Fault, FaultClass, Flaw, Outage, OverflowTrial, Part,
    Phase, Price, Reply, Request, Retry, Span, Spent, Stage, State, Stop, Uncompacted, Usage, calls_of,
    clearing, clip, compaction, text_of,
};

pub(super) fn reply(state: &mut State, reply: &Reply) -> Option<()> {
    let list: Vec<_> = calls_of(&reply.parts).cloned().collect();
    let text = text_of(&reply.parts);
    let flaw = match reply.stop {
        Stop::Finished => None,
        Stop::Length if compaction::may_have_filled_context(state, &reply.usage) => Some(Flaw::ContextFull),
        Stop::Length if list.is_empty() => Some(Flaw::CutText),
        Stop::Length => Some(Flaw::CutCall),
        Stop::Other => Some(Flaw::BrokenOff),
        Stop::Refused => return refusal(state, &text, &reply.usage),
    };
    count_reply(state, &reply.usage);
    let conversation = &mut state.conversation;
    let turn = conversation.turn.as_mut()?;
    // A flawed reply's calls never run, so they do not enter the conversation either.
    let will_call = flaw.is_none() && !list.is_empty();
    let is_empty = !will_call && text.trim().is_empty();
    let parts = match flaw {
        _ if is_empty => vec![Part::text("[no text]")],
        None => reply.parts.clone(),
        Some(_) => vec![Part::text(&text)],
    };
    conversation.entries.push(Arc::new(Entry::Assistant(parts)));
    conversation.counted =
        (reply.usage.input_tokens.saturating_add(reply.usage.output_tokens), conversation.entries.len());
    conversation.attempt.uncompacted = None;
    turn.has_acted = true;
    turn.replies += 1;
    if flaw.is_none() && !is_empty {
        turn.escalation.flawed_replies = 0;
    }
    turn.phase = if will_call {
        Phase::Calling(Calls { reply: state.seq, index: 0, stage: Stage::Fresh, list })
    } else {
        Phase::Validating(Candidate::new(text.into(), flaw))
    };
    Some(())
}

/// A refusal is paid for, and is otherwise a fault: it stays out of the conversation.
fn refusal(state: &mut State, text: &str, usage: &Usage) -> Option<()> {
    charge(state, Spent::of_reply(&state.charged_for(usage), price(state)));
    let cause = format!("the model declined to answer. {}", clip(text, 2000));
    fail(state, &Fault::new(FaultClass::Permanent, cause.trim_end()));
    Some(())
}

impl Candidate {
    pub(crate) fn new(text: Arc<str>, flaw: Option<Flaw>) -> Self {
        Self { text, flaw, checking: Checking::default(), changes: None, has_passed: false }
    }

    /// Whether the reply is no answer at all, as opposed to a wrong one.
    pub(crate) fn is_flawed(&self) -> bool {
        self.flaw.is_some() || self.text.trim().is_empty()
    }
}

/// Charges a reply to the budgets, and ends its request.
pub(super) fn count_reply(state: &mut State, usage: &Usage) {
    charge(state, Spent::of_reply(&state.charged_for(usage), price(state)));
    state.lifecycle.has_reached_server = true;
    let attempt = &mut state.conversation.attempt;
    attempt.request = Request::default();
    match &mut attempt.outage {
        Some(outage) if attempt.model != 0 => outage.replies += 1,
        outage => *outage = None,
    }
}

fn price(state: &State) -> Option<&Price> {
    state.settings.prices.get(&state.model()?.model)
}

fn charge(state: &mut State, spent: Spent) {
    state.lifecycle.spent = state.lifecycle.spent + spent;
    state.conversation.attempt.spent = state.conversation.attempt.spent + spent;
}

pub(super) fn fail(state: &mut State, fault: &Fault) {
    if let Some(usage) = &fault.usage {
        // Most servers count at the end of a stream, which a broken one never reaches.
        let input_tokens = Some(usage.input_tokens)
            .filter(|it| *it > 0)
            .unwrap_or_else(|| compaction::context_tokens(state));
        let spent = Spent::of_reply(&Usage { input_tokens, ..**usage }, price(state));
        // It is no reply, and no sign that the provider does not report costs.
        charge(state, Spent { steps: 0, unpriced_steps: 0, ..spent });
    }
    state.lifecycle.has_reached_server |= fault.class != FaultClass::Unreachable;
    take_back_cut_reply(&mut state.conversation);
    compaction::follow_trial(&mut state.conversation, fault);
    let request = &mut state.conversation.attempt.request;
    (request.fault, request.retry) = (Some(fault.clone()), None);
    if request.takes_for_overflow(fault) {
        request.overflows += 1;
        request.must_compact = true;
    } else {
        request.failures = request.failures.saturating_add(1);
        request.all_failures = request.all_failures.saturating_add(1);
        request.timeouts += u32::from(fault.class == FaultClass::Timeout);
        request.persisting += u32::from(fault.may_persist);
        request.failing_since.get_or_insert(state.time);
    }
}

/// A reply that the end of the context cut off is asked for again once there is room.
fn take_back_cut_reply(conversation: &mut Conversation) {
    if let Some(turn) = &mut conversation.turn
        && matches!(turn.phase, Phase::Validating(Candidate { flaw: Some(Flaw::ContextFull), .. }))
    {
        turn.phase = Phase::Asking;
        conversation.entries.pop();
        conversation.counted = (0, 0);
    }
}

pub(super) fn plan_retry(state: &mut State, delay: Span, cause: &str) {
    let attempt = &mut state.conversation.attempt;
    // This is the wait for it. A fallback's retry is not.
    attempt.earliest_reset.take_if(|_| attempt.model == 0);
    let request = &mut attempt.request;
    (request.fault, request.retry) = (None, Some(Retry { at: state.time + delay, cause: cause.to_owned() }));
}

pub(super) fn fall_back(state: &mut State, to: usize) {
    let attempt = &mut state.conversation.attempt;
    let (from, request) = (attempt.model, &mut attempt.request);
    // With no fault, it is a return to the first model.
    if let Some(fault) = request.fault.take() {
        let is_outage = request.is_outage(&fault);
        if from == 0 {
            let returns = attempt.outage.as_ref().map_or(0, |outage| outage.returns + 1);
            attempt.outage =
                is_outage.then(|| Outage { replies: 0, returns, not_before: state.time + fault.wait() });
        }
        request.tried.insert(from);
        request.unusable.extend((!is_outage).then_some((from, fault)));
    }
    (request.retry, request.failing_since, request.failures, request.timeouts) = (None, None, 0, 0);
    request.persisting = 0;
    // The next model may have more room.
    (request.overflows, request.must_compact) = (0, false);
    if request.trial == OverflowTrial::Summarising {
        request.trial = OverflowTrial::Over;
    }
    switch(&mut state.conversation, to);
}

pub(super) fn switch(conversation: &mut Conversation, to: usize) {
    if std::mem::replace(&mut conversation.attempt.model, to) != to {
        strip_opaque(conversation);
    }
}

pub(super) fn drop_reasoning(state: &mut State) {
    strip_opaque(&mut state.conversation);
    let request = &mut state.conversation.attempt.request;
    (request.fault, request.has_dropped_reasoning) = (None, true);
}

pub(super) fn compact(state: &mut State, span: &Range<usize>, summary: &str, usage: &Usage) -> Option<()> {
    let Request { overflows, tried, unusable, mut trial, .. } =
        std::mem::take(&mut state.conversation.attempt.request);
    count_reply(state, usage);
    let conversation = &mut state.conversation;
    let (entries, turn_start) = (conversation.entries.clone(), conversation.turn.as_ref()?.start);
    strip(conversation, Part::is_bound_to_prefix);
    compaction::apply(conversation, span, summary)?;
    let compacted = conversation.entries.clone();
    conversation.attempt.uncompacted.get_or_insert(Uncompacted { entries, turn_start, compacted });
    if trial == OverflowTrial::Summarising {
        trial = OverflowTrial::Compacted;
    }
    conversation.attempt.request =
        Request { overflows, tried, unusable, trial, has_compacted: true, ..Request::default() };
    Some(())
}

pub(super) fn clear_outputs(state: &mut State, before: usize) -> Option<()> {
    clearing::apply(&mut state.conversation, before)?;
    strip(&mut state.conversation, Part::is_bound_to_prefix);
    Some(())
}

pub(super) fn drop_images(state: &mut State, span: &Range<usize>, note: &str) -> Option<()> {
    let conversation = &mut state.conversation;
    crate::attachments::drop_images(conversation, span, note)?;
    if conversation.entries[span.start..].iter().any(|entry| matches!(**entry, Entry::Assistant(_))) {
        strip(conversation, Part::is_bound_to_prefix);
    }
    conversation.attempt.request.fault.take_if(|fault| fault.class == FaultClass::ImageRefused);
    Some(())
}

/// Leaves out what only the model that wrote it accepts. The log keeps it.
pub(crate) fn strip_opaque(conversation: &mut Conversation) {
    strip(conversation, |part| match part {
        Part::Text { extra, .. } => extra.is_some(),
        Part::Call(call) => call.extra.is_some(),
        Part::Opaque(_) => true,
    });
}

/// Leaves out the provider's own data from the parts that `is_stale` picks.
fn strip(conversation: &mut Conversation, is_stale: impl Fn(&Part) -> bool) {
    let uncompacted = conversation.attempt.uncompacted.iter_mut().flat_map(|it| &mut it.entries);
    for entry in conversation.entries.iter_mut().chain(uncompacted) {
        if matches!(&**entry, Entry::Assistant(parts) if parts.iter().any(&is_stale))
            && let Entry::Assistant(parts) = Arc::make_mut(entry)
        {
            parts.retain_mut(|part| match (is_stale(part), part) {
                (false, _) => true,
                (true, Part::Text { extra, .. } | Part::Call(crate::ToolCall { extra, .. })) => {
                    *extra = None;
                    true
                }
                (true, Part::Opaque(_)) => false,
            });
        }
    }
}
