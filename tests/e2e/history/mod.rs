//! Checkpoints, worktrees, and going back in time.

mod after;
mod edits;
mod merging;
mod reaching;
mod reading;
mod sandboxed;
mod travel;
mod worktrees;

use basis_tasks_tests::*;

/// A machine whose working directory is a repository with `a.txt`, and which ignores `*.log`.
/// Its model runs each message as a command, and then answers `ran`.
fn machine_with_repository() -> Machine {
    let machine = Machine::new();
    sh(
        &machine,
        "git init -q -b main; echo one > a.txt; echo '*.log' > .gitignore; git add .; git commit -qm start",
    );
    run_each_message(&machine);
    machine
}

fn run_each_message(machine: &Machine) {
    machine.model.respond(|request| match request.results_this_turn() {
        0 => Reply::shell(request.last_user()),
        _ => Reply::text("ran"),
    });
}

/// Runs a script in the working directory, as a person with a git identity.
#[track_caller]
fn sh(machine: &Machine, script: &str) -> String {
    let git = r#"git() { command git -c user.name=Test -c user.email=test@example.com "$@"; }"#;
    machine.command("/bin/sh").args(&["-ec", &format!("{git}\n{script}")]).ok()
}

#[track_caller]
fn in_worktree(machine: &Machine, task: &Task<'_>, script: &str) -> String {
    sh(machine, &format!("cd '{}'\n{script}", task.path("workdir").display()))
}

/// A done task with a worktree, whose first turn made the file `first` and whose second made `second`.
fn two_turns(machine: &Machine) -> Task<'_> {
    let task = machine.spawn_with("touch first", &["--worktree"]);
    task.wait();
    task.ask("touch second");
    task
}

#[track_caller]
fn files(machine: &Machine, task: &Task<'_>) -> String {
    in_worktree(machine, task, "ls | xargs")
}

#[track_caller]
fn checkpoints(task: &Task<'_>) -> Vec<Value> {
    task.verb("checkpoints").json().as_array().unwrap().clone()
}

/// The ids of the checkpoints whose `field` is `value`.
#[track_caller]
fn ids(task: &Task<'_>, field: &str, value: impl Into<Value>) -> Vec<String> {
    let value = value.into();
    checkpoints(task).iter().filter(|it| it[field] == value).map(|it| it["id"].to_string()).collect()
}

#[track_caller]
fn turn_ends(task: &Task<'_>) -> Vec<String> {
    ids(task, "is_final", true)
}

#[track_caller]
fn fork<'a>(machine: &'a Machine, task: &Task<'_>, at: &str) -> Task<'a> {
    machine.task(task.verb("fork").args(&["--at", at]).ok())
}

#[track_caller]
fn rewind(task: &Task<'_>, to: &str) -> String {
    task.verb("rewind").args(&["--to", to]).exits(0).both()
}
