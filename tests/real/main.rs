//! Tests against real components. `scripts/test --real` installs them and runs this.

mod browser;
mod git_filters;
mod llama_cpp;
mod mcp;
mod offline;
mod outside_agents;
mod packages;
mod shells;
mod vendor_sdks;
mod web;

use std::path::PathBuf;

/// The folder into which `scripts/real/NAME.sh` installed its component.
fn component(name: &str) -> PathBuf {
    let cache = std::env::var_os("BASIS_TASKS_REAL_DIR").expect("run these tests with `scripts/test --real`");
    let folder = PathBuf::from(cache).join(name);
    assert!(folder.is_dir(), "{name} is not installed: run `scripts/test --real`");
    folder
}
