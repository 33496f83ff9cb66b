//! The OpenAI Responses API, with nothing stored on the server.

use basis_tasks_core::{Fault, FaultClass, Image, ModelRequest, Part, Stop, ToolCall, Usage};
use serde_json::{Map, Value, json};

use super::{
    json::{Lenient, Open},
    reader::{self, Decoder, Progress},
    transcript::{Encoder, IMAGES_LABEL, Piece, ToolResult, data_url, is_plain_id},
};
use crate::{
    faults::{self, fault},
    limits::REPLY_PARTS,
};

pub(super) struct Writer;

impl Encoder for Writer {
    fn open(&mut self, out: &mut Open, request: &ModelRequest) {
        out.field("store", &false).field("include", &["reasoning.encrypted_content"]);
        if !request.system.trim().is_empty() {
            out.field("instructions", &request.system);
        }
        if !request.tools.is_empty() {
            out.raw(r#","tools":["#);
            for tool in request.tools.iter() {
                out.next()
                    .raw(r#"{"type":"function""#)
                    .field("name", &tool.name)
                    .field("description", &tool.description);
                out.field("parameters", &tool.parameters).field("strict", &false).raw("}");
            }
            out.raw("]");
        }
        out.raw(r#","input":["#);
    }

    fn user(&mut self, out: &mut Open, text: &str) {
        out.next().raw(r#"{"type":"message","role":"user""#).field("content", text).raw("}");
    }

    fn assistant(&mut self, out: &mut Open, pieces: &[Piece]) {
        for piece in pieces {
            match piece {
                Piece::Opaque(item) => out.next().value(item),
                // Without an id, only the short form of a message is valid.
                Piece::Text(text, None) => {
                    out.next().raw(r#"{"type":"message","role":"assistant""#).field("content", text).raw("}")
                }
                Piece::Text(text, extra) => {
                    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
                    item(out, "message", *extra)
                        .field("role", "assistant")
                        .field("content", &content)
                        .raw("}")
                }
                Piece::Call(call) => {
                    item(out, "function_call", call.extra)
                        .field("call_id", &call.id)
                        .field("name", &call.name);
                    out.field("arguments", call.arguments).raw("}")
                }
            };
        }
    }

    fn result(&mut self, out: &mut Open, ToolResult { id, text, .. }: &ToolResult) {
        item(out, "function_call_output", None).field("call_id", id).field("output", text).raw("}");
    }

    /// OpenAI takes an image in a call's output too, but many builds of llama.cpp do not.
    fn images(&mut self, out: &mut Open, images: &[Image]) {
        item(out, "message", None).field("role", "user");
        out.raw(r#","content":[{"type":"input_text""#).field("text", IMAGES_LABEL).raw("}");
        for image in images {
            out.raw(r#",{"type":"input_image","detail":"auto""#)
                .field("image_url", &data_url(image))
                .raw("}");
        }
        out.raw("]}");
    }

    fn close(&self, out: &mut Open, request: &ModelRequest) {
        out.raw("]");
        if let Some(cap) = request.max_output_tokens {
            out.field("max_output_tokens", &cap);
        }
        if let Some(effort) = &request.effort {
            out.field("reasoning", &json!({"effort": effort}));
        }
        if let Some(key) = &request.cache_key {
            out.field("prompt_cache_key", key);
        }
        out.raw("}");
    }

    fn accepts_id(&self, id: &str) -> bool {
        is_plain_id(id, 64)
    }
}

/// Opens an item with the fields that came with it, such as `id` and `phase`.
fn item<'a>(out: &'a mut Open, kind: &str, extra: Option<&Value>) -> &'a mut Open {
    out.next().raw("{").field("type", kind);
    for (name, value) in extra.and_then(Value::as_object).into_iter().flatten() {
        out.field(name, value);
    }
    out
}

/// The fields of an item that a part holds in its own terms. The rest are its `extra`.
const UNDERSTOOD: [&str; 6] = ["type", "role", "content", "call_id", "name", "arguments"];

#[derive(Default)]
pub(super) struct Reader {
    /// Each with its `output_index`, since they may finish in any order. Only finished items: the
    /// encrypted reasoning in one that has just been added may be partial.
    items: Vec<(u64, Value)>,
    /// The text shown since the last finished item.
    unfinished_text: String,
}

impl Decoder for Reader {
    fn count(&mut self, event: &Value, usage: &mut Usage) {
        let counts = &event.get("response").unwrap_or(event)["usage"];
        if counts.is_object() {
            *usage = reader::usage(counts);
        }
    }

    fn event(&mut self, event: &Value, progress: &mut Progress) -> Result<(), Fault> {
        match event["type"].text() {
            "response.output_text.delta" | "response.refusal.delta" => {
                progress.admit(&event["delta"])?;
                self.unfinished_text.push_str(event["delta"].text());
                progress.show(event["delta"].text());
                Ok(())
            }
            "response.output_item.done" => {
                let index = event["output_index"].as_u64().unwrap_or(self.items.len() as u64);
                self.add(index, &event["item"], progress)
            }
            "response.completed" => self.end(&event["response"], "completed", progress),
            "response.incomplete" => self.end(&event["response"], "incomplete", progress),
            "response.failed" => self.end(&event["response"], "failed", progress),
            _ => Ok(()),
        }
    }

    fn whole(&mut self, body: &Value, progress: &mut Progress) -> Result<(), Fault> {
        if body["output"].is_array() { self.end(body, "completed", progress) } else { Ok(()) }
    }

    fn into_parts(mut self: Box<Self>) -> Vec<Part> {
        self.items.sort_by_key(|(index, _)| *index);
        let unfinished = (!self.unfinished_text.is_empty()).then_some(Part::text(self.unfinished_text));
        self.items.into_iter().filter_map(|(_, item)| part(item)).chain(unfinished).collect()
    }
}

impl Reader {
    fn add(&mut self, index: u64, item: &Value, progress: &mut Progress) -> Result<(), Fault> {
        progress.admit(item)?;
        // Not by the index alone, which some gateways leave at 0.
        let is_repeat = |(at, known): &&mut (u64, Value)| *at == index && is_same_item(known, item);
        if let Some((_, known)) = self.items.iter_mut().find(is_repeat) {
            *known = item.clone();
            return Ok(());
        }
        if item["type"] == "message" && std::mem::take(&mut self.unfinished_text).is_empty() {
            progress.show(&text_of(item));
        }
        self.items.push((index, item.clone()));
        REPLY_PARTS.check(self.items.len())
    }

    fn end(&mut self, response: &Value, implied_status: &str, progress: &mut Progress) -> Result<(), Fault> {
        // Some items, and with some servers all, come only here.
        let output = response["output"].list();
        REPLY_PARTS.check(output.len())?;
        for (index, item) in (0..).zip(output) {
            let is_known = |(at, known): &(u64, Value)| {
                *at == index || (item["id"].is_string() && is_same_item(known, item))
            };
            if self.items.len() < output.len() && !self.items.iter().any(is_known) {
                self.add(index, item, progress)?;
            }
        }
        let mut contents = self.items.iter().flat_map(|(_, item)| item["content"].list());
        let status = if implied_status == "completed" { response["status"].text() } else { implied_status };
        let stop = match (status, response["incomplete_details"]["reason"].text()) {
            ("completed" | "", _) if contents.any(|part| part["type"] == "refusal") => Stop::Refused,
            ("completed" | "", _) => Stop::Finished,
            _ if response["error"].is_object() => return Err(faults::of_event(response)),
            ("failed", _) => {
                return Err(fault(FaultClass::Permanent, "the response failed, with no reason given"));
            }
            (_, reason) => {
                reader::stop(reason)?.filter(|stop| *stop != Stop::Finished).unwrap_or(Stop::Other)
            }
        };
        (progress.stop, progress.has_ended) = (Some(stop), true);
        Ok(())
    }
}

fn is_same_item(one: &Value, other: &Value) -> bool {
    ["type", "id", "call_id"].iter().all(|field| one[field] == other[field])
}

fn part(item: Value) -> Option<Part> {
    let extra = || {
        let fields = item.as_object()?.iter().filter(|(name, _)| !UNDERSTOOD.contains(&name.as_str()));
        let fields: Map<_, _> = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
        (!fields.is_empty()).then_some(fields.into())
    };
    match item["type"].text() {
        "message" => Some(Part::Text { text: text_of(&item), extra: extra() }),
        "function_call" => {
            let (id, name) = (item["call_id"].text().into(), item["name"].text().into());
            Some(Part::Call(ToolCall {
                id,
                name,
                arguments: item["arguments"].text_or_json(),
                extra: extra(),
            }))
        }
        "" => None,
        _ => Some(Part::Opaque(item)),
    }
}

fn text_of(message: &Value) -> String {
    let parts =
        message["content"].list().iter().flat_map(|part| [part["text"].text(), part["refusal"].text()]);
    parts.chain([message["content"].text()]).collect()
}
