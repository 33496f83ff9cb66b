//! Making room in a full context.

use std::{ops::Range, sync::Arc};

use crate::{
    Conversation, Entry, Fault, OverflowTrial, Part, Phase, State, Turn, Uncompacted, Usage, calls_of,
    size_of_all, transcript,
};

/// Overflows of one request, those of its summaries included, after which nothing more is tried.
pub(crate) const MAX_OVERFLOWS: u32 = 5;
/// In tokens.
const DEFAULT_THRESHOLD: u64 = 100_000;
/// Low for prose, so that code and output are not underestimated.
pub(crate) const BYTES_PER_TOKEN: u64 = 3;
/// With our instructions and tools, about what fills the smallest context in use: 2,048 tokens.
const MIN_GROWTH_BYTES: usize = 2500;

pub(crate) const SUMMARISER: &str = "You summarise an agent's conversation so that it can go on without it. Keep \
what it will need: what was asked and answered, what was done and what must not be repeated, decisions, file names, \
errors, and what is left to do. Be brief and exact. Reply with the summary alone.";

/// The size of the next request, by the provider's last count where there is one.
pub(crate) fn context_tokens(state: &State) -> u64 {
    let Conversation { entries, counted: (tokens, counted), .. } = &state.conversation;
    let uncounted = size_of_all(entries.get(*counted..).unwrap_or_default()) as u64 / BYTES_PER_TOKEN;
    // Some servers count nothing, or only what they did not have cached.
    let least = (size_of_all(entries) + state.model_context.system.len()) as u64 / 4;
    tokens.saturating_add(uncounted).max(least)
}

/// Whether a request of `tokens` would come close to a known context window, or be large in spite of clearing.
pub(crate) fn is_due(state: &State, tokens: u64) -> bool {
    if is_past_threshold(state, tokens) && is_mostly_calls(&state.conversation.entries) {
        return true;
    }
    let Some(window) = state.limits().context_window else { return false };
    let for_reply = state.settings.max_output_tokens.unwrap_or(0).clamp(window / 5, window / 2);
    tokens > window - for_reply
}

/// Whether a context of `tokens` has the size at which it is made smaller to save money.
pub(crate) fn is_past_threshold(state: &State, tokens: u64) -> bool {
    let threshold = state.settings.clear_outputs_at.unwrap_or(DEFAULT_THRESHOLD);
    threshold > 0 && tokens >= threshold
}

/// As in a job that writes large files. Calls are never cleared, since a model imitates its own.
fn is_mostly_calls(entries: &[Arc<Entry>]) -> bool {
    let parts = entries.iter().filter_map(|entry| match &**entry {
        Entry::Assistant(parts) => Some(parts),
        _ => None,
    });
    let arguments = parts.flat_map(|parts| calls_of(parts)).map(|call| call.arguments.len());
    arguments.sum::<usize>() > size_of_all(entries) / 2
}

/// Whether there is enough to summarise that a fault of unknown cause may be a full context.
fn has_grown(conversation: &Conversation) -> bool {
    let Some(turn) = conversation.turn.as_ref().filter(|turn| turn.phase == Phase::Asking) else {
        return false;
    };
    let size = |span: Range<usize>| {
        let entries = span.map(|index| (index, &conversation.entries[index]));
        entries.filter(|(index, entry)| !is_kept(turn, *index, entry)).map(|(_, entry)| entry.size()).sum()
    };
    !conversation.attempt.request.has_compacted
        && span(conversation, turn).map_or(0, size) >= MIN_GROWTH_BYTES
}

/// Whether the end of the context, rather than the limit on output, may have cut off a reply of this usage.
pub(crate) fn may_have_filled_context(state: &State, usage: &Usage) -> bool {
    let (limits, written) = (state.limits(), usage.output_tokens);
    let is_at_output_limit = match limits.max_output_tokens {
        Some(limit) if written >= limit - limit / 10 => true,
        // A server's own limit is a round number.
        _ => written.is_multiple_of(256) || written.is_multiple_of(1000),
    };
    let is_full = match limits.context_window {
        Some(window) => usage.input_tokens.saturating_add(written) >= window - window / 20,
        None => !is_at_output_limit,
    };
    is_full && has_grown(&state.conversation)
}

/// Begins the trial of an unexplained bad request as an overflow, or undoes a compaction that did not help.
pub(crate) fn follow_trial(conversation: &mut Conversation, fault: &Fault) {
    match conversation.attempt.request.trial {
        _ if !fault.may_be_overflow => {}
        OverflowTrial::NotMade if has_grown(conversation) => {
            conversation.attempt.request.trial = OverflowTrial::Summarising;
        }
        OverflowTrial::Compacted => {
            conversation.attempt.request.trial = OverflowTrial::Over;
            // A message may have steered since. After any other change, the summary stays.
            let uncompacted = conversation.attempt.uncompacted.as_ref();
            if let Some(added) = uncompacted.and_then(|it| conversation.entries.strip_prefix(&*it.compacted))
            {
                let added = added.to_vec();
                undo(conversation);
                conversation.entries.extend(added);
            }
        }
        _ => {}
    }
}

/// Puts the conversation back as it was before the compactions since the model's last reply.
pub(crate) fn undo(conversation: &mut Conversation) -> Option<()> {
    let Uncompacted { entries, turn_start, .. } = conversation.attempt.uncompacted.take()?;
    (conversation.turn.as_mut()?.start, conversation.entries) = (turn_start, entries);
    Some(())
}

/// The entries that a summary should stand for, if there are any but those that must stay.
pub(crate) fn span(conversation: &Conversation, turn: &Turn) -> Option<Range<usize>> {
    let entries = &conversation.entries;
    let start = usize::from(conversation.starts_with_prompt);
    let has_compacted = conversation.attempt.request.has_compacted;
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
    let is_steering = |text: &str| turn.steered.iter().any(|message| *message.text == *text);
    index == turn.start || index > turn.start && matches!(entry, Entry::User(text) if is_steering(text))
}

/// The request for a summary, which shrinks with each overflow.
pub(crate) fn request(state: &State, span: &Range<usize>) -> String {
    let entries = state.conversation.entries.get(..span.end).unwrap_or_default();
    let window = state.limits().context_window.map_or(u64::MAX, |tokens| tokens.saturating_mul(2));
    let most = (size_of_all(entries) * 3 / 4).max(2000).min(window.try_into().unwrap_or(usize::MAX));
    let tries = state.conversation.attempt.request.overflows.clamp(1, MAX_OVERFLOWS) - 1;
    let limit = most / 3_usize.pow(tries);
    // The last summary may have been cut off.
    let length = if tries == 0 { String::new() } else { format!(" in at most {} words", 800 >> tries) };
    format!(
        "<conversation>\n{}\n</conversation>\n\nSummarise this conversation{length}.",
        transcript(entries, limit)
    )
}

/// Puts `summary` in place of `span`.
pub(crate) fn apply(conversation: &mut Conversation, span: &Range<usize>, summary: &str) -> Option<()> {
    let turn = conversation.turn.as_mut()?;
    let old = &conversation.entries;
    let (head, replaced, tail) = (old.get(..span.start)?, old.get(span.clone())?, old.get(span.end..)?);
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
    (turn.start, conversation.entries, conversation.counted) = (start, new, (0, 0));
    Some(())
}
