//! One budget for a task and all its descendants.
//!
//! Child updates come too late to keep a budget by. So before each request a task reads what the
//! others have spent from their own logs, and a budget overshoots only by the replies in flight.

use serde::{Deserialize, Serialize};

use crate::{Budgets, Span, Spent, State, TaskId, Timestamp, is_default};

/// An ancestor's budgets, and what all but this task and its descendants have spent of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub task: TaskId,
    pub budgets: Budgets,
    pub others: Spent,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Accounts {
    #[serde(skip_serializing_if = "is_default")]
    pub shares: Vec<Share>,
    /// What each child has spent, where that is more than it has told.
    #[serde(skip_serializing_if = "is_default")]
    pub children: Vec<(TaskId, Spent)>,
}

/// How far the last refresh of usage can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum UsageFreshness {
    /// There has been none.
    #[default]
    Never,
    /// An ancestor's budgets may have changed.
    BudgetsMayDiffer,
    /// Other tasks may have spent more since.
    Stale,
    Fresh,
}

/// Other tasks' logs.
pub trait OtherTasks {
    /// Shows `look` the task's present state. `None` if it is gone or unreadable.
    fn with<T>(&mut self, id: &TaskId, look: impl FnOnce(&State) -> T) -> Option<T>;

    /// The children whose updates wait in the task's mail. Asked before [`with`](Self::with).
    fn with_unread_updates(&mut self, id: &TaskId) -> Vec<TaskId>;
}

/// What one log says of spending.
struct Spending {
    budgets: Budgets,
    against_budgets: Spent,
    total: Spent,
    /// The children that may have spent more, with what the log has of each.
    open: Vec<(TaskId, Spent)>,
}

impl Spending {
    fn of(state: &State, mut open: Vec<TaskId>) -> Self {
        let children = &state.lifecycle.children;
        open.extend(children.unsettled.iter().cloned());
        open.sort();
        open.dedup();
        let told = |id| children.by_id.get(id).map(|child| child.spent).unwrap_or_default();
        Self {
            budgets: state.budgets(),
            against_budgets: state.spent(),
            total: state.spent_with_descendants(),
            open: open.iter().map(|id| (id.clone(), told(id))).collect(),
        }
    }

    fn read(other_tasks: &mut impl OtherTasks, id: &TaskId, also: Option<&TaskId>) -> Option<Self> {
        let mut open = other_tasks.with_unread_updates(id);
        open.extend(also.cloned());
        other_tasks.with(id, |state| Self::of(state, open))
    }

    /// What the children have spent beyond what this log has. `known` is one child's true total.
    fn unreported(&self, other_tasks: &mut impl OtherTasks, known: Option<(&TaskId, Spent)>) -> Spent {
        self.open.iter().fold(Spent::default(), |sum, (child, told)| {
            let actual = match known {
                Some((id, total)) if id == child => total,
                _ => true_total(other_tasks, child),
            };
            sum + actual.beyond(*told)
        })
    }
}

fn true_total(other_tasks: &mut impl OtherTasks, id: &TaskId) -> Spent {
    Spending::read(other_tasks, id, None)
        .map_or_else(Spent::default, |it| it.total + it.unreported(other_tasks, None))
}

/// What the task's descendants have spent, and have not yet told it.
pub fn unreported_spending(state: &State, other_tasks: &mut impl OtherTasks) -> Spent {
    Spending::of(state, other_tasks.with_unread_updates(&state.task.id)).unreported(other_tasks, None)
}

/// Adds up what the task's descendants, and those of its budgeted ancestors, have spent.
pub fn refresh_usage(state: &State, other_tasks: &mut impl OtherTasks) -> Accounts {
    let own = Spending::of(state, other_tasks.with_unread_updates(&state.task.id));
    let mut accounts = Accounts::default();
    let mut ours = own.total;
    for (child, told) in own.open {
        let unreported = true_total(other_tasks, &child).beyond(told);
        ours = ours + unreported;
        accounts.children.extend((unreported != Spent::default()).then(|| (child, told + unreported)));
    }
    let mut below = (&state.task.id, ours);
    for id in &state.task.lineage.ancestors {
        let Some(spending) = Spending::read(other_tasks, id, Some(below.0)) else { break };
        let unreported = spending.unreported(other_tasks, Some(below));
        below = (id, spending.total + unreported);
        if spending.budgets != Budgets::default() {
            let others = (spending.against_budgets + unreported).beyond(ours);
            accounts.shares.push(Share { task: id.clone(), budgets: spending.budgets, others });
        }
    }
    accounts
}

impl Spent {
    /// How much more this is than `other`, and nothing where it is less.
    pub fn beyond(self, other: Self) -> Self {
        Self {
            steps: self.steps.saturating_sub(other.steps),
            input_tokens: self.input_tokens.saturating_sub(other.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(other.output_tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_sub(other.cache_read_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(other.cache_write_tokens),
            cost: self.cost.map(|cost| cost - other.cost.unwrap_or(0.0)).filter(|more| *more > 0.0),
            unpriced_steps: self.unpriced_steps.saturating_sub(other.unpriced_steps),
            time_ms: self.time_ms.minus(other.time_ms),
        }
    }
}

impl State {
    /// Over its whole life, with what it knows of its descendants.
    pub fn spent_with_descendants(&self) -> Spent {
        self.lifecycle.spent + self.lifecycle.descendants_spent
    }

    /// Each ancestor's budgets, with all that is known to be spent of them.
    pub(crate) fn shared_budgets(&self) -> impl Iterator<Item = (&Share, Spent)> {
        self.lifecycle
            .children
            .shares
            .iter()
            .map(|share| (share, share.others + self.spent_with_descendants()))
    }

    /// Why no model may be asked, if an ancestor's budget is spent.
    pub(crate) fn spent_share(&self) -> Option<String> {
        self.shared_budgets()
            .find_map(|(share, spent)| Some(share.named(&share.budgets.spent_by_replies(&spent)?)))
    }

    /// Why no work may go on, if an ancestor's time is up after `unrecorded` more of this task's.
    pub(crate) fn spent_share_of_time(&self, unrecorded: Span, now: Timestamp) -> Option<String> {
        self.shared_budgets().find_map(|(share, spent)| {
            Some(share.named(&share.budgets.spent_by_time(spent.time_ms + unrecorded, now)?))
        })
    }
}

impl Share {
    pub(super) fn named(&self, reason: &str) -> String {
        format!("{reason}; it is the budget of task {}, so raise it there", self.task)
    }
}
