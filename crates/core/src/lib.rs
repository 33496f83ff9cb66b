//! The events, state and decisions of a task. No clock, no randomness, no I/O.

mod clip;
mod command;
mod digest;
mod model;
mod outside;
mod time;

pub use clip::*;
pub use command::*;
pub use digest::*;
pub use model::*;
pub use outside::*;
pub use time::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
