//! Plays replies over one connection.

use std::io::{self, BufReader, Read, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::reply::{ApiError, Events, Kind, Midway};
use super::{Gate, Protocol, Reply, Request, Shared, anthropic, chat, gemini, responses, side};
use crate::http::HttpRequest;

const OUTPUT_TOKENS: u64 = 7;

/// Ends only in an error, which closes the connection.
pub(super) fn serve(stream: impl Read + Write, shared: &Shared) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let http = HttpRequest::read(&mut stream)?;
        let input_tokens = http.body.len() as u64 / 4;
        let (protocol, (number, reply)) = match side::answer(&http) {
            Some((protocol, reply)) => (protocol, (0, reply)),
            None => answer(http, shared),
        };
        Response { out: stream.get_mut(), protocol, reply: &reply, closed: &shared.closed }
            .play(number, input_tokens)?;
    }
}

fn answer(http: HttpRequest, shared: &Shared) -> (Protocol, (usize, Reply)) {
    match Request::parse(http) {
        Ok(request) => (request.protocol, shared.answer(request)),
        Err(complaint) => {
            let reply = Reply::error(400, "invalid_request_error", &complaint);
            // Asking for the list of models or the context size is no fault, though there is none.
            if !["GET /v1/models", "GET /props", "GET /api/ps"].iter().any(|it| complaint.ends_with(it)) {
                shared.complaints.lock().unwrap().push(complaint);
            }
            (Protocol::Chat, (0, reply))
        }
    }
}

struct Response<'a, W> {
    out: &'a mut W,
    protocol: Protocol,
    reply: &'a Reply,
    closed: &'a Gate,
}

impl<W: Write> Response<'_, W> {
    fn play(&mut self, number: usize, input_tokens: u64) -> io::Result<()> {
        if let Some(gate) = &self.reply.gate {
            self.wait_for(gate)?;
        }
        let is_anthropic = self.protocol == Protocol::Anthropic;
        match &self.reply.kind {
            Kind::Stream => self.stream(self.events(number, input_tokens)),
            Kind::Raw(body) => self.whole(200, "text/event-stream", body),
            Kind::Json(body) => self.whole(200, "application/json", body.as_bytes()),
            Kind::HangUp => Err(io::ErrorKind::ConnectionAborted.into()),
            Kind::Error(error) => self.json(error.status, &self.error_body(error)),
            Kind::Overflow if is_anthropic => {
                self.error(400, "invalid_request_error", "prompt is too long: 9000 tokens > 8000 maximum")
            }
            Kind::Overflow => {
                self.error(400, "context_length_exceeded", "Your input exceeds the context window.")
            }
            Kind::OutOfQuota if is_anthropic => {
                let details = json!({"error_code": "enforced_spend_limit_reached"});
                let error = json!({"type": "rate_limit_error", "message": "Your quota is spent.", "details": details});
                self.json(429, &json!({"type": "error", "error": error}))
            }
            Kind::OutOfQuota => self.error(429, "insufficient_quota", "Your quota is spent."),
        }
    }

    fn events(&self, number: usize, input_tokens: u64) -> Events {
        let mut content = self.reply.content.clone();
        for (index, call) in content.calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = format!("call_{number}_{index}");
        }
        let usage = content.usage.unwrap_or((input_tokens, OUTPUT_TOKENS));
        match self.protocol {
            Protocol::Chat => chat::stream(&content, usage),
            Protocol::Anthropic => anthropic::stream(&content, usage, number),
            Protocol::Gemini => gemini::stream(&content, usage),
            Protocol::Responses => responses::stream(&content, usage, number),
        }
    }

    fn stream(&mut self, events: Events) -> io::Result<()> {
        let Some(midway) = &self.reply.midway else {
            return self.whole(200, "text/event-stream", events.all.concat().as_bytes());
        };
        let (early, late) = events.all.split_at(events.early.unwrap_or(1));
        let head = self.head(200, "text/event-stream", "transfer-encoding: chunked");
        self.send(head.as_bytes())?;
        self.chunk(&early.concat())?;
        match midway {
            Midway::Wait(gate) => {
                self.wait_for(gate)?;
                self.chunk(&late.concat())?;
            }
            Midway::Overloaded => self.chunk(&self.overloaded_event())?,
            Midway::HangUp => return Err(io::ErrorKind::ConnectionAborted.into()),
            Midway::End => {}
        }
        self.chunk("")
    }

    fn overloaded_event(&self) -> String {
        let error = |code: &str| ApiError { status: 200, code: code.into(), message: "Overloaded".into() };
        let mut events = Events::default();
        events.push(match self.protocol {
            Protocol::Chat => chat::error(&error("server_error")),
            Protocol::Anthropic => anthropic::error(&error("overloaded_error")),
            Protocol::Gemini => gemini::error(&ApiError { status: 503, ..error("UNAVAILABLE") }),
            Protocol::Responses => {
                let error = json!({"code": "server_error", "message": "Overloaded"});
                let response =
                    json!({"id": responses::RESPONSE_ID, "status": "failed", "output": [], "error": error});
                json!({"type": "response.failed", "response": response})
            }
        });
        events.all.concat()
    }

    fn wait_for(&self, gate: &Gate) -> io::Result<()> {
        while !gate.opens_within(Duration::from_millis(200)) {
            if self.closed.opens_within(Duration::ZERO) {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
        }
        Ok(())
    }

    fn error_body(&self, error: &ApiError) -> Value {
        match self.protocol {
            Protocol::Chat | Protocol::Responses => chat::error(error),
            Protocol::Anthropic => anthropic::error(error),
            Protocol::Gemini => gemini::error(error),
        }
    }

    fn error(&mut self, status: u16, code: &str, message: &str) -> io::Result<()> {
        self.json(status, &self.error_body(&ApiError { status, code: code.into(), message: message.into() }))
    }

    fn json(&mut self, status: u16, body: &Value) -> io::Result<()> {
        self.whole(status, "application/json", body.to_string().as_bytes())
    }

    fn whole(&mut self, status: u16, content_type: &str, body: &[u8]) -> io::Result<()> {
        let head = self.head(status, content_type, &format!("content-length: {}", body.len()));
        self.send(&[head.as_bytes(), body].concat())
    }

    fn head(&self, status: u16, content_type: &str, framing: &str) -> String {
        let extra: String =
            self.reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("HTTP/1.1 {status} Scripted\r\ncontent-type: {content_type}\r\n{framing}\r\n{extra}\r\n")
    }

    fn chunk(&mut self, data: &str) -> io::Result<()> {
        self.send(format!("{:x}\r\n{data}\r\n", data.len()).as_bytes())
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)?;
        self.out.flush()
    }
}
