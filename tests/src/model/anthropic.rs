//! Anthropic messages.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::reply::{ApiError, Content, Events, signature};
use super::request::{Checked, field, list, require, text_of};
use super::{Call, Message};

pub(super) fn conversation(
    body: &Value,
    headers: &BTreeMap<String, String>,
) -> Checked<(String, Vec<Message>)> {
    require(headers.contains_key("anthropic-version"), "the anthropic-version header is required")?;
    require(
        !(headers.contains_key("x-api-key") && headers.contains_key("authorization")),
        "two kinds of key",
    )?;
    require(body["max_tokens"].is_u64(), "max_tokens is required")?;
    require(body.to_string().matches("\"cache_control\":").count() <= 4, "more than 4 cache markers")?;
    require(body["messages"][0]["role"] == "user", "the first message must be the user's")?;

    let mut system = text_of(&body["system"]);
    let (mut messages, mut call_ids) = (Vec::new(), BTreeSet::new());
    for message in list(&body["messages"]) {
        let role = field(message, "role")?;
        // claude uses a beta that allows these.
        if role == "system" && headers.contains_key("anthropic-beta") {
            system += &text_of(&message["content"]);
            continue;
        }
        let blocks = match &message["content"] {
            Value::String(text) => vec![json!({"type": "text", "text": text})],
            blocks => list(blocks).to_vec(),
        };
        require(!blocks.is_empty(), "a message has no content")?;
        for block in &blocks {
            let message = read_block(&role, block)?;
            if let Message::Call(call) = &message {
                require(call_ids.insert(call.id.clone()), "tool_use ids must be unique")?;
            }
            messages.push(message);
        }
    }
    Ok((system, messages))
}

fn read_block(role: &str, block: &Value) -> Checked<Message> {
    match (role, field(block, "type")?.as_str()) {
        ("user" | "assistant", "text") => {
            let text = field(block, "text")?;
            require(!text.trim().is_empty(), "text blocks must not be blank")?;
            Ok(if role == "user" { Message::User(text) } else { Message::Assistant(text) })
        }
        ("user", "tool_result") => {
            let text = text_of(&block["content"]);
            require(!text.is_empty() || block["is_error"] != true, "an error result is empty")?;
            Ok(Message::Result { call_id: field(block, "tool_use_id")?, text })
        }
        ("assistant", "thinking") => {
            let text = field(block, "thinking")?;
            require(block["signature"] == signature(&text), "invalid signature in a thinking block")?;
            Ok(Message::Thinking(text))
        }
        ("assistant", "tool_use") => {
            let id = field(block, "id")?;
            let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
            require(is_plain && !id.is_empty(), format!("invalid tool_use id {id:?}"))?;
            require(block["input"].is_object(), "tool_use input must be an object")?;
            Ok(Message::Call(Call { id, tool: field(block, "name")?, arguments: block["input"].to_string() }))
        }
        (role, kind) => Err(format!("a {kind} block from {role}")),
    }
}

pub(super) fn stream(content: &Content, (input, output): (u64, u64), number: usize) -> Events {
    let mut blocks = Vec::new();
    if let Some(thinking) = &content.thinking {
        let deltas = vec![
            json!({"type": "thinking_delta", "thinking": thinking}),
            json!({"type": "signature_delta", "signature": signature(thinking)}),
        ];
        blocks.push((json!({"type": "thinking", "thinking": "", "signature": ""}), deltas));
    }
    if !content.text.is_empty() {
        let deltas = content.words().map(|word| json!({"type": "text_delta", "text": word}));
        blocks.push((json!({"type": "text", "text": ""}), deltas.collect()));
    }
    for call in &content.calls {
        let deltas = call.pieces().map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
        blocks.push((
            json!({"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}),
            deltas.into(),
        ));
    }

    let mut events = Events::default();
    events.push(json!({"type": "message_start", "message": {
        "id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": "scripted", "content": [],
        "stop_reason": null, "stop_sequence": null, "usage": {"input_tokens": input, "output_tokens": 1},
    }}));
    events.push(json!({"type": "ping"}));
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        for delta in deltas {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            if block["type"] != "thinking" {
                events.mark_midway();
            }
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let stop = match (content.hits_token_limit, content.calls.is_empty()) {
        (true, _) => "max_tokens",
        (false, true) => "end_turn",
        (false, false) => "tool_use",
    };
    let delta = json!({"stop_reason": stop, "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": output}}));
    events.push(json!({"type": "message_stop"}));
    events
}

pub(super) fn error(error: &ApiError) -> Value {
    json!({"type": "error", "error": {"type": error.code, "message": error.message}, "request_id": "req_1"})
}
