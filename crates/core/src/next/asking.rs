//! The next request to a model.

use std::sync::Arc;

use super::{budgets, faults};
use crate::{
    BlockKind, Effect, Entry, Event, ModelRequest, Question, State, Step, Subject, Timestamp, ToolSpec, Turn,
    Verdict, clearing, clip, compaction,
};

/// The same call failing the same way this often in a row is a stuck loop.
const STUCK: u32 = 5;

pub(super) fn next(state: &State, turn: &Turn, now: Timestamp) -> Step {
    if turn.escalation.repeats.as_ref().is_some_and(|(_, count)| *count >= STUCK) {
        let result = clip(state.conversation.last_result().unwrap_or_default(), 1000);
        let issue = format!("The same call failed the same way {STUCK} times in a row: {result}");
        let verdict = Verdict::from_issues(vec![issue]);
        return Event::Validated { subject: Subject::StuckLoop, verdict, usage: None }.into();
    }
    if let Some(step) = hold_up(state, turn, now) {
        return step;
    }
    if state.is_at_turn_cap() {
        let reason =
            format!("the turn reached its cap of {} model replies (--max-turn-replies)", turn.replies);
        return Event::blocked(BlockKind::Error, reason).into();
    }
    if let Some(step) = crate::mcp::due_listing(state) {
        return step;
    }
    let tokens = compaction::context_tokens(state);
    if let Some(event) = faults::return_to_first_model(state, now).or_else(|| clearing::due(state, tokens)) {
        return event.into();
    }
    if let Some(event) = crate::attachments::drop_excess_images(&state.conversation) {
        return event.into();
    }
    let request = &state.conversation.attempt.request;
    if request.must_compact || !request.has_compacted && compaction::is_due(state, tokens) {
        let span = compaction::span(&state.conversation, turn)
            .filter(|_| request.overflows < compaction::MAX_OVERFLOWS);
        match (span, &request.fault) {
            (Some(span), _) => {
                let text = compaction::request(state, &span);
                return ask_afresh(state, Question::Summary(span), compaction::SUMMARISER, text);
            }
            (None, Some(fault)) => return faults::give_up_model(state, turn, fault).into(),
            (None, None) => {}
        }
    }
    if let Some(message) = state.lifecycle.queue.first_steering() {
        return Event::Steered { message: message.id.clone() }.into();
    }
    let (system, tools) = (state.system_prompt(), state.model_context.tools.clone());
    let system = state.facts().map_or(system.clone(), |facts| format!("{system}\n\n{facts}").into());
    ask(state, Question::Work, system, tools, state.conversation.entries.clone())
}

/// What comes before any request: a fault's consequence, a spent budget, a planned wait.
pub(super) fn hold_up(state: &State, turn: &Turn, now: Timestamp) -> Option<Step> {
    let request = &state.conversation.attempt.request;
    let event = request.fault.as_ref().and_then(|fault| faults::consequence(state, turn, fault));
    let wait = request.retry.as_ref().filter(|retry| now < retry.at).map(|retry| Step::WaitUntil(retry.at));
    event.or_else(|| budgets::before_request(state, now)).map(Step::Record).or(wait)
}

/// A request with a context of its own, and no tool to call.
pub(super) fn ask_afresh(state: &State, question: Question, system: &str, text: String) -> Step {
    ask(state, question, system.into(), Arc::default(), vec![Arc::new(Entry::User(text))])
}

fn ask(
    state: &State,
    question: Question,
    system: Arc<str>,
    tools: Arc<[ToolSpec]>,
    entries: Vec<Arc<Entry>>,
) -> Step {
    let Some(model) = state.model().cloned() else {
        return Event::blocked(BlockKind::Error, "the task has no model; name one with --model").into();
    };
    if let Some(step) = crate::children::learn_spending(state) {
        return step;
    }
    let request = ModelRequest {
        model,
        system,
        shared_system_bytes: if question == Question::Work { state.model_context.system.len() } else { 0 },
        tools,
        entries,
        effort: state.settings.effort.clone(),
        max_output_tokens: state.settings.max_output_tokens.and(state.limits().max_output_tokens),
        stream_timeout: faults::stream_timeout(state),
        cache_key: Some(state.task.id.to_string()),
    };
    Effect::Ask { question, request }.into()
}
