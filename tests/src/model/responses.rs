//! The OpenAI Responses API, without stored state.

use serde_json::{Value, json};

use super::reply::{Content, Events, signature};
use super::request::{Checked, field, list, require, text_of};
use super::{Call, Message};

/// Clients keep nothing under it, so one serves for all.
pub(super) const RESPONSE_ID: &str = "resp_scripted";

pub(super) fn conversation(body: &Value) -> Checked<(String, Vec<Message>)> {
    require(body["previous_response_id"].is_null(), "no earlier response is stored")?;
    let (mut system, mut messages) = (text_of(&body["instructions"]), Vec::new());
    for item in list(&body["input"]) {
        let text = text_of(&item["content"]);
        let message = match (item["type"].as_str().unwrap_or("message"), item["role"].as_str()) {
            ("message", Some("system" | "developer")) => {
                system += &text;
                continue;
            }
            ("message", Some("user")) => Message::User(text),
            ("message", Some("assistant")) => {
                let is_output = list(&item["content"]).iter().all(|part| part["type"] != "input_text");
                require(is_output, "an assistant message holds input_text")?;
                Message::Assistant(text)
            }
            ("reasoning", _) => {
                let text = text_of(&item["summary"]);
                require(item["encrypted_content"] == signature(&text), "reasoning cannot be decrypted")?;
                Message::Thinking(text)
            }
            ("function_call", _) => Message::Call(Call {
                id: field(item, "call_id")?,
                tool: field(item, "name")?,
                arguments: field(item, "arguments")?,
            }),
            ("function_call_output", _) => {
                Message::Result { call_id: field(item, "call_id")?, text: text_of(&item["output"]) }
            }
            _ => return Err(format!("unknown item {item}")),
        };
        if let Some(Message::Thinking(_)) = messages.last() {
            let follows = matches!(message, Message::Assistant(_) | Message::Call(_));
            require(follows, "a reasoning item lacks its following item")?;
        }
        messages.push(message);
    }
    Ok((system, messages))
}

pub(super) fn stream(content: &Content, (input, output): (u64, u64), number: usize) -> Events {
    let mut stream = Stream::default();
    let mut response = json!({
        "id": RESPONSE_ID, "object": "response", "created_at": 1, "model": "scripted",
        "status": "in_progress", "output": [], "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
    });
    stream.push("created", json!({"response": response}));
    if let Some(thinking) = &content.thinking {
        stream.reasoning(&format!("rs_{number}"), thinking);
    }
    if !content.text.is_empty() {
        stream.message(&format!("msg_{number}"), content);
    }
    content.calls.iter().for_each(|call| stream.call(call));

    let status = if content.hits_token_limit { "incomplete" } else { "completed" };
    response["status"] = status.into();
    response["incomplete_details"] =
        content.hits_token_limit.then(|| json!({"reason": "max_output_tokens"})).into();
    response["output"] = stream.items.clone().into();
    response["usage"] = json!({
        "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
        "input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0},
    });
    stream.push(status, json!({"response": response}));
    stream.events
}

#[derive(Default)]
struct Stream {
    events: Events,
    items: Vec<Value>,
}

impl Stream {
    fn reasoning(&mut self, id: &str, thinking: &str) {
        let mut item = json!({"type": "reasoning", "id": id, "summary": []});
        self.push_for_item("output_item.added", json!({"item": item}));
        item["summary"] = json!([{"type": "summary_text", "text": thinking}]);
        item["encrypted_content"] = signature(thinking).into();
        self.finish(item);
    }

    fn message(&mut self, id: &str, content: &Content) {
        let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
        let mut item =
            json!({"type": "message", "id": id, "role": "assistant", "status": "in_progress", "content": []});
        self.push_for_item("output_item.added", json!({"item": item}));
        self.push_for_item(
            "content_part.added",
            json!({"item_id": id, "content_index": 0, "part": part("")}),
        );
        for word in content.words() {
            let delta = json!({"item_id": id, "content_index": 0, "delta": word, "logprobs": []});
            self.push_for_item("output_text.delta", delta);
            self.events.mark_midway();
        }
        let whole = part(&content.text);
        self.push_for_item("content_part.done", json!({"item_id": id, "content_index": 0, "part": whole}));
        item["content"] = json!([whole]);
        item["status"] = "completed".into();
        self.finish(item);
    }

    fn call(&mut self, call: &Call) {
        let id = format!("fc_{}", call.id);
        let mut item = json!({"type": "function_call", "id": id, "call_id": call.id, "name": call.tool, "arguments": ""});
        self.push_for_item("output_item.added", json!({"item": item}));
        for piece in call.pieces() {
            self.push_for_item("function_call_arguments.delta", json!({"item_id": id, "delta": piece}));
            self.events.mark_midway();
        }
        item["arguments"] = call.arguments.as_str().into();
        item["status"] = "completed".into();
        self.finish(item);
    }

    fn finish(&mut self, item: Value) {
        self.push_for_item("output_item.done", json!({"item": item}));
        self.items.push(item);
    }

    fn push_for_item(&mut self, kind: &str, mut event: Value) {
        event["output_index"] = self.items.len().into();
        self.push(kind, event);
    }

    fn push(&mut self, kind: &str, mut event: Value) {
        event["type"] = format!("response.{kind}").into();
        event["sequence_number"] = self.events.all.len().into();
        self.events.push(event);
    }
}
