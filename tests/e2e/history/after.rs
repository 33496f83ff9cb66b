//! `--after` and `--base`.

use basis_tasks_tests::*;

use super::{in_worktree, machine_with_repository, sh};

fn after<'a>(machine: &'a Machine, command: &str, before: &[&Task<'_>]) -> Task<'a> {
    let flags = before.iter().flat_map(|task| ["--after", task.id.as_str()]);
    machine.spawn_with(command, &flags.chain(["--worktree"]).collect::<Vec<_>>())
}

#[track_caller]
fn done<'a>(machine: &'a Machine, command: &str, before: &[&Task<'_>]) -> Task<'a> {
    let task = after(machine, command, before);
    task.wait();
    task
}

fn merge(machine: &Machine, tasks: &[&Task<'_>]) -> Invocation {
    tasks.iter().fold(machine.cli(&["merge"]), |merge, task| merge.arg(&task.id))
}

#[test]
fn a_task_waits_with_no_agent_and_then_has_the_answer_the_files_and_their_instructions() {
    let machine = machine_with_repository();
    let gate = "until [ -e \"$HOME/go\" ]; do sleep 0.02; done; echo NEW-RULE > AGENTS.md; echo THE-ANSWER";
    let first = machine.spawn_with(gate, &["--worktree", "--agent", "shell"]);
    let second =
        machine.spawn_with("true", &["--worktree", "--after", &first.id, "--setup", "cp AGENTS.md b"]);
    let status = second.verb("status").json();
    assert_eq!((&status["state"], &status["waiting_on"]), (&"waiting".into(), &"task".into()));
    assert!(status["run"].is_null(), "no agent was started");

    sh(&machine, "touch \"$HOME/go\"");
    second.wait();
    assert_eq!(in_worktree(&machine, &second, "cat b"), "NEW-RULE");
    let system = machine.model.last_request().system;
    assert!(system.contains("THE-ANSWER") && system.contains("NEW-RULE"), "{system}");
}

#[test]
fn a_task_that_is_not_done_blocks_the_next_and_is_kept_for_it() {
    let machine = Machine::new();
    let failed = machine.spawn_with("exit 1", &["--agent", "shell"]);
    let good = machine.spawn_with("echo GOOD", &["--agent", "shell"]);
    good.wait();
    let flags = ["--agent", "shell", "--after", &failed.id, "--after", &good.id];
    let next = machine.spawn_with("echo $BASIS_TASKS_ANSWERS", &flags);
    next.verb("wait").fails(3).assert_has(&failed.id);
    assert_eq!(next.verb("status").json()["blocked_on"], "dependency");

    good.verb("rm").fails(2).assert_has(&next.id);
    assert_eq!(machine.cli(&["gc", "--older-than", "0s"]).json(), json!([]));
    failed.verb("rm").arg("--force").ok();
    next.verb("resume").ok();
    assert_eq!(next.verb("wait").ok(), "GOOD");
    good.verb("rm").ok();
}

#[test]
fn a_child_cannot_come_after_its_parent() {
    let machine = Machine::new();
    let spawn =
        format!("{} spawn --agent shell --after $BASIS_TASKS_TASK_ID true", machine.program.display());
    machine.spawn_with(&spawn, &["--agent", "shell"]).verb("wait").fails(1).assert_has("could never end");
}

#[test]
fn a_conflict_between_two_blocks_and_resume_starts_with_the_markers() {
    let machine = machine_with_repository();
    let (one, other) = (done(&machine, "echo 1 > a.txt", &[]), done(&machine, "echo 2 > a.txt", &[]));
    let both = after(&machine, "true", &[&one, &other]);
    both.verb("wait").fails(3).assert_has("conflicts in a.txt");
    both.verb("resume").ok();
    both.wait();
    in_worktree(&machine, &both, "cat a.txt").assert_has("<<<<<<<");
}

/// Each task changes what the one before it added, so a wrong merge base is a conflict.
#[test]
fn work_lands_once_however_the_commits_before_it_were_rewritten() {
    let signing = "ssh-keygen -q -t ed25519 -N '' -f ~/key
        git config commit.gpgSign true; git config gpg.format ssh; git config user.signingKey ~/key";
    for (setup, flags, subjects) in [
        ("", &[][..], "start,First,Add n,Second,Update n,Update n"),
        (signing, &[], "start,First,Add n,Second,Update n,Update n"),
        ("", &["--squash"], "start,First,Second,Update n"),
    ] {
        let machine = machine_with_repository();
        let commit = "git -c commit.gpgSign=false commit -qam";
        let first = done(&machine, &format!("echo two > a.txt; {commit} First; echo 1 > n"), &[]);
        let second = done(&machine, &format!("echo three > a.txt; {commit} Second; echo 2 > n"), &[&first]);
        let third = done(&machine, "echo 3 > n", &[&second]);
        sh(&machine, setup);

        merge(&machine, &[&third, &second, &first]).args(flags).arg("--dry-run").ok();
        merge(&machine, &[&first]).args(flags).ok();
        first.verb("rm").ok();
        second.verb("diff").ok().assert_has("-1\n+2");
        merge(&machine, &[&third, &second]).args(flags).ok();
        assert_eq!(sh(&machine, "cat a.txt n | xargs"), "three 3");
        assert_eq!(sh(&machine, "git log --reverse --format=%s | paste -sd,"), subjects);
        second.verb("rm").ok();
        third.verb("rm").ok();
    }
}

#[test]
fn two_tasks_after_one_are_joined_and_the_last_brings_the_work_of_all() {
    let machine = machine_with_repository();
    let root = done(&machine, "echo 0 > n", &[]);
    let left = done(&machine, "echo 1 > n", &[&root]);
    let right = done(&machine, "sleep 1; touch r", &[&root]);
    let late = done(&machine, "touch l", &[&root]);
    let last = done(&machine, "cat n r l > all", &[&left, &right, &late]);
    merge(&machine, &[&last]).arg("--squash").exits(0).both().assert_has(&root.id);
    assert_eq!(sh(&machine, "cat all"), "1");
    for task in [root, left, right, late, last] {
        task.verb("rm").ok();
    }
}

#[test]
fn a_task_after_one_that_was_left_is_left_too() {
    let machine = machine_with_repository();
    let first = done(&machine, "touch bad", &[]);
    let second = done(&machine, "rm bad; touch b", &[&first]);
    let other = done(&machine, "touch c", &[]);
    let merged = merge(&machine, &[&first, &second, &other]).args(&["--check", "test ! -e bad"]).exits(2);
    merged.both().assert_has("came after");
    assert_eq!(sh(&machine, "ls | xargs"), "a.txt c");
}

#[test]
fn a_worktree_starts_from_its_base() {
    let machine = machine_with_repository();
    sh(&machine, "git tag old; echo two > a.txt; git commit -qam later");
    let task = machine.spawn_with("true", &["--worktree", "--base", "old"]);
    task.wait();
    assert_eq!(in_worktree(&machine, &task, "cat a.txt"), "one");
    machine.cli(&["spawn", "true", "--worktree", "--base", "nowhere"]).fails(2).assert_has("nowhere");
    machine.cli(&["spawn", "true", "--base", "old"]).fails(2).assert_has("--worktree");
}

#[test]
fn a_step_after_another_has_its_files_and_a_task_after_the_workflow_has_them_all() {
    let machine = machine_with_repository();
    let flow = "[steps.one]\nrun = 'echo 1 > n; echo SAID'\nworktree = true
        [steps.two]\nrun = 'echo $BASIS_TASKS_ANSWERS >> n'\nworktree = true\nafter = ['one']
        [steps.apart]\nrun = 'test ! -e n && touch m'\nworktree = true\nneeds = ['one']";
    let started = machine.cli(&["run", "-"]).input(flow).exits(0);
    started.stderr.assert_has("step `apart` needs `one`");
    assert!(!started.stderr.contains("`two`"));

    let last = done(&machine, "true", &[&machine.task(started.stdout.trim())]);
    assert_eq!(in_worktree(&machine, &last, "cat n m | xargs"), "1 SAID");
}

#[test]
fn a_task_after_a_batch_has_its_childrens_work_and_no_child_can_wait_for_that_task() {
    let machine = machine_with_repository();
    machine.cli(&["batch", "night"]).ok();
    let gate = "until [ -e \"$HOME/go\" ]; do sleep 0.02; done; touch n; echo THE-ANSWER";
    machine.spawn_with(gate, &["--in", "night", "--worktree", "--agent", "shell"]);
    let last = machine.spawn_with("cp n m", &["--worktree", "--after", "night"]);
    for task in ["night", &last.id] {
        machine.cli(&["spawn", "true", "--in", "night", "--after", task]).fails(2).assert_has("never end");
    }
    sh(&machine, "touch \"$HOME/go\"");
    last.wait();
    assert!(machine.model.last_request().system.contains("THE-ANSWER"));
    machine.cli(&["merge", &last.id, "night"]).ok();
    assert_eq!(sh(&machine, "ls | xargs"), "a.txt m n");
}

#[test]
fn work_that_lands_with_a_later_task_must_pass_its_own_checks() {
    let machine = machine_with_repository();
    let flags = ["--worktree", "--check", "test ! -e veto"];
    let checked = machine.spawn_with("echo 1 > first.txt", &flags);
    let next = done(&machine, "echo 2 > second.txt", &[&checked]);
    sh(&machine, "touch veto; git add veto; git commit -qm Veto");
    merge(&machine, &[&next]).fails(2).assert_has("test ! -e veto");

    let flags = ["--worktree", "--agent", "shell", "--protect", "a.txt"];
    let weakened = machine.spawn_with("echo weak > a.txt; exit 1", &flags);
    let next = after(&machine, "echo 3 > third.txt", &[&weakened]);
    next.verb("wait").fails(3);
    next.verb("resume").ok();
    next.wait();
    merge(&machine, &[&next]).fails(2).assert_has("protects: a.txt");
    assert!(!machine.has("second.txt") && !machine.has("third.txt"));
}
