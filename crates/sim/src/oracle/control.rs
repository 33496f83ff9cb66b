//! What a person has said or set holds through every crash.

use std::collections::{BTreeMap, BTreeSet};

use basis_tasks_core::{
    BlockKind, Event, Outcome, Purpose, Record, Remedy, Span, Stop, Subject, calls_of,
    schedule::MAX_FAILURES, text_of,
};

use super::{Case, Verdict, usage_of};

pub fn each_is_taken_once(case: &Case<'_>) -> Verdict {
    let mut taken = BTreeSet::new();
    for receipt in case.records.iter().filter_map(|record| record.receipt.as_ref()) {
        require!(taken.insert(receipt), "the mail {receipt} was taken twice");
    }
    for (_, receipt) in case.ledger.controls.iter().filter(|(task, _)| task == case.task) {
        require!(taken.contains(receipt), "the control {receipt} was lost");
    }
    Ok(())
}

pub fn nothing_begins_while_halted(case: &Case<'_>) -> Verdict {
    let (mut is_paused, mut is_cancelled) = (false, false);
    for Record { seq, time, event, .. } in case.records {
        match event {
            Event::Paused { .. } => is_paused = true,
            Event::Resumed(resume) => is_paused = resume.at > Some(*time),
            Event::Cancelled => is_cancelled = true,
            Event::CommandStarted { purpose: Purpose::Notify } => {}
            Event::CommandStarted { .. }
            | Event::CallStarted { .. }
            | Event::ChangePrepared { .. }
            | Event::Replied(_)
            | Event::Step(basis_tasks_core::workflow::StepEvent::Started { .. })
            | Event::TurnStarted { .. } => require!(!is_paused && !is_cancelled, "record {seq} begins work"),
            _ => {}
        }
    }
    Ok(())
}

/// A message for later, and a task that is to resume later, wait until the clock has shown their time.
///
/// The clock may have been set back since, so any record from their acceptance on can show it.
pub fn nothing_begins_early(case: &Case<'_>) -> Verdict {
    let (mut held, mut planned_resume) = (BTreeMap::new(), None);
    for Record { seq, time, receipt, event } in case.records {
        if let Event::Received(message) = event {
            let sent = case.token_of(&message.id).and_then(|token| case.ledger.messages.get(&token));
            held.extend(sent.and_then(|sent| Some((&message.id, sent.not_before?))));
        }
        held.retain(|_, due| *due > *time);
        planned_resume = planned_resume.map(|(due, has_come)| (due, has_come || due <= *time));
        match event {
            Event::Withdrawn { id, .. } => drop(held.remove(id)),
            Event::TurnStarted { message } | Event::Steered { message } => {
                let early = held.keys().find(|id| **id == message || id.is_prompt());
                require!(early.is_none(), "record {seq} comes before the time of message {early:?}");
            }
            Event::Resumed(_) if receipt.is_none() => {
                let is_due = planned_resume.take().is_some_and(|(_, has_come)| has_come);
                require!(is_due, "record {seq} resumes the task early, twice or unasked");
            }
            Event::Resumed(resume) => planned_resume = resume.at.map(|due| (due, false)),
            Event::Paused { .. } => planned_resume = None,
            _ => {}
        }
    }
    Ok(())
}

/// Under `--ask-after`, neither the model nor the sender gets a result that no person has seen.
pub fn held_results_wait(case: &Case<'_>) -> Verdict {
    for turn in &case.turns {
        let mut held = None;
        for Record { seq, event, .. } in turn.records {
            match event {
                Event::CallEnded(result) if !result.is_error => {
                    require!(held.is_none(), "record {seq} passes over the held call {held:?}");
                    let is_held =
                        case.calls.get(&result.call).map(|it| case.settings.policy.ask_after.has(&it.name));
                    held = is_held.unwrap_or(false).then_some(result.call);
                }
                Event::Approved { call, .. } | Event::Denied { call, .. } if held == Some(*call) => {
                    held = None
                }
                // The model is then told what ran, but starts afresh.
                Event::Restarted { .. } => held = None,
                Event::Replied(_) | Event::TurnEnded { outcome: Outcome::Answered(_), .. } => {
                    require!(held.is_none(), "record {seq} passes over the held call {held:?}")
                }
                _ => {}
            }
        }
    }
    Ok(())
}

#[derive(Default)]
struct Totals {
    steps: u64,
    tokens: u64,
    cost: f64,
}

/// No model is asked once a budget is spent, and the totals are those of the whole log.
pub fn budgets_hold(case: &Case<'_>) -> Verdict {
    // A request that was under way when a budget was lowered may still be answered.
    let (mut highest, mut spent, mut steps) = (case.settings.budgets.clone(), Totals::default(), 0);
    let mut waited = Span::ZERO;
    for (before, Record { seq, time, event, .. }) in case.records.iter().zip(&case.records[1..]) {
        match (event, usage_of(event)) {
            (Event::Resumed(resume), _) => {
                if let Some(budgets) = resume.settings.as_ref().map(|settings| &settings.budgets) {
                    (highest.steps, highest.tokens) =
                        (highest.steps.max(budgets.steps), highest.tokens.max(budgets.tokens));
                    highest.cost = highest.cost.zip(budgets.cost).map(|(old, new)| old.max(new));
                }
            }
            (Event::TurnEnded { .. } | Event::Withdrawn { .. }, _) if case.settings.listener => {
                spent = Totals::default()
            }
            (_, Some(usage)) => {
                let is_within = highest.steps.is_none_or(|limit| spent.steps < limit)
                    && highest.tokens.is_none_or(|limit| spent.tokens < limit)
                    && highest.cost.is_none_or(|limit| spent.cost < limit);
                require!(is_within, "the model was asked for record {seq} with a budget spent");
                let replies = u64::from(!matches!(event, Event::ModelFailed(_)));
                spent.steps += replies;
                spent.tokens += usage.input_tokens + usage.output_tokens;
                spent.cost += usage.cost.unwrap_or(0.0);
                steps += replies;
                waited = waited + time.since(before.time);
            }
            _ => {}
        }
    }
    let counted = case.state.lifecycle.spent;
    require!(counted.steps == steps, "{} of {steps} replies are counted", counted.steps);
    require!(counted.time_ms >= waited, "{} is counted, and the model alone took {waited}", counted.time_ms);
    Ok(())
}

/// Without a person, a turn gets no more second chances than `--on-invalid` lists.
pub fn remedies_are_tried_once(case: &Case<'_>) -> Verdict {
    let is_chance = |remedy: &&Remedy| matches!(remedy, Remedy::Retry | Remedy::Alternative);
    let levels = case.settings.on_invalid.iter().take_while(is_chance).count();
    for turn in &case.turns {
        let (mut left, mut left_for_flaws, mut subject, mut is_flawed) =
            (levels, levels, Subject::Answer, false);
        for Record { seq, event, .. } in turn.records {
            match event {
                Event::Validated { subject: of, .. } => subject = *of,
                Event::Blocked(block) if block.on == BlockKind::Check => {
                    (left, left_for_flaws) = (levels + 1, levels + 1)
                }
                Event::Replied(reply) if reply.stop != Stop::Refused => {
                    let is_empty =
                        text_of(&reply.parts).trim().is_empty() && calls_of(&reply.parts).next().is_none();
                    is_flawed = is_empty || reply.stop != Stop::Finished;
                    left_for_flaws = if is_flawed { left_for_flaws } else { levels + 1 };
                }
                Event::Remedied { .. } if subject != Subject::Call => {
                    let left = if is_flawed { &mut left_for_flaws } else { &mut left };
                    *left = left.checked_sub(1).ok_or(format!("record {seq} is one retry too many"))?
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// The notify command is run to its end after each block, and after the last outcome, unless it is cut
/// off so often that it is given up.
pub fn blocks_and_ends_are_told(case: &Case<'_>) -> Verdict {
    if case.settings.notify.is_none() || case.events().any(|event| *event == Event::Cancelled) {
        return Ok(());
    }
    let (mut is_paused, mut lacks_room, mut due) = (false, false, None);
    for Record { seq, time, event, .. } in case.records {
        match event {
            Event::Blocked(block) => lacks_room = block.on == BlockKind::Storage,
            Event::Resumed(_) => lacks_room = false,
            _ => {}
        }
        match event {
            // This block outlasts the turn, so the task's state has not changed.
            Event::TurnEnded { .. } if lacks_room => {}
            Event::Paused { .. } => (is_paused, due) = (true, None),
            Event::Resumed(resume) if resume.at > Some(*time) => (is_paused, due) = (true, None),
            Event::Resumed(_) => is_paused = false,
            Event::Blocked(_) | Event::TurnEnded { .. } if !is_paused => due = Some(*seq),
            _ => {}
        }
    }
    let Some(due) = due else { return Ok(()) };
    let is_cut_off = |event: &&Event| matches!(event, Event::CommandDropped { .. });
    if case.events().skip(due as usize).filter(is_cut_off).count() >= MAX_FAILURES as usize {
        return Ok(());
    }
    let mut notices = case.ledger.executions.iter().filter(|it| it.task == *case.task && it.input.is_some());
    require!(notices.any(|it| it.folder > due && it.exit.is_some()), "nobody was told of record {due}");
    Ok(())
}
