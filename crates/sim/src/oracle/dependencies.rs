//! A task that comes after another begins only when that one is done, or when a person says so.

use std::collections::BTreeMap;

use basis_tasks_core::{BlockKind, Event, Outcome, Record, TaskId, dependencies::DependencyEvent};

use super::Verdict;
use crate::Tally;

pub fn judge(logs: &BTreeMap<TaskId, Vec<Record>>, tally: &mut Tally) -> Verdict {
    for (task, records) in logs {
        let (mut is_waiting, mut has_blocked, mut is_overridden) = (false, false, false);
        for Record { seq, event, .. } in records {
            match event {
                Event::Dependencies(DependencyEvent::Declared { .. }) => is_waiting = true,
                Event::Blocked(block) if block.on == BlockKind::Dependency => has_blocked = true,
                Event::Resumed(resume) => is_overridden |= has_blocked && resume.explicit,
                Event::TurnStarted { .. } => {
                    require!(!is_waiting, "after: {task} begins early, at record {seq}")
                }
                Event::Dependencies(DependencyEvent::Ended { predecessors }) => {
                    is_waiting = false;
                    for earlier in predecessors {
                        if earlier.outcome.is_answer() {
                            let log = logs.get(&earlier.task).map_or(&[][..], Vec::as_slice);
                            require!(
                                gave(log, &earlier.outcome),
                                "after: {task} got an answer that nobody gave"
                            );
                            tally.add("task: started after another");
                        } else {
                            require!(
                                is_overridden,
                                "after: {task} passes over a failure unasked, at record {seq}"
                            );
                            tally.add("task: started although another is not done");
                        }
                    }
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// A listener is done before its first message, with no answer.
fn gave(log: &[Record], answer: &Outcome) -> bool {
    log.iter().any(|record| match &record.event {
        Event::Created(created) => created.settings.listener && answer.text().is_empty(),
        Event::TurnEnded { outcome, .. } => outcome == answer,
        _ => false,
    })
}
