//! Tools of MCP servers. They are listed once a turn and recorded, so each request extends the one before.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{BlockKind, Effect, Event, State, Step, ToolSpec, is_default};

/// How the name of every server's tool begins.
pub const MCP_PREFIX: &str = "mcp__";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct McpListing {
    pub tools: Vec<McpTool>,
    /// A sentence for each server whose tools are missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub faults: Vec<String>,
    /// By server, how it wants its tools used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instructions: BTreeMap<String, String>,
    /// Sentences for the user, such as on a schema that was adapted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// As rules name them: the tools that are switched off, and the servers of `faults`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: Vec<String>,
    /// The listing before this one still holds, and is not recorded again. The other fields are empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unchanged: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct McpTool {
    /// Under a name that every provider accepts and no other tool has.
    pub spec: ToolSpec,
    pub server: String,
    /// The server's own name for it.
    pub name: String,
    /// A trusted server marks it as read-only or idempotent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_safe_to_repeat: bool,
    /// The server's own name for each argument that `spec` had to rename.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renamed_arguments: BTreeMap<String, String>,
}

/// What the latest listing found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mcp {
    listing: Option<Arc<McpListing>>,
    /// Servers are asked again in each turn, and with each new environment.
    tried_in: Option<(crate::MessageId, u32)>,
}

impl State {
    pub fn mcp_tool(&self, name: &str) -> Option<&McpTool> {
        self.lifecycle.mcp.listing.as_ref()?.tools.iter().find(|tool| tool.spec.name == name)
    }

    /// The record of `listing`, which is short if nothing has changed.
    pub fn tools_listed(&self, listing: McpListing) -> Event {
        let is_unchanged = self.lifecycle.mcp.listing.as_deref() == Some(&listing);
        let recorded =
            if is_unchanged { McpListing { is_unchanged, ..McpListing::default() } } else { listing };
        Event::ToolsListed(Arc::new(recorded))
    }

    /// The system prompt, with the servers' instructions and word of those that failed.
    pub(crate) fn system_prompt(&self) -> Arc<str> {
        let listing = self.lifecycle.mcp.listing.as_ref();
        let Some(listing) = listing.filter(|it| !it.faults.is_empty() || !it.instructions.is_empty()) else {
            return self.instructions();
        };
        let mut prompt = self.instructions().to_string();
        for (server, text) in &listing.instructions {
            prompt += &format!("\n\n# What the MCP server `{server}` says of its tools\n\n{text}");
        }
        if !listing.faults.is_empty() {
            prompt += "\n\nError: some tools are unavailable. Tell the user if you need them.\n";
            prompt += &listing.faults.join("\n");
        }
        prompt.into()
    }

    fn occasion(&self) -> Option<(crate::MessageId, u32)> {
        Some((self.conversation.turn.as_ref()?.message.id.clone(), self.lifecycle.env_edition))
    }
}

/// The listing that is due before a model is asked.
pub(crate) fn due_listing(state: &State) -> Option<Step> {
    let Mcp { listing, tried_in } = &state.lifecycle.mcp;
    let is_due = match listing {
        None => !state.settings.mcp_servers.is_empty(),
        Some(_) => *tried_in != state.occasion(),
    };
    if is_due {
        return Some(Effect::ListTools.into());
    }
    // A misspelt rule would guard nothing, and only now can that be seen.
    // Format 1 does not say which servers its faults are of.
    let McpListing { tools, left_out, .. } =
        listing.as_deref().filter(|listing| listing.faults.is_empty() || !listing.left_out.is_empty())?;
    let policy = &state.settings.policy;
    let names = [&policy.ask_before, &policy.ask_after, &policy.deny].into_iter().flat_map(|set| &set.0);
    let mut names = names.filter(|name| name.starts_with(MCP_PREFIX) && state.task.parent.is_none());
    let stray = names.find(|name| {
        !tools.iter().any(|tool| covers(name, &tool.spec.name))
            && !left_out.iter().any(|absent| covers(name, absent) || covers(absent, name))
    })?;
    let known: Vec<_> = tools.iter().map(|tool| tool.spec.name.as_str()).collect();
    let reason = format!("a rule names {stray}, which no MCP server offers; they offer {}", known.join(", "));
    Some(Event::blocked(BlockKind::Error, reason).into())
}

/// Whether a rule's `name` is the tool, or `mcp__SERVER` for its server.
pub(crate) fn covers(name: &str, tool: &str) -> bool {
    tool.strip_prefix(name)
        .is_some_and(|rest| rest.is_empty() || name.starts_with(MCP_PREFIX) && rest.starts_with("__"))
}

pub(crate) fn take_listing(state: &mut State, listing: &Arc<McpListing>) {
    let listing = if listing.is_unchanged { state.lifecycle.mcp.listing.as_ref() } else { Some(listing) };
    // If a repair has lost the earlier listing, the next step lists again.
    let Some(listing) = listing.cloned() else { return };
    let model_context = &mut state.model_context;
    let others = model_context.tools.iter().filter(|tool| !tool.name.starts_with(MCP_PREFIX));
    model_context.tools = others.chain(listing.tools.iter().map(|tool| &tool.spec)).cloned().collect();
    model_context.repeatable.retain(|name| !name.starts_with(MCP_PREFIX));
    let repeatable = listing.tools.iter().filter(|tool| tool.is_safe_to_repeat);
    model_context.repeatable.extend(repeatable.map(|tool| tool.spec.name.clone()));
    state.lifecycle.may_have_processes = true;
    state.lifecycle.mcp = Mcp { listing: Some(listing), tried_in: state.occasion() };
}
