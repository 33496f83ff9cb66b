//! The streamable HTTP transport, with the task's proxies and certificates.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use basis_tasks_http::Network;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    model::{ClientJsonRpcMessage, JsonRpcMessage},
    transport::{
        StreamableHttpClientTransport,
        common::client_side_sse::{BoxedSseResponse, ExponentialBackoff},
        streamable_http_client::{
            StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
            StreamableHttpPostResponse,
        },
    },
};

use crate::config::Env;

/// Of a reply's stream that was cut. By default there is no end, and a call waits out its timeout.
const MAX_RECONNECTS: usize = 3;

type Error = StreamableHttpError<reqwest::Error>;

pub(crate) fn transport(
    url: &reqwest::Url,
    headers: &BTreeMap<String, String>,
    env: &Env,
) -> Result<StreamableHttpClientTransport<HttpClient>, String> {
    let headers = headers.iter().map(|(name, value)| {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        header.ok_or_else(|| format!("its header {name} cannot be sent"))
    });
    // Headers often hold a token, which a redirect must not carry to another host.
    let redirects = reqwest::redirect::Policy::custom(|attempt| match attempt.previous() {
        [first] if first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    });
    let mut network = Network::new(env);
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        network = network.without_proxies();
    }
    let client = network.client_for(url).map_err(|error| error.to_string())?;
    let client = client.default_headers(headers.collect::<Result<_, _>>()?);
    let client = client.redirect(redirects).pool_max_idle_per_host(0).build();
    let client = client.map_err(|error| error.without_url().to_string())?;

    let mut backoff = ExponentialBackoff::default();
    backoff.max_times = Some(MAX_RECONNECTS);
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    config.retry_config = Arc::new(backoff);
    Ok(StreamableHttpClientTransport::with_client(HttpClient(client), config))
}

/// Ends a request whose reply is an error without its id. `rmcp` drops such a reply, and waits on.
#[derive(Clone)]
pub(crate) struct HttpClient(reqwest::Client);

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let JsonRpcMessage::Request(request) = &message else {
            return self.0.post_message(uri, message, session, token, headers).await;
        };
        let (id, has_session) = (request.id.clone(), session.is_some());
        let response = self.0.post_message(uri, message, session, token, headers).await?;
        let StreamableHttpPostResponse::Json(JsonRpcMessage::Error(reply), _) = &response else {
            return Ok(response);
        };
        if has_session && is_unknown_session(&reply.error.message) {
            // The transport begins a new session, and sends the request once more.
            Err(Error::SessionExpired)
        } else if reply.id != Some(id) {
            Err(Error::UnexpectedServerResponse(reply.error.message.clone()))
        } else {
            Ok(response)
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<(), Error> {
        self.0.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<BoxedSseResponse, Error> {
        self.0.get_stream(uri, session, last_event, token, headers).await
    }
}

/// The protocol asks for 404, but after a restart many servers on the official SDKs answer 400 with these
/// words, before any tool runs. Only they count, since a call that did run must not be sent again.
fn is_unknown_session(message: &str) -> bool {
    ["Bad Request: No valid session ID", "Bad Request: Server not initialized"]
        .iter()
        .any(|words| message.starts_with(words))
}
