//! Asks a model over HTTP, in any of three protocols.
//!
//! [`resolve`] turns settings into a model, [`Keys`] decides which key goes where, and
//! [`Client::ask`] makes one attempt. Whether to try again is the caller's decision, made from the
//! class of the fault. Nothing here reads the process's environment: a task brings its own [`Env`].

mod address;
mod catalog;
mod client;
mod extras;
mod faults;
mod headers;
mod key_command;
mod keys;
mod limits;
mod local;
mod net;
mod providers;
mod setup;
mod wire;

pub use basis_tasks_http::Env;
pub use catalog::{KnownModel, known_model};
pub use client::Client;
pub use extras::Extras;
pub use keys::{Keys, PRIMARY_KEY, is_same_server, primary_only_variables};
pub use providers::{effort_levels, provider_name, provider_names};
pub use setup::{Choice, SetupError, resolve, resolve_fallback};
#[doc(hidden)]
pub use wire::read_in_each_protocol;
