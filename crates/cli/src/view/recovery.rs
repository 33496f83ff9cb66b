//! A recovery in plain sentences, each with the name that `--json` and the manual use.

use basis_tasks_runtime::{Action, CallRecovery, Decision, Recovery};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tense {
    Done,
    /// For a dry run.
    Would,
}

pub fn sentences(recovery: &Recovery, tense: Tense) -> Vec<String> {
    let calls = recovery.calls.iter().map(|call| about_call(call, tense));
    [about_turn(recovery, tense)].into_iter().chain(calls.filter(|_| !recovery.restart)).collect()
}

fn about_turn(recovery: &Recovery, tense: Tense) -> String {
    let message = recovery.message_id.as_ref().map_or("the prompt".to_owned(), |id| format!("message {id}"));
    let (begun, unanswered) =
        (format!("Work on {message} had begun"), format!("The model had not yet replied to {message}"));
    let (found, done, would) = match recovery.decision {
        _ if recovery.restart => (begun, "it starts afresh, as --on-crash asks", "it would start afresh"),
        Decision::RerunPrompt => (unanswered, "it is asked again", "it would be asked again"),
        Decision::RerunMessage => (
            unanswered,
            "that goes back to the head of the queue",
            "that would go back to the head of the queue",
        ),
        Decision::None => {
            ("No turn was open".to_owned(), "there is nothing to recover", "there is nothing to recover")
        }
        _ => (begun, "it goes on from where it stopped", "it would go on from where it stopped"),
    };
    format!("{found}, so {} ({}).", if tense == Tense::Done { done } else { would }, recovery.decision.name())
}

fn about_call(call: &CallRecovery, tense: Tense) -> String {
    let told = match (call.action, tense) {
        (Action::Adopt, Tense::Done) => "was still running, so it was adopted and will not run twice",
        (Action::Adopt, Tense::Would) => "is still running, and would be adopted",
        (Action::Collect, Tense::Done) => "had ended meanwhile, so its real result was collected",
        (Action::Collect, Tense::Would) => "has ended, and its result would be collected",
        (Action::Run, Tense::Done) => "had not begun or is safe to repeat, so it is next to run",
        (Action::Run, Tense::Would) => "has not begun or is safe to repeat, and would run",
        (_, Tense::Done) => "was cut off, so its outcome is unknown and it is not run again",
        (_, Tense::Would) => "was cut off: its outcome is unknown, and it would not be run again",
    };
    format!("The {} call {} {told} ({}).", call.tool, call.id, call.action.name())
}
