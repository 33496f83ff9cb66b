//! Imports between this crate's modules point one way.

use std::{collections::BTreeMap, fs, path::Path};

/// From the bottom up. A module may import only from the rows before its own.
const LAYERS: &[&[&str]] = &[
    &["error", "layout", "process", "umask", "variables"],
    &["sandbox"],
    &["diagnostics", "engine", "extension", "feed", "follow", "options"],
    &["children", "dependencies", "instructions", "launch", "model", "submit"],
    &["scheduling"],
    &["supervisor"],
    &["delivery"],
    &["host", "tasks"],
    &["asynchronous", "cli", "doctor", "in_memory", "mcp_server", "repair", "workflow"],
    &["agent", "deprecated"],
    &["internal", "roles"],
    &["builder"],
];

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("add {module} to LAYERS"))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Without comments and tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = if path.ends_with("tests.rs") { String::new() } else { fs::read_to_string(path).unwrap() };
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of each path that starts with `crate::`.
fn imports(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        let mut depth = 0;
        let ends_item = |c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 1
        };
        let list = if path.starts_with('{') { path.split(';').next() } else { words(path).next() };
        names.extend(list.unwrap().split(ends_item).filter_map(|item| words(item).next()));
    }
    names
}

#[test]
fn imports_point_down() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code(&source.join("lib.rs"));
    let mut owners = BTreeMap::new();
    for export in root.split("\npub use ").skip(1) {
        let mut names = words(export.split(';').next().unwrap());
        let module = names.next().unwrap();
        owners.extend(names.map(|name| (name, module)));
    }

    let mut upward = Vec::new();
    for path in fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().path()) {
        let (module, code) = (path.file_stem().unwrap().to_str().unwrap(), code(&path));
        for name in imports(&code).into_iter().filter(|_| module != "lib") {
            let owner = owners.get(name).copied().unwrap_or(name);
            if owner != module && !owner.starts_with("basis_tasks") && layer(owner) >= layer(module) {
                upward.push(format!("{module} imports {name} from {owner}"));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
