//! The floor in `floor.c`, and a model that parses nothing, so that its own time hides nobody's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use basis_tasks_tests::{Machine, Value, json, until};

use crate::measure::ms;

pub const COMMAND: &str = "seq 1 50";
pub const ROUNDS: usize = 200;

/// A tool's name, and its arguments.
type Call = (&'static str, Value);

pub fn shell_call() -> Call {
    ("shell", json!({"command": COMMAND}))
}

/// With the shell that a model's commands get, and the environment of the other measurements.
pub fn round_ms() -> f64 {
    let machine = Machine::new();
    machine.write("floor.c", include_str!("floor.c"));
    machine.command("cc").args(&["-O2", "-Wall", "-Wextra", "-Werror", "floor.c", "-o", "floor"]).ok();
    mean_round_ms(shell_call(), |url| {
        let port = url.trim_end_matches("/v1").rsplit(':').next().expect("a port");
        machine.command(machine.work.join("floor")).args(&[port, "bash", COMMAND]).timed();
    })
}

/// The mean time between the requests that `run` makes to a URL, where `call` is asked for [`ROUNDS`] times.
pub fn mean_round_ms((tool, arguments): Call, run: impl FnOnce(&str)) -> f64 {
    let calling = |round: usize| {
        let function = json!({"name": tool, "arguments": arguments.to_string()});
        let call = json!({"index": 0, "id": format!("c{round}"), "type": "function", "function": function});
        reply(json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
    };
    let answer = reply(json!({"role": "assistant", "content": "worked"}), "stop");
    let replies: Vec<_> = (0..ROUNDS).map(calling).chain([answer]).collect();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let model = thread::spawn(move || serve(&listener, &replies));
    run(&url);
    until("the model has had all its requests", || model.is_finished());
    let (times, last_body) = model.join().unwrap();
    assert!(String::from_utf8_lossy(&last_body).contains(r"49\n50"), "the command's output was not sent");
    ms(times[ROUNDS] - times[0]) / ROUNDS as f64
}

fn reply(delta: Value, finish: &str) -> String {
    let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
    let chunk = json!({"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "scripted", "choices": choices});
    let body = format!("data: {chunk}\n\ndata: [DONE]\n\n");
    format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Gives the time of each request, and the body of the last.
fn serve(listener: &TcpListener, replies: &[String]) -> (Vec<Instant>, Vec<u8>) {
    let (mut times, mut body) = (Vec::new(), Vec::new());
    while times.len() < replies.len() {
        let mut client = BufReader::new(listener.accept().unwrap().0);
        client.get_ref().set_nodelay(true).unwrap();
        while let Some(reply) = replies.get(times.len())
            && let Some(first_line) = read_request(&mut client, &mut body)
        {
            let is_chat = first_line.starts_with("post /v1/chat/completions");
            times.extend(is_chat.then(Instant::now));
            let reply = if is_chat { reply } else { "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n" };
            client.get_mut().write_all(reply.as_bytes()).unwrap();
        }
    }
    (times, body)
}

/// Gives its first line, in lower case. `None` once the client has hung up.
fn read_request(client: &mut BufReader<TcpStream>, body: &mut Vec<u8>) -> Option<String> {
    let lines = client.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = lines.map(|line| line.to_ascii_lowercase()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    body.resize(length.unwrap_or(0), 0);
    client.read_exact(body).ok()?;
    head.into_iter().next()
}
