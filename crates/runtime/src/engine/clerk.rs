//! Takes mail into the log of a task that has no agent, so that a control needs none.

use basis_tasks_core::TaskId;
use basis_tasks_store::{Result, Store};

use super::{Clock, Desk};

/// Records the mail of a task that has no agent, and writes the replies that it owes.
///
/// False if another holds the lock. `once_locked` runs before anything is written.
pub fn take_mail(
    store: &dyn Store,
    id: &TaskId,
    clock: &dyn Clock,
    once_locked: impl FnOnce(),
) -> Result<bool> {
    if store.is_locked(id)? {
        return Ok(false);
    }
    let Some(mut journal) = store.lock(id)? else { return Ok(false) };
    once_locked();
    let mut desk = Desk::for_clerk(&mut *journal, clock)?;
    desk.take_mail()?;
    desk.write_replies()?;
    desk.sync()?;
    Ok(true)
}
