//! Table tests of the reducer, on the driver of [`crate::testing`].

mod apply;
mod approval;
mod background;
mod batch;
mod control;
mod files;
mod hold;
mod next;
mod recovery;

use serde_json::json;

use crate::{testing::*, *};

/// Brings a new task to the state that a row is about.
type Setup = fn() -> Driver;

fn task() -> Driver {
    Driver::new(|_| {})
}

/// The model has been asked, and has not replied.
fn asking() -> Driver {
    let mut task = task();
    task.poll_request();
    task
}

/// The model's call of `shell` has gone as far as it can without an answer from the handler.
fn calling(configure: impl FnOnce(&mut Settings)) -> Driver {
    let mut task = Driver::new(configure);
    task.handle_call(SHELL, json!({"command": "make"})).poll();
    task
}

fn running() -> Driver {
    calling(|_| {})
}

fn awaiting_approval() -> Driver {
    calling(|settings| settings.policy.ask_before = tool_set(&[SHELL]))
}

fn done() -> Driver {
    let mut task = task();
    task.handle_answer("the answer").poll();
    task
}

fn call_of(task: &Driver) -> CallId {
    task.state.conversation.calls().expect("a call is under way").id()
}

fn ended(exit: Exit) -> Finished {
    Finished { exit, ..Finished::exited(0, "so far") }
}

fn then(mut task: Driver, act: impl FnOnce(&mut Driver) -> &mut Driver) -> Driver {
    act(&mut task);
    task
}

/// The next step that needs the handler or a person, in a few words.
fn next_step(task: &mut Driver) -> String {
    match (task.poll(), &task.state.lifecycle.block) {
        (Step::Perform(Effect::Ask { .. }), _) => "ask".to_owned(),
        (Step::Perform(Effect::Run { job, .. }), _) => format!("run {}", job.command),
        (Step::Perform(Effect::Await { .. }), _) => "await".to_owned(),
        (Step::Perform(Effect::Stop { .. }), _) => "stop".to_owned(),
        (Step::Perform(Effect::Inspect { .. }), _) => "inspect".to_owned(),
        (Step::Perform(Effect::Read { .. }), _) => "read".to_owned(),
        (Step::Perform(Effect::Prepare { .. }), _) => "prepare".to_owned(),
        (Step::Perform(Effect::EndProcesses), _) => "end processes".to_owned(),
        (Step::Rest, Some(block)) => format!("blocked on {:?}", block.on),
        (Step::Rest, None) => format!("{:?}", task.status()),
        (step, _) => format!("{step:?}"),
    }
}
