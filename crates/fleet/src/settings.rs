//! Which fleet, and how to reach it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use basis_tasks_core::Span;
use basis_tasks_http::Roots;
use basis_tasks_runtime::{Config, Env};
use temporalio_client::Url;

use crate::{Error, Result};

const TEMPORAL_PORT: u16 = 7233;
/// Temporal Cloud bills each heartbeat, and a failover waits for three.
const HEARTBEAT: Span = Span::from_secs(4);

/// The `[fleet]` table of the config file, under the `BASIS_TASKS_FLEET_*` variables.
#[derive(Clone)]
pub struct Settings {
    pub(crate) database: tokio_postgres::Config,
    pub(crate) temporal: Url,
    pub(crate) namespace: String,
    pub(crate) queue: String,
    pub(crate) api_key: Option<String>,
    pub(crate) heartbeat: Span,
    /// PEM. It is trusted beside the system's authorities.
    pub(crate) authority: Option<Vec<u8>>,
    /// A certificate and its key, as PEM.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Settings {
    /// `None` if no fleet is named.
    pub fn find(env: &Env) -> Result<Option<Self>> {
        let table = Config::find_fleet(env).map_err(|error| Error::Refused(error.to_string()))?;
        let beside = || Some(Config::load(env).ok()?.path?.parent()?.to_owned());
        (!table.is_empty()).then(|| Self::read(&table, &beside().unwrap_or_default())).transpose()
    }

    /// Relative paths start at `beside`.
    pub fn read(table: &BTreeMap<String, String>, beside: &Path) -> Result<Self> {
        let text = |key: &str| table.get(key).map(String::as_str);
        let required =
            |key, example| text(key).ok_or_else(|| bad(key, format!("is not set; write {example}")));
        let file = |key| {
            let read = |path: PathBuf| {
                let pem = fs::read(&path)
                    .map_err(|cause| bad(key, format!("names {}: {cause}", path.display())))?;
                Ok::<_, Error>(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
            };
            text(key).map(|path| read(beside.join(path))).transpose()
        };
        let identity = match (file("cert_file")?, file("key_file")?) {
            (Some(_), None) => return Err(bad("key_file", "is not set, and cert_file needs it")),
            (None, Some(_)) => return Err(bad("cert_file", "is not set, and key_file needs it")),
            (certificate, key) => certificate.zip(key),
        };
        let address = required("temporal", "HOST:7233, or https://HOST:7233 for TLS");
        Ok(Self {
            database: database(required("database", "postgres://USER@HOST/NAME")?)?,
            temporal: temporal(address?, text("api_key").is_some())?,
            namespace: text("namespace").unwrap_or("default").to_owned(),
            queue: queue_name(text("queue").unwrap_or("default"))?,
            api_key: text("api_key").map(str::to_owned),
            heartbeat: text("heartbeat").map_or(Ok(HEARTBEAT), heartbeat)?,
            authority: file("ca_file")?,
            identity,
        })
    }

    /// The trusted certificates as PEM: `ca_file`, and those that models are checked against.
    pub(crate) fn trusted(&self) -> Result<Vec<u8>> {
        let usual = Roots::new(&std::env::vars_os().collect()).load();
        match &self.authority {
            // A machine with no certificates of its own needs only this one.
            Some(pem) => Ok([usual.unwrap_or_default(), pem.clone()].concat()),
            None => usual.map_err(|error| Error::Refused(error.to_string())),
        }
    }
}

fn bad(key: &str, problem: impl std::fmt::Display) -> Error {
    let variable = format!("BASIS_TASKS_FLEET_{}", key.to_uppercase());
    Error::Refused(format!("the fleet's {key} ({variable}, or [fleet] in the config file) {problem}"))
}

/// The text may hold a password, so no error quotes it.
fn database(text: &str) -> Result<tokio_postgres::Config> {
    // Here TLS always verifies the server's certificate and name, so these three are one.
    let text = text
        .replace("sslmode=verify-full", "sslmode=require")
        .replace("sslmode=verify-ca", "sslmode=require");
    let form = "write postgres://USER@HOST/NAME, and name certificates with ca_file, cert_file and key_file";
    let config: tokio_postgres::Config = text
        .parse()
        .map_err(|error| bad("database", format!("is an {}; {form}", crate::error::with_causes(&error))))?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(bad("database", format!("names no host; {form}")));
    }
    Ok(config)
}

fn heartbeat(text: &str) -> Result<Span> {
    let allowed = Span::from_secs(1)..=Span::from_secs(300);
    let span = text.parse().ok().filter(|span| allowed.contains(span));
    span.ok_or_else(|| bad("heartbeat", format!("is {text:?}; write a duration from 1s to 5m")))
}

/// A key goes out unencrypted only to an address that says `http://`.
fn temporal(text: &str, has_key: bool) -> Result<Url> {
    let scheme = if has_key { "https" } else { "http" };
    let full = if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") };
    let url = full.parse::<Url>().ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url =
        url.ok_or_else(|| bad("temporal", "is no address; write HOST:7233, or https://HOST:7233"))?;
    if !text.contains("://") && !text.rsplit(']').next().unwrap_or(text).contains(':') {
        let _ = url.set_port(Some(TEMPORAL_PORT));
    }
    Ok(url)
}

pub(crate) fn queue_name(text: &str) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=64).contains(&text.len()) && text.chars().all(is_plain) {
        return Ok(text.to_owned());
    }
    Err(Error::Refused(format!(
        "the queue {text:?} needs a name of up to 64 letters, digits, dots and dashes"
    )))
}
