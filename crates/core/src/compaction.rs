//! Making room in a full context.

use std::{ops::Range, sync::Arc};

use crate::{Entry, Part, State, Thread, Turn, size_of_all, transcript};

/// Overflows of one request, those of its summaries included, after which nothing more is tried.
pub(crate) const MAX_OVERFLOWS: u32 = 5;
/// Low for prose, so that code and output are not underestimated.
const BYTES_PER_TOKEN: u64 = 3;

pub(crate) const SUMMARISER: &str = "You summarise an agent's conversation so that it can go on without it. Keep \
what it will need: what was asked and answered, what was done and what must not be repeated, decisions, file names, \
errors, and what is left to do. Be brief and exact. Reply with the summary alone.";

/// Whether the next request would come close to a known context window.
pub(crate) fn is_due(state: &State) -> bool {
    let Some(window) = state.settings.context_window else { return false };
    let Thread { conversation, counted: (tokens, entries), .. } = &state.thread;
    let estimate = |bytes: usize| bytes as u64 / BYTES_PER_TOKEN;
    let counted =
        tokens.saturating_add(estimate(size_of_all(conversation.get(*entries..).unwrap_or_default())));
    // Some servers count nothing, or only what they did not have cached.
    let least = (size_of_all(conversation) + state.briefing.system.len()) as u64 / 4;
    let for_reply = state.settings.max_output_tokens.unwrap_or(0).clamp(window / 5, window / 2);
    counted.max(least) > window - for_reply
}

/// The entries that a summary should stand for, if there are any but those that must stay.
pub(crate) fn span(thread: &Thread, turn: &Turn) -> Option<Range<usize>> {
    let entries = &thread.conversation;
    let start = usize::from(thread.starts_with_prompt);
    let has_compacted = thread.attempt.request.has_compacted;
    // The latest rounds stay as they are, the first time, if they are a small part of the whole.
    let mut room = if has_compacted { 0 } else { size_of_all(entries) / 4 };
    let mut end = entries.len();
    for (index, entry) in entries.iter().enumerate().skip(turn.start + 1).rev() {
        let Some(left) = room.checked_sub(entry.size() + 1) else { break };
        room = left;
        if matches!(**entry, Entry::Assistant(_)) {
            end = index;
        }
    }
    let count = (start..end).filter(|index| !is_kept(turn, *index, &entries[*index])).count();
    // What a compaction leaves, a summary and a word that the prompt was answered, cannot shrink.
    let is_rest_of_last =
        has_compacted && !entries.iter().any(|entry| matches!(**entry, Entry::ToolResult { .. }));
    (count > 0 && !is_rest_of_last).then_some(start..end)
}

/// The open turn's messages stay word for word.
fn is_kept(turn: &Turn, index: usize, entry: &Entry) -> bool {
    let is_steering = |text: &str| turn.steered.iter().any(|letter| *letter.text == *text);
    index == turn.start || index > turn.start && matches!(entry, Entry::User(text) if is_steering(text))
}

/// The request for a summary, which shrinks with each overflow.
pub(crate) fn request(state: &State, span: &Range<usize>) -> String {
    let entries = state.thread.conversation.get(..span.end).unwrap_or_default();
    let window = state.settings.context_window.map_or(u64::MAX, |tokens| tokens.saturating_mul(2));
    let most = (size_of_all(entries) * 3 / 4).max(2000).min(window.try_into().unwrap_or(usize::MAX));
    let limit = most / 3_usize.pow(state.thread.attempt.request.overflows.clamp(1, MAX_OVERFLOWS) - 1);
    format!("<conversation>\n{}\n</conversation>\n\nSummarise this conversation.", transcript(entries, limit))
}

/// Puts `summary` in place of `span`.
pub(crate) fn apply(thread: &mut Thread, span: &Range<usize>, summary: &str) -> Option<()> {
    let turn = thread.turn.as_mut()?;
    let old = &thread.conversation;
    let (head, replaced, tail) = (old.get(..span.start)?, old.get(span.clone())?, old.get(span.end..)?);
    if !turn.has_acted {
        thread.attempt.uncompacted.get_or_insert(old.get(..turn.start)?.to_vec());
    }
    let said = |text: String| Arc::new(Entry::Assistant(vec![Part::text(text)]));
    let told = |text: String| Arc::new(Entry::User(text));
    let mut new = head.to_vec();
    // An answer follows the prompt in any case, or it would look new.
    match (turn.start > 0, turn.has_acted) {
        (false, _) => {}
        (true, true) if new.is_empty() => {}
        (true, true) => new.push(said("[I answered this earlier. A summary follows below.]".to_owned())),
        (true, false) => {
            if new.is_empty() {
                new.push(told("[The start of this conversation was summarised to save room.]".to_owned()));
            }
            new.push(said(format!(
                "[A summary of the conversation so far, all of which I have answered]\n{summary}"
            )));
        }
    }
    let start = if turn.start < span.start { turn.start } else { new.len() };
    let kept = span.clone().zip(replaced).filter(|(index, entry)| is_kept(turn, *index, entry));
    new.extend(kept.map(|(_, entry)| entry.clone()));
    if turn.has_acted {
        new.push(told(format!(
            "[A summary of your work so far, which was shortened to save room. Go on from here.]\n{summary}"
        )));
    }
    new.extend_from_slice(tail);
    (turn.start, thread.conversation, thread.counted) = (start, new, (0, 0));
    Some(())
}
