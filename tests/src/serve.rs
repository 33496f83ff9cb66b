//! A running `basis-tasks serve`, and a client that sends exactly the headers that it is given.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::{Invocation, Machine, Running, WAIT_TIMEOUT};

/// Dropping it kills the server.
pub struct Served {
    pub process: Running,
    /// As it was printed, with the token.
    pub url: String,
    /// Host and port.
    pub address: String,
    pub token: String,
}

impl Machine {
    /// Starts `serve` on a free port.
    #[track_caller]
    pub fn serve(&self) -> Served {
        Served::start(self.cli(&["serve", "--listen", "127.0.0.1:0"]))
    }
}

impl Served {
    #[track_caller]
    pub fn start(serve: Invocation) -> Self {
        let process = serve.start();
        process.until_prints("/?token=");
        let url = process.printed().lines().next().unwrap().to_owned();
        let (address, token) = url.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { address: address.to_owned(), token: token.to_owned(), url, process }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.request("GET", path, &[], "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Response {
        self.request("POST", path, &[], &body.to_string())
    }

    /// Returns once the head of the response is in. `headers` replace the usual ones, which have the token, and
    /// an empty value leaves one out.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response {
        let (bearer, length) = (format!("Bearer {}", self.token), body.len().to_string());
        let usual = [("Host", &*self.address), ("Authorization", &bearer), ("Content-Length", &length)];
        let kept = usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let sent = kept.chain(headers).filter(|(_, value)| !value.is_empty());
        let lines: String = sent.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.address).expect("the server listens");
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        // With HTTP/1.0, a body has no chunks and ends with the connection.
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n{lines}\r\n{body}").as_bytes()).unwrap();
        let mut response = Response { status: 0, head: Vec::new(), stream: BufReader::new(stream) };
        response.head = response.paragraph().expect("the server answers");
        response.status = response.head[0].split(' ').nth(1).unwrap().parse().unwrap();
        response
    }
}

pub struct Response {
    pub status: u16,
    head: Vec<String>,
    stream: BufReader<TcpStream>,
}

impl Response {
    /// `name` is in lower case. Empty if there is no such header.
    pub fn header(&self, name: &str) -> &str {
        values(&self.head, name).next().unwrap_or_default()
    }

    /// Expects this status, and returns the body.
    #[track_caller]
    pub fn expect(mut self, status: u16) -> String {
        let mut body = String::new();
        self.stream.read_to_string(&mut body).expect("the body ends");
        assert_eq!(self.status, status, "status of a response with:\n{body}");
        body
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.expect(200)).expect("JSON")
    }

    /// Expects an error of the API with this status, and returns its cause.
    #[track_caller]
    pub fn refused(self, status: u16) -> String {
        let body: Value = serde_json::from_str(&self.expect(status)).expect("JSON");
        assert!(body["hint"].as_str().is_some_and(|hint| !hint.is_empty()), "no hint in {body}");
        body["error"].as_str().expect("a cause").to_owned()
    }

    /// The id and the events of the next server-sent message. `None` when the stream ends.
    #[track_caller]
    pub fn message(&mut self) -> Option<(u64, Vec<Value>)> {
        // The server's comments keep the read from timing out.
        let began = std::time::Instant::now();
        while began.elapsed() < WAIT_TIMEOUT {
            let lines = self.paragraph()?;
            if let Some(id) = values(&lines, "id").next() {
                let events = values(&lines, "data").map(|data| serde_json::from_str(data).unwrap());
                return Some((id.parse().unwrap(), events.collect()));
            }
        }
        panic!("gave up waiting for a message");
    }

    /// The lines up to an empty one.
    #[track_caller]
    fn paragraph(&mut self) -> Option<Vec<String>> {
        let lines = (&mut self.stream).lines().map(|line| line.expect("the server goes on"));
        Some(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>()).filter(|lines| !lines.is_empty())
    }
}

fn values<'a>(lines: &'a [String], name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let start = format!("{name}: ");
    lines.iter().filter_map(move |line| line.strip_prefix(start.as_str()))
}
