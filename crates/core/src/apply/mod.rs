//! Folds a record into the state. It decides nothing.

pub(crate) mod calls;
mod check;
pub(crate) mod model;
mod people;
pub(crate) mod turns;

use std::collections::VecDeque;

pub use check::{InvalidEvent, check};

use crate::{
    Event, Lifecycle, Outcome, Ownership, PendingReply, Record, Run, Span, State, Subject, TaskReport,
    TaskState, Timestamp, children, workflow,
};

/// Refuses a record that cannot follow the state, and then changes nothing.
pub fn apply(state: &mut State, record: &Record) -> Result<(), InvalidEvent> {
    if record.seq > state.task.unchecked_until {
        check(state, &record.event)?;
    }
    fold(state, record);
    Ok(())
}

/// Of a record that is exempt from [`check`], the part that does not fit the state is left out.
pub(crate) fn fold(state: &mut State, record: &Record) {
    let before = state.settings.notify.is_some().then(|| state.task_state(true, record.time));
    let blocked_step = before.and_then(|_| workflow::newly_blocked(state, &record.event));
    pass_time(state, record);
    if let Some(receipt) = &record.receipt {
        push_bounded(&mut state.lifecycle.receipts, receipt.clone(), Lifecycle::MAX_RECEIPTS);
    }
    if is_progress(&record.event) {
        (state.lifecycle.progress, state.lifecycle.dropped_commands) = (record.seq, 0);
    }
    crate::approval::follow(state, &record.event);
    children::follow(state, &record.event);
    workflow::follow(state, &record.event);
    crate::background::follow(state, &record.event);
    crate::protect::follow(state, &record.event);
    crate::files::track(state, &record.event);
    let earlier = crate::history::apply::Before::of(state);
    apply_event(state, &record.event);
    crate::hold::follow(state, &record.event);
    crate::history::apply::observe(state, &earlier, &record.event);
    if let Some(before) = before {
        notice_change(state, before, &record.event);
    }
    if let Some(report) = blocked_step.and_then(|child| workflow::notice_of_block(state, child)) {
        queue_notice(state, &report);
    }
}

fn apply_event(state: &mut State, event: &Event) -> Option<()> {
    match event {
        Event::Upgraded { format } => {
            state.task.format = *format;
            state.task.unchecked_until = state.task.unchecked_until.min(state.seq);
        }
        Event::RunStarted(process) => {
            end_run(state, state.was_left_by_crash());
            let parent = state.lifecycle.run.as_ref();
            let (parent_id, resume_count) =
                (parent.map(|run| run.id), parent.map_or(0, |run| run.resume_count + 1));
            let (id, process) = (state.seq, process.clone());
            state.lifecycle.run =
                Some(Run { id, parent_id, resume_count, process, is_open: true, left_to_wait: false });
        }
        Event::RunEnded { to_wait } => {
            state.lifecycle.run.iter_mut().for_each(|run| run.left_to_wait = *to_wait);
            end_run(state, state.lifecycle.crashed);
        }
        Event::RunLost => end_run(state, true),
        Event::Recovered(recovery) => turns::recover(state, recovery)?,
        Event::Restarted { note } => turns::restart(state, note)?,
        Event::Lost { note } => turns::tell_of_loss(state, note.as_ref()?)?,

        Event::Received(message) => state.lifecycle.queue.push_back(message.clone()),
        Event::Rejected { id, reason } => {
            let outcome = Outcome::Rejected(reason.as_str().into());
            state.lifecycle.pending_replies.push_back(PendingReply {
                id: id.clone(),
                outcome,
                earlier_replies: 0,
            });
        }
        Event::Withdrawn { id, reason } => turns::withdraw(state, id, reason)?,
        Event::ReplyWritten { id } => {
            state
                .lifecycle
                .pending_replies
                .remove(state.lifecycle.pending_replies.iter().position(|reply| reply.id == *id)?);
        }

        Event::TurnStarted { message } => turns::start(state, message)?,
        Event::Steered { message } => turns::steer(state, message)?,
        Event::TurnAborted { outcome } => turns::abort(state, outcome)?,
        Event::TurnEnded { outcome, forget, .. } => turns::end(state, outcome, *forget)?,

        Event::Replied(reply) => model::reply(state, reply)?,
        Event::ModelFailed(fault) => model::fail(state, fault),
        Event::RetryPlanned { delay_ms, cause } => model::plan_retry(state, *delay_ms, cause),
        Event::ModelSwitched { to, .. } => model::fall_back(state, *to),
        Event::ReasoningDropped => model::drop_reasoning(state),
        Event::Compacted { span, summary, usage } => model::compact(state, span, summary, usage)?,
        Event::OutputsCleared { before } => model::clear_outputs(state, *before)?,
        Event::ImagesDropped { span, note } => model::drop_images(state, span, note)?,

        Event::CommandStarted { purpose } => calls::start_command(state, purpose),
        Event::Inspected { folder, trace } => {
            state.lifecycle.slot(*folder)?.as_mut()?.ownership = Ownership::Found(*trace)
        }
        Event::CommandLeft { folder } => {
            state.lifecycle.slot(*folder)?.as_mut()?.ownership = Ownership::Inherited
        }
        Event::CommandDropped { folder, block } => {
            *state.lifecycle.slot(*folder)? = None;
            state.lifecycle.dropped_commands =
                if block.is_some() { 0 } else { state.lifecycle.dropped_commands + 1 };
            people::block(state, block.as_ref()?);
        }
        Event::CommandEnded { folder, finished } => calls::end_command(state, *folder, finished)?,
        Event::ChangePrepared { call, guard } => {
            calls::reach(state, *call, crate::Stage::Prepared(guard.clone()))?
        }
        Event::CallStarted { call } => calls::reach(state, *call, crate::Stage::Started)?,
        Event::CallEnded(result) => calls::end(state, result)?,
        Event::CallLost { call, text, end } => crate::shell_task::lose(state, *call, text, end.as_ref())?,
        Event::Background(event) => crate::background::apply(state, event)?,
        Event::ProcessesEnded => state.lifecycle.may_have_processes = false,

        Event::Outside { outside } => crate::outside::apply::event(state, outside)?,
        Event::ToolsListed(listing) => crate::mcp::take_listing(state, listing),

        Event::Children(event) => children::apply(state, event),
        Event::Dependencies(event) => crate::dependencies::apply(state, event),
        Event::Defined(defined) => workflow::define(state, defined),
        Event::Step(event) => workflow::apply(state, event)?,
        Event::Concluded { answer } => workflow::conclude(state, answer)?,

        Event::Validated { subject, verdict, usage } => {
            if let Some(usage) = usage {
                model::count_reply(state, usage);
            }
            turns::validate(state, *subject, verdict)?;
            if *subject == Subject::Call && verdict.passed {
                calls::pass_checks(state)?;
            }
        }
        Event::Remedied { remedy, note } => turns::remedy(state, *remedy, note)?,

        Event::History(event) => crate::history::apply::event(state, event),

        Event::Paused { now } => people::pause(state, *now),
        Event::Resumed(resume) => people::resume(state, resume)?,
        Event::Blocked(block) => people::block(state, block),
        Event::Cancelled => people::cancel(state),
        Event::Approved { call, .. } if state.bridge().is_some() => {
            crate::outside::apply::settle(state, *call, None)?
        }
        Event::Denied { call, note, .. } if state.bridge().is_some() => {
            crate::outside::apply::settle(state, *call, Some(note))?
        }
        Event::Approved { call, .. } => people::approve(state, *call)?,
        Event::Denied { call, note, .. } => people::deny(state, *call, note)?,
        Event::Answered { call, text } => people::answer(state, *call, text)?,

        Event::Created(_)
        | Event::PathsResolved { .. }
        | Event::Protect(_)
        | Event::Tick
        | Event::ClockJumped { .. }
        | Event::Repeated { .. }
        | Event::Refused { .. } => {}
    }
    Some(())
}

/// Counts working time, and keeps a planned wait as long as it was when the clock is set back.
fn pass_time(state: &mut State, record: &Record) {
    let elapsed = match record.event {
        Event::Upgraded { .. }
        | Event::RunStarted(_)
        | Event::RunLost
        | Event::History(crate::HistoryEvent::Forked(_)) => Span::ZERO,
        Event::ClockJumped { elapsed_ms } => elapsed_ms,
        _ => record.time.since(state.time),
    };
    // A workflow works only through its steps, whose time counts.
    let worked = match state.unattended_retry() {
        Some(due) => due.min(record.time).since(state.time),
        None if state.is_working() && state.flow().is_none() => elapsed,
        None => Span::ZERO,
    };
    state.lifecycle.spent.time_ms = state.lifecycle.spent.time_ms + worked;
    state.conversation.attempt.spent.time_ms = state.conversation.attempt.spent.time_ms + worked;
    let retry = state.conversation.attempt.request.retry.as_mut().map(|retry| &mut retry.at);
    let wait = state.conversation.turn.as_mut().and_then(crate::background::wait_end_mut);
    for end in retry.into_iter().chain(wait) {
        *end = Timestamp::min(*end, record.time + end.since(state.time + elapsed));
    }
    (state.seq, state.time) = (record.seq, record.time);
}

/// Whatever the agent had in hand is now known only by its traces.
fn end_run(state: &mut State, by_crash: bool) {
    let has_turn = state.conversation.turn.is_some();
    // A death while the task stood still interrupted nothing.
    state.lifecycle.crashed =
        has_turn && by_crash && (state.lifecycle.crashed || state.is_working() && !state.lifecycle.paused);
    state.lifecycle.turn_is_inherited = has_turn
        && (state.lifecycle.turn_is_inherited
            || !state.lifecycle.run.as_ref().is_some_and(|run| run.left_to_wait));
    if let Some(run) = &mut state.lifecycle.run {
        run.is_open = false;
    }
    if let Some(notifier) = &mut state.lifecycle.notifier {
        notifier.ownership = Ownership::Inherited;
    }
    calls::let_go(state);
}

/// False for all that an agent writes again each time it dies at the same point.
fn is_progress(event: &Event) -> bool {
    !matches!(
        event,
        Event::Upgraded { .. }
            | Event::RunStarted(_)
            | Event::RunEnded { .. }
            | Event::RunLost
            | Event::Recovered(_)
            | Event::Tick
            | Event::ClockJumped { .. }
            | Event::Received(_)
            | Event::Repeated { .. }
            | Event::TurnStarted { .. }
            | Event::Steered { .. }
            | Event::CommandStarted { .. }
            | Event::CallStarted { .. }
            | Event::Inspected { .. }
            | Event::CommandLeft { .. }
            | Event::Protect(crate::protect::ProtectEvent::Unchanged)
            | Event::CommandDropped { .. }
            | Event::Refused { .. }
            | Event::Children(
                children::ChildrenEvent::UsageRefreshed(_) | children::ChildrenEvent::UpdateSent(_)
            )
            | Event::History(crate::HistoryEvent::Snapshotted { .. })
    )
}

fn notice_change(state: &mut State, before: TaskState, event: &Event) {
    let now = state.task_state(true, state.time);
    let is_change = match now {
        TaskState::Blocked => before != now && !matches!(event, Event::Resumed(_)),
        TaskState::Done | TaskState::Failed => {
            before != now && matches!(event, Event::ReplyWritten { .. } | Event::Children(_))
        }
        _ => false,
    };
    if is_change {
        queue_notice(state, &TaskReport::of(state, true, state.time));
    }
}

fn queue_notice(state: &mut State, report: &TaskReport) {
    if let Ok(report) = serde_json::to_value(report) {
        // The first may be in the notifier's hands, so it is the second oldest that gives way.
        if state.lifecycle.notices.len() >= Lifecycle::MAX_NOTICES {
            state.lifecycle.notices.remove(1);
        }
        state.lifecycle.notices.push_back(report);
    }
}

fn push_bounded<T>(items: &mut VecDeque<T>, item: T, limit: usize) {
    if items.len() >= limit {
        items.pop_front();
    }
    items.push_back(item);
}
