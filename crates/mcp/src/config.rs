//! A server as a task saves it. Its variables are filled in each time that it starts.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use basis_tasks_core::Span;
pub(crate) use basis_tasks_http::Env;
use serde::{Deserialize, Serialize};

use crate::variables::Variables;

const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(30);
/// A value counts as a secret if its name has one of these.
const SECRET_WORDS: [&str; 7] = ["KEY", "TOKEN", "SECRET", "PASSW", "AUTH", "CREDENTIAL", "COOKIE"];

pub type ServerConfigs = BTreeMap<String, ServerConfig>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerConfig {
    pub(crate) command: Option<String>,
    pub(crate) args: Vec<String>,
    /// `None` unsets the variable.
    pub(crate) env: BTreeMap<String, Option<String>>,
    /// What `envFile` held at spawn. It is taken as it is, and `env` overrides it.
    pub(crate) file_env: BTreeMap<String, String>,
    pub(crate) cwd: Option<String>,
    pub(crate) url: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) disabled: bool,
    /// `None` stands for all.
    pub(crate) enabled_tools: Option<Vec<String>>,
    pub(crate) disabled_tools: Vec<String>,
    /// Whether to believe the server when it marks a tool as safe to repeat.
    pub(crate) trusted: bool,
    pub(crate) call_timeout: Option<String>,
    pub(crate) start_timeout: Option<String>,
    /// Why its entry cannot be served. It is kept so that the log and the model hear of it.
    pub(crate) fault: Option<String>,
}

/// A server with its variables filled in.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Program {
        command: String,
        args: Vec<String>,
        env: BTreeMap<String, Option<String>>,
        cwd: Option<PathBuf>,
    },
    Http {
        url: reqwest::Url,
        headers: BTreeMap<String, String>,
    },
}

pub(crate) struct Timeouts {
    /// For the handshake, and for listing the tools.
    pub start: Duration,
    pub call: Duration,
}

// No error here quotes a value: errors go into the log, and values may be secrets.
impl ServerConfig {
    /// Why the entry cannot be served, if it cannot.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(crate) fn offers(&self, tool: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|name| name == tool || name == "*");
        self.enabled_tools.as_deref().is_none_or(has) && !has(&self.disabled_tools)
    }

    /// The tools that are switched on or off by name.
    pub(crate) fn named_tools(&self) -> impl Iterator<Item = &str> {
        let names = self.enabled_tools.iter().flatten().chain(&self.disabled_tools);
        names.map(String::as_str).filter(|name| *name != "*")
    }

    pub(crate) fn timeouts(&self) -> Result<Timeouts, String> {
        let parse = |key: &str, text: &Option<String>, default| match text {
            Some(text) => text.parse::<Span>().map(Duration::from).map_err(|error| format!("{key}: {error}")),
            None => Ok(default),
        };
        let call = parse("call_timeout", &self.call_timeout, DEFAULT_CALL_TIMEOUT)?;
        let start = parse("start_timeout", &self.start_timeout, call.min(DEFAULT_START_TIMEOUT))?;
        Ok(Timeouts { start, call })
    }

    pub(crate) fn endpoint(&self, variables: Variables) -> Result<Endpoint, String> {
        match (&self.fault, &self.command, &self.url) {
            (Some(fault), ..) => Err(fault.clone()),
            (None, Some(command), None) => {
                let mut env: BTreeMap<_, _> =
                    self.file_env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect();
                for (name, value) in &self.env {
                    env.insert(name.clone(), value.as_ref().map(|text| variables.expand(text)).transpose()?);
                }
                Ok(Endpoint::Program {
                    command: variables.expand_path(command)?,
                    args: self.args.iter().map(|text| variables.expand(text)).collect::<Result<_, _>>()?,
                    env,
                    cwd: self
                        .cwd
                        .as_ref()
                        .map(|text| variables.expand_path(text))
                        .transpose()?
                        .map(PathBuf::from),
                })
            }
            (None, None, Some(url)) => {
                let url = reqwest::Url::parse(&variables.expand(url)?).ok();
                let url = url
                    .filter(|url| matches!(url.scheme(), "http" | "https"))
                    .ok_or("its `url` does not begin with http:// or https://, or is malformed")?;
                let headers =
                    self.headers.iter().map(|(name, text)| Ok((name.clone(), variables.expand(text)?)));
                Ok(Endpoint::Http { url, headers: headers.collect::<Result<_, String>>()? })
            }
            _ => Err("it needs either a `command` or a `url`".into()),
        }
    }

    /// The values that the server is given under a name such as `API_KEY`, but for paths.
    pub(crate) fn secrets(&self, variables: Variables) -> Vec<String> {
        let mut named: Vec<(String, String)> = match self.endpoint(variables) {
            Ok(Endpoint::Program { env, .. }) => {
                env.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
            }
            Ok(Endpoint::Http { url, headers }) => url.query_pairs().into_owned().chain(headers).collect(),
            Err(_) => Vec::new(),
        };
        let templates = self.args.iter().chain(&self.url).chain(self.headers.values());
        for template in templates.chain(self.env.values().flatten()) {
            let all = variables.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
            named.extend(all.filter(|(name, _)| template.contains(name)).map(|(a, b)| (a.into(), b.into())));
        }
        named.retain(|(name, value)| {
            SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word)) && !value.starts_with('/')
        });
        // Without a scheme such as `Bearer`.
        named.iter().filter_map(|(_, value)| value.split_whitespace().last()).map(String::from).collect()
    }
}
