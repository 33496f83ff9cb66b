//! A server that sends exactly the bytes that it is given.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub const ANSWER: &str =
    "data: {\"choices\":[{\"delta\":{\"content\":\"yes\"},\"finish_reason\":\"stop\"}]}\n\n";
pub const OPEN_ENDED: &str = "HTTP/1.1 200 OK\r\n\r\n";

/// What follows a request.
pub enum Step {
    Send(String),
    SendAndClose(String),
    /// Sends the first, and then the second again and again.
    Drip(String, &'static str),
}

/// It ends with the test's runtime.
pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<(usize, String)>>>,
}

pub fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
}

pub fn answer() -> String {
    response(200, "", &format!("{ANSWER}data: [DONE]\n\n"))
}

impl Server {
    pub async fn start(steps: impl IntoIterator<Item = Step>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (seen, mut steps) = (Arc::clone(&server.seen), Vec::from_iter(steps).into_iter());
        tokio::spawn(async move {
            for connection in 0.. {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                while let Some(head) = read_request(&mut stream).await {
                    seen.lock().unwrap().push((connection, head));
                    if play(steps.next(), &mut stream).await.is_none() {
                        break;
                    }
                }
            }
        });
        server
    }

    /// Which connection each request came on.
    pub fn connections(&self) -> Vec<usize> {
        self.seen.lock().unwrap().iter().map(|(connection, _)| *connection).collect()
    }

    /// The last request's line and headers.
    pub fn head(&self) -> String {
        self.seen.lock().unwrap().last().unwrap().1.clone()
    }
}

async fn read_request(stream: &mut BufReader<TcpStream>) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|length| *length > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; length.unwrap_or(0)]).await.ok()?;
    Some(head)
}

/// `None` closes the connection.
async fn play(step: Option<Step>, stream: &mut BufReader<TcpStream>) -> Option<()> {
    let step = step?;
    let (Step::Send(text) | Step::SendAndClose(text) | Step::Drip(text, _)) = &step;
    stream.write_all(text.as_bytes()).await.ok()?;
    match step {
        Step::Send(_) => Some(()),
        Step::SendAndClose(_) => None,
        Step::Drip(_, drop) => loop {
            stream.write_all(drop.as_bytes()).await.ok()?;
            tokio::time::sleep(Duration::from_millis(1)).await;
        },
    }
}
