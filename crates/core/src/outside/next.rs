//! Starts a prompt, follows it, and decides what follows a lost one.

use super::{state::Gate, wording};
use crate::{
    Backoff, BlockKind, Command, Effect, Entry, Event, Fault, FaultClass, Job, Network, OnCrash, Outcome,
    OutsideEffect, OutsideEvent, OutsidePrompt, Ownership, PermissionDecision, PromptEnd, Purpose,
    SandboxMode, Settings, Signals, Span, State, Step, Timestamp, Turn, Urgency, children,
    next::budgets,
    recovery::{self, Action},
};

/// Losses in a row, with no call finished between them, after which an agent is given up.
const MAX_LOSSES: u32 = 3;
/// The same, whatever it finished between them.
const CRASH_LOOP: u32 = 10;
const AFTER_LOSS: Backoff = Backoff::new(Span::from_millis(250), Span::from_secs(60));
/// An agent times its own commands, so this only catches one that hangs.
const SILENCE_IN_CALL: Span = Span::from_secs(3600);
/// The wait for a limit that still holds after the time that it named.
const LATE_RESET: Span = Span::from_secs(300);

/// The next step of a turn that has no prompt under way.
pub(crate) fn prompt(state: &State, turn: &Turn, now: Timestamp) -> Step {
    let request = &state.conversation.attempt.request;
    let stop = request.fault.as_ref().map(|fault| consequence(state, turn, fault));
    let stop = stop.or_else(|| wait_for_reset(state, "a usage limit is reached, and no fallback can go on"));
    if let Some(event) = stop.or_else(|| budgets::before_request(state, now)) {
        return event.into();
    }
    // Flags like these are refused, but a parent hands its own down.
    let policy = &state.settings.policy;
    if policy.network == Network::Off || !policy.ask_after.0.is_empty() {
        let reason = "the parent's --network off or --ask-after cannot be enforced for an outside agent";
        return Event::blocked(BlockKind::Error, reason).into();
    }
    if let Some(retry) = request.retry.as_ref().filter(|retry| now < retry.at) {
        return Step::WaitUntil(retry.at);
    }
    if let Some(step) = children::learn_spending(state) {
        return step;
    }
    if turn.replies >= state.settings.max_turn_replies {
        let reason = format!("the turn reached its cap of {} prompts (--max-turn-replies)", turn.replies);
        return Event::blocked(BlockKind::Error, reason).into();
    }
    if let Some(gap) = state.conversation.kind.outside().and_then(|outside| outside.gap.as_ref()) {
        return Event::Outside {
            outside: OutsideEvent::GapExplained { note: wording::of_gap(state, turn, gap) },
        }
        .into();
    }
    match state.lifecycle.queue.first_steering() {
        Some(message) => Event::Steered { message: message.id.clone() }.into(),
        None => Event::CommandStarted { purpose: Purpose::Prompt }.into(),
    }
}

fn consequence(state: &State, turn: &Turn, fault: &Fault) -> Event {
    let (attempt, cause) = (&state.conversation.attempt, fault.cause.clone());
    let request = &attempt.request;
    let has_tries = match state.settings.max_retries {
        Some(retries) => request.failures <= retries,
        None => request.failures < MAX_LOSSES && request.all_failures < CRASH_LOOP,
    };
    let was_lost = fault.class == FaultClass::Transient;
    if request.has_broken_rule || was_lost && state.settings.on_crash == OnCrash::AskUser {
        Event::blocked(BlockKind::Error, cause)
    } else if was_lost && has_tries {
        Event::RetryPlanned { delay_ms: AFTER_LOSS.delay(request.failures), cause }
    } else if attempt.model + 1 < state.alternatives() {
        Event::ModelSwitched { to: attempt.model + 1, cause }
    } else if attempt.earliest_reset.is_some() && state.settings.wait_for_reset {
        // The wait is the first choice's, so that all are tried in their order after it.
        wait_for_reset(state, &cause).unwrap_or(Event::ModelSwitched { to: 0, cause })
    } else if fault.retry_after.is_some() {
        let advice = "`resume --wait-for-reset` goes on by itself once the limit has reset";
        Event::blocked(BlockKind::Error, format!("{cause}\n{advice}."))
    } else if fault.class == FaultClass::Permanent {
        after_refusal(state, turn, cause)
    } else if was_lost {
        Event::blocked(BlockKind::Error, format!("{cause} (tried {} times)", request.all_failures))
    } else {
        Event::blocked(BlockKind::Error, cause)
    }
}

/// The wait for a usage limit, once every agent has been tried.
fn wait_for_reset(state: &State, cause: &str) -> Option<Event> {
    let attempt = &state.conversation.attempt;
    let until_reset = attempt
        .earliest_reset
        .filter(|_| attempt.model == 0 && state.settings.wait_for_reset)?
        .since(state.time);
    let delay_ms = if until_reset == Span::ZERO { LATE_RESET } else { until_reset + Span::from_secs(1) };
    Some(Event::RetryPlanned { delay_ms, cause: cause.to_owned() })
}

/// The last agent has declined. The turn is removed only if that loses nothing.
fn after_refusal(state: &State, turn: &Turn, cause: String) -> Event {
    let mut entries = state.conversation.entries.iter().skip(turn.start);
    let message = turn.message.id.clone();
    // An agent that was only down, or wanted a login, may yet answer.
    let earlier = &state.conversation.attempt.request.unusable;
    let has_other_trouble = earlier.iter().any(|(_, fault)| fault.class != FaultClass::Permanent)
        || earlier.len() < state.conversation.attempt.model;
    if entries.all(|entry| matches!(**entry, Entry::User(_))) && !has_other_trouble {
        return Event::TurnEnded { message, outcome: Outcome::Failed(cause.into()), forget: true };
    }
    if state.settings.listener {
        return Event::TurnAborted { outcome: Outcome::Failed(cause.into()) };
    }
    let reason = format!(
        "{cause}\nThe work so far is kept. `resume` asks again, and `cancel --message {message}` gives the message up."
    );
    Event::blocked(BlockKind::Error, reason)
}

/// Sees the bridge in `command` through to its end, whoever began it.
pub(crate) fn attend(state: &State, command: &Command) -> Step {
    let folder = command.folder;
    let dropped = Event::CommandDropped { folder, block: None }.into();
    let Some(outside) = state.conversation.kind.outside() else { return dropped };
    let (underway, signals) = (&outside.underway, signals(state));
    match command.ownership {
        Ownership::Ours => start(state, command).map_or(dropped, |start| Effect::Outside(start).into()),
        Ownership::Inherited => Effect::Inspect { folder }.into(),
        Ownership::Found(trace) => match recovery::action(command.evidence(trace, &state.lifecycle.boot())) {
            Action::Run => dropped,
            Action::Adopt
                if signals.stop.is_none()
                    && let Some((_, call)) = state.waiting_outside_call() =>
            {
                Event::blocked(BlockKind::Approval, format!("a call of {} waits for approval", call.tool))
                    .into()
            }
            Action::Adopt
                if underway.has_just_spent
                    && signals.stop.is_none()
                    && let Some(step) = children::learn_spending(state) =>
            {
                step
            }
            Action::Adopt | Action::Collect | Action::Unknown => {
                // After an orderly end, what still runs was meant to, as a shell's background job is.
                let is_orderly = match underway.end {
                    Some(PromptEnd::Answered(_)) => true,
                    Some(PromptEnd::Interrupted) => {
                        underway.calls.is_empty() && signals.stop != Some(Urgency::Now)
                    }
                    _ => false,
                };
                let reports_taken = underway.reports;
                Effect::Outside(OutsideEffect::Follow { folder, reports_taken, signals, sweep: !is_orderly })
                    .into()
            }
        },
    }
}

/// A blocked task's command goes on unwatched, but an agent would go on spending.
pub(crate) fn is_over_budget(state: &State) -> bool {
    state.bridge().is_some()
        && state.lifecycle.block.as_ref().is_some_and(|block| block.on == BlockKind::Budget)
}

pub(crate) fn interrupts(began: &State, state: &State, effect: &OutsideEffect) -> bool {
    let ownership = |state: &State| state.bridge().map(|command| command.ownership);
    matches!(effect, OutsideEffect::Follow { signals: sent, .. }
        if *sent != signals(state) || ownership(began) != ownership(state))
}

fn signals(state: &State) -> Signals {
    let decisions = state.open_outside_calls().filter_map(|(_, open)| match open.gate {
        Gate::Approved => Some((open.call.number, PermissionDecision::Allow)),
        Gate::Denied(_) => Some((open.call.number, PermissionDecision::Reject)),
        Gate::Passed | Gate::Waiting => None,
    });
    // The protocol has no way to add to a turn, so what must be said ends it and begins another.
    let has_changes = state.lifecycle.queue.first_steering().is_some()
        || state.conversation.kind.outside().is_some_and(|outside| outside.underway.has_unsent_reason);
    let stop = if state.bridge().is_some_and(|command| command.is_stop_requested) || is_over_budget(state) {
        Some(Urgency::Now)
    } else {
        // The next prompt finds the budget spent, and blocks.
        (state.lifecycle.paused || has_changes || budgets::is_spent_by_replies(state))
            .then_some(Urgency::AfterCalls)
    };
    Signals { decisions: decisions.collect(), stop }
}

fn start(state: &State, command: &Command) -> Option<OutsideEffect> {
    let settings = &state.settings;
    let outside_prompt = OutsidePrompt {
        agent: state.outside_agent()?.clone(),
        session: state.outside_session().map(|session| session.id.clone()),
        prompt: wording::of_prompt(state, state.conversation.turn.as_ref()?),
        ask_before: settings.policy.ask_before.0.iter().cloned().collect(),
        deny: settings.policy.deny.0.iter().cloned().collect(),
        allow: settings.policy.allow.0.iter().cloned().collect(),
        silence: settings.stream_timeout,
        silence_in_call: settings.command_timeout.unwrap_or(SILENCE_IN_CALL),
        sandbox: (settings.policy.sandbox != SandboxMode::Off).then(|| Settings::clone(settings)),
    };
    let env = settings.variables.clone().into_iter().collect();
    let job = Job { workdir: settings.workdir.clone(), env, ..Job::default() };
    Some(OutsideEffect::Start { folder: command.folder, job, outside_prompt: outside_prompt.into() })
}

#[cfg(test)]
mod tests {
    use crate::{testing::Driver, *};

    #[test]
    fn a_usage_limit_is_waited_out_and_uses_up_no_tries() {
        let agent = OutsideAgent { name: "a".into(), command: Vec::new(), model: None, state: Vec::new() };
        let mut task = Driver::new(|settings| {
            (settings.agent, settings.wait_for_reset) = (Agent::Outside(vec![agent]), true);
            settings.max_retries = Some(0);
        });
        for (until_reset, wait) in [(7200, 7201), (0, 300)] {
            task.poll();
            let (folder, resets_at) =
                (task.state.bridge().unwrap().folder, task.now + Span::from_secs(until_reset));
            let report = Report::Ended(PromptEnd::Limited { cause: "limit".into(), resets_at });
            task.record(Event::Outside { outside: OutsideEvent::Reported { folder, report } });
            let finished = Finished {
                exit: Exit::Unknown,
                output: String::new(),
                stdout: None,
                duration_ms: Span::ZERO,
            };
            task.record(Event::CommandEnded { folder, finished });

            assert_eq!(task.skip_wait(), Span::from_secs(wait));
        }
    }
}
