//! The Model Context Protocol, both ways: [`Servers`] calls other programs' tools, and [`serve`]
//! offers ours.

mod config;
mod connection;
mod serve;
mod servers;

pub use config::{ConfigError, ServerConfig, ServerConfigs, parse_config};
pub use connection::Confine;
pub use serve::{Offer, serve};
pub use servers::{Host, Servers};
