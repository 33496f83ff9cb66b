//! A model that works, fails and misbehaves at random.

use basis_tasks_core::{
    Entry, Fault, FaultClass, ModelRequest, Part, Question, Reply, Span, Stop, ToolCall, Usage,
    children::SPAWN_TASK,
};
use serde_json::json;

use crate::{
    ledger::{Exchange, Token},
    machine::Machine,
    process::{Killed, Process},
    scenario::{DEPLOY, LOOKUP},
};

const FAULTS: &[FaultClass] = &[
    FaultClass::Transient,
    FaultClass::Transient,
    FaultClass::Transient,
    FaultClass::Transient,
    FaultClass::Unreachable,
    FaultClass::Unreachable,
    FaultClass::Timeout,
    FaultClass::Quota,
    FaultClass::NeedsPerson,
    FaultClass::Overflow,
    FaultClass::StaleReasoning,
    FaultClass::Permanent,
];

pub async fn ask(
    agent: &Process,
    question: &Question,
    request: &ModelRequest,
) -> Result<Result<Reply, Fault>, Killed> {
    let (answer, span) = {
        let mut machine = agent.act(format_args!("ask {question:?}: {:?}", request.entries))?;
        let answer = respond(&mut machine, question, request);
        (answer, machine.chance.span(1500))
    };
    agent.pass(span).await?;
    Ok(answer)
}

fn respond(machine: &mut Machine, question: &Question, request: &ModelRequest) -> Result<Reply, Fault> {
    let fault = |class, retry_after| Fault { retry_after, ..Fault::new(class, format!("{class:?}")) };
    let mut exchange = read(question, request).map_err(|cause| {
        machine.fail(format!("promise 1: the model refuses the conversation: {cause}"));
        fault(FaultClass::Permanent, None)
    })?;
    let rates = machine.scenario.rates;
    let bytes: usize = request.entries.iter().map(|entry| entry.size()).sum();
    if machine.injects_faults && machine.scenario.context.is_some_and(|context| bytes > context) {
        return Err(fault(FaultClass::Overflow, None));
    } else if machine.fault(rates.model_fault) {
        let retry_after = machine.chance.one_in(4).then(|| Span::from_secs(machine.chance.pick(&[1, 5, 90])));
        return Err(fault(machine.chance.pick(FAULTS), retry_after));
    }

    let (token, is_bad) = (machine.ledger.token(), machine.fault(rates.bad_reply));
    exchange.passes_review = *question == Question::Review && !is_bad;
    machine.ledger.exchanges.insert(token, exchange);
    let say = |text: &str| (vec![Part::text(text)], Stop::Finished);
    let (parts, stop) = match question {
        Question::Work => work(machine, request, token, is_bad),
        Question::Review if is_bad => say(machine.chance.pick(&["Looks fine.", r#"{"passed": false}"#])),
        Question::Review => say(r#"{"passed": true, "confidence": 0.7}"#),
        _ => say(if is_bad { " " } else { "A summary." }),
    };
    let usage = Usage {
        input_tokens: bytes as u64 / 3,
        output_tokens: 10,
        // Every kind of reply is logged with its usage, so that is where the oracle finds its token.
        cache_write_tokens: token.0,
        cost: Some(machine.chance.number(1..=1000) as f64 / 7000.0),
        ..Usage::default()
    };
    Ok(Reply { parts, stop, usage })
}

fn work(machine: &mut Machine, request: &ModelRequest, token: Token, is_bad: bool) -> (Vec<Part>, Stop) {
    let mut parts = Vec::new();
    if machine.chance.one_in(3) {
        parts.push(Part::Opaque(request.model.model.as_str().into()));
    }
    let last = request.entries.last().map(|entry| &**entry);
    if matches!(last, Some(Entry::ToolResult { text, .. }) if text == "no such file") && machine.fault(2) {
        parts.extend(std::iter::repeat_n(missing_file(), 5));
    } else if machine.injects_faults && machine.chance.index(5) < 3 {
        parts.extend((0..machine.chance.pick(&[1, 1, 2, 3])).map(|_| call(machine)));
    } else {
        parts.push(Part::text(format!("answer {token}")));
    }
    match is_bad.then(|| machine.chance.index(5)) {
        None => (parts, Stop::Finished),
        Some(0) => (parts, Stop::Refused),
        Some(1) => (vec![Part::text(" ")], Stop::Finished),
        Some(2) => (Vec::new(), Stop::Length),
        Some(3) => (parts, Stop::Other),
        Some(_) => (parts, Stop::Length),
    }
}

fn call(machine: &mut Machine) -> Part {
    let token = machine.ledger.token().to_string();
    let (name, arguments) = match machine.chance.index(25) {
        0..3 if machine.scenario.has_children => {
            (SPAWN_TASK, json!({"prompt": token, "wait": !machine.chance.one_in(3)}))
        }
        0..9 => ("shell", json!({"command": format!("do {token}")})),
        9 | 10 => ("write_file", json!({"path": token, "content": "text"})),
        11 => ("read_file", json!({"path": token})),
        12 | 13 => (DEPLOY, json!({"what": token})),
        14 => (LOOKUP, json!({"what": token})),
        15 => ("ask_user", json!({"question": token})),
        16 => ("plan", json!({"steps": [{"title": token, "status": "active"}]})),
        17 => (machine.chance.pick(&["shell", "no_such_tool"]), json!([token])),
        20 | 21 => ("shell", json!({"command": format!("do {token}"), "background": true})),
        22..25 => {
            ("wait", json!({"seconds": machine.chance.pick(&[None, Some(0), Some(1), Some(5), Some(20)])}))
        }
        _ => return missing_file(),
    };
    part(machine.chance.pick(&["", "call_1", "../x"]), name, arguments.to_string())
}

fn missing_file() -> Part {
    part("call_1", "read_file", json!({"path": "missing"}).to_string())
}

fn part(id: &str, name: &str, arguments: String) -> Part {
    Part::Call(ToolCall { id: id.to_owned(), name: name.to_owned(), arguments, extra: None })
}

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
