//! A call of `spawn_task` makes one child, and tells only what that child did.

use std::collections::BTreeMap;

use basis_tasks_core::{
    CallId, CallResult, Event, Outcome, Record, TaskId, ToolCall, calls_of, children::SPAWN_TASK,
};

use super::{Verdict, workflow::keeps_step_budget};
use crate::{Tally, ledger::Token};

const ANSWERED: &str = " answered:\n";

/// `logs` holds every task's. A child's title has the token of the call that made it.
pub fn judge(root: &TaskId, logs: &BTreeMap<TaskId, Vec<Record>>, tally: &mut Tally) -> Verdict {
    let mut made_by = BTreeMap::new();
    for (child, log) in logs.iter().filter(|(task, _)| *task != root) {
        let Some(Event::Created(created)) = log.first().map(|record| &record.event) else { continue };
        let call = Token::find(&created.title);
        require!(made_by.insert(call, child).is_none(), "children: call {call:?} made two");
    }
    for log in logs.values() {
        let mut calls = BTreeMap::new();
        for Record { seq, event, .. } in log {
            match event {
                Event::Replied(reply) => calls.extend(
                    (0..)
                        .map(|index| CallId { reply: *seq, index })
                        .zip(calls_of(&reply.parts))
                        .filter(|(_, call)| call.name == SPAWN_TASK),
                ),
                Event::CallEnded(result) if let Some(call) = calls.get(&result.call) => {
                    let child = made_by.get(&Token::find(&call.arguments)).map(|id| (*id, &logs[*id][..]));
                    require!(
                        is_true(result, call, child),
                        "promise 3: record {seq} tells {:?}, and that is not what happened",
                        result.text
                    );
                    if result.text.contains(ANSWERED) {
                        tally.add("child: its answer was collected");
                    }
                }
                _ => {}
            }
        }
    }
    keeps_step_budget(root, logs)
}

/// `child` is the one that the call made, with its log.
fn is_true(result: &CallResult, call: &ToolCall, child: Option<(&TaskId, &[Record])>) -> bool {
    let Some((id, log)) = child else { return result.is_error };
    let mut events = log.iter().map(|record| &record.event);
    let rest = result.text.strip_prefix(&format!("Task {id}")).unwrap_or_default();
    if let Some(answer) = rest.strip_prefix(ANSWERED) {
        let outcome = Outcome::Answered(answer.into());
        !result.is_error
            && events.any(|event| matches!(event, Event::TurnEnded { outcome: it, .. } if *it == outcome))
    } else if rest.starts_with(" failed") {
        result.is_error && events.any(is_failure)
    } else if result.is_error {
        // The call was cut short, which says nothing of the child.
        true
    } else {
        call.shown_arguments()["wait"] == false && result.text.starts_with(&format!("Started task {id}"))
    }
}

fn is_failure(event: &Event) -> bool {
    match event {
        Event::TurnEnded { outcome, .. } => !outcome.is_answer(),
        event => matches!(event, Event::Withdrawn { .. } | Event::Cancelled),
    }
}
