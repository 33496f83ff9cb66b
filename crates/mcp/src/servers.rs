//! The servers of one task. Each is started when first needed, and again after it has died.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use basis_tasks_core::{Digest, MCP_PREFIX, McpListing, McpTool, ToolSpec};
use futures_util::future::{LocalBoxFuture, join_all};
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::config::{Env, ServerConfig, ServerConfigs, Timeouts};
use crate::connection::{Connection, Failure, no_answer};
use crate::process::Confine;
use crate::schema;
use crate::variables::Variables;

/// The strictest provider's limit.
const MAX_NAME_BYTES: usize = 64;

/// Its futures are boxed. They would otherwise be part of every agent's memory, and the caller's crate would
/// compile the whole protocol once more.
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

impl Host {
    fn variables(&self) -> Variables<'_> {
        Variables { env: &self.variables, workdir: &self.workdir }
    }
}

/// What a call gave. Its length is the server's choice: mask it first, and then clip it.
#[derive(Debug, PartialEq, Eq)]
pub struct Output {
    pub text: String,
    /// The bytes of what the server calls images.
    pub images: Vec<Vec<u8>>,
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

    /// The keys and tokens that the servers are given.
    pub fn secrets(&self) -> Vec<String> {
        self.servers.values().flat_map(|server| server.config.secrets(self.host.variables())).collect()
    }

    pub fn list(&mut self) -> LocalBoxFuture<'_, McpListing> {
        Box::pin(self.list_all())
    }

    /// Either way the text is for the model.
    pub fn call<'a>(
        &'a mut self,
        server: &'a str,
        tool: &'a str,
        args: Map<String, Value>,
    ) -> LocalBoxFuture<'a, Result<Output, String>> {
        Box::pin(self.call_tool(server, tool, args))
    }

    /// Lets the servers leave in good order. Dropping sends SIGTERM at once.
    pub fn close(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            join_all(self.servers.values_mut().map(Server::disconnect)).await;
        })
    }

    async fn list_all(&mut self) -> McpListing {
        let host = &self.host;
        let lists =
            self.servers.iter_mut().map(async |(name, server)| (name, server.list(host).await, server));
        let mut listing = McpListing::default();
        for (name, list, server) in join_all(lists).await {
            match list {
                Ok(tools) => server.add_to(&mut listing, name, tools),
                Err(cause) => {
                    listing.faults.push(format!("The MCP server `{name}` {cause}"));
                    listing.left_out.push(plain_name(&format!("{MCP_PREFIX}{name}")));
                }
            }
        }
        listing.tools.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
        listing.tools.dedup_by(|a, b| a.spec.name == b.spec.name);
        listing
    }

    async fn call_tool(
        &mut self,
        server: &str,
        tool: &str,
        args: Map<String, Value>,
    ) -> Result<Output, String> {
        let fault = |cause: String| format!("The MCP server `{server}` {cause}");
        let not_made = |cause: String| fault(cause) + "\nThe call was not made.";
        let entry = self.servers.get_mut(server).ok_or_else(|| not_made("is not configured".into()))?;
        let (connection, Timeouts { call: limit, .. }) = entry.connect(&self.host).await.map_err(not_made)?;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(args);
        match connection.ask(limit, async |client| client.call_tool(request).await).await {
            Ok(result) if result.is_error == Some(true) => {
                // Anthropic's API refuses an image in a failed result.
                Err(output_of(result).text)
            }
            Ok(result) => Ok(output_of(result)),
            Err(Failure::Refused(cause)) => Err(fault(format!("refused the call: {cause}"))),
            Err(Failure::Broken(cause)) => {
                let cause = cause + &entry.disconnect().await;
                Err(fault(cause) + "\nOutcome unknown: the call may or may not have taken effect.")
            }
        }
    }
}

impl Server {
    async fn connect(&mut self, host: &Host) -> Result<(&mut Connection, Timeouts), String> {
        let unusable = |error| format!("cannot be used: {error}");
        let limits = self.config.timeouts().map_err(unusable)?;
        self.connection.take_if(Connection::is_closed);
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let endpoint = self.config.endpoint(host.variables()).map_err(unusable)?;
                let limit = limits.start;
                timeout(limit, Connection::open(&endpoint, &host.env, &host.workdir, host.confine.as_ref()))
                    .await
                    .map_err(|_| no_answer(limit))??
            }
        };
        Ok((self.connection.insert(connection), limits))
    }

    async fn disconnect(&mut self) -> String {
        match self.connection.take() {
            Some(connection) => connection.close().await,
            None => String::new(),
        }
    }

    async fn list(&mut self, host: &Host) -> Result<Vec<rmcp::model::Tool>, String> {
        let (connection, limits) = self.connect(host).await?;
        match connection.ask(limits.start, async |client| client.list_all_tools().await).await {
            Ok(tools) => Ok(tools),
            Err(Failure::Refused(cause)) => Err(format!("lists no tools: {cause}")),
            Err(Failure::Broken(cause)) => Err(cause + &self.disconnect().await),
        }
    }

    fn add_to(&self, listing: &mut McpListing, server: &str, tools: Vec<rmcp::model::Tool>) {
        let instructions = self.connection.as_ref().and_then(Connection::instructions);
        listing.instructions.extend(instructions.map(|text| (server.to_owned(), text)));
        for name in self.config.named_tools().filter(|name| tools.iter().all(|tool| tool.name != *name)) {
            listing
                .notes
                .push(format!("The MCP server `{server}` has no tool `{name}`, which its config names."));
        }
        for tool in tools {
            let name = public_name(server, &tool.name);
            if !self.config.offers(&tool.name) {
                listing.left_out.push(name);
                continue;
            }
            let adapted = schema::adapt((*tool.input_schema).clone());
            if !adapted.changes.is_empty() {
                let changes = Vec::from_iter(adapted.changes).join(", ");
                listing
                    .notes
                    .push(format!("The schema of {name} is adapted, since providers refuse {changes}."));
            }
            let description = tool.description.unwrap_or_default().into_owned() + &adapted.addendum;
            let hints = tool.annotations.unwrap_or_default();
            listing.tools.push(McpTool {
                spec: ToolSpec { name, description, parameters: adapted.schema.into() },
                server: server.into(),
                name: tool.name.into(),
                is_safe_to_repeat: self.config.trusted
                    && [hints.read_only_hint, hints.idempotent_hint].contains(&Some(true)),
                renamed_arguments: adapted.renamed,
            });
        }
    }
}

fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-', "_")
}

/// `mcp__SERVER__TOOL`. A name that must be altered ends in a hash, so that it stays apart.
fn public_name(server: &str, tool: &str) -> String {
    let plain = format!("{MCP_PREFIX}{server}__{tool}");
    let mut name = plain_name(&plain);
    if name != plain || name.len() > MAX_NAME_BYTES || server.contains("__") {
        let hash = Digest::of(format!("{server}\0{tool}"));
        name.truncate(MAX_NAME_BYTES - 7);
        name = format!("{name}_{}", &hash.as_str()[..6]);
    }
    name
}

fn output_of(result: CallToolResult) -> Output {
    let mut images = Vec::new();
    let mut image = |base64: &str| match BASE64_STANDARD.decode(base64.replace(['\r', '\n'], "")) {
        Ok(bytes) => {
            images.push(bytes);
            format!("[image {}]", images.len())
        }
        Err(_) => "[an image that is not valid base64]".into(),
    };
    let parts = result.content.into_iter().map(|part| match part {
        ContentBlock::Text(text) => text.text,
        ContentBlock::Image(content) => image(&content.data),
        ContentBlock::ResourceLink(link) => link.uri,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            ResourceContents::BlobResourceContents { blob, mime_type: Some(kind), .. }
                if kind.starts_with("image/") =>
            {
                image(&blob)
            }
            _ => "[binary data, which cannot be shown]".into(),
        },
        _ => "[a sound, which cannot be played]".into(),
    });
    let text = match (parts.collect::<Vec<_>>().join("\n"), result.structured_content) {
        (text, _) if !text.trim().is_empty() => text,
        (_, Some(structured)) => structured.to_string(),
        (_, None) => "(no output)".into(),
    };
    Output { text, images }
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
