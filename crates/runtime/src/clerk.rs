//! Takes mail into the log of a task that has no agent, so that a control needs none.

use basis_tasks_core::TaskId;
use basis_tasks_store::{Result, Store};

use crate::engine::{Desk, SystemClock};

/// False if another holds the lock. `once_locked` runs before anything is written.
pub(crate) fn take_mail(store: &dyn Store, id: &TaskId, once_locked: impl FnOnce()) -> Result<bool> {
    if store.is_locked(id)? {
        return Ok(false);
    }
    let Some(mut journal) = store.lock(id)? else { return Ok(false) };
    once_locked();
    let mut desk = Desk::for_clerk(&mut *journal, &SystemClock)?;
    desk.take_mail()?;
    desk.write_replies()?;
    desk.sync()?;
    Ok(true)
}
