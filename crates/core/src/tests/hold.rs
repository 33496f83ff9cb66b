//! Messages and resumes that are for later.

use super::*;
use crate::{
    children::{ChildState, Condition},
    dependencies::DependencyEvent,
    schedule::{Demand, Need, need},
};

const HOUR: Span = Span::from_secs(3600);

fn after(hours: u64) -> Timestamp {
    Driver::START + Span::from_millis(hours * HOUR.millis())
}

fn for_later(id: &str, hours: u64) -> UserMessage {
    let mut message = UserMessage::new(id.to_owned().into(), id);
    message.hold.until = Some(after(hours));
    message
}

fn spawned_for(hours: u64, configure: impl FnOnce(&mut Settings)) -> Driver {
    let mut settings = with_models(&["first"]);
    configure(&mut settings);
    let mut task = Driver::created(Created::new(TaskId::from_seed("task"), "", settings, Default::default()));
    task.record(Event::Received(for_later("prompt", hours).into()));
    task
}

fn resume_at(task: &mut Driver, hours: u64) -> &mut Driver {
    let resume = Resume { explicit: true, ..task.state.resume_for(Some(after(hours))) };
    task.control(Control::Resume(resume))
}

/// What the scheduler is asked for once the agent has left.
fn leave(task: &mut Driver) -> Need {
    task.poll();
    task.record(Event::RunEnded { to_wait: true });
    need(&task.state, false, task.now)
}

fn answered(task: &mut Driver) -> Vec<String> {
    task.poll();
    task.outbox.iter().map(|reply| reply.id.to_string()).collect()
}

#[test]
fn a_task_for_later_needs_no_agent_and_spends_no_time() {
    let mut task = spawned_for(2, |settings| settings.budgets.time_ms = Some(Span::from_secs(60)));
    let report = TaskReport::of(&task.state, false, task.now);
    assert_eq!(
        (report.state, report.waiting_on, report.wake_at),
        (TaskState::Waiting, Some(WaitingOn::Time), Some(after(2)))
    );
    assert_eq!(need(&task.state, false, task.now), Need::At(after(2)));
    assert_eq!(need(&task.state, false, Timestamp::default()), Need::At(after(2)), "the clock is set back");
    assert_eq!(need(&task.state, false, after(9)), Need::Now, "the machine has slept");
    assert_eq!(task.state.task_state(false, after(2)), TaskState::Queued);

    task.start_agent().skip_wait();

    assert_eq!(task.handle_answer("done").status(), TaskState::Done);
    assert_eq!(task.state.spent().time_ms, Span::ZERO);
}

#[test]
fn messages_wait_behind_a_prompt_for_later_until_it_is_withdrawn() {
    let mut task = spawned_for(2, |_| {});
    task.send("more", "more").deliver(for_later("soon", 1)).start_agent();
    let mut withdrawn = task.clone();

    assert_eq!(task.skip_wait(), HOUR + HOUR);
    task.handle_answer("1").handle_answer("2").handle_answer("3");
    assert_eq!(answered(&mut task), ["prompt", "more", "soon"]);
    assert_eq!(next_step(withdrawn.control(Control::Withdraw(MessageId::prompt()))), "ask");
}

#[test]
fn messages_for_later_hold_up_no_other_and_come_by_their_time() {
    let mut task = done();
    task.deliver(for_later("c", 2)).deliver(for_later("b", 1)).deliver(for_later("d", 2)).send("a", "now");
    assert_eq!(leave(task.handle_answer("a")), Need::At(after(1)));

    task.now = after(3);
    task.start_agent().handle_answer("b");
    // What has come due stays so.
    task.now = Driver::START;
    task.handle_answer("c").handle_answer("d");

    assert_eq!(answered(&mut task), ["prompt", "a", "b", "c", "d"]);
}

#[test]
fn a_steering_message_for_later_ends_a_sleep_at_its_time() {
    let mut task = task();
    task.deliver(UserMessage { steer: true, ..for_later("stop", 1) });
    assert_eq!(leave(task.handle_call("wait", json!({"seconds": 7200}))), Need::At(after(1)));

    task.now = after(1);
    task.start_agent().handle_answer("stopped");

    assert_eq!(answered(&mut task), ["prompt", "stop"]);
}

#[test]
fn only_a_resume_with_a_time_moves_the_start() {
    let mut task = spawned_for(2, |_| {});
    task.control(Control::Pause { now: false });
    assert_eq!((task.status(), need(&task.state, false, after(3))), (TaskState::Paused, Need::Idle));

    assert_eq!(task.resume().poll(), Step::WaitUntil(after(2)));
    assert_eq!(resume_at(&mut task, 5).poll(), Step::WaitUntil(after(5)));
    assert_eq!(next_step(resume_at(&mut task, 0).start_agent()), "ask");
}

#[test]
fn a_cancel_gives_each_held_message_its_outcome() {
    let mut task = spawned_for(2, |_| {});
    task.deliver(for_later("later", 3)).control(Control::Cancel);

    assert_eq!(answered(&mut task), ["prompt", "later"]);
    assert_eq!(task.poll(), Step::Rest);
}

#[test]
fn a_deadline_blocks_a_task_that_has_not_begun() {
    let deadline = Deadline { at: after(1), after_ms: HOUR };
    let mut task = spawned_for(2, |settings| settings.budgets.deadline = Some(deadline));

    assert_eq!(task.start_agent().skip_wait(), HOUR);
    assert_eq!(next_step(&mut task), "blocked on Budget");
    assert_eq!(leave(&mut task), Need::Idle);
}

#[test]
fn a_listeners_deadline_does_not_pass_while_it_waits_for_another_task() {
    let mut settings = Settings { listener: true, ..with_models(&["first"]) };
    settings.budgets.deadline = Some(Deadline { at: after(1), after_ms: HOUR });
    let mut task = Driver::created(Created::new(TaskId::from_seed("task"), "", settings, Default::default()));
    task.record(DependencyEvent::Declared { tasks: vec![TaskId::from_seed("earlier")] }.into());
    task.advance(HOUR + HOUR).record(Event::Received(UserMessage::new("a".to_owned().into(), "a").into()));

    assert_eq!(next_deadline(&task.state), None, "an agent would spin on a time that has passed");
    assert_eq!(need(&task.state, false, task.now), Need::OnInput);
}

#[test]
fn a_resume_for_later_waits_and_then_takes_a_slot() {
    let mut task = asking();
    task.record(Event::blocked(BlockKind::Error, "out of quota"));

    assert_eq!(resume_at(&mut task, 1).status(), TaskState::Waiting);
    assert_eq!(Condition::of(&task.state).child_state, ChildState::Working, "its parent waits for it");
    assert_eq!(leave(&mut task), Need::At(after(1)));
    let demand = Demand::of(&task.state, false, after(1));
    assert!(demand.need == Need::Now && demand.pool.is_some() && !demand.is_urgent);

    task.now = after(1);
    assert_eq!(task.start_agent().handle_answer("done").status(), TaskState::Done);
    assert_eq!(task.state.spent().time_ms, Span::ZERO);
}

#[test]
fn a_later_control_replaces_a_resume_for_later() {
    let waiting = then(asking(), |task| resume_at(task, 1));

    assert_eq!(next_step(waiting.clone().resume()), "ask");
    assert_eq!(next_step(waiting.clone().control(Control::Pause { now: false }).advance(HOUR)), "Paused");
    assert_eq!(next_step(waiting.clone().control(Control::Cancel).advance(HOUR)), "Cancelled");
}

#[test]
fn time_never_approves() {
    let mut task = awaiting_approval();

    assert_eq!(resume_at(&mut task, 1).status(), TaskState::Blocked);
    assert_eq!(next_step(task.advance(HOUR)), "blocked on Approval");
}
