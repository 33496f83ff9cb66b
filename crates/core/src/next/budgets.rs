//! When a budget stops the work.

use super::block_or_fail;
use crate::{
    BlockKind, Budgets, Event, Span, Spent, Stage, State, Timestamp, Usage, compaction::BYTES_PER_TOKEN,
    outside::spending, size_of_all,
};

impl State {
    /// Why the task may not go on, if any budget is spent.
    pub fn spent_budget(&self, now: Timestamp) -> Option<String> {
        let shared = || self.spent_share().or_else(|| self.spent_share_of_time(Span::ZERO, now));
        self.spent_own_budget(self.spent(), now).or_else(shared)
    }

    /// As [`spent_budget`](Self::spent_budget), without its ancestors' budgets.
    pub fn spent_own_budget(&self, spent: Spent, now: Timestamp) -> Option<String> {
        let budgets = self.budgets();
        budgets.spent_by_replies(&spent).or_else(|| budgets.spent_by_time(spent.time_ms, now))
    }

    /// When the retry that the last agent left to wait for is due. Working time passes until then.
    pub(crate) fn unattended_retry(&self) -> Option<Timestamp> {
        let is_waiting = self.lifecycle.run.as_ref().is_some_and(|run| run.left_to_wait) && !self.is_halted();
        Some(self.conversation.attempt.request.retry.as_ref().filter(|_| is_waiting)?.at)
    }

    /// Which of its own budgets `spent` exhausts.
    pub fn exhausted_budget(&self, spent: Spent, now: Timestamp) -> Option<crate::BudgetKind> {
        self.budgets().exhausted(&spent, now)
    }

    /// What a reply is charged. Some servers count nothing, and a budget must still run out on them.
    pub(crate) fn charged_for(&self, usage: &Usage) -> Usage {
        let needs_tokens =
            |(budgets, _): (Budgets, Spent)| budgets.tokens.is_some() || budgets.cost.is_some();
        if usage.input_tokens > 0
            || usage.output_tokens > 0
            || !self.budgets_with_spending().any(needs_tokens)
        {
            return *usage;
        }
        let bytes = self.model_context.system.len() + size_of_all(&self.conversation.entries);
        Usage { input_tokens: (bytes as u64).div_ceil(BYTES_PER_TOKEN), ..*usage }
    }

    /// Its own budgets, and then those of its ancestors.
    fn budgets_with_spending(&self) -> impl Iterator<Item = (Budgets, Spent)> {
        let shared = self.shared_budgets().map(|(share, spent)| (share.budgets.clone(), spent));
        [(self.budgets(), self.spent())].into_iter().chain(shared)
    }

    /// A listener's deadline runs from the start of each message.
    pub(crate) fn budgets(&self) -> Budgets {
        let mut budgets = self.settings.budgets.clone();
        if let Some(deadline) = budgets.deadline.as_mut().filter(|_| self.settings.listener) {
            deadline.at = self.conversation.attempt.began.unwrap_or(self.time) + deadline.after_ms;
        }
        budgets
    }
}

/// The stop that is due before a model is asked.
pub(crate) fn before_request(state: &State, now: Timestamp) -> Option<Event> {
    let has_cost_budget = state.budgets_with_spending().any(|(budgets, _)| budgets.cost.is_some());
    let is_unpriced = has_cost_budget
        && state.conversation.attempt.spent.unpriced_steps > 0
        && state.model().is_some_and(|model| !state.settings.prices.contains_key(&model.model));
    let unpriced = || {
        "the cost budget cannot be kept: the provider reported no cost, and the model has no price; \
         add one to the config file (--cost-budget)"
            .to_owned()
    };
    let unpriced =
        is_unpriced.then(unpriced).or_else(|| spending::why_unpriced(state).filter(|_| has_cost_budget));
    Some(block_or_fail(state, BlockKind::Budget, state.spent_budget(now).or(unpriced)?))
}

/// Whether steps, tokens or cost have run out, for the task or an ancestor.
pub(crate) fn is_spent_by_replies(state: &State) -> bool {
    state.budgets_with_spending().any(|(budgets, spent)| budgets.spent_by_replies(&spent).is_some())
}

/// Whether the clock may stop the turn now. An added tool's call would be lost, so it ends first.
fn is_timed(state: &State) -> bool {
    state.is_working()
        && !state.is_halted()
        && !state.lifecycle.turn_is_inherited
        && state.conversation.turn.as_ref().is_some_and(|turn| turn.pending_end.is_none())
        && state.conversation.calls().is_none_or(|calls| calls.stage != Stage::Started)
}

/// When a budget runs out for a task that waits with no agent.
pub(crate) fn end(state: &State) -> Option<Timestamp> {
    let ends = |(budgets, spent): (Budgets, Spent)| {
        let time = budgets.time_ms.filter(|_| state.unattended_retry().is_some());
        let time = time.map(|limit| state.time + limit.minus(spent.time_ms));
        time.into_iter().chain(budgets.deadline.map(|deadline| deadline.at))
    };
    // A batch has no work to stop. Its children know its deadline.
    (!state.is_halted() && !state.is_batch()).then(|| state.budgets_with_spending().flat_map(ends).min())?
}

pub(super) fn on_time(state: &State, now: Timestamp) -> Option<Event> {
    let due = next_check(state)?;
    let unrecorded = if state.flow().is_some() { Span::ZERO } else { now.since(state.time) };
    let own = state.budgets().spent_by_time(state.spent().time_ms + unrecorded, now);
    match own.or_else(|| state.spent_share_of_time(unrecorded, now)) {
        Some(reason) => Some(block_or_fail(state, BlockKind::Budget, reason)),
        None => (now >= due).then_some(Event::Tick),
    }
}

pub(super) fn next_check(state: &State) -> Option<Timestamp> {
    let checks = |(budgets, spent): (Budgets, Spent)| {
        let tick = budgets.time_ms.map(|limit| {
            let between_ticks = Span::from_millis((limit.millis() / 20).clamp(250, 30_000));
            state.time + limit.minus(spent.time_ms).min(between_ticks)
        });
        tick.into_iter().chain(budgets.deadline.map(|deadline| deadline.at))
    };
    is_timed(state).then(|| state.budgets_with_spending().flat_map(checks).min())?
}
