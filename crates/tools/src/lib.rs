//! What a task does to its machine: commands under keepers, the file tools, and the sandbox around both.
//!
//! [`Keepers`] is the agent's side of a command, and [`keeper_main`] the process that outlives the agent.

mod calls;
mod files;
mod keeper;
mod keepers;
mod mask;
mod sandbox;

pub use calls::{BackgroundProcess, CALL_VARIABLE, background_processes, live_output, trace};
pub use files::{FileResult, Files, as_image};
pub use keeper::keeper_main;
pub use keepers::{KeeperSetup, Keepers, end_orphans, on_end};
pub use mask::{Mask, MaskStream};
pub use sandbox::{Sandbox, SandboxError, git_write_dirs};

/// What a simulator needs to run both sides of the keeper protocol. It is no stable API.
#[doc(hidden)]
pub mod protocol {
    pub use crate::{
        calls::{CallDisk, Folder, Identity, Order, Recorder, Report, Start, Unsaved},
        keepers::{Host, Link},
    };
}
