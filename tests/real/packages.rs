//! Each way to install runs the main job outside the checkout, and systemd accepts the unit.

use std::path::{Path, PathBuf};
use std::process::Command;

use basis_tasks_tests::*;

use crate::component;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A model's command is adopted after a crash, by the binary at `program`.
fn run_the_main_job(machine: &mut Machine, program: PathBuf) {
    machine.program = program;
    let command = machine.held_command(&format!("job{}", machine.model.request_count()));
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn("Build it");
    command.until_started();
    assert!(process::runs(task.agent(), &machine.program));
    task.crash();
    command.release();

    assert_eq!((task.wait(), command.runs()), ("built".into(), 1));
    task.drop_file("note.txt", "thanks");
    assert_eq!(task.reply("note.md"), "echo: thanks");
    machine.cli(&["shutdown"]).ok();
}

/// The paths of the tarball and the `.deb`. The target only labels the binary under test.
fn package(machine: &Machine, target: &str) -> (String, String) {
    let script = machine.command(root().join("scripts/package")).arg("out");
    let made = script.env("BASIS_TASKS_BIN", binary()).env("CARGO_BUILD_TARGET", target).ok();
    let (tarball, deb) = made.split_once('\n').unwrap();
    (tarball.into(), deb.into())
}

#[test]
fn a_static_build_is_packed_where_binstall_looks_and_depends_on_nothing() {
    let (machine, target) = (Machine::new(), "aarch64-unknown-linux-musl");
    let (tarball, deb) = &package(&machine, target);

    let manifest = std::fs::read_to_string(root().join("crates/cli/Cargo.toml")).unwrap();
    let template = |key: &str| {
        let line = manifest.lines().find(|line| line.starts_with(key)).unwrap();
        let text = line.split('"').nth(1).unwrap().replace("{ version }", env!("CARGO_PKG_VERSION"));
        text.replace("{ target }", target).replace("{ bin }", "basis-tasks")
    };
    assert_eq!(Path::new(&template("pkg-url")).file_name(), Path::new(tarball).file_name());
    machine.command("tar").args(&["-tzf", tarball, &template("bin-dir")]).ok();
    assert_eq!(machine.command("dpkg-deb").args(&["--field", deb, "Depends"]).ok(), "");
}

#[test]
fn the_tarball_and_the_deb_run_the_main_job() {
    let mut machine = Machine::new();
    let (tarball, deb) = &package(&machine, "x86_64-unknown-linux-gnu");

    machine.write("prefix/.keep", "");
    machine.command("tar").args(&["-xzf", tarball, "--strip-components=1", "-C", "prefix"]).ok();
    let program = machine.work.join("prefix/bin/basis-tasks");
    run_the_main_job(&mut machine, program);

    machine.write("system/var/lib/dpkg/status", "");
    let flags =
        ["--force-depends", "--force-not-root", "--force-bad-path", "--log=/dev/null", "--install", deb];
    machine.command("dpkg").arg("--root").arg(machine.work.join("system")).args(&flags).ok();
    let program = machine.work.join("system/usr/bin/basis-tasks");
    run_the_main_job(&mut machine, program);
    assert!(machine.has("system/usr/share/man/man1/basis-tasks-spawn.1.gz"));
}

/// The files of the checkout as they are now, in a repository of their own: the checkout may be shallow, or
/// have changes. The same files give the same commit, so that cargo builds them only once.
fn repository(machine: &Machine) -> PathBuf {
    let repository = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install.git");
    let script =
        "rm -rf \"$GIT_DIR\" && git init --quiet && git add --all && git commit --quiet --message All";
    let mut git = machine.command("sh").args(&["-c", script]);
    for role in ["AUTHOR", "COMMITTER"] {
        for (field, value) in [("NAME", "test"), ("EMAIL", "test@localhost"), ("DATE", "2000-01-01T00:00Z")] {
            git = git.env(&format!("GIT_{role}_{field}"), value);
        }
    }
    git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", root()).ok();
    repository
}

/// The build is a debug one, in a folder of its own: cargo moves the binary away, and other tests need theirs.
#[test]
fn cargo_install_from_git_runs_the_main_job() {
    let mut machine = Machine::new();
    let mut install = cargo();
    let url = format!("file://{}", repository(&machine).display());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    install.args(["install", "--locked", "--debug", "--git", &url, "basis-tasks-cli"]);
    let installed =
        install.arg("--root").arg(&machine.work).arg("--target-dir").arg(target).output().unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));

    let program = machine.work.join("bin/basis-tasks");
    run_the_main_job(&mut machine, program);
}

#[test]
fn systemd_accepts_the_unit() {
    let machine = Machine::new();
    let unit = machine
        .write("basis-tasks.service", machine.cli(&["service", "print", "--data-dir", "a \"b\" 100%"]).ok());

    let mut analyze = Command::new(component("debian").join("bin/systemd-analyze"));
    let verified = analyze.args(["verify", "--man=no"]).arg(unit).output().unwrap();

    let said = String::from_utf8_lossy(&verified.stderr);
    assert!(verified.status.success() && !said.contains("basis-tasks.service"), "{said}");
}
