use super::*;
use crate::{
    children::{ChildState, ChildUpdate, Condition, Failure, Order},
    schedule::{Need, need},
};

fn batch(budgets: Budgets) -> Driver {
    let settings = Settings { agent: Agent::Batch, budgets, ..Settings::default() };
    Driver::created(Created::new(TaskId::from_seed("batch"), "", settings, ModelContext::default()))
}

fn update(batch: &Driver, name: &str, child_state: ChildState) -> ChildUpdate {
    ChildUpdate {
        child: TaskId::from_seed(name),
        as_of: batch.state.seq + 100,
        condition: Condition { child_state, ..Condition::default() },
        spent: Spent::default(),
        outcome: None,
        name: Some(name.to_owned()),
    }
}

fn hear(batch: &mut Driver, name: &str, child_state: ChildState) -> TaskState {
    let update = update(batch, name, child_state);
    batch.control(Control::FromChild(update.into())).status()
}

fn blocked(on: BlockKind) -> ChildState {
    ChildState::Blocked { on, reason: "stuck".into(), pending: None }
}

#[test]
fn it_is_blocked_only_while_no_child_can_go_on_and_done_only_when_all_are() {
    let mut batch = batch(Budgets::default());
    assert_eq!(batch.status(), TaskState::Done);
    for (child, child_state, expected) in [
        ("a", ChildState::Working, TaskState::Running),
        ("a", blocked(BlockKind::Check), TaskState::Blocked),
        ("b", ChildState::Working, TaskState::Running),
        ("b", ChildState::Ended, TaskState::Blocked),
        ("a", ChildState::Ended, TaskState::Done),
        ("c", ChildState::Working, TaskState::Running),
    ] {
        assert_eq!(hear(&mut batch, child, child_state), expected, "after {child}");
    }

    let mut failed = update(&batch, "c", ChildState::Ended);
    failed.condition.failure = Some(Failure::Failed);
    batch.control(Control::FromChild(failed.into()));
    let report = TaskReport::of(&batch.state, false, batch.now);
    assert_eq!(report.state, TaskState::Failed);
    assert_eq!(report.reason.unwrap(), "1 of its 3 tasks did not succeed: c failed");
    assert_eq!(hear(&mut batch, "c", ChildState::Ended), TaskState::Done);
}

#[test]
fn a_child_that_comes_after_a_blocked_one_cannot_go_on_either() {
    let mut batch = batch(Budgets::default());
    hear(&mut batch, "a", ChildState::Working);
    for (name, before) in [("b", "a"), ("c", "b")] {
        let mut waiting = update(&batch, name, ChildState::Working);
        waiting.condition.after = vec![TaskId::from_seed(before)];
        assert_eq!(batch.control(Control::FromChild(waiting.into())).status(), TaskState::Running);
    }
    assert_eq!(hear(&mut batch, "a", blocked(BlockKind::Check)), TaskState::Blocked);
    assert_eq!(hear(&mut batch, "a", ChildState::Ended), TaskState::Running);
}

#[test]
fn waiting_spends_no_time_and_a_child_that_works_past_the_budget_is_stopped() {
    let minute = Span::from_secs(60);
    let mut batch = batch(Budgets { time_ms: Some(minute), ..Budgets::default() });
    batch.start_agent();
    hear(&mut batch, "a", ChildState::Working);
    batch.advance(Span::from_secs(3600));
    hear(&mut batch, "b", ChildState::Working);
    assert_eq!((batch.state.spent().time_ms, batch.sent.len()), (Span::ZERO, 0));

    let mut late = update(&batch, "a", ChildState::Working);
    late.spent.time_ms = minute;
    batch.control(Control::FromChild(late.into()));
    assert!(matches!(batch.state.lifecycle.children.orders.front(), Some((_, Order::OutOfTime(_)))));
}

#[test]
fn a_deadline_that_has_passed_gives_the_batch_itself_no_agent() {
    let deadline = Some(Deadline { at: Driver::START, after_ms: Span::ZERO });
    let mut batch = batch(Budgets { deadline, ..Budgets::default() });
    hear(&mut batch, "a", ChildState::Working);
    assert_eq!(need(&batch.state, false, batch.now), Need::OnInput);
}
