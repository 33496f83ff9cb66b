//! An HTTP proxy that knows only CONNECT.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Model;
use crate::http::{HttpRequest, Listener};

pub struct Proxy {
    listener: Listener,
    tunnels: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Every tunnel leads to `model`, whatever host the client names.
    pub fn to(model: &Model) -> Self {
        let tunnels = Arc::<Mutex<Vec<String>>>::default();
        let (record, upstream) = (Arc::clone(&tunnels), model.address());
        Self { listener: Listener::start(move |client| tunnel(client, upstream, &record)), tunnels }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.listener.address)
    }

    /// The `host:port` that each tunnel was asked for.
    pub fn tunnels(&self) -> Vec<String> {
        self.tunnels.lock().unwrap().clone()
    }
}

fn tunnel(mut client: TcpStream, upstream: SocketAddr, record: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut from_client = BufReader::new(client.try_clone()?);
    let request = HttpRequest::read(&mut from_client)?;
    if request.method != "CONNECT" {
        return client.write_all(b"HTTP/1.1 405 Method Not Allowed\r\ncontent-length: 0\r\n\r\n");
    }
    record.lock().unwrap().push(request.target);
    let mut server = TcpStream::connect(upstream)?;
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;

    let mut to_server = server.try_clone()?;
    thread::spawn(move || {
        let _ = io::copy(&mut from_client, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    });
    let _ = io::copy(&mut server, &mut client);
    client.shutdown(Shutdown::Both)
}
