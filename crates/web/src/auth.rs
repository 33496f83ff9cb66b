//! Who gets in. Every request passes here, whatever its route.

use std::{fmt, future, net::IpAddr, str::FromStr, sync::Arc};

use askama::Template;
use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use futures_util::StreamExt;

use crate::{ApiError, Token, TokenFile};

const COOKIE_SECONDS: u32 = 30 * 24 * 3600;
/// What the page for signing in needs.
const PUBLIC_PATHS: [&str; 2] = ["/assets/base.css", "/assets/icon.svg"];

const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With `no-referrer`, a browser would send our own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn {
    was_wrong: bool,
}

/// A name under which the server is reached, with a port if that is not the usual one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostName(Authority);

impl FromStr for HostName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain =
            |name: &Authority| !text.contains(['@', '*']) && (name.host() == text || name.port().is_some());
        let name = text.parse().ok().filter(is_plain);
        name.map(Self).ok_or("give a host name, such as tasks.example.com or tasks.example.com:8443")
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl HostName {
    /// The host of an `http` or `https` URL, or of an origin.
    pub fn of_url(url: &str) -> Option<Self> {
        let url: Uri = url.parse().ok()?;
        url.authority().filter(|_| matches!(url.scheme_str(), Some("http" | "https")))?.as_str().parse().ok()
    }
}

pub(crate) struct Access {
    pub token: TokenFile,
    pub listens_on: IpAddr,
    pub allowed_hosts: Vec<HostName>,
}

impl Access {
    /// A foreign name that resolves to our address is how a page elsewhere would read this one. The port
    /// does not count, since a tunnel changes it.
    fn is_our_host(&self, HostName(host): &HostName) -> bool {
        let name = host.host();
        let is_ours =
            |ip: IpAddr| ip.is_loopback() || ip == self.listens_on || self.listens_on.is_unspecified();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(is_ours)
            || self.allowed_hosts.iter().any(|allowed| allowed.0.host().eq_ignore_ascii_case(name))
    }

    /// The port of an origin does count: a page on another port of this host is sent our cookie too.
    fn check_host_and_origin(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let foreign = |what, value: &str| {
            ApiError::new(StatusCode::FORBIDDEN, format!("the {what} {value:?} is not this server's"))
        };
        let named = text(headers, header::HOST);
        let host = named.parse().ok().filter(|host| self.is_our_host(host));
        let host = host.ok_or_else(|| foreign("host", named))?;
        let origin = text(headers, header::ORIGIN);
        let is_ours = |origin: HostName| origin == host || self.allowed_hosts.contains(&origin);
        if headers.contains_key(header::ORIGIN) && !HostName::of_url(origin).is_some_and(is_ours) {
            return Err(foreign("origin", origin));
        }
        Ok(())
    }

    async fn admit(self: Arc<Self>, request: Request, next: Next) -> Result<Response, ApiError> {
        self.check_host_and_origin(request.headers())?;
        if PUBLIC_PATHS.contains(&request.uri().path()) {
            return Ok(next.run(request).await);
        }
        // Read each time, so that a new token takes effect at once.
        let token = self.token.read().map_err(|cause| {
            ApiError::new(StatusCode::UNAUTHORIZED, format!("the server cannot use its token: {cause}"))
        })?;
        let is_page = request.method() == Method::GET && !request.uri().path().starts_with("/api/");
        if is_page && let Some(response) = trade_for_cookie(&token, &request) {
            return Ok(response);
        }
        if !is_authorized(&token, request.headers()) {
            let was_wrong = request.uri().query().is_some_and(|query| query.contains("token="));
            return match is_page {
                true => Ok((StatusCode::UNAUTHORIZED, Html(SignIn { was_wrong }.render()?)).into_response()),
                false => Err(ApiError::new(StatusCode::UNAUTHORIZED, "the request has no valid token")),
            };
        }
        let response = next.run(request).await;
        if text(response.headers(), header::CONTENT_TYPE) != "text/event-stream" {
            return Ok(response);
        }
        // A stream ends with its token.
        let is_valid = move || self.token.read().is_ok_and(|current| current.matches(token.expose()));
        let while_valid = |body: Body| body.into_data_stream().take_while(move |_| future::ready(is_valid()));
        Ok(response.map(|body| Body::from_stream(while_valid(body))))
    }
}

/// The middleware round every route.
pub(crate) async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = access.admit(request, next).await.into_response();
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Empty if the header is missing or no text.
fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn is_authorized(token: &Token, headers: &HeaderMap) -> bool {
    if let Some((scheme, given)) = text(headers, header::AUTHORIZATION).split_once(' ')
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return token.matches(given.trim());
    }
    let (our_name, secret) = (token.cookie_name(), token.for_cookie());
    // Other programs on this host may have set cookies that are not ASCII.
    headers.get_all(header::COOKIE).iter().any(|line| {
        String::from_utf8_lossy(line.as_bytes())
            .split(';')
            .filter_map(|cookie| cookie.trim().split_once('='))
            .any(|(name, value)| name == our_name && secret.matches(value))
    })
}

/// Redirects to the same page without `?token=`, which then stays out of the address bar and the history.
fn trade_for_cookie(token: &Token, request: &Request) -> Option<Response> {
    let (given, others): (Vec<_>, Vec<_>) =
        request.uri().query()?.split('&').partition(|pair| pair.starts_with("token="));
    given.first()?.strip_prefix("token=").filter(|given| token.matches(given))?;
    // A browser reads two slashes as the start of another host.
    let mut location = format!("/{}", request.uri().path().trim_start_matches(['/', '\\']));
    if !others.is_empty() {
        location = format!("{location}?{}", others.join("&"));
    }
    let is_https = text(request.headers(), HeaderName::from_static("x-forwarded-proto")) == "https";
    // `Strict` would keep the cookie from a link in a notification. No GET changes anything.
    let cookie = format!(
        "{}={}; Path=/; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Lax{}",
        token.cookie_name(),
        token.for_cookie().expose(),
        if is_https { "; Secure" } else { "" },
    );
    Some(([(header::SET_COOKIE, cookie)], Redirect::to(&location)).into_response())
}
