//! Promise 1: a message that was accepted enters the conversation once, and gets one outcome.

use std::collections::BTreeMap;

use basis_tasks_core::{Event, MessageId};

use super::{Case, Verdict, is_work};
use crate::ledger::Token;

pub fn each_enters_once(case: &Case<'_>) -> Verdict {
    for (token, message) in case.ledger.messages.iter().filter(|(_, message)| message.task == *case.task) {
        let count = case.messages.values().filter(|taken| *taken.text == message.text).count();
        let is_pending = message.accepted.is_some() || message.unsynced.is_some();
        require!(count <= 1, "message {token} was taken in {count} times");
        require!(count == 1 || !is_pending, "message {token} was accepted, and then lost");
    }
    Ok(())
}

pub fn each_has_one_outcome(case: &Case<'_>) -> Verdict {
    let mut outcomes: BTreeMap<&MessageId, u32> = BTreeMap::new();
    let ended =
        case.turns.iter().filter(|turn| turn.outcome.is_some()).flat_map(|turn| &turn.messages).copied();
    let withdrawn = case.events().filter_map(|event| match event {
        Event::Withdrawn { id, .. } => Some(id),
        _ => None,
    });
    ended.chain(withdrawn).for_each(|id| *outcomes.entry(id).or_default() += 1);
    for id in case.messages.keys() {
        let count = outcomes.remove(id).unwrap_or(0);
        require!(count == 1, "message {id} has {count} outcomes");
    }
    for turn in case.turns.iter().filter(|turn| turn.outcome.is_none()) {
        let has_acted = turn.records.iter().any(|it| is_work(&it.event));
        require!(!has_acted, "message {} is asked again after work on it began", turn.messages[0]);
    }
    Ok(())
}

/// One that was accepted before another was written is taken in first, and turns follow that order
/// but for messages that are for later.
pub fn they_keep_their_order(case: &Case<'_>) -> Verdict {
    let received: Vec<_> = (case.events())
        .filter_map(|event| match event {
            Event::Received(message) => Some(&message.id),
            _ => None,
        })
        .collect();
    let sent = received.iter().filter(|id| id.as_str().starts_with("m-")).filter_map(|id| case.token_of(id));
    let mut latest = Token(0);
    for token in sent {
        let accepted = case.ledger.messages.get(&token).and_then(|message| message.accepted);
        require!(accepted.is_none_or(|accepted| accepted > latest), "message {latest} overtook {token}");
        latest = latest.max(token);
    }
    let places = case.turns.iter().map(|turn| received.iter().position(|id| *id == turn.messages[0]));
    let is_for_later = |id: &MessageId| !id.is_prompt() && case.messages[id].hold.until.is_some();
    let places: Vec<_> = (places.zip(&case.turns))
        .filter(|(_, turn)| turn.outcome.is_some() && !is_for_later(turn.messages[0]))
        .collect();
    for pair in places.windows(2).filter(|pair| pair[0].0 > pair[1].0) {
        let early = pair[0].1.messages[0];
        require!(case.messages[early].steer, "message {early} was answered out of turn");
    }
    Ok(())
}

/// The turn's messages stand word for word, no other looks new, and answered ones stay until a compaction.
pub fn the_model_sees_the_open_turn(case: &Case<'_>) -> Verdict {
    let mut answered: Vec<Token> = Vec::new();
    for turn in &case.turns {
        let mut own = Vec::new();
        for record in turn.records {
            match &record.event {
                Event::TurnStarted { message } | Event::Steered { message } => {
                    own.extend(case.token_of(message))
                }
                Event::Compacted { .. } => {
                    answered.retain(|token| case.token_of(&MessageId::prompt()) == Some(*token))
                }
                Event::Replied(reply) => {
                    let (seq, exchange) =
                        (record.seq, &case.ledger.exchanges[&Token(reply.usage.cache_write_tokens)]);
                    let missing = own.iter().chain(&answered).find(|token| !exchange.seen.contains(token));
                    require!(missing.is_none(), "the request for record {seq} lacked message {missing:?}");
                    let others = if case.settings.listener { &exchange.seen } else { &exchange.unanswered };
                    let other = others.iter().find(|token| !own.contains(token));
                    require!(other.is_none(), "message {other:?} looked new in the request for record {seq}");
                }
                _ => {}
            }
        }
        if turn.outcome.is_some_and(|outcome| outcome.is_answer()) && !case.settings.listener {
            answered.extend(own);
        }
    }
    Ok(())
}
