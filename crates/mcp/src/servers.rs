//! The servers of one task. Each is started when first needed, and again after it has died.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use basis_tasks_core::{Digest, MAX_RESULT_BYTES, MCP_PREFIX, McpListing, McpTool, ToolSpec, clip};
use futures_util::future::join_all;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::config::{Env, ServerConfig, ServerConfigs};
use crate::connection::Confine;
use crate::connection::{Connection, Failure, no_answer};

const STARTING: Duration = Duration::from_secs(30);
/// The strictest provider's limit.
const MAX_NAME_BYTES: usize = 64;

pub struct Servers {
    servers: BTreeMap<String, Server>,
    host: Host,
}

/// Where servers run.
pub struct Host {
    /// The whole environment of a server's program, but for what its config adds.
    pub env: Env,
    /// What a config may name as `${NAME}`.
    pub variables: Env,
    pub workdir: PathBuf,
    pub confine: Option<Confine>,
}

struct Server {
    config: ServerConfig,
    connection: Option<Connection>,
}

impl Servers {
    /// Starts nothing.
    pub fn new(configs: ServerConfigs, host: Host) -> Self {
        let enabled = configs.into_iter().filter(|(_, config)| !config.disabled);
        let servers = enabled.map(|(name, config)| (name, Server { config, connection: None })).collect();
        Self { servers, host }
    }

    pub async fn list(&mut self) -> McpListing {
        let host = &self.host;
        let lists = self
            .servers
            .iter_mut()
            .map(async |(name, server)| (name, server.config.trusted, server.list(host).await));
        let mut listing = McpListing::default();
        for (server, is_trusted, list) in join_all(lists).await {
            match list {
                Ok(tools) => {
                    listing.tools.extend(tools.into_iter().map(|tool| describe(server, is_trusted, tool)))
                }
                Err(cause) => {
                    listing.faults.push(format!("The MCP server `{server}` {}", clip(&cause, 2048)))
                }
            }
        }
        listing.tools.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
        listing.tools.dedup_by(|a, b| a.spec.name == b.spec.name);
        listing
    }

    /// Either way the text is for the model.
    pub async fn call(
        &mut self,
        server: &str,
        tool: &str,
        args: Map<String, Value>,
    ) -> Result<String, String> {
        let fault = |cause: String| format!("The MCP server `{server}` {cause}");
        let not_made = |cause: String| fault(cause) + "\nThe call was not made.";
        let entry = self.servers.get_mut(server).ok_or_else(|| not_made("is not configured".into()))?;
        let (connection, limit) = entry.connect(&self.host).await.map_err(not_made)?;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(args);
        match connection.ask(limit, async |client| client.call_tool(request).await).await {
            Ok(result) if result.is_error == Some(true) => Err(text_of(result)),
            Ok(result) => Ok(text_of(result)),
            Err(Failure::Refused(cause)) => Err(fault(format!("refused the call: {}", clip(&cause, 2048)))),
            Err(Failure::Broken(cause)) => {
                let cause = clip(&cause, 2048).into_owned() + &entry.disconnect().await;
                Err(fault(cause) + "\nOutcome unknown: the call may or may not have taken effect.")
            }
        }
    }

    /// Lets the servers leave in good order. Dropping ends them at once.
    pub async fn close(&mut self) {
        join_all(self.servers.values_mut().map(Server::disconnect)).await;
    }
}

impl Server {
    async fn connect(&mut self, host: &Host) -> Result<(&mut Connection, Duration), String> {
        let unusable = |error| format!("cannot be used: {error}");
        let limit = self.config.timeout().map_err(unusable)?;
        self.connection.take_if(Connection::is_closed);
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let endpoint = self.config.endpoint(&host.variables).map_err(unusable)?;
                let limit = limit.min(STARTING);
                timeout(limit, Connection::open(&endpoint, &host.env, &host.workdir, host.confine.as_ref()))
                    .await
                    .map_err(|_| no_answer(limit))??
            }
        };
        Ok((self.connection.insert(connection), limit))
    }

    async fn disconnect(&mut self) -> String {
        match self.connection.take() {
            Some(connection) => connection.close().await,
            None => String::new(),
        }
    }

    async fn list(&mut self, host: &Host) -> Result<Vec<rmcp::model::Tool>, String> {
        let (connection, limit) = self.connect(host).await?;
        match connection.ask(limit.min(STARTING), async |client| client.list_all_tools().await).await {
            Ok(tools) => Ok(tools),
            Err(Failure::Refused(cause)) => Err(format!("lists no tools: {cause}")),
            Err(Failure::Broken(cause)) => Err(cause + &self.disconnect().await),
        }
    }
}

fn describe(server: &str, is_trusted: bool, tool: rmcp::model::Tool) -> McpTool {
    let hints = tool.annotations.unwrap_or_default();
    let mut schema = (*tool.input_schema).clone();
    // Providers refuse a whole request over one schema that lacks these.
    schema.entry("type").or_insert("object".into());
    schema.entry("properties").or_insert(Map::new().into());
    let spec = ToolSpec {
        name: public_name(server, &tool.name),
        description: tool.description.unwrap_or_default().into(),
        parameters: schema.into(),
    };
    let is_safe_to_repeat = is_trusted && [hints.read_only_hint, hints.idempotent_hint].contains(&Some(true));
    McpTool { spec, server: server.into(), name: tool.name.into(), is_safe_to_repeat }
}

/// `mcp__SERVER__TOOL`. A name that must be altered ends in a hash, so that it stays apart.
fn public_name(server: &str, tool: &str) -> String {
    let plain = format!("{MCP_PREFIX}{server}__{tool}");
    let mut name = plain.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-', "_");
    if name != plain || name.len() > MAX_NAME_BYTES || server.contains("__") {
        let hash = Digest::of(format!("{server}\0{tool}"));
        name.truncate(MAX_NAME_BYTES - 7);
        name = format!("{name}_{}", &hash.as_str()[..6]);
    }
    name
}

fn text_of(result: CallToolResult) -> String {
    let parts = result.content.into_iter().map(|part| match part {
        ContentBlock::Text(text) => text.text,
        ContentBlock::ResourceLink(link) => link.uri,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[binary data, which cannot be shown]".into(),
        },
        _ => "[an image or a sound, which cannot be shown]".into(),
    });
    let text = match (parts.collect::<Vec<_>>().join("\n"), result.structured_content) {
        (text, _) if !text.trim().is_empty() => text,
        (_, Some(structured)) => structured.to_string(),
        (_, None) => "(no output)".into(),
    };
    clip(&text, MAX_RESULT_BYTES).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_suit_every_provider_and_stay_apart() {
        let long = "x".repeat(128);
        let pairs = [("a", "b_c"), ("a", "b.c"), ("a", "b__c"), ("a__b", "c"), ("é", &long), ("è", &long)];

        let names = pairs.map(|(server, tool)| public_name(server, tool));

        assert_eq!(names[0], "mcp__a__b_c");
        assert_eq!(names.iter().collect::<std::collections::BTreeSet<_>>().len(), pairs.len());
        assert!(names.iter().all(|name| name.len() <= 64 && name.is_ascii() && !name.contains('.')));
    }
}
