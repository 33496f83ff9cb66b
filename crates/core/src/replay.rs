//! `apply` over a whole log.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Conversation, Event, InvalidEvent, Record, Seq, State, apply, apply::fold};

/// Builds a state from records, keeping the earlier conversations that later records return to.
#[derive(Debug, Default)]
pub struct Replayer {
    state: Option<State>,
    wanted: BTreeSet<Seq>,
    kept: BTreeMap<Seq, Conversation>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("the log does not begin with the record of its creation")]
    NoBeginning,
    #[error("record {found} stands where record {expected} should")]
    OutOfOrder { expected: Seq, found: Seq },
    #[error("record {seq} cannot follow those before it: {cause}")]
    Invalid { seq: Seq, cause: InvalidEvent },
    #[error("the log lost record {0} while it was being read; try again")]
    Shortened(Seq),
    /// Start over, [keeping](Replayer::keeping) every record that the log returns to.
    #[error("a record returns to record {0}, which is not at hand")]
    NeedsHistory(Seq),
}

impl Replayer {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn from_state(state: State) -> Self {
        Self { state: Some(state), ..Self::default() }
    }

    pub fn keeping(wanted: BTreeSet<Seq>) -> Self {
        Self { wanted, ..Self::default() }
    }

    /// An error changes nothing.
    pub fn feed(&mut self, record: &Record) -> Result<(), ReplayError> {
        self.feed_with(record, apply)
    }

    /// For a repair, which keeps a record although those that it depends on are lost.
    pub fn feed_unchecked(&mut self, record: &Record) -> Result<(), ReplayError> {
        self.feed_with(record, |state, record| {
            fold(state, record);
            Ok(())
        })
    }

    fn feed_with(
        &mut self,
        record: &Record,
        apply: impl FnOnce(&mut State, &Record) -> Result<(), InvalidEvent>,
    ) -> Result<(), ReplayError> {
        let expected = self.state.as_ref().map_or(1, |state| state.seq + 1);
        if record.seq != expected {
            return Err(ReplayError::OutOfOrder { expected, found: record.seq });
        }
        let state = match (&mut self.state, &record.event) {
            (Some(state), event) => {
                if let Some(seq) = event.returns_to() {
                    state.conversation = self.kept.get(&seq).ok_or(ReplayError::NeedsHistory(seq))?.clone();
                }
                apply(state, record).map_err(|cause| ReplayError::Invalid { seq: record.seq, cause })?;
                state
            }
            (empty, Event::Created(created)) => empty.insert(State::new((**created).clone(), record.time)),
            (None, _) => return Err(ReplayError::NoBeginning),
        };
        if self.wanted.contains(&record.seq) {
            self.kept.insert(record.seq, state.conversation.clone());
        }
        Ok(())
    }

    pub fn state(&self) -> Option<&State> {
        self.state.as_ref()
    }

    pub fn into_state(self) -> Option<State> {
        self.state
    }
}
