//! Finds the programs under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

static BINARY: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("BASIS_TASKS_BIN") {
    Some(path) => Path::new(&path).canonicalize().expect("BASIS_TASKS_BIN names no file"),
    None => build("--bin", "basis-tasks"),
});

/// `BASIS_TASKS_BIN` if it is set, and otherwise a build of the current sources.
pub fn binary() -> &'static Path {
    &BINARY
}

/// A build of one of the library's examples.
pub fn example(name: &str) -> PathBuf {
    build("--example", name)
}

/// Cargo, in the workspace.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts watch these, and would run again each time that they come and go.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Cargo builds only a package's own programs for its tests, so these have to be asked for.
///
/// With the whole workspace and its examples selected, features are as under `cargo test --workspace`,
/// and what that has built is not built again.
fn build(kind: &str, name: &str) -> PathBuf {
    let mut cargo = cargo();
    cargo.args([
        "build",
        "--workspace",
        "--examples",
        kind,
        name,
        "--message-format",
        "json-render-diagnostics",
    ]);
    let output = cargo.output().expect("cargo starts");
    assert!(output.status.success(), "{name} does not build:\n{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the program")
}
