//! What outside agents ask beside the conversation. It takes no reply of the script, and is not recorded.

use serde_json::{Value, json};

use super::{Protocol, Reply, gemini};
use crate::http::HttpRequest;

const CLAUDE_GUESSES_NEXT_PROMPT: &str = "[SUGGESTION MODE: ";
const CODEX_WANTS_TITLE: &str = "generate a very short title for a conversation";

pub(super) fn answer(http: &HttpRequest) -> Option<(Protocol, Reply)> {
    let says = |words: &str| str::from_utf8(&http.body).is_ok_and(|body| body.contains(words));
    let tokens = http.body.len() / 4;
    let whole = |body: Value| Reply::json(&body);
    let title = || Reply::text(json!({"title": "A scripted task"}).to_string());
    Some(match http.path() {
        // claude opens its connection early.
        _ if http.method == "HEAD" => (Protocol::Anthropic, Reply::raw("")),
        "/v1/messages/count_tokens" => (Protocol::Anthropic, whole(json!({"input_tokens": tokens}))),
        "/v1/messages" if says(CLAUDE_GUESSES_NEXT_PROMPT) => (Protocol::Anthropic, Reply::text("Go on")),
        // claude's request for a title has none of its tools.
        "/v1/messages" if http.target.ends_with("?beta=true") && !says("\"input_schema\"") => {
            (Protocol::Anthropic, title())
        }
        "/v1/responses" if says(CODEX_WANTS_TITLE) => (Protocol::Responses, title()),
        path if path.ends_with(":countTokens") => (Protocol::Gemini, whole(json!({"totalTokens": tokens}))),
        // gemini's router, which chooses a model by the prompt.
        path if path.ends_with(":generateContent") => {
            let rating = json!({"complexity_reasoning": "Scripted", "complexity_score": 1}).to_string();
            (Protocol::Gemini, whole(gemini::last_piece(&rating, "STOP", (1, 1))))
        }
        _ => return None,
    })
}
