//! Which worktrees `merge` and `diff` reach from a batch or a workflow.

use basis_tasks_core::{State, TaskId};

use crate::{Error, ErrorKind, Result, Tasks};

impl Tasks {
    /// The tasks whose files make up the work of `task`: itself if it has a worktree, and then those of a
    /// batch's children or a workflow's steps that have one, oldest first. If none has, it is the task alone.
    ///
    /// A cancelled child is left out, and so is a step's failed attempt if the step was run again.
    pub fn with_worktrees(&self, task: &TaskId) -> Result<Vec<TaskId>> {
        let mut found = Vec::new();
        self.collect_worktrees(&self.store.load(task)?.0, &mut found)?;
        Ok(if found.is_empty() { vec![task.clone()] } else { found })
    }

    /// The limit on ancestors bounds the recursion.
    fn collect_worktrees(&self, state: &State, found: &mut Vec<TaskId>) -> Result<()> {
        found.extend(state.lifecycle.history.worktree.as_ref().map(|_| state.task.id.clone()));
        let known = &state.lifecycle.children;
        let is_part = |id: &TaskId| state.is_batch() || known.by_id.get(id).is_some_and(|it| it.is_step);
        let mut parts = Vec::new();
        for id in known.child_ids().into_iter().filter(is_part) {
            match self.store.load(&id).map_err(Error::from) {
                Ok((part, _)) => parts.push(part),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // The verb then names the damage, and goes on with the others.
                Err(error) if error.kind() == ErrorKind::Damaged => found.push(id),
                Err(error) => return Err(error),
            }
        }
        for (at, part) in parts.iter().enumerate() {
            let step = &part.task.lineage.step;
            let was_run_again =
                step.is_some() && parts[at + 1..].iter().any(|it| it.task.lineage.step == *step);
            let is_answered = part.conversation.last.as_ref().is_some_and(|(_, it)| it.is_answer());
            if !part.lifecycle.cancelled && (is_answered || !was_run_again) {
                self.collect_worktrees(part, found)?;
            }
        }
        Ok(())
    }
}
