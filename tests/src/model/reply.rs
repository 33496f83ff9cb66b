//! What the model does with a request, in no protocol's terms.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Call, Request};

/// Holds replies back until a test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub(super) fn opens_within(&self, time: Duration) -> bool {
        *self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), time, |open| !*open).unwrap().0
    }
}

/// Text is streamed a word at a time. "Midway" is after the first word, or else after the first
/// piece of a call's arguments.
#[derive(Clone, Default)]
pub struct Reply {
    pub(super) kind: Kind,
    pub(super) content: Content,
    pub(super) headers: Vec<(String, String)>,
    pub(super) gate: Option<Gate>,
    pub(super) midway: Option<Midway>,
}

#[derive(Clone, Default)]
pub(super) enum Kind {
    #[default]
    Stream,
    Raw(Vec<u8>),
    Json(String),
    Error(ApiError),
    Overflow,
    OutOfQuota,
    HangUp,
}

#[derive(Clone, Default)]
pub(super) struct Content {
    pub(super) thinking: Option<String>,
    pub(super) text: String,
    pub(super) calls: Vec<Call>,
    pub(super) hits_token_limit: bool,
    /// Input and output tokens.
    pub(super) usage: Option<(u64, u64)>,
}

#[derive(Clone)]
pub(super) struct ApiError {
    pub(super) status: u16,
    pub(super) code: String,
    pub(super) message: String,
}

#[derive(Clone)]
pub(super) enum Midway {
    Wait(Gate),
    End,
    HangUp,
    Overloaded,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: Content { text: text.into(), ..Content::default() }, ..Self::default() }
    }

    /// `echo: ` and the last user message.
    pub fn echo(request: &Request) -> Self {
        Self::text(format!("echo: {}", request.last_user().trim()))
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::default().and_call(tool, arguments)
    }

    pub fn shell(command: impl AsRef<str>) -> Self {
        Self::default().and_shell(command)
    }

    /// Takes the request and never sends a byte.
    pub fn silence() -> Self {
        Self::default().after(&Gate::new())
    }

    /// Closes the connection without a response.
    pub fn hang_up() -> Self {
        Self::of(Kind::HangUp)
    }

    /// Status 200 and exactly this event stream.
    pub fn raw(body: impl Into<Vec<u8>>) -> Self {
        Self::of(Kind::Raw(body.into()))
    }

    pub(super) fn json(body: &Value) -> Self {
        Self::of(Kind::Json(body.to_string()))
    }

    /// An error status, with a body in the protocol's own form.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::of(Kind::Error(ApiError { status, code: code.into(), message: message.into() }))
    }

    pub fn rate_limited(retry_after: &str) -> Self {
        Self::error(429, "rate_limit_error", "Too many requests").header("retry-after", retry_after)
    }

    /// How the protocol's vendor says that the context is full.
    pub fn overflow() -> Self {
        Self::of(Kind::Overflow)
    }

    /// How the protocol's vendor says that the money has run out.
    pub fn out_of_quota() -> Self {
        Self::of(Kind::OutOfQuota)
    }

    pub fn and_call(self, tool: &str, arguments: Value) -> Self {
        self.and_raw_call("", tool, &arguments.to_string())
    }

    pub fn and_shell(self, command: impl AsRef<str>) -> Self {
        self.and_call("shell", json!({ "command": command.as_ref() }))
    }

    /// A call with any id and any text as its arguments. For an empty id, the server makes one.
    pub fn and_raw_call(mut self, id: &str, tool: &str, arguments: &str) -> Self {
        self.content.calls.push(Call { id: id.into(), tool: tool.into(), arguments: arguments.into() });
        self
    }

    /// Starts with reasoning, signed where the protocol signs it.
    pub fn thinking(mut self, text: &str) -> Self {
        self.content.thinking = Some(text.into());
        self
    }

    /// Without this, a reply reports a token for every four bytes of the request, and 7 of output.
    pub fn usage(mut self, input_tokens: u64, output_tokens: u64) -> Self {
        self.content.usage = Some((input_tokens, output_tokens));
        self
    }

    /// Ends properly, but says that the output limit stopped it.
    pub fn at_token_limit(mut self) -> Self {
        self.content.hits_token_limit = true;
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends nothing until the gate opens.
    pub fn after(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    pub fn waits_midway(self, gate: &Gate) -> Self {
        Self { midway: Some(Midway::Wait(gate.clone())), ..self }
    }

    pub fn stalls_midway(self) -> Self {
        self.waits_midway(&Gate::new())
    }

    /// The HTTP body ends in good order, but the stream in it is unfinished.
    pub fn ends_midway(self) -> Self {
        Self { midway: Some(Midway::End), ..self }
    }

    pub fn hangs_up_midway(self) -> Self {
        Self { midway: Some(Midway::HangUp), ..self }
    }

    /// An error event after status 200.
    pub fn overloaded_midway(self) -> Self {
        Self { midway: Some(Midway::Overloaded), ..self }
    }

    fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }
}

impl Content {
    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split_inclusive(' ')
    }
}

/// Stands in for a vendor's signature: any change to the reasoning, or to this, is noticed.
pub(super) fn signature(thinking: &str) -> String {
    thinking.bytes().fold("signed-".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

/// A reply as server-sent events.
#[derive(Default)]
pub(super) struct Events {
    pub(super) all: Vec<String>,
    /// How many come before "midway".
    pub(super) early: Option<usize>,
}

impl Events {
    /// An event is named after its `type`, if it has one.
    pub(super) fn push(&mut self, data: Value) {
        self.all.push(match data["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {data}\n\n"),
            None => format!("data: {data}\n\n"),
        });
    }

    pub(super) fn mark_midway(&mut self) {
        self.early.get_or_insert(self.all.len());
    }
}
