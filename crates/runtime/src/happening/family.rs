//! What viewers see of children and of a workflow's steps.

use basis_tasks_core::{
    State,
    family::FamilyEvent,
    workflow::{StepEvent, StepOutcome},
};

use super::{What, project::note};

pub(super) fn relative(state: &State, event: &FamilyEvent) -> Option<What> {
    match event {
        // A workflow's children are told of as steps.
        FamilyEvent::Born { child } if !state.life.family.children.contains_key(child) => {
            Some(What::Child { task: child.clone() })
        }
        FamilyEvent::Heard(tidings) => match state.flow().and_then(|flow| flow.running().get(&tidings.child))
        {
            Some(unit) => {
                step(&StepEvent::Ended { unit: unit.clone(), outcome: tidings.outcome.as_ref()?.into() })
            }
            None => {
                let is_new = !state.life.family.children.contains_key(&tidings.child);
                is_new.then(|| What::Child { task: tidings.child.clone() })
            }
        },
        _ => None,
    }
}

pub(super) fn step(event: &StepEvent) -> Option<What> {
    Some(match event {
        StepEvent::Started { unit, child } => {
            What::StepStarted { step: unit.to_string(), task: child.clone() }
        }
        StepEvent::Ended { unit, outcome } => {
            let (step, text) = (unit.to_string(), outcome.output().to_string());
            match outcome {
                StepOutcome::Done(_) => What::Step { step, success: true, output: text },
                StepOutcome::Failed(_) => What::Step { step, success: false, output: text },
                StepOutcome::Skipped(reason) => note(format!("Step {step} is skipped: {reason}")),
            }
        }
        StepEvent::Approved { step } => note(format!("Approved step {step}.")),
        StepEvent::RoundBegan { group } => note(format!("A round of {group} begins.")),
        StepEvent::Held { .. } | StepEvent::Listed { .. } => return None,
    })
}
