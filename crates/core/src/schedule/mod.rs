//! When a task needs an agent, and which agents start when.
//!
//! ```text
//! State, input, now ──need()──▶ Idle | Now | At(time) | OnInput
//! Observation, AgentExit ──▶ Scheduler ──poll()──▶ Action
//! ```

mod need;
mod scheduler;
#[cfg(test)]
mod tests;

pub use need::*;
pub use scheduler::*;
