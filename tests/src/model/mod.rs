//! A scripted model server that speaks four protocols, and is as strict as the hosted ones.

mod anthropic;
mod chat;
mod gemini;
mod reply;
mod request;
mod responses;
mod server;
mod side;
mod tls;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;

pub use reply::{Gate, Reply};
pub use request::{Call, Message, Request};

use crate::http::Listener;
use crate::until_some;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Chat,
    Anthropic,
    Responses,
    Gemini,
}

impl Protocol {
    /// The value of `--provider` that speaks it.
    pub fn provider(self) -> &'static str {
        match self {
            Self::Chat => "openai-compatible",
            Self::Anthropic => "anthropic",
            Self::Responses => "openai",
            Self::Gemini => panic!("only an outside agent speaks Gemini's own protocol"),
        }
    }
}

/// Gives the replies of its [script](Model::script), and after them those of its
/// [responder](Model::respond), which at first answers `TEXT` with `echo: TEXT`.
///
/// The path of a request decides its protocol. A request that a hosted service would refuse gets a
/// 400, and fails the test when the model is dropped.
pub struct Model {
    listener: Listener,
    shared: Arc<Shared>,
    authority: Option<String>,
}

type Responder = Box<dyn FnMut(&Request) -> Reply + Send>;

struct Shared {
    script: Mutex<VecDeque<Reply>>,
    responder: Mutex<Responder>,
    requests: Mutex<Vec<Request>>,
    keeps_content: std::sync::atomic::AtomicBool,
    complaints: Mutex<Vec<String>>,
    /// Opens when the model is dropped, to end the replies that still wait.
    closed: Gate,
}

impl Model {
    pub fn start() -> Self {
        let shared = Shared::new();
        let state = Arc::clone(&shared);
        Self {
            listener: Listener::start(move |stream| server::serve(stream, &state)),
            shared,
            authority: None,
        }
    }

    /// Serves HTTPS, with a certificate from an [authority](Model::authority) of its own.
    pub fn start_tls() -> Self {
        Self::start_as(tls::identity())
    }

    /// Serves HTTPS as `host`, with a certificate that is its own authority and expires in `last_year`.
    pub fn start_self_signed(host: &str, last_year: i32) -> Self {
        Self::start_as(tls::self_signed(host, last_year))
    }

    fn start_as((config, authority): (Arc<rustls::ServerConfig>, String)) -> Self {
        let shared = Shared::new();
        let state = Arc::clone(&shared);
        let listener = Listener::start(move |stream| server::serve(tls::accept(&config, stream)?, &state));
        Self { listener, shared, authority: Some(authority) }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// The base URL, without `/v1`.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.authority.is_some() { "https" } else { "http" }, self.address())
    }

    /// The certificate to trust, as PEM.
    pub fn authority(&self) -> &str {
        self.authority.as_deref().expect("the model was started with TLS")
    }

    /// Queues replies, one for each request to come.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.script.lock().unwrap().extend(replies);
    }

    /// Sets what answers while the script is empty.
    pub fn respond(&self, responder: impl FnMut(&Request) -> Reply + Send + 'static) {
        *self.shared.responder.lock().unwrap() = Box::new(responder);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub fn request_count(&self) -> usize {
        self.shared.requests.lock().unwrap().len()
    }

    #[track_caller]
    pub fn last_request(&self) -> Request {
        let last = self.shared.requests.lock().unwrap().last().cloned();
        last.expect("the model has been asked")
    }

    /// Waits for the request with this number, counted from 1.
    #[track_caller]
    pub fn until_request(&self, number: usize) -> Request {
        until_some(&format!("the model gets request {number}"), || {
            self.shared.requests.lock().unwrap().get(number - 1).cloned()
        })
    }

    /// Lets go of the content of all requests but the last, which in a benchmark would fill the memory.
    pub fn keep_only_times(&self) {
        self.shared.keeps_content.store(false, std::sync::atomic::Ordering::Relaxed);
    }

    /// Why requests were refused as malformed. Those taken here no longer fail the test.
    pub fn take_complaints(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.complaints.lock().unwrap())
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.shared.closed.open();
        let complaints = self.take_complaints();
        if !complaints.is_empty() {
            eprintln!("The model refused: {complaints:#?}");
            assert!(thread::panicking(), "the model got malformed requests");
        }
    }
}

impl Shared {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            script: Mutex::default(),
            responder: Mutex::new(Box::new(Reply::echo)),
            requests: Mutex::default(),
            keeps_content: true.into(),
            complaints: Mutex::default(),
            closed: Gate::new(),
        })
    }

    /// Records the request last, so that a test which has seen it can no longer change its reply.
    fn answer(&self, request: Request) -> (usize, Reply) {
        let scripted = self.script.lock().unwrap().pop_front();
        let reply = scripted.unwrap_or_else(|| self.responder.lock().unwrap()(&request));
        let mut requests = self.requests.lock().unwrap();
        if !self.keeps_content.load(std::sync::atomic::Ordering::Relaxed)
            && let Some(last) = requests.last_mut()
        {
            (last.body, last.messages, last.system) = Default::default();
        }
        requests.push(request);
        (requests.len(), reply)
    }
}
