//! Sets up `reqwest` from a task's saved environment. Left to itself it would read the process's,
//! which is the supervisor's and may be another shell's.

mod tls;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt,
    net::{Ipv4Addr, Ipv6Addr},
};

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{ClientBuilder, Url, redirect};
pub use tls::{Roots, crypto_provider};

/// A proxy or certificate setting that cannot be used. The text says how to fix it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadSetting(String);

/// The proxies and trusted certificates that an environment names.
pub struct Network {
    proxies: Proxies,
    roots: Roots,
}

impl Network {
    /// Does no I/O.
    pub fn new(env: &Env) -> Self {
        Self { proxies: Proxies::new(env), roots: Roots::new(env) }
    }

    #[must_use]
    pub fn without_proxies(self) -> Self {
        Self { proxies: Proxies::default(), ..self }
    }

    /// A client for the origin of `url` only, which follows no redirect. Certificates are read
    /// only if the server or its proxy uses TLS.
    pub fn client_for(&self, url: &Url) -> Result<ClientBuilder, BadSetting> {
        let proxy = self.proxies.for_url(url)?;
        let uses_tls = url.scheme() == "https" || proxy.as_ref().is_some_and(|proxy| proxy.is_tls());
        let loopback = [(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()];
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config(uses_tls.then_some(&self.roots))?)
            .user_agent(concat!("basis-tasks/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            // Saves the resolver's thread.
            .resolve_to_addrs("localhost", &loopback);
        Ok(match proxy {
            Some(proxy) => builder.proxy(proxy.setting),
            None => builder.no_proxy(),
        })
    }

    /// Names the proxy that requests to `url` go through, without its password.
    pub fn describe_proxy(&self, url: &Url) -> Option<String> {
        self.proxies.for_url(url).ok()?.map(|proxy| proxy.to_string())
    }
}

/// A task's saved environment.
pub type Env = BTreeMap<OsString, OsString>;

/// Trimmed, since values pasted or read from files often end in a line break. Empty means unset.
pub fn variable(env: &Env, name: &str) -> Option<String> {
    let value = env.get(OsStr::new(name))?.to_string_lossy();
    let value = value.trim_start_matches('\u{feff}').trim();
    (!value.is_empty()).then(|| value.to_owned())
}

const SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// A variable's name and value.
type Setting = Option<(&'static str, String)>;

#[derive(Default)]
pub(crate) struct Proxies {
    http: Setting,
    https: Setting,
    exempt: Setting,
}

pub(crate) struct Proxy {
    pub(crate) setting: reqwest::Proxy,
    url: Url,
    variable: &'static str,
}

impl Proxies {
    pub(crate) fn new(env: &Env) -> Self {
        let first =
            |names: &[&'static str]| names.iter().find_map(|name| Some((*name, variable(env, name)?)));
        Self {
            http: first(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            exempt: first(&["no_proxy", "NO_PROXY"]),
        }
    }

    /// A proxy that cannot be used is an error: going around it might break a site's rules.
    pub(crate) fn for_url(&self, target: &Url) -> Result<Option<Proxy>, BadSetting> {
        let setting = if target.scheme() == "https" { &self.https } else { &self.http };
        let Some((variable, text)) = setting.as_ref().filter(|_| !self.exempts(target)) else {
            return Ok(None);
        };
        // The value is not shown, since it may hold a password.
        let unusable = || {
            BadSetting(format!(
                "{variable} is not an http://, https:// or socks5:// proxy; fix it, or add {} to NO_PROXY",
                target.host_str().unwrap_or_default()
            ))
        };
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        let url = url.ok().filter(|url| SCHEMES.contains(&url.scheme())).ok_or_else(unusable)?;
        // reqwest silently connects directly when its matcher cannot read the proxy's URL.
        if !intercepts(&Matcher::builder().all(url.as_str()).build(), target) {
            return Err(unusable());
        }
        let setting = reqwest::Proxy::all(url.as_str()).map_err(|_| unusable())?;
        Ok(Some(Proxy { setting, url, variable }))
    }

    fn exempts(&self, target: &Url) -> bool {
        let Some((_, list)) = &self.exempt else { return false };
        // The matcher knows domains and networks, but not ports, `*.domain`, or `*` for an address.
        let items: Vec<&str> = list.split([',', ' ']).collect();
        let domains: Vec<&str> = items.iter().map(|item| item.trim_start_matches("*.")).collect();
        items.iter().any(|item| *item == "*" || item.eq_ignore_ascii_case(&host_and_port(target)))
            || !intercepts(&Matcher::builder().all("proxy").no(domains.join(",")).build(), target)
    }
}

impl Proxy {
    pub(crate) fn is_tls(&self) -> bool {
        self.url.scheme() == "https"
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy {}://{} ({})", self.url.scheme(), host_and_port(&self.url), self.variable)
    }
}

fn intercepts(matcher: &Matcher, target: &Url) -> bool {
    target.origin().ascii_serialization().parse().is_ok_and(|uri| matcher.intercept(&uri).is_some())
}

fn host_and_port(url: &Url) -> String {
    const SOCKS_PORT: u16 = 1080;
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(SOCKS_PORT))
}
