//! From records to a state, in any store.

use std::{collections::BTreeSet, ops::ControlFlow, path::Path};

use basis_tasks_core::{ReplayError, Replayer, Seq, State};

use crate::{Error, Flaw, Position, Result, Visit};

/// Replays what `read` shows, from a snapshot if there is one. `log` names the log in errors.
pub fn replay(
    log: &Path,
    snapshot: Option<(State, Position)>,
    read: impl Fn(Position, &mut Visit<'_>) -> Result<Position>,
) -> Result<(State, Position)> {
    let damaged =
        |line, cause: String| Error::Unreadable { file: log.to_owned(), line, flaw: Flaw::Damaged(cause) };
    let (mut replayer, mut from) = match snapshot {
        Some((state, position)) => (Replayer::from_state(state), position),
        None => (Replayer::new(), Position::START),
    };
    let mut kept: Option<BTreeSet<Seq>> = None;
    loop {
        let mut failure = None;
        let end = read(from, &mut |record| {
            failure = replayer.feed(&record).err();
            if failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let Some(failure) = failure else {
            let state = replayer.into_state().ok_or_else(|| damaged(1, "it has no records".to_owned()))?;
            return Ok((state, end));
        };
        if !matches!(failure, ReplayError::NeedsHistory(_)) {
            return Err(damaged(end.seq, failure.to_string()));
        }
        let mut wanted = BTreeSet::new();
        read(Position::START, &mut |record| {
            wanted.extend(record.event.returns_to());
            ControlFlow::Continue(())
        })?;
        // A further round needs a further rewind, appended meanwhile.
        if kept.as_ref() == Some(&wanted) {
            return Err(damaged(end.seq, failure.to_string()));
        }
        kept = Some(wanted.clone());
        (replayer, from) = (Replayer::keeping(wanted), Position::START);
    }
}
