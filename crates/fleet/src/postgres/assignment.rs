//! Where a task may run, who has claimed it, and which of its wakes are pending.

use basis_tasks_core::{Event, HistoryEvent, Record, Span, TaskId};
use basis_tasks_store::Result;

use super::PgStore;

/// Orders the owners of a task. The order of arrival cannot: a thawed worker may start an old attempt late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch {
    /// The number of the wake that the activity answers. The database counts it, so it never goes back.
    pub round: i64,
    pub attempt: i64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    pub queue: String,
    /// Its files are on one host alone.
    pub stays: bool,
    /// That host. If none is known, the first to claim the task becomes it.
    pub home: Option<String>,
    pub repo: Option<String>,
}

pub(crate) struct Assignment {
    /// Tells the task from a removed one that had its key, and so its id.
    pub incarnation: i64,
    pub placement: Placement,
    pub epoch: Epoch,
    pub host: Option<String>,
    /// The last snapshot that was pushed, and the host whose worktree has gone on from it.
    pub files: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    Granted,
    /// A later epoch has claimed the task, or it is gone.
    Stale,
    /// It stays with another host. A wake is now pending, which will lead there.
    Elsewhere,
}

/// A wake that has been counted.
pub(crate) struct CountedWake {
    pub incarnation: i64,
    pub round: i64,
    /// Its activity looks for work again after the agent has left, so it needs no signal.
    pub has_agent: bool,
}

impl PgStore {
    /// Fences off the agent of any earlier epoch. False if a later one has come first, or the task is not for `host`.
    pub fn fence(&self, id: &TaskId, epoch: Epoch, host: &str) -> Result<bool> {
        Ok(self.claim(id, self.assignment(id)?.incarnation, epoch, host)? == Claim::Granted)
    }

    #[deprecated(note = "use `fence`")]
    pub fn depose(&self, id: &TaskId, epoch: Epoch, host: &str) -> Result<bool> {
        self.fence(id, epoch, host)
    }

    pub(crate) fn claim(&self, id: &TaskId, incarnation: i64, epoch: Epoch, host: &str) -> Result<Claim> {
        let sql = "UPDATE basis_tasks.tasks
                   SET round = $2, attempt = $3,
                       owner = CASE WHEN NOT owner_is_agent THEN owner END,
                       home = CASE WHEN stays THEN coalesce(home, $4) END,
                       host = coalesce(home, $4),
                       wakes = wakes + (coalesce(home, $4) <> $4)::int
                   WHERE id = $1 AND birth = $5
                       AND ((round, attempt) < ($2, $3) OR (round, attempt, host) = ($2, $3, $4))
                   RETURNING host = $4";
        Ok(match self.db.row(sql, &[&id.as_str(), &epoch.round, &epoch.attempt, &host, &incarnation])? {
            Some(row) if row.get(0) => Claim::Granted,
            Some(_) => Claim::Elsewhere,
            None => Claim::Stale,
        })
    }

    pub(crate) fn assignment(&self, id: &TaskId) -> Result<Assignment> {
        let sql = "SELECT queue, stays, home, repo, round, attempt, host, files, files_host, birth
                   FROM basis_tasks.tasks WHERE id = $1";
        let row = self.about(id, sql, &[&id.as_str()])?;
        Ok(Assignment {
            incarnation: row.get(9),
            placement: Placement { queue: row.get(0), stays: row.get(1), home: row.get(2), repo: row.get(3) },
            epoch: Epoch { round: row.get(4), attempt: row.get(5) },
            host: row.get(6),
            files: row.get::<_, Option<_>>(7).zip(row.get(8)),
        })
    }

    /// A child goes where its parent's files are. A batch has none.
    pub(super) fn place_for(&self, records: &[Record]) -> Result<Placement> {
        let parent = records.iter().find_map(|record| match &record.event {
            Event::Created(created) if created.parent != created.lineage.batch => created.parent.as_ref(),
            _ => None,
        });
        let asked = self.member.as_ref().map(|member| member.placement.clone()).unwrap_or_default();
        let mut place =
            match parent.filter(|_| asked.repo.is_none()).map(|it| self.assignment(it)).transpose()? {
                Some(Assignment { placement, host, .. }) => {
                    let stays = placement.stays || placement.repo.is_some();
                    Placement { queue: placement.queue, stays, home: host.filter(|_| stays), repo: None }
                }
                None => asked,
            };
        // A worktree is in a data dir, which no other worker sees.
        let plans_worktree =
            |it: &Record| matches!(it.event, Event::History(HistoryEvent::WorktreePlanned(_)));
        place.stays |= place.repo.is_none() && records.iter().any(plans_worktree);
        Ok(place)
    }

    pub(crate) fn count_wake(&self, id: &TaskId) -> Result<CountedWake> {
        let sql = "UPDATE basis_tasks.tasks SET wakes = wakes + 1, owed_since = now() WHERE id = $1
                   RETURNING birth, wakes, owner_is_agent AND basis_tasks.lives(owner)";
        let row = self.about(id, sql, &[&id.as_str()])?;
        Ok(CountedWake { incarnation: row.get(0), round: row.get(1), has_agent: row.get(2) })
    }

    pub(crate) fn settle_wakes(&self, id: &TaskId, round: i64) {
        let sql = "UPDATE basis_tasks.tasks SET woken = greatest(woken, $2) WHERE id = $1";
        self.db.hint(sql, &[&id.as_str(), &round]);
    }

    /// Settles the wakes up to `round`, and records one that is due after `delay`. A later one stays due as it was.
    pub(super) fn wake_after(&self, id: &TaskId, round: i64, delay: Span) -> Result<()> {
        // Three seconds early, since `take_overdue_wakes` waits that long.
        let sql = "UPDATE basis_tasks.tasks SET woken = greatest(woken, $2), wakes = wakes + 1,
                       owed_since = least(
                           now() + ($3::bigint - 3000) * interval '1 ms',
                           CASE WHEN wakes > greatest(woken, $2) THEN owed_since END
                       )
                   WHERE id = $1";
        self.db.query(sql, &[&id.as_str(), &round, &delay.millis().cast_signed()]).map(drop)
    }

    /// Tasks whose timer is due, or whose waker has had its time and so has died. No other caller gets them for a while.
    pub(crate) fn take_overdue_wakes(&self) -> Result<Vec<TaskId>> {
        let sql = "UPDATE basis_tasks.tasks SET owed_since = now() WHERE id IN (
                       SELECT id FROM basis_tasks.tasks WHERE wakes > woken AND owed_since < now() - interval '3 s'
                       ORDER BY owed_since LIMIT 50 FOR NO KEY UPDATE SKIP LOCKED
                   ) RETURNING id";
        self.select_ids(sql, &[])
    }

    /// Those of `ids` that another host has claimed.
    pub(crate) fn moved_from(&self, host: &str, ids: &[&str]) -> Result<Vec<TaskId>> {
        self.select_ids("SELECT id FROM basis_tasks.tasks WHERE id = ANY($1) AND host <> $2", &[&ids, &host])
    }

    /// Those of `ids` that have been removed, and whether each had a repository to push to.
    pub(crate) fn removed(&self, ids: &[&str]) -> Result<Vec<(TaskId, bool)>> {
        let rows =
            self.db.query("SELECT id, had_repo FROM basis_tasks.removed WHERE id = ANY($1)", &[&ids])?;
        Ok(rows.iter().filter_map(|row| Some((row.get::<_, &str>(0).parse().ok()?, row.get(1)))).collect())
    }
}
