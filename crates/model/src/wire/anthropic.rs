//! Anthropic messages.

use basis_tasks_core::{Fault, FaultClass, ModelRequest, Part, ToolCall, Usage};
use serde_json::{Value, json};

use super::{
    json::{Lenient, Open},
    reader::{Decoder, Progress, cost, stop},
    transcript::{Encoder, Piece, ToolResult, is_plain_id},
};
use crate::{catalog::known_model, faults::fault, limits::REPLY_PARTS};

const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;

#[derive(Default)]
pub(super) struct Writer {
    /// The role of the message that is still open.
    role: Option<&'static str>,
    /// Where a marker goes in the last block of the last two user messages. The later one writes
    /// the cache. The earlier one finds the last request's entry, however many blocks lie between.
    markers: [Option<usize>; 2],
    /// The most that the model can write, if it is a known one.
    output_limit: Option<u64>,
}

impl Writer {
    /// Blocks of one role share a message, so that results and the text after them stay together.
    fn block<'a>(&mut self, out: &'a mut Open, role: &'static str) -> &'a mut Open {
        if self.role != Some(role) {
            if self.role.replace(role).is_some() {
                out.raw("]}");
            }
            out.next().raw("{").field("role", role).raw(r#","content":["#);
        }
        out.next()
    }

    /// The protocol requires a cap, and thinking counts against it.
    fn default_cap(&self, request: &ModelRequest) -> u64 {
        match (self.output_limit, request.effort.as_deref()) {
            (Some(limit), Some("xhigh" | "max")) => limit.min(128_000),
            // Current models think at `high` unless they are told otherwise.
            (Some(limit), Some("high") | None) => limit.min(64_000),
            (Some(limit), _) => limit.min(32_000),
            // Other models behind this protocol often have small contexts, which the cap counts against.
            (None, _) if !request.model.model.contains("claude") => 8192,
            // Every Claude model that takes an effort allows the first, and every current one the second.
            (None, Some("high" | "xhigh" | "max")) => 64_000,
            (None, _) => 32_000,
        }
    }

    fn end_user_block(&mut self, out: &mut Open) {
        self.markers[1] = Some(out.0.len());
        out.raw("}");
    }
}

impl Encoder for Writer {
    fn open(&mut self, out: &mut Open, request: &ModelRequest) {
        self.output_limit = known_model(&request.model).and_then(|model| model.limits.max_output_tokens);
        if !request.tools.is_empty() {
            out.raw(r#","tools":["#);
            for tool in request.tools.iter() {
                out.next().raw("{").field("name", &tool.name).field("description", &tool.description);
                out.field("input_schema", &tool.parameters).raw("}");
            }
            out.raw("]");
        }
        if !request.system.trim().is_empty() {
            let parts = request.system.split_at_checked(request.shared_system_bytes);
            let parts = parts.filter(|(shared, own)| !shared.trim().is_empty() && !own.trim().is_empty());
            let (shared, own) = parts.unwrap_or((&request.system, ""));
            // This marker covers the tools too, and still hits after a compaction, and for other tasks.
            out.raw(r#","system":[{"type":"text""#).field("text", shared).raw(CACHE_MARKER).raw("}");
            if !own.is_empty() {
                out.raw(r#",{"type":"text""#).field("text", own).raw("}");
            }
            out.raw("]");
        }
        out.raw(r#","messages":["#);
    }

    fn user(&mut self, out: &mut Open, text: &str) {
        self.block(out, "user").raw(r#"{"type":"text""#).field("text", text);
        self.end_user_block(out);
    }

    fn assistant(&mut self, out: &mut Open, pieces: &[Piece]) {
        self.markers = [self.markers[1], None];
        for piece in pieces {
            let out = self.block(out, "assistant");
            match piece {
                Piece::Text(text, _) => out.raw(r#"{"type":"text""#).field("text", text).raw("}"),
                Piece::Opaque(block) => out.value(block),
                Piece::Call(call) => {
                    out.raw(r#"{"type":"tool_use""#).field("id", &call.id).field("name", &call.name);
                    out.raw(r#","input":"#).raw(call.arguments).raw("}")
                }
            };
        }
    }

    fn result(&mut self, out: &mut Open, result: &ToolResult) {
        self.block(out, "user").raw(r#"{"type":"tool_result""#).field("tool_use_id", result.id);
        if result.images.is_empty() {
            out.field("content", result.text);
        } else {
            out.raw(r#","content":[{"type":"text""#).field("text", result.text).raw("}");
            for image in result.images {
                out.raw(r#",{"type":"image","source":{"type":"base64""#);
                out.field("media_type", &image.media_type).field("data", &image.base64).raw("}}");
            }
            out.raw("]");
        }
        if result.is_error {
            out.field("is_error", &true);
        }
        self.end_user_block(out);
    }

    fn close(&self, out: &mut Open, request: &ModelRequest) {
        out.raw(if self.role.is_some() { "]}]" } else { "]" });
        out.field("max_tokens", &request.max_output_tokens.unwrap_or_else(|| self.default_cap(request)));
        match request.effort.as_deref() {
            None => {}
            Some("none") => _ = out.field("thinking", &json!({"type": "disabled"})),
            Some(effort) => {
                let effort = if effort == "minimal" { "low" } else { effort };
                out.field("thinking", &json!({"type": "adaptive"}))
                    .field("output_config", &json!({"effort": effort}));
            }
        }
        out.raw("}");
    }

    fn accepts_id(&self, id: &str) -> bool {
        is_plain_id(id, 64)
    }

    fn insertions(&self) -> Vec<(usize, &'static str)> {
        self.markers.iter().flatten().map(|offset| (*offset, CACHE_MARKER)).collect()
    }
}

#[derive(Default)]
pub(super) struct Reader {
    blocks: Vec<Block>,
    /// The part of the prompt that was neither read from the cache nor written to it.
    uncached_tokens: u64,
}

struct Block {
    index: u64,
    value: Value,
    streamed_input: String,
}

impl Decoder for Reader {
    /// Counts are running totals, and one that is missing or null has not changed.
    fn count(&mut self, event: &Value, usage: &mut Usage) {
        let counts = event.get("usage").unwrap_or(&event["message"]["usage"]);
        for (name, total) in [
            ("input_tokens", &mut self.uncached_tokens),
            ("cache_read_input_tokens", &mut usage.cache_read_tokens),
            ("cache_creation_input_tokens", &mut usage.cache_write_tokens),
            ("output_tokens", &mut usage.output_tokens),
        ] {
            *total = counts[name].as_u64().filter(|count| *count > 0).unwrap_or(*total);
        }
        usage.input_tokens = self
            .uncached_tokens
            .saturating_add(usage.cache_read_tokens)
            .saturating_add(usage.cache_write_tokens);
        usage.cost = cost(counts).or(usage.cost);
    }

    fn event(&mut self, event: &Value, progress: &mut Progress) -> Result<(), Fault> {
        match event["type"].text() {
            "content_block_start" => self.start(event["index"].count(), &event["content_block"], progress)?,
            "content_block_delta" => self.extend(event["index"].count(), &event["delta"], progress)?,
            "message_delta" => {
                progress.stop = stop(event["delta"]["stop_reason"].text())?.or(progress.stop);
            }
            "message_stop" => progress.has_ended = true,
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: &Value, progress: &mut Progress) -> Result<(), Fault> {
        for (index, block) in (0..).zip(body["content"].list()) {
            self.start(index, block, progress)?;
        }
        progress.stop = stop(body["stop_reason"].text())?;
        Ok(())
    }

    fn into_parts(self: Box<Self>) -> Vec<Part> {
        self.blocks.into_iter().filter_map(Block::into_part).collect()
    }
}

impl Reader {
    fn start(&mut self, index: u64, block: &Value, progress: &mut Progress) -> Result<(), Fault> {
        progress.admit(block)?;
        if block["type"] == "text" {
            progress.show(block["text"].text());
        }
        self.blocks.push(Block { index, value: block.clone(), streamed_input: String::new() });
        REPLY_PARTS.check(self.blocks.len())
    }

    fn extend(&mut self, index: u64, delta: &Value, progress: &mut Progress) -> Result<(), Fault> {
        progress.admit(delta)?;
        let kind = delta["type"].text();
        if kind == "text_delta" && self.blocks.iter().all(|block| block.index != index) {
            self.start(index, &json!({"type": "text"}), progress)?;
        }
        let Some(block) = self.blocks.iter_mut().rfind(|block| block.index == index) else {
            return Err(fault(FaultClass::Permanent, "the server continued a block that it never began"));
        };
        match kind {
            "text_delta" => {
                block.value.append("text", delta["text"].text());
                progress.show(delta["text"].text());
            }
            "thinking_delta" => block.value.append("thinking", delta["thinking"].text()),
            "signature_delta" => block.value.append("signature", delta["signature"].text()),
            "input_json_delta" => block.streamed_input.push_str(delta["partial_json"].text()),
            _ => {}
        }
        Ok(())
    }
}

impl Block {
    fn into_part(self) -> Option<Part> {
        let Self { value, streamed_input, .. } = self;
        match value["type"].text() {
            "text" => Some(value["text"].text()).filter(|text| !text.is_empty()).map(Part::text),
            "tool_use" => {
                let is_streamed = !streamed_input.trim().is_empty();
                let arguments = if is_streamed { streamed_input } else { value["input"].text_or_json() };
                let (id, name) = (value["id"].text().into(), value["name"].text().into());
                Some(Part::Call(ToolCall { id, name, arguments, extra: None }))
            }
            "thinking" | "redacted_thinking" => Some(Part::Opaque(value)),
            // Other blocks belong to features that are never asked for, and could not be rebuilt whole.
            _ => None,
        }
    }
}
