use std::{fs, path::Path, process::Command};

use basis_tasks_core::{Exit, Finished, Job};
use basis_tasks_tools::{Files, Keepers, Sandbox, SandboxError, git_write_dirs};

use crate::{
    files::{apply, edit, read, write},
    rig::Rig,
};

const GIT: &str = "git -c user.name=a -c user.email=a@example.invalid";

fn workspace(rig: &Rig, workdir: &Path) -> Sandbox {
    Sandbox {
        writable: [vec![workdir.to_owned()], git_write_dirs(workdir)].concat(),
        hidden: rig.data.clone(),
        readable_within_hidden: vec![rig.calls.clone()],
        tmpdir: rig.data.join("tmp"),
    }
}

async fn run(agent: &mut Keepers, job: &Job, sandbox: &Sandbox) -> Finished {
    agent.run(fastrand::u64(..), job, Some(sandbox)).await.unwrap()
}

fn sh(rig: &Rig, script: &str) {
    let run = Command::new("sh").args(["-ec", script]).current_dir(&rig.work).output().unwrap();
    assert!(run.status.success(), "{run:?}");
}

#[tokio::test]
async fn a_command_writes_only_where_it_may_and_cannot_read_the_data_dir() {
    let rig = Rig::new();
    sh(
        &rig,
        "echo secret > ../data/env; echo kept > ../outside; ln -s ../outside out; ln -s ../data/env env",
    );
    let (mut agent, sandbox) = (rig.agent(), workspace(&rig, &rig.work));
    let allowed = "mkdir d && touch d/a && mv d/a $TMPDIR && mktemp > /dev/null && cat out > /dev/stderr \
                   && cat $BASIS_TASKS_CALL/output";
    let finished = run(&mut agent, &rig.job(allowed), &sandbox).await;
    assert_eq!(finished.exit, Exit::Code(0), "{}", finished.output);
    let denied = [
        "touch ../new",
        "echo x > out",
        "truncate -s 0 ../outside",
        "rm ../outside",
        "ln ../outside hard",
        "cat env",
        "ls ../data",
        "cat /proc/$PPID/environ",
        "true < /proc/$PPID/mem",
        "cat /proc/$PPID/root$RIG/data/env",
    ];
    for command in denied {
        let finished = run(&mut agent, &rig.job(command), &sandbox).await;
        assert!(matches!(finished.exit, Exit::Code(1..=2)), "{command}: {finished:?}");
    }
    assert_eq!(rig.read("out"), "kept\n");
    let read_only = Sandbox { writable: Vec::new(), ..sandbox };
    assert_eq!(run(&mut agent, &rig.job("touch here"), &read_only).await.exit, Exit::Code(1));
}

#[test]
fn the_file_tools_have_the_same_limits() {
    let rig = Rig::new();
    sh(
        &rig,
        "echo secret > ../data/env; echo kept > ../outside; ln -s ../outside out; ln -s ../data/env env",
    );
    let files = Files { sandbox: Some(workspace(&rig, &rig.work)), ..rig.files() };
    apply(&files, &write("d/inside", "x")).unwrap();
    apply(&files, &edit("d/inside", "x", "y")).unwrap();
    assert_eq!(read(&files, "out", None, None).unwrap(), "kept\n");
    let changes =
        [write("../new", "x"), write("out", "x"), edit("out", "kept", "x"), edit("env", "secret", "x")];
    let reads = ["env", "/proc/self/environ"].map(|path| read(&files, path, None, None));
    for result in changes.iter().map(|change| apply(&files, change)).chain(reads) {
        assert!(result.as_ref().is_err_and(|error| error.contains("sandbox")), "{result:?}");
    }
    assert_eq!(rig.read("out"), "kept\n");
}

#[test]
fn a_writable_folder_may_not_hold_the_data_dir_nor_be_swapped_for_a_link() {
    let rig = Rig::new();
    workspace(&rig, &rig.work).check().unwrap();
    for folder in [&rig.root, &rig.data] {
        assert!(matches!(workspace(&rig, folder).check(), Err(SandboxError::HoldsHidden { .. })));
    }
    sh(&rig, "mkdir ../other; ln -s ../other .git");
    let files = Files { sandbox: Some(workspace(&rig, &rig.work)), ..rig.files() };
    assert!(apply(&files, &write(".git/file", "x")).is_err());
}

#[tokio::test]
async fn git_commits_in_a_subfolder_a_submodule_and_a_worktree_inside_the_data_dir() {
    let rig = Rig::new();
    let first = format!("{GIT} commit -q --allow-empty -m first");
    sh(&rig, &format!("git init -q ../lib; (cd ../lib; {first}); git init -q; {first}; mkdir sub"));
    sh(&rig, "git worktree add -q ../data/tree; git -c protocol.file.allow=always submodule add -q ../lib");
    let mut agent = rig.agent();
    for workdir in [rig.work.join("sub"), rig.work.join("lib"), rig.data.join("tree")] {
        let sandbox = workspace(&rig, &workdir);
        let job = Job { workdir, ..rig.job(&format!("echo x > f && git add f && {GIT} commit -qm second")) };
        let finished = run(&mut agent, &job, &sandbox).await;
        assert_eq!(finished.exit, Exit::Code(0), "{}", finished.output);
    }
    let hook =
        run(&mut agent, &rig.job("touch .git/hooks/x"), &workspace(&rig, &rig.data.join("tree"))).await;
    assert_eq!(hook.exit, Exit::Code(1));

    for target in ["../lib/.git", "../work/.git/worktrees/tree", "../work/.git/modules/lib"] {
        sh(&rig, &format!("mkdir -p ../forged; echo 'gitdir: {target}' > ../forged/.git"));
        assert!(git_write_dirs(&rig.root.join("forged")).is_empty());
    }
}

#[tokio::test]
async fn cargo_test_works() {
    let rig = Rig::new();
    fs::create_dir(rig.work.join("src")).unwrap();
    rig.write("Cargo.toml", "[package]\nname = 'inside'\nedition = '2021'\n");
    rig.write(
        "src/lib.rs",
        "#[test] fn writes() { std::fs::write(std::env::temp_dir().join(\"a\"), \"\").unwrap() }",
    );
    let toolchain = ["HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"].into_iter();
    let env = toolchain.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))).collect();
    let job = Job { env, ..rig.job("cargo test --offline --lib") };
    let finished = run(&mut rig.agent(), &job, &workspace(&rig, &rig.work)).await;
    assert!(finished.output.contains("ok. 1 passed"), "{}", finished.output);
}
