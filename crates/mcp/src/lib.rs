//! The Model Context Protocol, both ways: [`Servers`] calls other programs' tools, and [`serve`]
//! offers ours. [`Importer`] reads the config files that name servers.

mod config;
mod connection;
mod http;
mod import;
mod process;
mod schema;
mod serve;
mod servers;
mod variables;

pub use config::{ServerConfig, ServerConfigs};
pub use import::Importer;
pub use process::Confine;
pub use serve::{Offer, serve};
pub use servers::{Host, Output, Servers};
pub use variables::Variables;
