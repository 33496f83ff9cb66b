//! The parts of the page that show a task's status: its heading, its details, and what it needs now.

use askama::Template;
use basis_tasks_core::{BudgetKind, TaskId};
use basis_tasks_runtime::{
    Advice, BlockKind, Pending, PlanStep, Result, Span, StepStatus, TaskReport, TaskState, Tasks, WaitingOn,
    cli,
};
use serde::Serialize;

use super::{
    call::CallCard,
    text::{Markdown, readable},
};
use crate::pages::{cost, dollars, graph, label};

/// Of the links to child tasks. The search finds the rest.
const MAX_CHILDREN: usize = 20;

/// HTML, each for the element with the field's name as its id.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Panels {
    pub heading: String,
    pub details: String,
    pub status: String,
}

impl Panels {
    pub fn of(tasks: &Tasks, task: &TaskReport, program: &str) -> Result<Self> {
        let details = Details { task, plan: cli::plan(tasks, &task.id)?, meters: meters(task) };
        let status =
            Status { task, graph: graph::render(tasks, task)?, need: Need::of(tasks, task, program)? };
        Ok(Self {
            heading: Heading { task, tab: Tab::Conversation }.to_string(),
            details: details.to_string(),
            status: status.to_string(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tab {
    Conversation,
    Changes,
}

#[derive(Template)]
#[template(path = "task/heading.html")]
pub(super) struct Heading<'a> {
    pub task: &'a TaskReport,
    pub tab: Tab,
}

impl Heading<'_> {
    fn label(&self) -> &str {
        label(self.task)
    }

    fn takes_messages(&self) -> bool {
        self.task.workflow.is_none() && !self.task.batch && self.task.state != TaskState::Cancelled
    }
}

#[derive(Template)]
#[template(path = "task/details.html")]
struct Details<'a> {
    task: &'a TaskReport,
    plan: Vec<PlanStep>,
    meters: Vec<Meter>,
}

pub(super) fn progress(plan: &[PlanStep]) -> String {
    format!("{} of {} done", plan.iter().filter(|step| step.status == StepStatus::Done).count(), plan.len())
}

fn step_class(step: &PlanStep) -> &'static str {
    match step.status {
        StepStatus::Done => "done",
        StepStatus::Active => "active",
        _ => "pending",
    }
}

struct Meter {
    name: &'static str,
    spent: String,
    /// With the share of it that is spent.
    budget: Option<(String, f64)>,
}

/// As in 1,200,000.
fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

/// What has been spent, or has a budget.
fn meters(TaskReport { spent, budgets, .. }: &TaskReport) -> Vec<Meter> {
    let share = |spent: f64, budget: f64| if budget > 0.0 { spent / budget } else { 1.0 };
    let count = |name, spent: u64, budget: Option<u64>| {
        let budget = budget.map(|budget| (grouped(budget), share(spent as f64, budget as f64)));
        (spent > 0 || budget.is_some()).then(|| Meter { name, spent: grouped(spent), budget })
    };
    let money = cost(spent).or(budgets.cost.map(|_| dollars(0.0))).map(|text| Meter {
        name: "Cost",
        spent: text.trim_start_matches("cost ").to_owned(),
        budget: budgets.cost.map(|budget| (dollars(budget), share(spent.cost.unwrap_or(0.0), budget))),
    });
    let time = Meter {
        name: "Time at work",
        spent: spent.time_ms.to_string(),
        budget: (budgets.time_ms)
            .map(|it| (it.to_string(), share(spent.time_ms.millis() as f64, it.millis() as f64))),
    };
    [
        money,
        count("Replies", spent.steps, budgets.steps),
        count("Tokens", spent.tokens(), budgets.tokens),
        Some(time),
    ]
    .into_iter()
    .flatten()
    .collect()
}

#[derive(Template)]
#[template(path = "task/status.html")]
struct Status<'a> {
    task: &'a TaskReport,
    graph: Option<String>,
    need: Option<Need<'a>>,
}

impl Status<'_> {
    fn activity(&self) -> &str {
        match (self.task.state, self.task.waiting_on) {
            (TaskState::Running, _) if self.task.interrupted_by_user => "pausing, once what runs has ended",
            (TaskState::Running, _) => self.task.phase.as_deref().unwrap_or("working"),
            (TaskState::Crashed, _) => "crashed, and waiting to be recovered",
            (_, Some(WaitingOn::Command)) => "waiting for a background command",
            (_, Some(WaitingOn::Task)) => "waiting for another task",
            (state, _) => state.name(),
        }
    }
}

/// What a task that has stopped asks of a person.
enum Need<'a> {
    Approval { pending: &'a Pending, call: Box<CallCard>, reason: String, may_be_always: bool },
    Answer { pending: &'a Pending, question: Markdown },
    Resume { reason: String, budget: Option<NewBudget>, advice: Vec<Advice> },
}

/// The field that raises the budget which is spent.
struct NewBudget {
    /// The task itself, an ancestor or a descendant.
    owner: TaskId,
    /// In the API.
    field: &'static str,
    label: &'static str,
    /// Twice the present one.
    suggested: String,
    is_number: bool,
}

impl<'a> Need<'a> {
    fn of(tasks: &Tasks, task: &'a TaskReport, program: &str) -> Result<Option<Self>> {
        let mut reason = readable(task.reason.as_deref().unwrap_or_default());
        let has_stopped = matches!(task.state, TaskState::Paused | TaskState::Blocked);
        let is_failed_workflow = task.state == TaskState::Failed && task.workflow.is_some();
        Ok(Some(match &task.pending {
            _ if !has_stopped && !is_failed_workflow => return Ok(None),
            Some(pending @ Pending { question: Some(question), .. }) => {
                Self::Answer { pending, question: Markdown::new(question) }
            }
            Some(pending) => {
                let is_before_call = pending.result.is_none() && pending.tool != "step";
                let cause = cli::rule_on_tool(tasks, &task.id, &pending.tool)?;
                if let Some(cause) = cause.filter(|cause| is_before_call && !reason.contains(&cause.rule)) {
                    reason = format!("{reason}: {cause}");
                }
                let call = CallCard::whole(&pending.tool, &pending.args, pending.result.as_deref()).into();
                Self::Approval { pending, call, reason, may_be_always: is_before_call }
            }
            None if task.blocked_on == Some(BlockKind::Budget) => {
                Self::Resume { reason, budget: Some(NewBudget::of(tasks, &task.id)?), advice: Vec::new() }
            }
            None => {
                let advice =
                    if task.blocked_on.is_some() { cli::advice(tasks, task, program) } else { Vec::new() };
                Self::Resume { reason, budget: None, advice }
            }
        }))
    }
}

impl NewBudget {
    fn of(tasks: &Tasks, task: &TaskId) -> Result<Self> {
        let (owner, kind) = cli::spent_budget(tasks, task)?;
        let TaskReport { budgets, spent, .. } = tasks.status(&owner)?.report;
        let count =
            |budget: Option<u64>, spent: u64| budget.map(|it| it.max(spent).saturating_mul(2).to_string());
        let span = |span: Option<Span>| span.map(|it| (it + it).to_string());
        let (field, label, suggested) = match kind {
            Some(BudgetKind::Tokens) => {
                ("token_budget", "New budget, in tokens", count(budgets.tokens, spent.tokens()))
            }
            Some(BudgetKind::Cost) => {
                let doubled =
                    budgets.cost.map(|it| (it.max(spent.cost.unwrap_or(0.0)) * 200.0).ceil() / 100.0);
                ("cost_budget", "New budget, in US dollars", doubled.map(|it| it.to_string()))
            }
            Some(BudgetKind::Time) => ("time_budget", "New time budget, such as 2h", span(budgets.time_ms)),
            Some(BudgetKind::Deadline) => (
                "deadline",
                "New deadline from now, such as 2h",
                span(budgets.deadline.map(|it| it.after_ms)),
            ),
            _ => ("step_budget", "New budget, in replies", count(budgets.steps, spent.steps)),
        };
        let is_number = !matches!(kind, Some(BudgetKind::Time | BudgetKind::Deadline));
        Ok(Self { owner, field, label, suggested: suggested.unwrap_or_default(), is_number })
    }
}
