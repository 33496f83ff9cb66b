//! A step's `after` key.

use std::collections::{BTreeMap, BTreeSet};

use basis_tasks_core::{
    State, TaskId, TaskState,
    workflow::{Step, StepName, Unit, Work, Workflow, WorkflowFile},
};
use basis_tasks_store::Store;

/// The tasks that the unit's task comes after: the latest of each step or item named, if it is done.
///
/// The workflow has waited for them, and decided what a failed or skipped step means.
pub(super) fn tasks_before(store: &dyn Store, parent: &State, unit: &Unit) -> Vec<TaskId> {
    let Some(workflow) = parent.flow().map(|flow| flow.workflow()) else { return Vec::new() };
    let named = workflow.step(unit.step.as_str()).map(|step| steps_in(workflow, &step.after));
    let Some(named) = named.filter(|named| !named.is_empty()) else { return Vec::new() };
    let mut latest = BTreeMap::new();
    for (child, _) in parent.parts().iter().filter_map(|id| store.load(id).ok()) {
        let Some(unit) = &child.task.lineage.step else { continue };
        if let Some(place) = named.iter().position(|step| step.name == unit.step) {
            let is_done = child.task_state(false, child.time) == TaskState::Done;
            latest.insert((place, unit.item), is_done.then(|| child.task.id.clone()));
        }
    }
    latest.into_values().flatten().collect()
}

/// The steps of these names, with each group's members in its place.
fn steps_in<'a>(workflow: &'a Workflow, names: &[StepName]) -> Vec<&'a Step> {
    let with_members = |step: &'a Step| match &step.work {
        Work::Group(group) => steps_in(workflow, &group.steps),
        _ => vec![step],
    };
    names.iter().filter_map(|name| workflow.step(name.as_str())).flat_map(with_members).collect()
}

fn has_worktree(file: &WorkflowFile, step: &Step) -> bool {
    step.flags.get("worktree").and_then(|it| it.value(&file.inputs)).is_some_and(|it| *it == true)
}

/// A warning for a workflow that has a check of its own, if a step works where that does not look.
pub(super) fn unchecked_files(file: &WorkflowFile) -> Option<String> {
    let step = file.workflow.steps().iter().find(|step| has_worktree(file, step))?;
    Some(format!(
        "the workflow's --check does not see the worktree of step `{}`; give that step a `check`, or use \
         `merge --check`",
        step.name
    ))
}

/// A warning for each step with a worktree that needs another with one, and does not get its files.
pub(super) fn lost_files(file: &WorkflowFile) -> impl Iterator<Item = String> {
    let workflow = &file.workflow;
    let has_worktree = |step: &&Step| has_worktree(file, step);
    workflow.steps().iter().filter(has_worktree).filter_map(move |step| {
        let mut lost = steps_in(workflow, &step.needs);
        lost.retain(has_worktree);
        let (mut unread, mut seen) = (vec![step], BTreeSet::new());
        while let Some(later) = unread.pop().filter(|_| !lost.is_empty()) {
            let earlier = steps_in(workflow, &later.after).into_iter().filter(has_worktree);
            unread.extend(earlier.filter(|it| seen.insert(&it.name)));
            lost.retain(|it| !seen.contains(&it.name));
        }
        let (name, other) = (&step.name, &lost.first()?.name);
        Some(format!(
            "line {}: step `{name}` needs `{other}`, but each has a worktree of its own, so it will not see \
             that step's files; write after = [\"{other}\"] to start from them",
            file.lines.get(name)?
        ))
    })
}
