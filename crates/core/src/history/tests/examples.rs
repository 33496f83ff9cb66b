use serde_json::json;

use super::*;
use crate::CheckpointPhase::{After, Before, Completed, Interrupt, Updated};

fn phases(world: &World) -> Vec<(CheckpointPhase, bool)> {
    world.timeline().checkpoints().iter().map(|checkpoint| (checkpoint.phase, checkpoint.is_final)).collect()
}

fn waiting(world: &World) -> CallId {
    world.state.thread.calls().unwrap().id()
}

fn commands_since(world: &World, seq: Seq) -> usize {
    let is_start =
        |record: &&Record| matches!(record.event, Event::CommandStarted { purpose: Purpose::Call(_) });
    world.records.iter().filter(|record| record.seq > seq).filter(is_start).count()
}

#[test]
fn each_resting_point_has_its_phase() {
    let mut world = World::new(policy(true, true), true);
    for _ in 0..2 {
        world.run(&["shell", "ask_user"]);
        world.control(Control::Approve(waiting(&world)));
    }
    world.run(&[]);
    world.control(Control::Answer { call: waiting(&world), text: "yes".into() });
    world.run(&[]);
    world.update(Update::Set { key: "k".into(), value: json!(1) }).unwrap();
    let expected = [
        (Before, false),
        (After, false),
        (Interrupt, false),
        (Completed, false),
        (Completed, true),
        (Updated, false),
    ];
    assert_eq!(phases(&world), expected);
}

#[test]
fn before_reenters_ahead_of_the_call_and_after_behind_it() {
    let mut world = World::new(policy(true, true), false);
    for _ in 0..2 {
        world.run(&["shell"]);
        world.control(Control::Approve(waiting(&world)));
    }
    world.run(&[]);
    for (at, runs) in world.ids().into_iter().zip([1, 0]) {
        let mut fork = world.fork(at);
        fork.control(Control::Approve(waiting(&fork)));
        fork.run(&[]);
        assert_eq!(commands_since(&fork, at), runs);
        assert_eq!(fork.state.instructions().contains("shell: run"), runs == 1);
    }
}

#[test]
fn a_step_that_only_reads_takes_no_snapshot() {
    let snapshots = |tools: &[&str]| {
        let mut world = World::new(Policy::default(), true);
        world.run(tools);
        world.snapshots_taken
    };
    assert_eq!(snapshots(&["read_file", "read_file"]), snapshots(&[]));
    assert_eq!(snapshots(&["shell"]), snapshots(&[]) + 1);
}

#[test]
fn a_rewind_branches_the_tree_and_tells_only_of_calls_off_the_path() {
    let mut world = World::new(Policy::default(), true);
    world.run(&[]);
    world.send("second");
    world.run(&["shell"]);
    let [first, _, second] = world.ids()[..] else { panic!("{:?}", phases(&world)) };
    world.rewind(first);
    assert!(world.state.instructions().contains("shell: run"));
    world.send("other");
    world.run(&[]);
    let tree: Vec<_> =
        world.timeline().checkpoints().iter().map(|it| (it.parent_id == Some(first), it.is_undone)).collect();
    assert_eq!(tree, [(false, false), (true, true), (false, true), (true, false)]);
    world.rewind(second);
    assert_eq!(&*world.state.instructions(), "");
}

#[test]
fn a_reopened_message_gets_a_new_reply_file_and_an_abandoned_one_an_outcome() {
    let mut world = World::new(Policy::default(), false);
    world.run(&["shell"]);
    world.send("second");
    world.run(&["ask_user"]);
    world.rewind(world.ids()[0]);
    assert!(matches!(
        &world.state.life.owed[0],
        Owed { outcome: Outcome::Withdrawn(_), earlier_replies: 0, .. }
    ));
    world.run(&[]);
    world.control(Control::Resume(Resume::default()));
    while world.state.life.owed.is_empty() {
        world.step(&[]);
    }
    assert_eq!(world.state.life.owed[0].file_name(), "prompt.2.md");
}

#[test]
fn edits_by_hand_become_a_checkpoint_before_a_rewind() {
    let mut world = World::new(Policy::default(), true);
    world.run(&[]);
    world.files = 999;
    world.rewind(world.ids()[0]);
    assert_ne!(world.files, 999);
    world.rewind(world.ids()[1]);
    assert_eq!(world.files, 999);
}

#[test]
fn a_person_can_change_arguments_settle_a_call_and_correct_a_result() {
    let mut world = World::new(policy(true, false), false);
    world.run(&["shell", "shell"]);
    let first = waiting(&world);
    let second = CallId { index: 1, ..first };
    let result = |call, text: &str| Update::Result { call, text: text.into() };
    assert!(matches!(world.update(result(second, "")), Err(HistoryRefusal::NotItsTurn { .. })));
    let bad = world.update(Update::Arguments { call: second, arguments: json!({}) });
    assert!(matches!(bad, Err(HistoryRefusal::BadArguments(_))));

    world.update(Update::Arguments { call: second, arguments: json!({"command": "edited"}) }).unwrap();
    world.update(result(first, "settled")).unwrap();
    world.run(&[]);
    world.control(Control::Approve(second));
    world.run(&[]);
    world.update(result(second, "corrected")).unwrap();
    let told = transcript(&world.state.thread.conversation, 9999);
    assert!(told.contains("{\"command\":\"edited\"}\nResult: settled\nResult: corrected"), "{told}");
    assert_eq!(commands_since(&world, 0), 1);
}

#[test]
fn a_continuation_calls_a_running_command_unknown_and_a_later_one_not_run() {
    let mut world = World::new(Policy::default(), false);
    while world.state.life.command.is_none() {
        world.step(&["shell", "shell"]);
    }
    let Event::History(HistoryEvent::Continued { conversation, .. }) = world.state.continuation() else {
        panic!()
    };
    let told = transcript(&conversation, 9999);
    assert!(told.contains("Result: outcome unknown") && told.contains("Result: Not run"), "{told}");
    assert!(matches!(**conversation.last().unwrap(), Entry::Assistant(_)));
}

#[test]
fn an_unknown_phase_in_stored_data_is_a_named_error() {
    let stored = json!({"kind": "history", "what": "saved", "phase": "sideways", "files": null});
    let error = serde_json::from_value::<Event>(stored).unwrap_err().to_string();
    assert!(error.contains("unknown checkpoint phase \"sideways\""), "{error}");
}
