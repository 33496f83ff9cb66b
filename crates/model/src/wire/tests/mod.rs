mod replies;
mod requests;
mod streams;

use basis_tasks_core::{Fault, Part, Reply, ToolCall};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::ReplyReader;
use crate::providers::Protocol;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The outcome, and the text that was shown on the way.
fn read_chunks<'a>(
    protocol: Protocol,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> (Result<Reply, Fault>, String) {
    let mut shown = String::new();
    let mut on_text = |text: &str| shown.push_str(text);
    let mut reader = ReplyReader::new(protocol, &mut on_text);
    let outcome =
        chunks.into_iter().try_for_each(|chunk| reader.feed(chunk)).and_then(|()| reader.finish(None));
    (outcome, shown)
}

fn read(protocol: Protocol, stream: impl AsRef<[u8]>) -> Result<Reply, Fault> {
    read_chunks(protocol, [stream.as_ref()]).0
}

fn sse(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

fn call(id: &str, name: &str, arguments: &str) -> Part {
    Part::Call(ToolCall { id: id.into(), name: name.into(), arguments: arguments.into(), extra: None })
}

fn chat_stream() -> String {
    let opening = json!({"index": 0, "id": "a", "function": {"name": "shell", "arguments": "{\"c\":"}});
    let details = json!({"cached_tokens": 60, "cache_write_tokens": 30});
    let usage =
        json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": details, "cost": 0.25});
    let events = sse([
        delta(json!({"reasoning_content": "hm"})),
        delta(json!({"content": "né "})),
        delta(json!({"content": "🦀"})),
        delta(json!({"tool_calls": [opening]})),
        delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": "1}"}}]})),
        finish("tool_calls"),
        json!({"choices": [], "usage": usage}),
    ]);
    format!(": OPENROUTER PROCESSING\n\n{events}data: [DONE]\n\n")
}

fn anthropic_stream(stop_reason: &str) -> String {
    let start =
        |index: u8, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let more = |index: u8, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1});
    sse([
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "ping"}),
        json!({"type": "not_yet_invented"}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        more(0, json!({"type": "signature_delta", "signature": "c2ln"})),
        start(1, json!({"type": "redacted_thinking", "data": "xyz"})),
        start(2, json!({"type": "text", "text": "né "})),
        more(2, json!({"type": "text_delta", "text": "🦀"})),
        start(3, json!({"type": "tool_use", "id": "a", "name": "shell", "input": {}})),
        more(3, json!({"type": "input_json_delta", "partial_json": "{\"c\":"})),
        more(3, json!({"type": "input_json_delta", "partial_json": "1}"})),
        start(4, json!({"type": "tool_use", "id": "b", "name": "list", "input": {}})),
        more(4, json!({"type": "input_json_delta", "partial_json": ""})),
        json!({"type": "content_block_stop", "index": 4}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"input_tokens": null, "output_tokens": 5}}),
        json!({"type": "message_stop"}),
    ])
}

fn responses_items() -> [Value; 3] {
    let content = json!([{"type": "output_text", "text": "né 🦀", "annotations": []}]);
    [
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "whole"}),
        json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary", "content": content}),
        json!({"type": "function_call", "id": "fc_1", "call_id": "a", "name": "shell", "arguments": "{\"c\":1}"}),
    ]
}

fn responses_stream() -> String {
    let [reasoning, message, call] =
        responses_items().map(|item| json!({"type": "response.output_item.done", "item": item}));
    let usage =
        json!({"input_tokens": 100, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 60}});
    sse([
        json!({"type": "response.created", "response": {"status": "in_progress", "error": null}}),
        json!({"type": "response.output_item.added", "item": {"type": "reasoning", "id": "rs_1", "encrypted_content": "wh"}}),
        reasoning,
        json!({"type": "response.output_text.delta", "delta": "né "}),
        json!({"type": "response.output_text.delta", "delta": "🦀"}),
        message,
        call,
        json!({"type": "response.completed", "response": {"status": "completed", "output": [], "usage": usage}}),
    ])
}
