//! The words `checked` and `merged` beside a task in `list` and `top`.

use std::{cmp::Reverse, collections::HashMap};

use basis_tasks_runtime::{TaskId, TaskReport, Tasks};

/// Each costs many runs of git. Older worktrees get no mark; `report TASK` tells of them.
const MAX_WORKTREES: usize = 20;

#[derive(Clone, Default, PartialEq)]
pub struct Marks(HashMap<TaskId, &'static str>);

impl Marks {
    pub fn of<'a>(tasks: &Tasks, listed: impl Iterator<Item = &'a TaskReport>) -> Self {
        let (mut with_worktree, others): (Vec<_>, Vec<_>) =
            listed.filter(|task| task.state.is_finished()).partition(|task| task.branch.is_some());
        with_worktree.sort_by_key(|task| Reverse(task.updated));
        let inspected = with_worktree.into_iter().take(MAX_WORKTREES).filter_map(|task| {
            let work = tasks.work(&task.id).ok()??;
            Some((task, work.checked(task), work.is_merged))
        });
        let all = inspected.chain(others.into_iter().map(|task| (task, task.checks_passed, false)));
        let mark = |(task, checked, is_merged): (&TaskReport, Option<bool>, bool)| {
            let words = match (checked, is_merged) {
                (Some(true), true) => "checked, merged",
                (Some(true), false) => "checked",
                (_, true) => "merged",
                _ => return None,
            };
            Some((task.id.clone(), words))
        };
        Self(all.filter_map(mark).collect())
    }

    /// Empty if the task has none.
    pub fn get(&self, task: &TaskId) -> &'static str {
        self.0.get(task).copied().unwrap_or_default()
    }
}
