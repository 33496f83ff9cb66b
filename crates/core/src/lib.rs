//! The events, state and decisions of a task. No clock, no randomness, no I/O.

mod command;
mod digest;
mod model;
mod time;

pub use command::*;
pub use digest::*;
pub use model::*;
pub use time::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
