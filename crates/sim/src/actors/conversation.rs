//! What a hosted model requires of a request, and what this one remembers of it.

use basis_tasks_core::{Entry, ModelRequest, Part, Question, ToolCall};

use crate::ledger::{Exchange, Token};

/// Refuses what a provider would, and a conversation that holds a message twice.
pub fn read(question: &Question, request: &ModelRequest) -> Result<Exchange, String> {
    let entries = &request.entries;
    if !matches!(entries.first().map(|entry| &**entry), Some(Entry::User(_))) {
        return Err("it does not begin with a user's message".to_owned());
    } else if matches!(entries.last().map(|entry| &**entry), Some(Entry::Assistant(_))) {
        return Err("it ends with the model's own reply".to_owned());
    } else if (*question == Question::Work) == request.tools.is_empty() {
        return Err("tools are for work, and for nothing else".to_owned());
    }
    let mut exchange = Exchange { seen: Vec::new(), unanswered: Vec::new(), passes_review: false };
    let mut open: Vec<&ToolCall> = Vec::new();
    for entry in entries {
        match &**entry {
            Entry::ToolResult { .. } if open.is_empty() => return Err("a result has no call".to_owned()),
            Entry::ToolResult { text, .. } => {
                let call = Token::find(&open.remove(0).arguments);
                if text.starts_with("did ") && Token::find(text) != call {
                    return Err(format!("the result {text:?} stands under another call"));
                }
            }
            _ if !open.is_empty() => return Err("a call has no result".to_owned()),
            Entry::User(text) if text.trim().is_empty() => return Err("a message is blank".to_owned()),
            Entry::User(text) => {
                let Some(message) = Token::of_message(text) else { continue };
                if exchange.seen.contains(&message) {
                    return Err(format!("message {message} stands in it twice"));
                }
                exchange.seen.push(message);
                exchange.unanswered.push(message);
            }
            Entry::Assistant(parts) => {
                read_reply(parts, &request.model.model)?;
                open.extend(basis_tasks_core::calls_of(parts));
                exchange.unanswered.clear();
            }
        }
    }
    if open.is_empty() { Ok(exchange) } else { Err("a call has no result".to_owned()) }
}

fn read_reply(parts: &[Part], model: &str) -> Result<(), String> {
    if parts.iter().any(|part| matches!(part, Part::Opaque(author) if author != model)) {
        return Err(format!("{model} is given another model's reasoning"));
    }
    let says_something = |part: &Part| match part {
        Part::Text { text, .. } => !text.trim().is_empty(),
        Part::Call(_) => true,
        Part::Opaque(_) => false,
    };
    if parts.iter().any(says_something) { Ok(()) } else { Err("a reply is empty".to_owned()) }
}
