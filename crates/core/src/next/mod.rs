//! Decides what to do next, from the state and the time alone.

mod asking;
pub(crate) mod budgets;
mod calls;
mod commands;
mod faults;
mod validating;

use crate::{
    BlockKind, Effect, Event, OnCrash, Outcome, Ownership, PendingEnd, Phase, Span, Stage, State, Step,
    Timestamp, Turn,
    background::{self, BackgroundEffect},
    children, hold, recovery, transcript, workflow,
};

/// How long a notify command may hold up waiting work. After that it goes on unwatched.
const NOTIFY_GRACE: Span = Span::from_secs(1);

pub fn next(state: &State, now: Timestamp) -> Step {
    immediate_step(state, now)
        .or_else(|| crate::history::next::update_files(state))
        .or_else(|| wind_down(state))
        .or_else(|| commands::start_notifier(state))
        .or_else(|| if state.is_halted() || attends_notifier(state) { None } else { work(state, now) })
        .or_else(|| commands::follow(state, state.lifecycle.notifier.as_ref()?))
        .or_else(|| if state.is_halted() { None } else { children::next_for_batch(state) })
        .or_else(|| hold::wait(state))
        .map_or(Step::Rest, |step| commands::limit_reruns(state, step, now))
}

/// A step that is taken at once, even while an effect is under way. Never an [`Effect`].
pub fn immediate_step(state: &State, now: Timestamp) -> Option<Step> {
    if let Some(pending_reply) = state.lifecycle.pending_replies.front() {
        return Some(Step::WriteReply(pending_reply.clone()));
    }
    if let Some(step) = children::dispatch(state) {
        return Some(step);
    }
    let leave_notifier = notifier_deadline(state).filter(|(_, deadline)| now >= *deadline);
    let event = leave_notifier.map(|(folder, _)| Event::CommandLeft { folder });
    event
        .or_else(|| crate::approval::expire(state, now))
        .or_else(|| budgets::on_time(state, now))
        .or_else(|| hold::on_time(state, now))
        .or_else(|| background::end_wait(state, now))
        .map(Step::Record)
}

/// When [`immediate_step`] may next have something to do without any new record.
pub fn next_deadline(state: &State) -> Option<Timestamp> {
    let notifier = notifier_deadline(state).map(|(_, deadline)| deadline);
    [notifier, budgets::next_check(state), state.ask_expires_at(), background::deadline(state)]
        .into_iter()
        .flatten()
        .chain(hold::deadline(state))
        .min()
}

/// Whether what has been recorded since `effect` began makes it unwanted. `began` is the state then.
pub fn interrupts(began: &State, state: &State, effect: &Effect) -> bool {
    let ownership = |state: &State, folder| {
        state.lifecycle.commands().find(|it| it.folder == folder).map(|it| it.ownership)
    };
    match effect {
        Effect::Ask { .. } => {
            state.is_halted()
                || state.conversation.turn.as_ref().is_none_or(|turn| turn.pending_end.is_some())
                || state.lifecycle.env_edition != began.lifecycle.env_edition
                || state.settings.models != began.settings.models
        }
        Effect::Run { folder, .. } | Effect::Await { folder, .. } => {
            ownership(state, *folder) != ownership(began, *folder)
        }
        Effect::ListTools | Effect::Prepare { .. } => {
            state.is_halted()
                || state.conversation.turn.as_ref().is_none_or(|turn| turn.pending_end.is_some())
        }
        Effect::Outside(effect) => crate::outside::next::interrupts(began, state, effect),
        Effect::Children(children::ChildrenEffect::Watch(_)) | Effect::AwaitTasks(_) => {
            state.seq != began.seq
        }
        Effect::Background(BackgroundEffect::Watch(_)) => state.open_wait().is_none(),
        Effect::CallTool { .. } => {
            state.conversation.calls().is_none_or(|calls| calls.stage != Stage::Started)
        }
        _ => false,
    }
}

/// The notify command that this agent waits for while other work is due, and until when it may.
fn notifier_deadline(state: &State) -> Option<(crate::Seq, Timestamp)> {
    let notifier =
        state.lifecycle.notifier.as_ref().filter(|notifier| notifier.ownership != Ownership::Inherited)?;
    let is_due = if state.is_halted() {
        wind_down(state).is_some()
    } else {
        state.has_ready_work() && !attends_notifier(state)
    };
    is_due.then(|| (notifier.folder, Timestamp::min(notifier.started, state.time) + NOTIFY_GRACE))
}

/// A workflow may watch its steps for hours, and the next notice waits for this one's end.
fn attends_notifier(state: &State) -> bool {
    state.lifecycle.notifier.is_some() && state.only_watches_steps()
}

/// What goes on although the task is halted or its turn is over: commands end, and messages get outcomes.
fn wind_down(state: &State) -> Option<Step> {
    let lifecycle = &state.lifecycle;
    if let Some(command) = &lifecycle.command
        && (command.is_stop_requested
            || lifecycle.paused && lifecycle.block.is_none()
            || crate::outside::next::is_over_budget(state))
    {
        return commands::follow(state, command);
    }
    if let Some(step) = background::stop(state) {
        return Some(step);
    }
    let cancelled = "the task was cancelled";
    if let Some(turn) = &state.conversation.turn {
        match &turn.pending_end {
            Some(PendingEnd::End(outcome)) => return Some(end_turn(turn, outcome.clone())),
            _ if lifecycle.cancelled => return Some(end_turn(turn, Outcome::Failed(cancelled.into()))),
            _ => return children::see_children_stop(state).filter(|_| lifecycle.paused),
        }
    }
    match lifecycle.queue.front() {
        _ if !lifecycle.cancelled => children::see_children_stop(state).filter(|_| lifecycle.paused),
        Some(message) => {
            Some(Event::Withdrawn { id: message.id.clone(), reason: cancelled.to_owned() }.into())
        }
        None => children::see_children_stop(state)
            .or(lifecycle.may_have_processes.then_some(Effect::EndProcesses.into())),
    }
}

fn work(state: &State, now: Timestamp) -> Option<Step> {
    let Some(turn) = &state.conversation.turn else {
        let message = state.lifecycle.queue.next_ready().filter(|_| state.has_ready_work())?;
        return Some(Event::TurnStarted { message: message.id.clone() }.into());
    };
    if let Some(step) = children::learn_budgets(state) {
        return Some(step);
    }
    if state.lifecycle.turn_is_inherited {
        return Some(recover(state));
    }
    if let Some(command) = &state.lifecycle.command {
        return commands::follow(state, command);
    }
    if let Some(step) = crate::history::next::prepare_worktree(state) {
        return Some(step);
    }
    if let Some(step) = crate::protect::record_baseline(state) {
        return Some(step);
    }
    if turn.pending_end == Some(PendingEnd::Restart) {
        return Some(restart(state, turn));
    }
    if let Some((subject, verdict)) = &turn.escalation.failure {
        return Some(validating::remedy(state, turn, *subject, verdict));
    }
    Some(match &turn.phase {
        Phase::Asking => asking::next(state, turn, now),
        Phase::Prompting => crate::outside::next::prompt(state, turn, now),
        Phase::Stepping => workflow::next(state, turn),
        Phase::Calling(calls) => calls::next(state, calls),
        Phase::Validating(candidate) => validating::next(state, turn, candidate, now),
    })
}

/// Looks at what an earlier agent left, and records the decision.
fn recover(state: &State) -> Step {
    let trace = match state.lifecycle.command.as_ref().map(|command| (command.folder, command.ownership)) {
        None => None,
        Some((_, Ownership::Found(trace))) => Some(trace),
        Some((folder, _)) => return Effect::Inspect { folder }.into(),
    };
    let plan = recovery::plan(state, trace, &state.lifecycle.boot());
    if state.lifecycle.crashed && state.settings.on_crash == OnCrash::AskUser {
        let calls = plan.calls.iter().map(|call| format!(", call {}: {}", call.id, call.action.name()));
        let decision = format!("{}{}", plan.decision.name(), calls.collect::<String>());
        return Event::blocked(BlockKind::Crash, format!("the agent crashed; recovery would be {decision}"))
            .into();
    }
    Event::Recovered(plan).into()
}

fn restart(state: &State, turn: &Turn) -> Step {
    let done = state.conversation.entries.get(turn.start + 1..).unwrap_or_default();
    let note = format!(
        "[Your work on this was interrupted by a crash, and starts afresh. The steps below were already taken, and \
         their effects remain. A call without a result may or may not have run.]\n{}",
        transcript(done, 16 << 10)
    );
    Event::Restarted { note }.into()
}

fn end_turn(turn: &Turn, outcome: Outcome) -> Step {
    Event::TurnEnded { message: turn.message.id.clone(), outcome, forget: false }.into()
}

/// Blocks, except that a listener fails the one message and goes on.
fn block_or_fail(state: &State, on: BlockKind, reason: String) -> Event {
    if state.settings.listener {
        Event::TurnAborted { outcome: Outcome::Failed(reason.into()) }
    } else {
        Event::blocked(on, reason)
    }
}
