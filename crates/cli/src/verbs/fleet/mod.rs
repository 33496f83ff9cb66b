//! Several machines. Only a build with the `fleet` feature can join a fleet; any other says so.

#[cfg(not(feature = "fleet"))]
mod absent;
#[cfg(feature = "fleet")]
mod joining;
#[cfg(feature = "fleet")]
mod verbs;

#[cfg(not(feature = "fleet"))]
pub use absent::{Membership, Verb, is_refusal, join, serve_role, with_flags};
#[cfg(feature = "fleet")]
pub use {
    basis_tasks_fleet::serve_role,
    joining::{Membership, is_refusal, join, with_flags},
    verbs::Verb,
};

/// The verbs that are about this machine, whatever fleet is named.
const LOCAL: [&str; 3] = ["completions", "man", "doctor"];
const TO_WORK_ALONE: &str = "BASIS_TASKS_FLEET=off turns to this machine's own tasks";
