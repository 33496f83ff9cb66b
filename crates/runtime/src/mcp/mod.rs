//! The Model Context Protocol: other programs' tools for our tasks, and our tasks as tools for others.

mod client;
mod server;

pub(crate) use client::McpTools;
