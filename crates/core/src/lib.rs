//! The events, state and decisions of a task. No clock, no randomness, no I/O.
//!
//! ```text
//! State ──next()──▶ Step ──handler──▶ Event ──append──▶ apply() ──▶ State
//! ```

mod apply;
mod approval;
mod attachments;
mod backoff;
mod budget;
mod change;
pub mod children;
mod clearing;
mod command;
mod compaction;
mod control;
pub mod dependencies;
mod digest;
mod effect;
mod event;
mod facts;
mod files;
mod history;
mod hold;
mod id;
mod json_line;
mod mail;
mod mcp;
mod model;
mod next;
mod outside;
mod program;
pub mod protect;
pub mod recovery;
mod replay;
mod report;
pub mod rules;
pub mod schedule;
mod settings;
mod shell_task;
mod state;
mod suggest;
#[cfg(test)]
#[allow(dead_code, reason = "each test module uses a part of it")]
mod testing;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod tools;
mod validation;
pub mod workflow;

pub use apply::*;
pub use approval::*;
pub use attachments::*;
pub use backoff::*;
pub use budget::*;
pub use change::*;
pub use clearing::CLEARED_NOTE;
pub use command::*;
pub use control::*;
pub use digest::*;
pub use effect::*;
pub use event::*;
pub use facts::*;
pub use files::*;
pub use history::*;
pub use hold::*;
pub use id::*;
pub use json_line::*;
pub use mail::*;
pub use mcp::*;
pub use model::*;
pub use next::*;
pub use outside::*;
pub use program::*;
pub use replay::*;
pub use report::*;
pub use settings::*;
pub use state::*;
pub use suggest::*;
pub use text::*;
pub use time::*;
pub use tools::*;
pub use validation::*;

/// Differs between any two versions of this crate's source. A saved [`State`] suits only its own build.
pub const BUILD: &str = env!("SOURCE_HASH");

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
