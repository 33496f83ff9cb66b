//! A call of `spawn_task` makes one child, and tells only what that child did.

use std::collections::{BTreeMap, BTreeSet};

use basis_tasks_core::{CallId, Event, Outcome, Record, TaskId, calls_of, children::SPAWN_TASK};

use super::{Verdict, workflow::keeps_step_budget};
use crate::{Tally, ledger::Token};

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
                Event::CallEnded(result) if !result.is_error => {
                    let Some(call) = calls.get(&result.call) else { continue };
                    let child = made_by.get(&Token::find(&call.arguments));
                    let child =
                        child.ok_or(format!("children: record {seq} tells of one that is not there"))?;
                    require!(result.text.contains(child.as_str()), "children: record {seq} names another");
                    if let Some((_, answer)) = result.text.split_once("answered:\n") {
                        let is_true = answers(&logs[*child]).contains(answer);
                        require!(is_true, "promise 3: record {seq} has an answer that {child} never gave");
                        tally.add("child: its answer was collected");
                    }
                }
                _ => {}
            }
        }
    }
    keeps_step_budget(root, logs)
}

fn answers(log: &[Record]) -> BTreeSet<&str> {
    let answers = log.iter().filter_map(|record| match &record.event {
        Event::TurnEnded { outcome: Outcome::Answered(answer), .. } => Some(&**answer),
        _ => None,
    });
    answers.collect()
}
