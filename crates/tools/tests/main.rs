//! The tools against real files and processes.

mod commands;
mod files;
mod mask;
mod recovery;
mod rig;
#[cfg(target_os = "linux")]
mod sandbox;
