//! The parts that `attach`, `logs` and `top` are made of.

mod action;
mod children;
mod console;
mod editor;
mod fold;
mod markdown;
mod page;
mod pane;
pub mod recovery;
mod rich;
pub mod status_line;
mod transcript;

pub use action::UserAction;
pub use children::Children;
pub use console::{Console, Input, InputSender, Keyboard, Surface};
pub use editor::{Edited, Editor};
pub use page::{Line, Page};
pub use pane::{Footer, Pane};
pub use transcript::Transcript;
