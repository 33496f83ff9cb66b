//! The parts that `attach`, `logs` and `top` are made of.

mod action;
mod console;
mod editor;
mod page;
mod pane;
pub mod recovery;
pub mod status_line;
mod transcript;

pub use action::UserAction;
pub use console::{Console, Input, InputSender, Keyboard, Surface};
pub use editor::{Edited, Editor};
pub use page::{Line, Page};
pub use pane::{Footer, Pane};
pub use transcript::Transcript;
