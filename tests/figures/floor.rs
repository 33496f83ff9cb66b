//! A round with nothing but what any durable agent must do: a request, a synced append and a shell.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use basis_tasks_tests::{Model, Reply, json};

use crate::measure::ms;

pub const COMMAND: &str = "seq 1 50";

/// The mean over a conversation of `rounds` rounds.
pub fn round_ms(rounds: usize) -> f64 {
    let model = Model::start();
    model.keep_only_times();
    model.respond(|_| Reply::shell(COMMAND));
    let mut server = BufReader::new(TcpStream::connect(model.address()).unwrap());
    server.get_ref().set_nodelay(true).unwrap();
    let mut log = tempfile::tempfile().unwrap();
    let mut messages = json!({"role": "user", "content": "work"}).to_string();

    let began = Instant::now();
    for round in 0..rounds {
        let reply =
            exchange(&mut server, &format!(r#"{{"model":"floor","stream":true,"messages":[{messages}]}}"#));
        log.write_all(&reply).and_then(|()| log.sync_data()).unwrap();
        let output = Command::new("/bin/sh").args(["-c", COMMAND]).output().unwrap().stdout;
        let (id, function) = (
            round.to_string(),
            json!({"name": "shell", "arguments": json!({"command": COMMAND}).to_string()}),
        );
        let call = json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]});
        let result = json!({"role": "tool", "tool_call_id": id, "content": String::from_utf8_lossy(&output)});
        messages += &format!(",{call},{result}");
    }
    ms(began.elapsed()) / rounds as f64
}

fn exchange(server: &mut BufReader<TcpStream>, body: &str) -> Vec<u8> {
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: model\r\ncontent-type: application/json";
    server
        .get_mut()
        .write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .unwrap();
    let headers: Vec<_> = server.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = headers.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut reply = vec![0; length.expect("the reply has a length")];
    server.read_exact(&mut reply).unwrap();
    reply
}
