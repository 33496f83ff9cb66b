//! Promises 3 and 4: nothing is reported as done that was not, and what a person can fix ends nothing.

use std::{collections::BTreeMap, ffi::OsString};

use basis_tasks_core::{
    Budgets, Event, Exit, FaultClass, Level, Outcome, Purpose, Record, Remedy, Stop, calls_of, text_of,
};

use super::{Case, Turn, Verdict, is_work};
use crate::ledger::{Token, output_of};

pub fn answers_were_earned(case: &Case<'_>) -> Verdict {
    for turn in &case.turns {
        let Some(Outcome::Answered(answer)) = turn.outcome else { continue };
        let id = turn.messages[0];
        let is_source = |record: &Record| match record.event {
            Event::CommandStarted { purpose: Purpose::Answer(_) } => case.is_shell(),
            Event::Replied(_) => true,
            _ => false,
        };
        let source = turn.records.iter().rposition(is_source).ok_or(format!("nobody answered {id}"))?;
        let (source, since) = (&turn.records[source], &turn.records[source..]);
        let has_succeeded = |folder| {
            case.ledger.execution(case.task, folder).is_some_and(|it| it.exit == Some(Exit::Code(0)))
        };
        let level = case.settings.validate;
        let is_genuine = match &source.event {
            Event::Replied(reply) => {
                let is_whole = reply.stop == Stop::Finished && !answer.trim().is_empty();
                text_of(&reply.parts) == **answer
                    && calls_of(&reply.parts).next().is_none()
                    && (is_whole || level == Level::None && reply.stop != Stop::Refused)
            }
            _ => has_succeeded(source.seq) && answer.starts_with(&output_of(source.seq)),
        };
        require!(is_genuine, "the answer to {id} is not a whole one that record {} gave", source.seq);

        for check in case.settings.checks.iter().filter(|_| level >= Level::Strict) {
            let purpose = Purpose::Check(check.clone());
            let last = since
                .iter()
                .rfind(|it| matches!(&it.event, Event::CommandStarted { purpose: it } if *it == purpose));
            require!(
                last.is_some_and(|it| has_succeeded(it.seq)),
                "the answer to {id} did not pass `{check}`"
            );
        }
        let review = since.iter().rev().find_map(|record| match &record.event {
            Event::Validated { usage: Some(usage), .. } => {
                case.ledger.exchanges.get(&Token(usage.cache_write_tokens))
            }
            _ => None,
        });
        require!(level < Level::Full || review.is_some_and(|it| it.passes_review), "no review passed {id}");
    }
    Ok(())
}

/// The outbox holds one file for each outcome and no other, and what a reader once saw there still stands.
pub fn reply_files_match(case: &Case<'_>) -> Verdict {
    let mut expected: BTreeMap<OsString, &str> = BTreeMap::new();
    for (turn, outcome) in case.turns.iter().filter_map(|turn| Some((turn, turn.outcome?))) {
        let extension = if outcome.is_answer() { "md" } else { "error" };
        expected
            .extend(turn.messages.iter().map(|id| (format!("{id}.{extension}").into(), &**outcome.text())));
    }
    for event in case.events() {
        if let Event::Withdrawn { id, reason } | Event::Rejected { id, reason } = event {
            expected.insert(format!("{id}.error").into(), reason);
        }
    }
    for (name, text) in &expected {
        require!(
            case.outbox.get(name) == Some(&text.as_bytes()),
            "the reply file {name:?} is missing or wrong"
        );
    }
    let shown = case.ledger.shown.iter().filter(|(task, ..)| task == case.task);
    let shown = shown.map(|(_, name, bytes)| (name, &**bytes));
    for (name, bytes) in shown.chain(case.outbox.iter().map(|(name, bytes)| (*name, *bytes))) {
        let is_backed = expected.get(name).is_some_and(|text| text.as_bytes() == bytes);
        require!(is_backed, "the reply file {name:?} told of an outcome that the log does not have");
    }
    Ok(())
}

pub fn failures_have_a_cause(case: &Case<'_>) -> Verdict {
    let is_cancelled = |seq| case.between(0, seq).any(|event| *event == Event::Cancelled);
    let mut last_end = 0;
    for turn in &case.turns {
        let (Some(outcome), Some(end)) = (turn.outcome, turn.records.last()) else { continue };
        let is_justified = match outcome {
            Outcome::Answered(_) => true,
            Outcome::Withdrawn(_) => turn.messages.iter().any(|id| case.ledger.withdrawn.contains(*id)),
            _ => {
                is_cancelled(end.seq)
                    || case.between(last_end, end.seq).any(|event| may_fail(case, turn, event))
            }
        };
        require!(is_justified, "record {} ends a turn for no lasting cause: {outcome:?}", end.seq);
        last_end = end.seq;
    }
    for Record { seq, event, .. } in case.records {
        if let Event::Withdrawn { id, .. } = event {
            require!(is_cancelled(*seq) || case.ledger.withdrawn.contains(id), "nobody withdrew {id}");
        }
    }
    Ok(())
}

/// Whether the contract lets this event fail the turn.
fn may_fail(case: &Case<'_>, turn: &Turn<'_>, event: &Event) -> bool {
    let settings = case.settings;
    let may_drop_turn = settings.listener || !turn.records.iter().any(|record| is_work(&record.event));
    match event {
        Event::ModelFailed(fault) => {
            may_drop_turn && matches!(fault.class, FaultClass::Permanent | FaultClass::Overflow)
        }
        Event::Replied(reply) => may_drop_turn && reply.stop == Stop::Refused,
        Event::Validated { verdict, .. } => {
            !verdict.passed && (settings.listener || settings.on_invalid.contains(&Remedy::Abort))
        }
        Event::TurnAborted { .. } => settings.listener && settings.budgets != Budgets::default(),
        Event::CallEnded(result) => case.is_shell() && result.is_error,
        Event::Denied { .. } => case.is_shell(),
        _ => false,
    }
}
