//! Tasks that wait for a slot.

use std::collections::{BTreeMap, BTreeSet};

use basis_tasks_core::{State, TaskId, Timestamp};

/// Tasks that share a limit on how many work at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pool {
    TopLevel,
    ChildrenOf(TaskId),
}

impl Pool {
    /// `None` for a task that merely winds down or takes mail, and for a step: its workflow keeps the limit.
    pub fn of(state: &State) -> Option<Self> {
        let takes_a_slot = !state.is_halted() && state.task.lineage.step.is_none();
        takes_a_slot.then(|| state.task.parent.clone().map_or(Self::TopLevel, Self::ChildrenOf))
    }
}

/// Those with an open turn come first, then the longest waiting.
pub(super) type Rank = (bool, Timestamp);

#[derive(Default)]
pub(super) struct Lines {
    lines: BTreeMap<Pool, Line>,
    places: BTreeMap<TaskId, (Pool, Rank)>,
}

#[derive(Default)]
struct Line {
    limit: usize,
    order: BTreeSet<(Rank, TaskId)>,
}

impl Lines {
    pub fn join(&mut self, id: &TaskId, pool: Pool, limit: usize, rank: Rank) {
        let (pool, rank) = self.places.entry(id.clone()).or_insert((pool, rank));
        let line = self.lines.entry(pool.clone()).or_default();
        line.limit = limit;
        line.order.insert((*rank, id.clone()));
    }

    pub fn leave(&mut self, id: &TaskId) {
        let Some((pool, rank)) = self.places.remove(id) else { return };
        let Some(line) = self.lines.get_mut(&pool) else { return };
        line.order.remove(&(rank, id.clone()));
        if line.order.is_empty() {
            self.lines.remove(&pool);
        }
    }

    /// The first task of a pool that has room. `working` counts a pool's agents.
    pub fn pop(&mut self, working: impl Fn(&Pool) -> usize) -> Option<(TaskId, Pool)> {
        let (pool, line) = self.lines.iter().find(|(pool, line)| working(pool) < line.limit)?;
        let (id, pool) = (line.order.first()?.1.clone(), pool.clone());
        self.leave(&id);
        Some((id, pool))
    }
}
