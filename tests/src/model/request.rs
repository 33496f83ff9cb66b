//! A request to the model, in no protocol's terms.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::Value;

use super::{Protocol, anthropic, chat, gemini, responses};
use crate::http::HttpRequest;

#[derive(Clone, Debug)]
pub struct Request {
    pub protocol: Protocol,
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub received: Instant,
    pub model: String,
    pub system: String,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    User(String),
    Assistant(String),
    Thinking(String),
    Call(Call),
    Result { call_id: String, text: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub id: String,
    pub tool: String,
    pub arguments: String,
}

/// Why a hosted service would refuse a request.
pub(super) type Checked<T = ()> = Result<T, String>;

impl Request {
    /// The key, from whichever header carries it.
    pub fn key(&self) -> Option<&str> {
        let bearer = || self.headers.get("authorization")?.strip_prefix("Bearer ");
        let plain = self.headers.get("x-api-key").or_else(|| self.headers.get("x-goog-api-key"));
        plain.map(String::as_str).or_else(bearer)
    }

    pub fn users(&self) -> Vec<&str> {
        self.pick(|message| if let Message::User(text) = message { Some(text) } else { None })
    }

    pub fn answers(&self) -> Vec<&str> {
        self.pick(|message| if let Message::Assistant(text) = message { Some(text) } else { None })
    }

    pub fn thoughts(&self) -> Vec<&str> {
        self.pick(|message| if let Message::Thinking(text) = message { Some(text) } else { None })
    }

    /// The text of every call's result.
    pub fn results(&self) -> Vec<&str> {
        self.pick(|message| if let Message::Result { text, .. } = message { Some(text) } else { None })
    }

    pub fn last_user(&self) -> &str {
        self.users().pop().unwrap_or_default()
    }

    /// How many results have come since the last user message.
    pub fn results_this_turn(&self) -> usize {
        let turn = self.messages.iter().rev().take_while(|message| !matches!(message, Message::User(_)));
        turn.filter(|message| matches!(message, Message::Result { .. })).count()
    }

    /// Whether the model is allowed to call a tool.
    pub fn offers_tools(&self) -> bool {
        let choice = &self.body["tool_choice"];
        !self.tools.is_empty() && choice != "none" && choice["type"] != "none"
    }

    fn pick<'a>(&'a self, text: impl Fn(&'a Message) -> Option<&'a String>) -> Vec<&'a str> {
        self.messages.iter().filter_map(text).map(String::as_str).collect()
    }

    pub(super) fn parse(http: HttpRequest) -> Checked<Self> {
        let model_in_path = gemini::model_in(&http.target).map(str::to_owned);
        let protocol = match (http.method.as_str(), http.target.as_str()) {
            ("POST", "/v1/chat/completions") => Protocol::Chat,
            ("POST", "/v1/messages" | "/v1/messages?beta=true") => Protocol::Anthropic,
            ("POST", "/v1/responses") => Protocol::Responses,
            ("POST", _) if model_in_path.is_some() => Protocol::Gemini,
            (method, path) => return Err(format!("there is no {method} {path}")),
        };
        let body: Value = serde_json::from_slice(&http.body).map_err(|error| error.to_string())?;
        require(body["stream"] == true || protocol == Protocol::Gemini, "this server only streams")?;
        let (system, messages) = match protocol {
            Protocol::Chat => chat::conversation(&body),
            Protocol::Anthropic => anthropic::conversation(&body, &http.headers),
            Protocol::Responses => responses::conversation(&body),
            Protocol::Gemini => gemini::conversation(&body),
        }?;
        check_order(&messages)?;
        let tools = tool_names(protocol, &body)?;
        let (model, received) = (model_in_path.map_or_else(|| field(&body, "model"), Ok)?, Instant::now());
        Ok(Self {
            protocol,
            path: http.target,
            headers: http.headers,
            body,
            received,
            model,
            system,
            tools,
            messages,
        })
    }
}

fn tool_names(protocol: Protocol, body: &Value) -> Checked<Vec<String>> {
    let tools = list(&body["tools"]).iter();
    match protocol {
        Protocol::Chat => tools.map(|tool| field(&tool["function"], "name")).collect(),
        Protocol::Anthropic => tools.map(|tool| field(tool, "name")).collect(),
        // A hosted tool, such as `web_search`, has only a type.
        Protocol::Responses => {
            tools.map(|tool| field(tool, if tool["type"] == "function" { "name" } else { "type" })).collect()
        }
        Protocol::Gemini => gemini::tools(body),
    }
}

/// Each call has one result before the conversation goes on, and the last word is not the model's.
fn check_order(messages: &[Message]) -> Checked {
    let mut open = Vec::new();
    let mut answering = false;
    for message in messages {
        let is_result = matches!(message, Message::Result { .. });
        let must_be_settled = matches!(message, Message::User(_)) || (answering && !is_result);
        require(open.is_empty() || !must_be_settled, format!("calls without a result: {open:?}"))?;
        answering = is_result;
        match message {
            Message::Call(call) => open.push(&call.id),
            Message::Result { call_id, .. } => {
                let position = open.iter().position(|id| *id == call_id);
                open.remove(position.ok_or(format!("a result for no open call: {call_id}"))?);
            }
            _ => {}
        }
    }
    require(open.is_empty(), format!("calls without a result: {open:?}"))?;
    let awaits_model = matches!(messages.last(), Some(Message::User(_) | Message::Result { .. }));
    require(awaits_model, "the conversation must end with a user message or a result")
}

pub(super) fn require(holds: bool, complaint: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(complaint.into()) }
}

pub(super) fn field(object: &Value, name: &str) -> Checked<String> {
    object[name].as_str().map(str::to_owned).ok_or_else(|| format!("{name} must be a string in {object}"))
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Content is a string or a list of text parts, in every protocol.
pub(super) fn text_of(content: &Value) -> String {
    match content.as_str() {
        Some(text) => text.to_owned(),
        None => list(content).iter().filter_map(|part| part["text"].as_str()).collect(),
    }
}

impl Call {
    /// The arguments in two pieces, as streams split them.
    pub(super) fn pieces(&self) -> [&str; 2] {
        self.arguments.split_at(self.arguments.floor_char_boundary(self.arguments.len() / 2)).into()
    }
}
