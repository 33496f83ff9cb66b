//! goose ends a turn that failed as it does one that succeeded, with the trouble as its last words.

/// How each such notice begins and ends, in 1.50.0. Each comes as one chunk, unlike a model's own text.
const FAILURES: [(&str, &str); 5] = [
    ("Ran into this error: ", "a transient or recoverable error."),
    ("Ran into this error trying to compact: ", "create a new session"),
    ("", "\n\nPlease resend your message to try again."),
    ("The model returned an empty response.", "resend your message to continue."),
    ("Unable to continue: Context limit still exceeded", ""),
];

pub(crate) fn tells_of_failure(chunk: &str) -> bool {
    FAILURES.iter().any(|(start, end)| chunk.starts_with(start) && chunk.trim_end().ends_with(end))
}

pub(crate) fn tells_of_turn_limit(chunk: &str) -> bool {
    chunk.starts_with("I've reached the maximum number of actions I can do without user input.")
}
