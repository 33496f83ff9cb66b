//! Keeps a long job cheap: old tool outputs leave the context, and stay in the log.
//!
//! Any change to the conversation's past costs a cache miss, so they go in large batches.

use std::sync::Arc;

use crate::{
    BuiltinTool, Conversation, Digest, Entry, Event, ReadFile, State, calls_of, compaction, size_of_all,
};

/// A shorter output would hardly be longer than the note in its place.
const MIN_OUTPUT_BYTES: usize = 400;
/// How the note begins that stands for a cleared output.
pub const CLEARED_NOTE: &str = "[Cleared to save room. To see it again, read_file ";
/// How the path begins that `read_file` gives a cleared output for.
const PATH_PREFIX: &str = "cleared-output:";

/// The clearing that is due before a request of `tokens`, if one is.
pub(crate) fn due(state: &State, tokens: u64) -> Option<Event> {
    if !compaction::is_past_threshold(state, tokens) {
        return None;
    }
    let entries = &state.conversation.entries;
    let size = size_of_all(entries);
    // The newest fifth stays, and so do the results that the model has yet to see.
    let mut newest = 0;
    let old = entries.iter().rposition(|entry| {
        newest += entry.size();
        newest > size / 5
    })?;
    let before = entries[..=old].iter().rposition(|entry| matches!(**entry, Entry::Assistant(_)))?;
    let saved: usize = clearable(&entries[..before]).into_iter().map(|index| entries[index].size()).sum();
    (saved > size / 4).then_some(Event::OutputsCleared { before })
}

/// Where the outputs stand that are worth clearing.
fn clearable(entries: &[Arc<Entry>]) -> Vec<usize> {
    let mut found = Vec::new();
    for (at, entry) in entries.iter().enumerate() {
        let Entry::Assistant(parts) = &**entry else { continue };
        for (call, index) in calls_of(parts).zip(at + 1..entries.len()) {
            let is_long =
                matches!(&*entries[index], Entry::ToolResult { text, .. } if text.len() >= MIN_OUTPUT_BYTES);
            let is_clearable = BuiltinTool::named(&call.name).is_none_or(|tool| tool.is_result_clearable);
            found.extend((is_long && is_clearable).then_some(index));
        }
    }
    found
}

/// Puts a note in place of each long output ahead of entry `before`.
pub(crate) fn apply(conversation: &mut Conversation, before: usize) -> Option<()> {
    for index in clearable(conversation.entries.get(..before)?) {
        if let Entry::ToolResult { text, .. } = Arc::make_mut(&mut conversation.entries[index]) {
            *text = format!("{CLEARED_NOTE}{}]", path_of(text));
        }
    }
    conversation.counted = (0, 0);
    Some(())
}

/// By content, so that it holds in a fork and in a task that continues this one.
fn path_of(output: &str) -> String {
    format!("{PATH_PREFIX}{}", &Digest::of(output).as_str()[..10])
}

impl ReadFile {
    pub fn is_of_cleared_output(&self) -> bool {
        self.path.to_str().is_some_and(|path| path.starts_with(PATH_PREFIX))
    }
}

impl State {
    /// The output that `file` names, if `event` is about to clear it.
    pub fn output_cleared_by(&self, event: &Event, file: &ReadFile) -> Option<&str> {
        let Event::OutputsCleared { before } = event else { return None };
        let entries = self.conversation.entries.get(..*before)?;
        clearable(entries).into_iter().find_map(|index| match &*entries[index] {
            Entry::ToolResult { text, .. } if file.path.as_os_str() == &*path_of(text) => Some(text.as_str()),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::Driver;

    fn output(round: usize) -> String {
        format!("{round:04}").repeat(1000)
    }

    /// The request after each round.
    fn work(task: &mut Driver, rounds: usize) -> Vec<Vec<Arc<Entry>>> {
        let round = |round| {
            task.handle_call("shell", json!({"command": "make"})).handle_exit(0, &output(round));
            task.poll_request().1.entries
        };
        (0..rounds).map(round).collect()
    }

    #[test]
    fn the_context_stays_bounded_and_its_past_changes_rarely() {
        let requests = work(&mut Driver::new(|settings| settings.clear_outputs_at = Some(30_000)), 200);

        let misses = requests.windows(2).filter(|pair| !pair[1].starts_with(&pair[0])).count();
        assert!((5..=20).contains(&misses), "{misses}");
        for (round, entries) in requests.iter().enumerate() {
            assert!(size_of_all(entries) < 30_000 * 4);
            assert!(
                matches!(&*entries[2 * round + 2], Entry::ToolResult { text, .. } if text.contains(&output(round)))
            );
        }
    }

    #[test]
    fn a_context_of_long_calls_is_summarised_at_the_same_size() {
        let mut task = Driver::new(|settings| settings.clear_outputs_at = Some(10_000));
        for round in 0..10 {
            assert_eq!(task.poll_request().0, crate::Question::Work);
            task.handle_call("shell", json!({"command": output(round)})).handle_exit(0, "");
        }
        assert!(matches!(task.poll_request().0, crate::Question::Summary(_)));
    }

    #[test]
    fn it_can_be_turned_off() {
        let requests = work(&mut Driver::new(|settings| settings.clear_outputs_at = Some(0)), 120);
        assert!(size_of_all(&requests[119]) > 120 * 4000);
    }

    #[test]
    fn what_the_model_has_not_seen_stays_however_low_the_threshold() {
        let requests = work(&mut Driver::new(|settings| settings.clear_outputs_at = Some(1)), 3);
        let sizes: Vec<_> = requests[2].iter().map(|entry| entry.size() > 4000).collect();
        assert_eq!(sizes, [false, false, false, false, false, false, true]);
    }

    #[test]
    fn a_persons_answer_stays() {
        let mut task = Driver::new(|settings| settings.clear_outputs_at = Some(1));
        task.handle_call("ask_user", json!({"question": "How?"})).poll();
        let call = task.state.conversation.calls().unwrap().id();
        task.control(crate::Control::Answer { call, text: output(99) });

        assert_eq!(work(&mut task, 4)[3][2].size(), 4000);
    }
}
