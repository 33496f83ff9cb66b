//! Finds the binary under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

static BINARY: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("BASIS_TASKS_BIN") {
    Some(path) => Path::new(&path).canonicalize().expect("BASIS_TASKS_BIN names no file"),
    None => build(),
});

/// `BASIS_TASKS_BIN` if it is set, and otherwise a build of the current sources.
pub fn binary() -> &'static Path {
    &BINARY
}

/// Cargo builds only a package's own binaries for its tests, so this one has to be asked for.
fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["build", "--package", "basis-tasks-cli", "--message-format", "json-render-diagnostics"]);
    // Build scripts watch these, and would run again each time that they come and go.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().expect("cargo starts");
    assert!(
        output.status.success(),
        "the binary does not build:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == "basis-tasks")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the binary")
}
