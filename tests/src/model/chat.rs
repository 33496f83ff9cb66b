//! OpenAI chat completions.

use serde_json::{Value, json};

use super::reply::{ApiError, Content, Events};
use super::request::{Checked, field, list, require, text_of};
use super::{Call, Message};

pub(super) fn conversation(body: &Value) -> Checked<(String, Vec<Message>)> {
    require(body["tools"] != json!([]), "tools must not be an empty list")?;
    let (mut system, mut messages) = (String::new(), Vec::new());
    for message in list(&body["messages"]) {
        let text = text_of(&message["content"]);
        match field(message, "role")?.as_str() {
            "system" | "developer" => system += &text,
            "user" => messages.push(Message::User(text)),
            "tool" => messages.push(Message::Result { call_id: field(message, "tool_call_id")?, text }),
            "assistant" => {
                let calls = list(&message["tool_calls"]);
                require(message["tool_calls"] != json!([]), "tool_calls must not be an empty list")?;
                require(!message["content"].is_null() || !calls.is_empty(), "an assistant message is empty")?;
                messages.extend(field(message, "reasoning_content").map(Message::Thinking));
                messages.extend((!text.is_empty()).then_some(Message::Assistant(text)));
                for call in calls {
                    let (id, function) = (field(call, "id")?, &call["function"]);
                    let (tool, arguments) = (field(function, "name")?, field(function, "arguments")?);
                    messages.push(Message::Call(Call { id, tool, arguments }));
                }
            }
            role => return Err(format!("unknown role {role}")),
        }
    }
    Ok((system, messages))
}

pub(super) fn stream(content: &Content, (input, output): (u64, u64)) -> Events {
    let chunk = |choices: Value| json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "scripted", "choices": choices});
    let delta = |delta: Value| chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]));

    let mut events = Events::default();
    events.push(delta(json!({"role": "assistant", "content": ""})));
    if let Some(thinking) = &content.thinking {
        events.push(delta(json!({"reasoning_content": thinking})));
    }
    for word in content.words() {
        events.push(delta(json!({"content": word})));
        events.mark_midway();
    }
    for (index, call) in content.calls.iter().enumerate() {
        let function = json!({"name": call.tool, "arguments": ""});
        let start = json!({"index": index, "id": call.id, "type": "function", "function": function});
        events.push(delta(json!({"tool_calls": [start]})));
        for piece in call.pieces() {
            events.push(delta(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})));
            events.mark_midway();
        }
    }
    let finish = match (content.hits_token_limit, content.calls.is_empty()) {
        (true, _) => "length",
        (false, true) => "stop",
        (false, false) => "tool_calls",
    };
    events.push(chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish}])));
    let mut last = chunk(json!([]));
    last["usage"] =
        json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
    events.push(last);
    events.all.push("data: [DONE]\n\n".into());
    events
}

/// The Responses API has the same error bodies.
pub(super) fn error(error: &ApiError) -> Value {
    json!({"error": {"message": error.message, "type": error.code, "param": null, "code": error.code}})
}
