//! A batch knows all its children, leaves their settings alone, and is done only when they all are.

use std::collections::BTreeMap;

use basis_tasks_core::{Event, Record, State, TaskId, TaskState};

use super::{Verdict, workflow::keeps_step_budget};
use crate::Tally;

/// `logs` holds every task's. `batch` is what the product makes of its log, with all at rest.
pub fn judge(batch: &State, logs: &BTreeMap<TaskId, Vec<Record>>, tally: &mut Tally) -> Verdict {
    let known = batch.lifecycle.children.child_ids();
    let (mut has_failure, mut has_withdrawal) = (false, false);
    for (child, log) in logs.iter().filter(|(task, _)| **task != batch.task.id) {
        require!(known.contains(child), "batches: the batch never hears of {child}");
        let (mut is_answered, mut settings) = (true, None);
        for Record { seq, event, .. } in log {
            match event {
                Event::Created(created) => settings = Some(&created.settings),
                Event::TurnEnded { outcome, .. } => is_answered = outcome.is_answer(),
                Event::Withdrawn { .. } => has_withdrawal = true,
                // A resume for later repeats the settings.
                Event::Resumed(resume) => {
                    require!(
                        resume.settings.is_none() || resume.settings.as_deref() == settings,
                        "batches: record {seq} changes the settings of {child}"
                    )
                }
                _ => {}
            }
        }
        has_failure |= !is_answered;
    }
    // A power cut can undo a spawn that was not acknowledged, after the batch has heard of it.
    let has_lost_a_child = known.iter().any(|child| !logs.contains_key(child));
    match batch.task_state(false, batch.time) {
        TaskState::Done => {
            require!(!has_failure, "promise 3: the batch is done, though a child has failed");
            tally.add("batch: done");
        }
        TaskState::Failed => {
            require!(has_failure || has_withdrawal || has_lost_a_child, "batches: it fails with no cause");
            tally.add("batch: failed");
        }
        _ => {}
    }
    keeps_step_budget(&batch.task.id, logs)
}
