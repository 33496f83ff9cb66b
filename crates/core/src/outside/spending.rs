//! Counts what an outside agent says it has spent, each figure once.

use crate::{Price, PromptEnd, Reading, Spent, State, Usage};

pub(super) fn count(state: &mut State, reading: &Reading) -> Option<()> {
    match reading {
        Reading::Estimate { estimated_tokens } => estimated(state, *estimated_tokens),
        Reading::Cost { total_cost } => cost(state, *total_cost),
        Reading::Prompt(usage) => used(state, usage),
    }
}

fn estimated(state: &mut State, tokens: u64) -> Option<()> {
    let underway = &mut state.conversation.kind.outside_mut()?.underway;
    underway.estimated_tokens = underway.estimated_tokens.saturating_add(tokens);
    charge(state, Spent { input_tokens: tokens, ..Spent::default() });
    Some(())
}

/// `total` is for the agent's whole conversation, and goes on where that is reopened.
fn cost(state: &mut State, total: f64) -> Option<()> {
    let counted = &mut state.lifecycle.outside_session.as_mut()?.cost;
    let more = match *counted {
        // claude reports zero when it fails to start.
        Some(_) if total == 0.0 => return Some(()),
        Some(before) if total >= before => total - before,
        // A total that has fallen was begun anew.
        _ => total,
    };
    *counted = Some(total);
    charge(state, Spent { cost: Some(more), ..Spent::default() });
    Some(())
}

fn used(state: &mut State, usage: &Usage) -> Option<()> {
    let mut spent = Spent::of_reply(usage, price(state).as_ref());
    if state.lifecycle.outside_session.as_ref()?.cost.is_some() {
        (spent.cost, spent.unpriced_steps) = (None, 0);
    }
    let underway = &mut state.conversation.kind.outside_mut()?.underway;
    spent.input_tokens = spent.input_tokens.saturating_sub(underway.estimated_tokens);
    underway.used_tokens = Some(usage.input_tokens.saturating_add(usage.output_tokens));
    charge(state, spent);
    Some(())
}

/// Settles a prompt that has ended, before its `Underway` is dropped.
pub(super) fn settle(state: &mut State) -> Option<()> {
    let underway = &state.conversation.kind.outside()?.underway;
    let (used_tokens, estimated) = (underway.used_tokens, underway.estimated_tokens);
    let is_answered = matches!(underway.end, Some(PromptEnd::Answered(_)));
    // A budget must run out on an agent that counts nothing, or is lost before it has counted.
    if used_tokens.is_none() && (is_answered || estimated > 0) {
        let usage = state.charged_for(&Usage { input_tokens: estimated, ..Usage::default() });
        if usage.input_tokens > 0 {
            used(state, &usage);
        }
    }
    // A prompt that asked no model, such as the agent's own slash command, proves nothing.
    if is_answered && used_tokens != Some(0) {
        let has_cost = state.lifecycle.outside_session.as_ref()?.cost.is_some();
        let name = state.outside_agent().map(|agent| agent.name.clone());
        state.conversation.kind.outside_mut()?.without_cost = name.filter(|_| !has_cost);
    }
    Some(())
}

/// Why a cost budget cannot be kept, if the agent has answered without telling a cost.
pub(crate) fn why_unpriced(state: &State) -> Option<String> {
    let name = state.conversation.kind.outside()?.without_cost.as_ref()?;
    (*name == state.outside_agent()?.name && price(state).is_none()).then(|| {
        format!(
            "the cost budget cannot be kept: {name} reports no cost, and its model has no price; \
             name the model with --model, and add its price to the config file (--cost-budget)"
        )
    })
}

/// Without the tier for long contexts, which is about one request and not a prompt's sum.
fn price(state: &State) -> Option<Price> {
    let price = state.settings.prices.get(state.outside_agent()?.model.as_ref()?)?;
    Some(Price { long_context: None, ..price.clone() })
}

fn charge(state: &mut State, spent: Spent) {
    state.lifecycle.spent = state.lifecycle.spent + spent;
    state.conversation.attempt.spent = state.conversation.attempt.spent + spent;
}
