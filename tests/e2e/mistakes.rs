//! The wording and exit code of each common mistake, pinned in `mistakes.txt`.
//!
//! To add one, write its `$` line there and run this test with `UPDATE_SNAPSHOTS=1`.

use std::{fmt::Write, fs, os::unix::fs::symlink, path::Path};

use basis_tasks_tests::*;

#[test]
fn each_mistake_is_named_and_records_nothing() {
    let snapshot = Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/mistakes.txt");
    let expected = fs::read_to_string(&snapshot).unwrap();
    let machine = Machine::new();
    let task = machine.spawn_with("hello", &["--name", "job"]);
    task.wait();
    task.until_no_agent();
    let log = machine.read(task.path("log"));
    symlink(&machine.program, machine.home.join("basis-tasks")).unwrap();
    machine.write("image.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\0");
    machine.write("huge.txt", "x".repeat((4 << 20) + 1));
    machine.write("typo/basis-tasks/config.toml", "model = 'small'\nstep_budgit = 5\n");

    let mut actual = String::new();
    for line in expected.lines().filter_map(|line| line.strip_prefix("$ ")) {
        let output = machine.command("/bin/sh").args(&["-c", &format!("PATH=$HOME:$PATH; {line}")]).run();
        assert_eq!(output.stdout, "", "{line}");
        let told = output.stderr.replace(machine.home.to_str().unwrap(), "~").replace(&task.id, "ID");
        writeln!(actual, "$ {line}\n{told}[exit {}]\n", output.code.unwrap()).unwrap();
    }

    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&snapshot, actual.trim_end().to_owned() + "\n").unwrap();
    } else {
        for (actual, expected) in actual.split("\n$ ").zip(expected.split("\n$ ")) {
            assert_eq!(actual.trim_end(), expected.trim_end());
        }
    }
    assert_eq!(machine.cli(&["list"]).json().as_array().unwrap().len(), 1);
    assert_eq!(machine.read(task.path("log")), log);
}
