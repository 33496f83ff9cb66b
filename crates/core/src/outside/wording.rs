//! What an outside agent is told.

use std::sync::Arc;

use super::state::Gap;
use crate::{Entry, State, Turn, Wording, calls_of, transcript};

const GO_ON: &str = "[Your turn was interrupted. Go on from where you were.]";
const RETELLING_BYTES: usize = 64 << 10;
const GAP_BYTES: usize = 16 << 10;

pub(super) fn of_prompt(state: &State, turn: &Turn) -> Wording {
    let conversation = &state.conversation.entries[..];
    let (earlier, this_turn) = conversation.split_at(turn.start.min(conversation.len()));
    let asked = this_turn.iter().take_while(|entry| matches!(***entry, Entry::User(_))).count();
    let (request, work) = this_turn.split_at(asked);
    let retell = |what: &str, entries: &[Arc<Entry>]| {
        let text = transcript(entries, RETELLING_BYTES);
        (!entries.is_empty()).then(|| format!("[{what}]\n{text}\n[End of the record.]"))
    };
    let parts = [
        Some(state.instructions().to_string()).filter(|system| !system.is_empty()),
        retell("A record of our conversation before this message:", earlier),
        Some(messages(request)),
        retell("Work on this has begun, and its effects remain. Go on from where this record ends:", work),
    ];
    let fresh = parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n");

    let session = state.outside_session();
    let unreported = match session.map_or(0, |session| session.known) {
        0 => fresh.clone(),
        known => messages(conversation.get(known.max(turn.start)..).unwrap_or_default()),
    };
    match session.filter(|session| session.may_know_more) {
        Some(session) => {
            // An entry may have been sent as the end of a longer prompt.
            let is_copy = |entry: &&Arc<Entry>| matches!(&***entry, Entry::User(text) if unreported.trim_end().ends_with(text.trim()));
            let earlier_copies = conversation.iter().take(session.known).filter(is_copy).count();
            Wording { reopened: GO_ON.into(), maybe_unheard: Some(unreported), earlier_copies, fresh }
        }
        None => Wording { reopened: unreported, maybe_unheard: None, earlier_copies: 0, fresh },
    }
}

/// Agents forget calls that were under way when they died, and would run them again.
pub(super) fn of_gap(state: &State, turn: &Turn, gap: &Gap) -> String {
    let is_of_a_call = |entry: &&Arc<Entry>| match &***entry {
        Entry::Assistant(parts) => calls_of(parts).next().is_some(),
        Entry::ToolResult { .. } => true,
        Entry::User(_) => false,
    };
    let calls: Vec<_> =
        state.conversation.entries.iter().skip(gap.turn_start).filter(is_of_a_call).cloned().collect();
    let what = match (gap.turn_start == turn.start, gap.was_lost) {
        (false, _) => "Your turn before this message was ended for good; do not take it up again.",
        (true, true) => "Your process ended in the middle of your turn. Go on from where you were.",
        (true, false) => "Your turn was interrupted. Go on from where you were.",
    };
    if calls.is_empty() {
        return format!("[{what}]");
    }
    format!(
        "[{what} This is what became of its calls, even if you remember otherwise. Do not repeat one that \
         finished.]\n{}",
        transcript(&calls, GAP_BYTES)
    )
}

fn messages(entries: &[Arc<Entry>]) -> String {
    let texts = entries.iter().filter_map(|entry| match &**entry {
        Entry::User(text) => Some(text.as_str()),
        _ => None,
    });
    Some(texts.collect::<Vec<_>>().join("\n\n"))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| GO_ON.into())
}
