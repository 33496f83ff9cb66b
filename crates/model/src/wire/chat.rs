//! OpenAI chat completions, and the many servers that follow it loosely.

use basis_tasks_core::{Fault, Image, ModelRequest, Part, Stop, ToolCall, Usage};
use serde_json::{Value, json};

use super::{
    Dialect,
    json::{Lenient, Open, is_object},
    reader::{self, Decoder, Progress},
    transcript::{Call, Encoder, IMAGES_LABEL, Piece, ToolResult, data_url, is_plain_id},
};
use crate::{faults, limits::REPLY_PARTS, providers::Quirk};

/// The fields of an assistant message that go back as they came.
const ECHOED: [&str; 4] = ["reasoning_content", "reasoning", "reasoning_details", "extra_content"];
/// What Gemini takes in place of a signature, for a call that another model made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) struct Writer {
    dialect: Dialect,
    /// The `reasoning_content` of a reply that has none, if the server needs the field.
    blank_reasoning: Option<Value>,
    is_users_turn: bool,
}

impl Writer {
    pub(super) fn new(dialect: Dialect, needs_reasoning: bool) -> Self {
        // Kimi takes an empty text for a missing one.
        let blank =
            if needs_reasoning { Some(" ") } else { dialect.has(Quirk::ReasoningContent).then_some("") };
        Self { dialect, blank_reasoning: blank.map(Value::from), is_users_turn: true }
    }

    fn open_user_message<'a>(&mut self, out: &'a mut Open) -> &'a mut Open {
        if !self.is_users_turn && self.dialect.has(Quirk::AlternatingRoles) {
            self.assistant(out, &[Piece::Text("(no reply)".into(), None)]);
        }
        self.is_users_turn = false;
        out.next().raw(r#"{"role":"user""#)
    }

    fn call(&self, call: &Call, is_first: bool) -> Value {
        let function = json!({"name": call.name, "arguments": call.arguments});
        let mut value = json!({"id": call.id, "type": "function", "function": function});
        if let Some(content) = call.extra.and_then(|extra| extra.get("extra_content")) {
            value["extra_content"] = content.clone();
        } else if is_first && self.dialect.has(Quirk::ThoughtSignatures) {
            value["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
        }
        value
    }
}

impl Encoder for Writer {
    fn open(&mut self, out: &mut Open, request: &ModelRequest) {
        if !self.dialect.has(Quirk::NoStreamOptions) {
            out.field("stream_options", &json!({"include_usage": true}));
        }
        if !request.tools.is_empty() {
            out.raw(r#","tools":["#);
            for tool in request.tools.iter() {
                out.next().raw(r#"{"type":"function""#).field("function", tool).raw("}");
            }
            out.raw("]");
        }
        out.raw(r#","messages":["#);
        if !request.system.trim().is_empty() {
            out.raw(r#"{"role":"system""#).field("content", &request.system).raw("}");
        }
    }

    fn user(&mut self, out: &mut Open, text: &str) {
        self.open_user_message(out).field("content", text).raw("}");
    }

    fn assistant(&mut self, out: &mut Open, pieces: &[Piece]) {
        let (mut text, mut calls, mut opaque) = (String::new(), Vec::new(), &Value::Null);
        for piece in pieces {
            match piece {
                Piece::Text(more, _) => text.push_str(more),
                Piece::Call(call) => calls.push(self.call(call, calls.is_empty())),
                Piece::Opaque(value) => opaque = value,
            }
        }
        let content = match opaque.get("thinking") {
            Some(thought) => {
                let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": thought}]});
                let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
                [thinking].into_iter().chain(text).collect()
            }
            None if text.is_empty() => Value::Null,
            None => text.into(),
        };
        out.next().raw(r#"{"role":"assistant""#).field("content", &content);
        for name in ECHOED {
            let blank = self.blank_reasoning.as_ref().filter(|_| name == "reasoning_content");
            let given = opaque.get(name).filter(|value| blank.is_none() || *value != "");
            if let Some(value) = given.or(blank) {
                out.field(name, value);
            }
        }
        if !calls.is_empty() {
            out.field("tool_calls", &calls);
        }
        out.raw("}");
        self.is_users_turn = calls.is_empty();
    }

    fn result(&mut self, out: &mut Open, ToolResult { id, text, .. }: &ToolResult) {
        out.next().raw(r#"{"role":"tool""#).field("tool_call_id", id).field("content", text).raw("}");
    }

    fn images(&mut self, out: &mut Open, images: &[Image]) {
        self.open_user_message(out).raw(r#","content":[{"type":"text""#).field("text", IMAGES_LABEL).raw("}");
        for image in images {
            out.raw(r#",{"type":"image_url","image_url":{"#).field("url", &data_url(image)).raw("}}");
        }
        out.raw("]}");
    }

    fn close(&self, out: &mut Open, request: &ModelRequest) {
        out.raw("]");
        if let Some(cap) = request.max_output_tokens {
            let usual = if self.dialect.has(Quirk::CompletionTokens) {
                "max_completion_tokens"
            } else {
                "max_tokens"
            };
            out.field(self.dialect.cap_field.as_deref().unwrap_or(usual), &cap);
        }
        if let Some(effort) = &request.effort {
            if self.dialect.has(Quirk::NestedEffort) {
                out.field("reasoning", &json!({"effort": effort}));
            } else {
                out.field("reasoning_effort", effort);
            }
        }
        if let Some(key) = request.cache_key.as_ref().filter(|_| self.dialect.has(Quirk::CacheKey)) {
            out.field("prompt_cache_key", key);
        }
        // At the top level, it stands for a marker on the last block.
        if self.dialect.has(Quirk::CacheControl) && request.model.model.contains("claude") {
            out.field("cache_control", &json!({"type": "ephemeral"}));
        }
        out.raw("}");
    }

    fn accepts_id(&self, id: &str) -> bool {
        if self.dialect.has(Quirk::NineCharacterIds) {
            id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        } else if self.dialect.has(Quirk::ShortIds) {
            is_plain_id(id, 40)
        } else {
            // Some models and gateways keep meaning in their ids, such as `functions.shell:0`.
            !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_graphic())
        }
    }
}

pub(super) struct Reader {
    text: String,
    is_refusal: bool,
    last_event_had_usage: bool,
    /// Each with the index that its deltas carry.
    calls: Vec<(u64, ToolCall)>,
    /// The model's reasoning, under the names that the server gave it.
    opaque: Value,
    details: Vec<Value>,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            text: String::new(),
            is_refusal: false,
            last_event_had_usage: false,
            calls: Vec::new(),
            opaque: json!({}),
            details: Vec::new(),
        }
    }
}

impl Decoder for Reader {
    fn count(&mut self, event: &Value, usage: &mut Usage) {
        // Groq and Kimi have places of their own for it.
        let places = [&event["usage"], &event["x_groq"]["usage"], &event["choices"][0]["usage"]];
        let counted = places.into_iter().map(reader::usage).find(|counted| *counted != Usage::default());
        self.last_event_had_usage = counted.is_some();
        // Venice puts the cost beside the usage.
        let cost = counted.and_then(|counted| counted.cost).or(reader::cost(event)).or(usage.cost);
        *usage = Usage { cost, ..counted.unwrap_or(*usage) };
    }

    fn event(&mut self, event: &Value, progress: &mut Progress) -> Result<(), Fault> {
        let choice = &event["choices"][0];
        if choice["error"].is_object() {
            return Err(faults::of_event(choice));
        }
        if let Some(delta) = choice.get("delta").or(choice.get("message")) {
            progress.admit(delta)?;
            self.delta(delta, progress)?;
        }
        // A second, ordinary reason must not hide that the reply was cut off.
        if let Some(stop) = reader::stop(choice["finish_reason"].text())? {
            progress.stop = match stop {
                Stop::Finished => progress.stop.or(Some(self.ordinary_stop())),
                stop => Some(stop),
            };
        }
        Ok(())
    }

    fn whole(&mut self, body: &Value, progress: &mut Progress) -> Result<(), Fault> {
        self.event(body, progress)
    }

    /// Snowflake gives no finish reason. Usage is sent last, so it shows that nothing was lost.
    fn implied_stop(&self) -> Option<Stop> {
        self.last_event_had_usage.then(|| self.ordinary_stop())
    }

    fn into_parts(mut self: Box<Self>) -> Vec<Part> {
        if !self.details.is_empty() {
            // The details hold the same text, and its signatures.
            self.opaque = json!({"reasoning_details": self.details});
        }
        let opaque = (self.opaque != json!({})).then_some(Part::Opaque(self.opaque));
        let text = (!self.text.is_empty()).then_some(Part::text(self.text));
        let calls = self.calls.into_iter().map(|(_, call)| call);
        let calls = calls.filter(|call| !call.name.is_empty() || !call.arguments.is_empty()).map(Part::Call);
        opaque.into_iter().chain(text).chain(calls).collect()
    }
}

impl Reader {
    fn ordinary_stop(&self) -> Stop {
        if self.is_refusal { Stop::Refused } else { Stop::Finished }
    }

    fn delta(&mut self, delta: &Value, progress: &mut Progress) -> Result<(), Fault> {
        self.say(delta["content"].text(), progress);
        for part in delta["content"].list() {
            self.say(part["text"].text(), progress);
            for thought in part["thinking"].list() {
                self.opaque.append("thinking", thought["text"].text());
            }
        }
        self.is_refusal |= !delta["refusal"].text().is_empty();
        self.say(delta["refusal"].text(), progress);

        // A server that sends both sends the same text twice.
        let said = ["reasoning_content", "reasoning"].into_iter().find(|name| !delta[name].text().is_empty());
        // DeepSeek wants its field back even when empty, and may stand behind any gateway.
        if let Some(name) = said.or(Some("reasoning_content").filter(|name| delta[name].is_string())) {
            self.opaque.append(name, delta[name].text());
        }
        for detail in delta["reasoning_details"].list() {
            self.detail(detail);
        }
        for call in delta["tool_calls"].list() {
            self.call(call, &call["function"])?;
        }
        if delta["function_call"].is_object() {
            self.call(&Value::Null, &delta["function_call"])?;
        }
        if let Some(content) = delta.get("extra_content").filter(|content| content.is_object()) {
            match self.calls.last_mut() {
                Some((_, call)) => _ = call.extra.get_or_insert_with(|| json!({"extra_content": content})),
                None => self.opaque["extra_content"] = content.clone(),
            }
        }
        Ok(())
    }

    fn say(&mut self, text: &str, progress: &mut Progress) {
        self.text.push_str(text);
        progress.show(text);
    }

    /// OpenRouter streams one block of reasoning as many fragments, and its signature last.
    fn detail(&mut self, detail: &Value) {
        let continues = |last: &&mut Value| {
            matches!(detail["type"].text(), "reasoning.text" | "reasoning.summary")
                && (&last["type"], &last["index"]) == (&detail["type"], &detail["index"])
                && last["signature"].text().is_empty()
        };
        let (Some(last), Some(fields)) = (self.details.last_mut().filter(continues), detail.as_object())
        else {
            return self.details.push(detail.clone());
        };
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match name.as_str() {
                "text" | "summary" => last.append(name, value.text()),
                _ => last[name] = value.clone(),
            }
        }
    }

    fn call(&mut self, delta: &Value, function: &Value) -> Result<(), Fault> {
        let (index, id) = (delta["index"].as_u64(), delta["id"].text());
        let (name, arguments) = (function["name"].text(), function["arguments"].text_or_json());
        let position = self.continued(index, id, name, &arguments).unwrap_or_else(|| {
            let call =
                ToolCall { id: String::new(), name: String::new(), arguments: String::new(), extra: None };
            self.calls.push((index.unwrap_or(self.calls.len() as u64), call));
            self.calls.len() - 1
        });
        let call = &mut self.calls[position].1;
        if call.id.is_empty() {
            call.id = id.to_owned();
        }
        // Some servers repeat the name in every delta, and some stream it in pieces.
        if call.name != name {
            call.name.push_str(name);
        }
        call.arguments.push_str(&arguments);
        if delta["extra_content"].is_object() {
            call.extra = Some(json!({"extra_content": delta["extra_content"]}));
        }
        REPLY_PARTS.check(self.calls.len())
    }

    /// The call that a delta adds to. Indexes may be missing or all 0, and ids missing or repeated.
    fn continued(&self, index: Option<u64>, id: &str, name: &str, arguments: &str) -> Option<usize> {
        let by_id = || self.calls.iter().rposition(|(_, call)| !id.is_empty() && call.id == id);
        let position = match index {
            Some(index) => self.calls.iter().rposition(|(other, _)| *other == index),
            None => by_id().or(self.calls.len().checked_sub(1)),
        }?;
        let call = &self.calls[position].1;
        let has_other_id = !id.is_empty() && !call.id.is_empty() && call.id != id;
        let starts_anew = || {
            let is_new_start = name != call.name || arguments.trim_start().starts_with('{');
            is_new_start && call.arguments.trim_end().ends_with('}') && is_object(&call.arguments)
        };
        let is_new =
            if name.is_empty() { has_other_id && index.is_none() } else { has_other_id || starts_anew() };
        (!is_new).then_some(position)
    }
}
