//! Google's `streamGenerateContent`, which only an outside agent speaks.

use serde_json::{Value, json};

use super::reply::{ApiError, Content, Events};
use super::request::{Checked, field, list, text_of};
use super::{Call, Message};

/// The model that a path names, if the path asks for a stream.
pub(super) fn model_in(target: &str) -> Option<&str> {
    target.strip_prefix("/v1beta/models/")?.strip_suffix(":streamGenerateContent?alt=sse")
}

pub(super) fn conversation(body: &Value) -> Checked<(String, Vec<Message>)> {
    let mut messages = Vec::new();
    for content in list(&body["contents"]) {
        let role = field(content, "role")?;
        for part in list(&content["parts"]) {
            messages.push(read_part(&role, part)?);
        }
    }
    Ok((text_of(&body["systemInstruction"]["parts"]), messages))
}

fn read_part(role: &str, part: &Value) -> Checked<Message> {
    // Ids are optional: without them, a result belongs to the call with its name.
    let id = |it: &Value| field(it, "id").or_else(|_| field(it, "name"));
    let (call, result) = (&part["functionCall"], &part["functionResponse"]);
    Ok(match role {
        "model" if call.is_object() => Message::Call(Call {
            id: id(call)?,
            tool: field(call, "name")?,
            arguments: call["args"].to_string(),
        }),
        "model" if part["thought"] == true => Message::Thinking(field(part, "text")?),
        "model" => Message::Assistant(field(part, "text")?),
        "user" if result.is_object() => {
            Message::Result { call_id: id(result)?, text: result["response"].to_string() }
        }
        "user" => Message::User(field(part, "text")?),
        _ => return Err(format!("unknown role {role}")),
    })
}

pub(super) fn tools(body: &Value) -> Checked<Vec<String>> {
    let functions = list(&body["tools"]).iter().flat_map(|tool| list(&tool["functionDeclarations"]));
    functions.map(|function| field(function, "name")).collect()
}

pub(super) fn stream(content: &Content, usage: (u64, u64)) -> Events {
    let mut events = Events::default();
    if let Some(thinking) = &content.thinking {
        events.push(piece(json!({"text": thinking, "thought": true})));
    }
    // A call's arguments come whole, as an object.
    let calls = content.calls.iter().map(|call| {
        let args: Value = serde_json::from_str(&call.arguments).expect("arguments that are JSON");
        json!({"functionCall": {"id": call.id, "name": call.tool, "args": args}})
    });
    for part in content.words().map(|word| json!({"text": word})).chain(calls) {
        events.push(piece(part));
        events.mark_midway();
    }
    events.push(last_piece("", if content.hits_token_limit { "MAX_TOKENS" } else { "STOP" }, usage));
    events
}

fn piece(part: Value) -> Value {
    json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]})
}

/// A reply that is not streamed is this alone.
pub(super) fn last_piece(text: &str, finish: &str, (input, output): (u64, u64)) -> Value {
    let mut last = piece(json!({"text": text}));
    last["candidates"][0]["finishReason"] = finish.into();
    last["usageMetadata"] =
        json!({"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input + output});
    last
}

pub(super) fn error(error: &ApiError) -> Value {
    json!({"error": {"code": error.status, "message": error.message, "status": error.code}})
}
