//! From the bytes of a response to a reply, the same way for every protocol.

use std::mem;

use basis_tasks_core::{Fault, FaultClass, Part, Reply, Stop, Usage};
use serde_json::Value;

use super::{
    anthropic, chat,
    json::{self, Lenient},
    responses,
};
use crate::{
    faults::{self, fault},
    limits::{EVENT_BYTES, REPLY_BYTES, STREAM_BYTES},
    providers::Protocol,
};

const DONE: &[u8] = b"[DONE]";

/// One protocol's reading of events.
pub(super) trait Decoder {
    /// Takes the usage from an event or a whole body. It comes first, since an error may carry usage too.
    fn count(&mut self, event: &Value, usage: &mut Usage);
    fn event(&mut self, event: &Value, progress: &mut Progress) -> Result<(), Fault>;
    /// A reply in one piece, from a server that does not stream.
    fn whole(&mut self, body: &Value, progress: &mut Progress) -> Result<(), Fault>;
    /// Why the reply ends, if the stream says `[DONE]` without having given a reason.
    fn implied_stop(&self) -> Option<Stop> {
        None
    }
    fn into_parts(self: Box<Self>) -> Vec<Part>;
}

/// What every protocol tells of a reply besides its parts.
pub(super) struct Progress<'a> {
    pub(super) on_text: &'a mut dyn FnMut(&str),
    /// Set once the server has said why the reply ends. Without it there is no reply.
    pub(super) stop: Option<Stop>,
    pub(super) usage: Usage,
    /// The protocol's last event has come.
    pub(super) has_ended: bool,
    size: usize,
}

impl Progress<'_> {
    /// Counts a piece of the reply against the limit.
    pub(super) fn admit(&mut self, piece: &Value) -> Result<(), Fault> {
        self.size += json::weight(piece);
        REPLY_BYTES.check(self.size)
    }

    pub(super) fn show(&mut self, text: &str) {
        if !text.is_empty() {
            (self.on_text)(text);
        }
    }
}

/// Told from the first byte, since servers mislabel their content.
enum Shape {
    Unknown,
    Events(Events),
    Json(Vec<u8>),
}

pub(crate) struct ReplyReader<'a> {
    shape: Shape,
    decoder: Box<dyn Decoder>,
    progress: Progress<'a>,
    received: usize,
    events: usize,
}

impl<'a> ReplyReader<'a> {
    pub(crate) fn new(protocol: Protocol, on_text: &'a mut dyn FnMut(&str)) -> Self {
        let decoder: Box<dyn Decoder> = match protocol {
            Protocol::Chat => Box::<chat::Reader>::default(),
            Protocol::Anthropic => Box::<anthropic::Reader>::default(),
            Protocol::Responses => Box::<responses::Reader>::default(),
        };
        let progress = Progress { on_text, stop: None, usage: Usage::default(), has_ended: false, size: 0 };
        Self { shape: Shape::Unknown, decoder, progress, received: 0, events: 0 }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.progress.has_ended
    }

    /// Grows with each event that is more than a keep-alive.
    pub(crate) fn progress(&self) -> usize {
        self.events
    }

    /// A fault from here or from [`Self::finish`] has the usage so far.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.read_bytes(bytes).map_err(|fault| self.with_usage(fault))
    }

    /// `broken` is why the body ended early, if it did. That does no harm once the server has said
    /// why the reply ends, since only the token counts can follow.
    pub(crate) fn finish(mut self, broken: Option<Fault>) -> Result<Reply, Fault> {
        let stop = self.read_end(broken).map_err(|fault| self.with_usage(fault))?;
        let mut parts = self.decoder.into_parts();
        for part in &mut parts {
            if let Part::Call(call) = part
                && matches!(call.arguments.trim(), "" | "null")
            {
                call.arguments = "{}".into();
            }
        }
        Ok(Reply { parts, stop, usage: self.progress.usage })
    }

    /// A reply that has begun is billed. What it wrote is estimated if the server broke off before counting.
    fn with_usage(&self, fault: Fault) -> Fault {
        let Progress { size, usage, .. } = self.progress;
        let is_billed = size > 0 || usage != Usage::default();
        // Anthropic's first event counts one token.
        let output_tokens = if usage.output_tokens > 1 {
            usage.output_tokens
        } else {
            usage.output_tokens.max(size as u64 / 4)
        };
        Fault { usage: is_billed.then(|| Box::new(Usage { output_tokens, ..usage })), ..fault }
    }

    fn read_bytes(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        self.received += bytes.len();
        STREAM_BYTES.check(self.received)?;
        while !bytes.is_empty() && !self.has_ended() {
            match &mut self.shape {
                Shape::Unknown => match bytes[0] {
                    // White space and the bytes of a byte order mark.
                    b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF => bytes = &bytes[1..],
                    b'{' | b'[' => self.shape = Shape::Json(Vec::new()),
                    b'<' => return Err(not_a_model("a web page")),
                    _ => self.shape = Shape::Events(Events::default()),
                },
                Shape::Events(events) => {
                    if let Some(event) = events.next(&mut bytes)? {
                        self.read(&event)?;
                    }
                }
                Shape::Json(body) => {
                    EVENT_BYTES.check(body.len() + bytes.len())?;
                    body.extend_from_slice(std::mem::take(&mut bytes));
                }
            }
        }
        Ok(())
    }

    fn read_end(&mut self, broken: Option<Fault>) -> Result<Stop, Fault> {
        match std::mem::replace(&mut self.shape, Shape::Unknown) {
            Shape::Events(mut events) if !self.has_ended() => {
                let is_whole =
                    |event: &Event| event.data.trim_ascii() == DONE || json::parse(&event.data).is_ok();
                if let Some(event) = events.unfinished().filter(is_whole) {
                    self.read(&event)?;
                }
            }
            Shape::Json(body) if broken.is_none() => {
                let body = json::parse(&body)?;
                self.decoder.count(&body, &mut self.progress.usage);
                check(&body)?;
                self.decoder.whole(&body, &mut self.progress)?;
                self.progress.stop.ok_or_else(|| not_a_model("JSON that is no reply"))?;
            }
            _ => {}
        }
        // A stream that ends in good order was not cut by the network.
        let cut = || Fault {
            may_persist: self.has_ended(),
            ..fault(FaultClass::Transient, "the stream ended before the reply was finished")
        };
        self.progress.stop.ok_or_else(|| broken.unwrap_or_else(cut))
    }

    fn read(&mut self, event: &Event) -> Result<(), Fault> {
        let data = event.data.trim_ascii();
        if event.is_error {
            let error = json::parse(data).unwrap_or_else(|_| String::from_utf8_lossy(data).into());
            return Err(faults::of_event(&error));
        }
        if data == DONE {
            self.progress.stop = self.progress.stop.or(self.decoder.implied_stop());
            self.progress.has_ended = true;
            return Ok(());
        }
        let event = json::parse(data)?;
        self.decoder.count(&event, &mut self.progress.usage);
        check(&event)?;
        self.events += usize::from(!matches!(event["type"].text(), "ping" | "keepalive"));
        self.decoder.event(&event, &mut self.progress)
    }
}

fn check(event: &Value) -> Result<(), Fault> {
    let inner = event.get(0).unwrap_or(event);
    let has_error = inner["error"].is_object() || !inner["error"].text().is_empty();
    if has_error || inner["type"] == "error" || inner["object"] == "error" {
        return Err(faults::of_event(inner));
    }
    Ok(())
}

/// A wrong URL if it happens from the start, and a gateway's transient fault if it happens later.
fn not_a_model(what: &str) -> Fault {
    fault(
        FaultClass::Unreachable,
        format!("the server answered with {what}; check --base-url and --provider"),
    )
}

/// Server-sent events, from bytes split anywhere.
#[derive(Default)]
struct Events {
    line: Vec<u8>,
    event: Event,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
}

#[derive(Default)]
struct Event {
    is_error: bool,
    data: Vec<u8>,
}

impl Events {
    /// Takes bytes from `input` until an event is whole, or none are left.
    fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event>, Fault> {
        while !input.is_empty() {
            if mem::take(&mut self.after_cr) && input[0] == b'\n' {
                *input = &input[1..];
            }
            let end = input.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (piece, rest) = input.split_at(end.unwrap_or(input.len()));
            EVENT_BYTES.check(self.event.data.len() + self.line.len() + piece.len())?;
            self.line.extend_from_slice(piece);
            self.after_cr = rest.first() == Some(&b'\r');
            *input = rest.get(1..).unwrap_or_default();
            if end.is_some()
                && let Some(event) = self.end_line()
            {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// The last event, if no blank line closed it. It may be cut short.
    fn unfinished(&mut self) -> Option<Event> {
        self.end_line().or_else(|| self.end_line())
    }

    fn end_line(&mut self) -> Option<Event> {
        if self.line.is_empty() {
            return Some(mem::take(&mut self.event)).filter(|event| !event.data.trim_ascii().is_empty());
        }
        let mut halves = self.line.splitn(2, |byte| *byte == b':');
        match (halves.next().unwrap_or_default(), halves.next().unwrap_or_default()) {
            (b"event", name) => self.event.is_error = name.trim_ascii() == b"error",
            // Older builds of llama.cpp send an error under a field of that name.
            (field @ (b"data" | b"error"), value) => {
                self.event.is_error |= field == b"error";
                self.event.data.extend_from_slice(value);
                self.event.data.push(b'\n');
            }
            _ => {}
        }
        self.line.clear();
        None
    }
}

/// xAI counts cost in ticks.
const TICKS_PER_DOLLAR: f64 = 1e10;

/// `None` while the server has given no reason. Only a reason that is known to mean so is `Finished`.
/// Gateways pass on other vendors' words, so the protocols share this and [`usage`].
pub(super) fn stop(reason: &str) -> Result<Option<Stop>, Fault> {
    // Gemini adds details after a colon.
    let word = reason.split(':').next().unwrap_or_default().trim().to_ascii_lowercase();
    Ok(Some(match word.as_str() {
        "" => return Ok(None),
        "stop" | "stop_sequence" | "end_turn" | "end" | "eos" | "eos_token" | "complete" | "completed"
        | "tool_calls" | "tool_call" | "tool_use" | "function_call" => Stop::Finished,
        // A paused turn is unfinished in the same way as one that ran out of tokens.
        "length" | "max_tokens" | "max_output_tokens" | "pause_turn" => Stop::Length,
        "content_filter"
        | "content_filtered"
        | "refusal"
        | "safety"
        | "sensitive"
        | "recitation"
        | "prohibited_content"
        | "guardrail_intervened" => Stop::Refused,
        "model_length" | "model_context_window_exceeded" => {
            return Err(Fault::new(FaultClass::Overflow, "the reply ran into the end of the context"));
        }
        "network_error" | "insufficient_system_resource" => {
            return Err(Fault::flawed(format!("the server broke off the reply: {word}")));
        }
        _ => Stop::Other,
    }))
}

/// The `usage` object of chat completions or of Responses.
pub(super) fn usage(usage: &Value) -> Usage {
    let largest = |fields: &[&Value]| fields.iter().map(|field| field.count()).max().unwrap_or_default();
    let details = usage.get("prompt_tokens_details").unwrap_or(&usage["input_tokens_details"]);
    let input_tokens = largest(&[&usage["prompt_tokens"], &usage["input_tokens"]]);
    // Gemini and xAI bill thinking as output, but count it only in the total. Mistral does so with audio input.
    let rest_of_total = (usage["total_tokens"].count())
        .saturating_sub(input_tokens)
        .saturating_sub(details["audio_tokens"].count());
    Usage {
        input_tokens,
        output_tokens: largest(&[&usage["completion_tokens"], &usage["output_tokens"]]).max(rest_of_total),
        cache_read_tokens: largest(&[
            &details["cached_tokens"],
            &usage["cached_tokens"],
            &usage["prompt_cache_hit_tokens"],
            &usage["cache_read_input_tokens"],
        ]),
        cache_write_tokens: largest(&[&details["cache_write_tokens"], &usage["cache_creation_input_tokens"]]),
        cost: cost(usage),
    }
}

/// The US dollars that an object reports, in the fields of OpenRouter, Perplexity, Venice or xAI.
pub(super) fn cost(report: &Value) -> Option<f64> {
    let amount = |field: &Value| field.as_f64().filter(|amount| *amount >= 0.0);
    let cost = &report["cost"];
    let charged = [cost, &cost["total_cost"], &cost["usd"]].into_iter().find_map(amount);
    let charged = charged.or_else(|| Some(amount(&report["cost_in_usd_ticks"])? / TICKS_PER_DOLLAR));
    // With the user's own key, OpenRouter charges only its fee, and the vendor bills the rest.
    let upstream =
        amount(&report["cost_details"]["upstream_inference_cost"]).filter(|_| report["is_byok"] == true);
    charged.into_iter().chain(upstream).reduce(|fee, rest| fee + rest)
}
