//! The bridge to an agent that speaks the Agent Client Protocol.
//!
//! A bridge takes one prompt through the agent. It runs under a keeper, so it outlives whoever
//! started it, and is reached only through the files of a [`Spool`]: it writes what it sees there,
//! and finds there a person's decisions and requests to stop.

mod agent;
mod bridge;
mod failure;
mod presets;
mod rules;
mod setup;
mod spool;
mod transcript;

pub use bridge::run;
pub use presets::{preset, preset_names};
pub use rules::ResolvePaths;
pub use setup::why_rules_cannot_hold;
pub use spool::{Line, Reader, Spool};
