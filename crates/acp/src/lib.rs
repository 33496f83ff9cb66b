//! The bridge to an agent that speaks the Agent Client Protocol.
//!
//! A bridge takes one prompt through the agent. It runs under a keeper, so it outlives whoever
//! started it, and is reached only through the files of a [`Spool`]: it writes what it sees there,
//! and finds there a person's decisions and requests to stop.

mod agent;
mod bridge;
mod failure;
mod footprint;
mod presets;
mod rules;
mod setup;
mod spool;
mod transcript;
mod usage;

pub use bridge::run;
pub use footprint::{Footprint, sandbox_variables};
pub use presets::{preset, preset_names};
pub use rules::ResolvePaths;
pub use setup::{Confine, why_rules_cannot_hold};
pub use spool::{Line, Reader, Spool};
pub use usage::{counts_only_last_request, reports_cost};
