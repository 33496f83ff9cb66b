//! The usual proxy variables, and CONNECT.

use basis_tasks_core::{Fault, FaultClass};
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::{Stream, unreachable};
use crate::address::Origin;
use crate::env::{Env, variable};
use crate::faults::fault;

const LONGEST_ANSWER: usize = 16 << 10;

/// A variable's name and value.
type Setting = Option<(&'static str, String)>;

pub(super) struct Proxies {
    http: Setting,
    https: Setting,
    exempt: Setting,
}

pub(super) struct Proxy {
    pub(super) origin: Origin,
    pub(super) variable: &'static str,
    pub(super) authorization: Option<HeaderValue>,
}

impl Proxies {
    pub(super) fn new(env: &Env) -> Self {
        let first =
            |names: &[&'static str]| names.iter().find_map(|name| Some((*name, variable(env, name)?)));
        Self {
            http: first(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            exempt: first(&["no_proxy", "NO_PROXY"]),
        }
    }

    /// A proxy that cannot be used is an error: going around it might break a site's rules.
    pub(super) fn for_origin(&self, origin: &Origin) -> Result<Option<Proxy>, Fault> {
        let setting = if origin.is_tls { &self.https } else { &self.http };
        let (Some((variable, url)), Ok(uri)) = (setting, origin.to_string().parse::<Uri>()) else {
            return Ok(None);
        };
        if self.exempts(origin, &uri) {
            return Ok(None);
        }
        let proxy = Matcher::builder().all(url).build().intercept(&uri).and_then(|found| {
            Some(Proxy {
                origin: Origin::of(found.uri()).ok()?,
                variable,
                authorization: found.basic_auth().cloned(),
            })
        });
        // The value is not shown, since it may hold a password.
        let cause = || {
            format!(
                "{variable} is not an http:// or https:// proxy; mend it, or add {} to NO_PROXY",
                origin.host
            )
        };
        proxy.map(Some).ok_or_else(|| fault(FaultClass::NeedsPerson, cause()))
    }

    fn exempts(&self, origin: &Origin, uri: &Uri) -> bool {
        let Some((_, list)) = &self.exempt else { return false };
        // The matcher knows domains and networks, but not ports, `*.domain`, or `*` for an address.
        let with_port = format!("{}:{}", origin.host, origin.port);
        let items: Vec<&str> = list.split([',', ' ']).collect();
        let domains: Vec<&str> = items.iter().map(|item| item.trim_start_matches("*.")).collect();
        items.iter().any(|item| *item == "*" || item.eq_ignore_ascii_case(&with_port))
            || Matcher::builder().all("proxy").no(domains.join(",")).build().intercept(uri).is_none()
    }
}

impl Proxy {
    pub(super) async fn tunnel(&self, stream: &mut Stream, to: &Origin) -> Result<(), Fault> {
        let mut request = format!("CONNECT {0}:{1} HTTP/1.1\r\nHost: {0}:{1}\r\n", to.host, to.port);
        if let Some(value) = self.authorization.as_ref().and_then(|value| value.to_str().ok()) {
            request += &format!("Proxy-Authorization: {value}\r\n");
        }
        stream.write_all((request + "\r\n").as_bytes()).await.map_err(unreachable)?;
        stream.flush().await.map_err(unreachable)?;

        // Nothing can follow a success, since the client speaks first in TLS.
        let mut answer = Vec::new();
        while !answer.windows(3).any(|end| end == b"\n\r\n" || end.ends_with(b"\n\n")) {
            if answer.len() > LONGEST_ANSWER || stream.read_buf(&mut answer).await.map_err(unreachable)? == 0
            {
                return Err(unreachable("the proxy gave no proper answer"));
            }
        }
        let answer = String::from_utf8_lossy(&answer);
        let status =
            answer.lines().next().and_then(|line| line.split_once(' ')).map_or("", |(_, status)| status);
        let class = match status.as_bytes() {
            [b'2', ..] => return Ok(()),
            [b'4', b'0', b'1' | b'3' | b'5' | b'7', ..] => FaultClass::NeedsPerson,
            _ => FaultClass::Unreachable,
        };
        Err(fault(class, format!("the proxy answered {status}")))
    }
}
