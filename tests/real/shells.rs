//! The completion scripts, at the prompts of their shells.

use basis_tasks_tests::*;

use crate::component;

/// Presses Tab after the start of a verb, of a task's name and of a flag.
fn completes(shell: &str, flags: &[&str], setup: &str) {
    let mut machine = Machine::new();
    machine.spawn_with("hello", &["--name", "nightly"]).wait();
    let folders = [binary().parent().unwrap().to_owned(), component("debian").join("bin")];
    let own_path = std::env::var_os("PATH").unwrap();
    let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&own_path)));
    machine.set_env("PATH", path.unwrap());
    machine.write("script", machine.cli(&["completions", shell]).ok());
    // Without this folder, fish starts to read all manual pages in the background.
    machine.write(machine.home.join(".local/share/fish/generated_completions/none"), "");
    let terminal = machine.command("env").arg(shell).args(flags).env("TERM", "dumb").at_terminal();
    terminal.type_line(&format!("{setup} source ./script; printf 'set%s\\n' up"));
    terminal.until_shows("setup");

    terminal.type_line("basis-tasks statu\tni\t--js\t > status.json");

    until("the completed line has run", || {
        machine.has("status.json") && machine.read("status.json").contains("\"nightly\"")
    });
}

#[test]
fn bash() {
    completes("bash", &["--norc"], "");
}

#[test]
fn zsh() {
    completes("zsh", &["--no-rcs"], "autoload -U compinit; compinit -u -D;");
}

#[test]
fn fish() {
    completes("fish", &["--no-config"], "");
}
