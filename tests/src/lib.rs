//! A harness for testing the `basis-tasks` binary from outside, as its users run it.
//!
//! ```no_run
//! use basis_tasks_tests::*;
//!
//! let machine = Machine::new();
//! let command = machine.held_command("build");
//! machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
//!
//! let task = machine.spawn("Build it");
//! command.until_started();
//! task.crash();
//! command.release();
//!
//! assert_eq!(task.wait(), "built");
//! assert_eq!(command.runs(), 1);
//! ```
//!
//! Tests wait on conditions with [`until`], never on time. It reads `/proc`, so it needs Linux.

mod binary;
mod command;
mod copies;
mod held;
mod http;
mod machine;
mod model;
pub mod process;
mod proxy;
mod puppet;
mod relay;
mod serve;
pub mod stored;
mod task;
mod terminal;
mod text;
mod wait;

pub use binary::{binary, cargo, example};
pub use command::{Invocation, Output, Running};
pub use copies::Age;
pub use held::HeldCommand;
pub use http::ClosedPort;
pub use machine::{API_KEY, Machine};
pub use model::{Call, Gate, Message, Model, Protocol, Reply, Request};
pub use proxy::Proxy;
pub use puppet::{Peer, Puppet};
pub use relay::Relay;
pub use serde_json::{Value, json};
pub use serve::{Response, Served};
pub use task::Task;
pub use terminal::Terminal;
pub use text::{Saved, Text};
pub use wait::{WAIT_TIMEOUT, until, until_some};

/// Makes a test for each protocol out of each named `fn(Protocol)`.
#[macro_export]
macro_rules! on_every_protocol {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn chat() {
                super::$test($crate::Protocol::Chat);
            }
            #[test]
            fn anthropic() {
                super::$test($crate::Protocol::Anthropic);
            }
            #[test]
            fn responses() {
                super::$test($crate::Protocol::Responses);
            }
        }
    )+};
}
