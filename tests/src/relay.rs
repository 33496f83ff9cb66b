//! Catches a real server's stream in the middle, however fast the server is.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::http::Listener;
use crate::until;

/// Past the events that open a stream in any protocol, so some text has come.
const EVENTS_LET_THROUGH: usize = 4;

/// Passes bytes between clients and a server, but withholds the rest of the first event stream
/// once a few events have passed.
pub struct Relay {
    listener: Listener,
    has_held: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        let has_held = Arc::<AtomicBool>::default();
        let flag = Arc::clone(&has_held);
        Self { listener: Listener::start(move |client| relay(client, server, &flag)), has_held }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.listener.address)
    }

    #[track_caller]
    pub fn until_holding(&self) {
        until("a stream is under way", || self.has_held.load(Ordering::SeqCst));
    }
}

fn relay(mut client: TcpStream, server: SocketAddr, has_held: &AtomicBool) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut from_client, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    });

    let mut from_server = BufReader::new(server);
    let (mut line, mut events) = (Vec::new(), 0);
    while !has_held.load(Ordering::SeqCst) && from_server.read_until(b'\n', &mut line)? > 0 {
        events += usize::from(line.starts_with(b"data:"));
        if events > EVENTS_LET_THROUGH {
            has_held.store(true, Ordering::SeqCst);
            // The other thread keeps the connection open for as long as the client lives.
            return Ok(());
        }
        client.write_all(&std::mem::take(&mut line))?;
    }
    let _ = io::copy(&mut from_server, &mut client);
    client.shutdown(Shutdown::Both)
}
