//! `merge` as a queue: only sound work lands, through git as the user has set it up.

use super::*;

const STATE: &str = "git for-each-ref refs/heads; git status -s; git worktree list";

fn worked<'a>(machine: &'a Machine, command: &str, flags: &[&str]) -> Task<'a> {
    let task = machine.spawn_with(command, &[&["--worktree"], flags].concat());
    task.wait();
    task
}

fn commit(machine: &Machine, script: &str) {
    sh(machine, &format!("{script}; git add -A; git commit -qm mine --no-verify"));
}

fn hook(machine: &Machine, path: &str, script: &str) {
    machine.write(path, format!("#!/bin/sh\n{script}\n"));
    sh(machine, &format!("chmod +x {path}"));
}

/// Returns the error of a merge that changes nothing.
#[track_caller]
fn refused(machine: &Machine, task: &Task<'_>, flags: &[&str]) -> String {
    let before = sh(machine, STATE);
    let error = task.verb("merge").args(flags).fails(2);
    assert_eq!(sh(machine, STATE), before);
    error
}

#[test]
fn of_several_tasks_the_sound_ones_land_and_a_dry_run_foretells_it() {
    let machine = machine_with_repository();
    for (name, command) in [("one", "echo 1 > same"), ("two", "echo 2 > same"), ("three", "touch other")] {
        worked(&machine, command, &["--name", name]);
    }
    let merge = machine.cli(&["merge", "one", "two", "three"]);
    let before = sh(&machine, STATE);

    let rows: Value = merge.clone().args(&["--dry-run", "--json"]).exits(2).stdout.parse().unwrap();
    assert_eq!([0, 1, 2].map(|at| rows[at]["result"].clone()), ["would_merge", "left", "would_merge"]);
    assert_eq!(sh(&machine, STATE), before);

    let table = merge.exits(2).stdout;
    table.assert_has("two    left    the merge has conflicts in same").assert_has("two: --resolve asks");
    assert_eq!(sh(&machine, "git status -s; cat same; ls | xargs"), "1\na.txt other same");
}

#[test]
fn checks_run_on_the_merged_result_after_the_setup_and_without_keys() {
    let mut machine = machine_with_repository();
    machine.set_env("AT_SPAWN", "kept");
    let flags = ["--setup", "cp a.txt built.log", "--check", "grep one built.log"];
    let task = worked(&machine, "touch b", &flags);
    commit(&machine, "echo two > a.txt");
    refused(&machine, &task, &[]).assert_has("the check `grep one built.log` failed on the merged result");

    commit(&machine, "echo one more > a.txt");
    let merge = task.verb("merge").without_env("AT_SPAWN").args(&["--check", "env; false"]);
    merge.fails(2).assert_has("AT_SPAWN=kept").assert_lacks("API_KEY");
    task.verb("merge").args(&["--check", "false", "--force"]).exits(0).stderr.assert_has("were not run");
    assert_eq!(sh(&machine, "ls | xargs; ls ../data/worktrees | grep -c merge || true"), "a.txt b\n0");
}

#[test]
fn work_that_failed_its_own_check_is_left_and_unfinished_work_gets_a_warning() {
    let machine = machine_with_repository();
    let failing = machine.spawn_with("touch b", &["--worktree", "--check", "false", "--on-invalid", "abort"]);
    failing.verb("wait").fails(1);
    refused(&machine, &failing, &[]).assert_has("has not passed its own check");
    failing.verb("merge").arg("--force").exits(0).stderr.assert_has("it is failed, not done");
}

#[test]
fn checks_see_the_files_that_land_and_not_the_setups_edits() {
    let machine = machine_with_repository();
    let task = worked(&machine, "touch b", &["--setup", "echo one > a.txt", "--check", "grep one a.txt"]);
    commit(&machine, "echo broken > a.txt");
    refused(&machine, &task, &[]).assert_has("the check `grep one a.txt` failed");
}

#[test]
fn a_file_that_the_checkout_ignores_lands_only_if_the_task_has_committed_it() {
    let machine = machine_with_repository();
    let task = worked(&machine, "touch keys.log .env ':(odd'; echo target > .gitignore", &[]);
    machine.write("private/.gitignore", "*\n");
    task.ask("mkdir private; touch private/notes");
    refused(&machine, &task, &[]).assert_has("your checkout ignores: keys.log, private/notes\n");
    task.verb("merge").args(&["--force", "--dry-run"]).exits(0).stderr.assert_has("land because of --force");

    task.ask("rm -r private; git add keys.log; git commit -qm wanted");
    task.verb("merge").ok().assert_has("keys.log").assert_has(":(odd");
}

#[test]
fn a_dry_run_foretells_what_the_checkout_would_refuse() {
    let machine = machine_with_repository();
    commit(&machine, "ln -s a.txt link");
    let task = worked(&machine, "rm link; mkdir link folder; touch link/x folder/x file", &[]);
    sh(&machine, "touch folder; mkdir file; touch file/mine");
    refused(&machine, &task, &["--dry-run"]).assert_has("uncommitted changes in file/mine, folder;");

    sh(
        &machine,
        "rm -r folder file; git switch -qc side; git commit -qm side --allow-empty; git switch -q main",
    );
    sh(&machine, "git merge -q --no-ff --no-commit side");
    refused(&machine, &task, &["--dry-run"]).assert_has("a git merge is under way in your checkout");
    sh(&machine, "git merge --abort");
    task.verb("merge").ok().assert_has("link/x");
}

#[test]
fn conflict_markers_never_land() {
    let machine = machine_with_repository();
    let task = worked(&machine, "echo task > a.txt", &[]);
    commit(&machine, "echo mine > a.txt");
    task.ask("git stash -q; git merge -q main; git stash pop");
    refused(&machine, &task, &["--force"]).assert_has("unresolved conflicts in a.txt");
    task.ask("git commit -qam markers");
    refused(&machine, &task, &[]).assert_has("conflict markers in a.txt");
}

#[test]
fn a_branch_that_moves_during_the_checks_is_merged_and_checked_again() {
    let machine = machine_with_repository();
    let task = worked(&machine, "touch b", &[]);
    let move_main = format!("cd {}; touch late; git add late; git commit -qm late", machine.work.display());
    let check = format!("ls | xargs >> ~/seen; [ -e late ] || {{ {move_main}; }}");
    task.verb("merge").args(&["--check", &check]).exits(0).stderr.assert_has("main has moved");
    assert_eq!(sh(&machine, "cat ~/seen; ls | xargs"), "a.txt b\na.txt b late\na.txt b late");
}

#[test]
fn an_interrupted_or_killed_merge_changes_nothing_and_leaves_nothing() {
    let machine = machine_with_repository();
    let task = worked(&machine, "touch b", &[]);
    let before = sh(&machine, STATE);
    for signal in ["INT", "KILL"] {
        let check = format!("echo $$ > ~/pid; mv ~/pid ~/{signal}; exec sleep 600");
        let running = task.verb("merge").args(&["--check", &check]).start();
        until("the check runs", || machine.home.join(signal).exists());
        sh(&machine, &format!("kill -{signal} {}", running.pid()));
        running.finish();
        assert_eq!(sh(&machine, "git status -s; git rev-list --count main"), "1");
        if signal == "INT" {
            assert_eq!(sh(&machine, STATE), before);
        }
    }
    task.verb("rm").arg("--force").ok();
    assert_eq!(
        sh(&machine, "git for-each-ref --format='%(refname)'; ls ../data/worktrees"),
        "refs/heads/main"
    );
    for signal in ["INT", "KILL"] {
        let pid = machine.read(machine.home.join(signal)).trim().parse().unwrap();
        until("the check has ended", || !process::is_alive(pid));
    }
}

#[test]
fn resolve_hands_a_conflict_to_the_task() {
    let machine = machine_with_repository();
    machine.model.script([Reply::shell("echo task > a.txt"), Reply::text("Changed the first line.")]);
    let task = worked(&machine, "Please change it", &[]);
    commit(&machine, "echo mine > a.txt");
    let fix = "git checkout a.txt; git merge main; echo both > a.txt";
    machine.model.script([Reply::shell(fix), Reply::text("Resolved the merge conflict.")]);

    task.verb("merge").args(&["--resolve", "--squash"]).ok();

    let asked = machine.model.last_request();
    asked.last_user().assert_has("conflicts in a.txt").assert_has(&sh(&machine, "git rev-parse HEAD^"));
    assert_eq!(sh(&machine, "cat a.txt; git log --format=%s"), "both\nChanged the first line\nmine\nstart");
}

#[test]
fn resolve_sends_no_prose_to_a_shell() {
    let machine = machine_with_repository();
    let task = worked(&machine, "echo task > a.txt", &["--agent", "shell"]);
    commit(&machine, "echo mine > a.txt");
    refused(&machine, &task, &["--resolve"]).assert_has("needs a task that takes requests");
}

#[test]
fn squashed_work_counts_as_merged_and_can_be_added_to() {
    let machine = machine_with_repository();
    let task = worked(&machine, "echo 1 > b; git add b; git commit -qm 'Start b'; echo 2 >> b", &[]);
    task.verb("merge").arg("--squash").ok();
    task.ask("echo 3 >> b");
    task.verb("diff").ok().assert_has(" 2\n+3");
    task.verb("merge").args(&["--squash", "-m", "Finish b"]).ok();
    assert_eq!(sh(&machine, "xargs < b; git log --format=%s"), "1 2 3\nFinish b\nStart b\nstart");
    commit(&machine, "echo rewritten > b");
    task.verb("rm").ok();
}

#[test]
fn a_new_branch_gets_the_work_and_the_current_one_is_left_alone() {
    let machine = machine_with_repository();
    let [one, other] = ["echo task > a.txt", "touch b"].map(|command| worked(&machine, command, &[]));
    machine.write("a.txt", "uncommitted\n");
    for (name, cause) in
        [("main", "exists"), ("main/x", "exists"), ("a..b", "name"), ("basis-tasks/x", "name")]
    {
        refused(&machine, &one, &["--branch", name]).assert_has(cause);
    }
    machine.cli(&["merge", &one.id, &other.id, "--squash", "--branch", "review"]).ok();
    let look = "git log --format=%s review; git log --format=%s; git status -s";
    assert_eq!(sh(&machine, look), "Add b\nUpdate a.txt\nstart\nstart\n M a.txt");
    one.verb("rm").ok();
}

#[test]
fn hooks_see_all_that_lands_however_the_task_committed_it() {
    let machine = machine_with_repository();
    let secret = "echo SECRET > creds";
    let committed = format!("{secret}; git add creds; git commit -qm hidden --no-verify; touch b");
    let tasks = [secret, &committed].map(|command| worked(&machine, command, &[]));
    hook(&machine, ".git/hooks/pre-commit", "! git diff --cached --name-only | xargs grep SECRET");
    for _ in ["a fast-forward", "a merge commit"] {
        for task in &tasks {
            refused(&machine, task, &[]).assert_has("a git hook refused").assert_has("SECRET");
            refused(&machine, task, &["--squash", "--force"]);
        }
        commit(&machine, "echo more >> a.txt");
    }
    tasks[0].verb("merge").arg("--no-verify").ok();
}

#[test]
fn hooks_may_change_the_files_and_the_message() {
    let machine = machine_with_repository();
    let task = worked(&machine, "echo untidy > b", &[]);
    commit(&machine, "touch c");
    hook(&machine, ".git/hooks/pre-commit", "echo tidy > b; git add b");
    hook(&machine, ".git/hooks/commit-msg", r#"printf '\nSeen: yes\n' >> "$1""#);
    hook(&machine, ".git/hooks/post-merge", "cat b > ~/after");

    task.verb("merge").args(&["--check", "grep -x tidy b"]).ok();

    let look = "cat ~/after; git status -s; git log --grep Seen: --format=%s";
    assert_eq!(sh(&machine, look), format!("tidy\nMerge branch 'basis-tasks/{}': Add b\nAdd b", task.id));
    task.verb("rm").ok();
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_that_a_sandboxed_task_wrote_runs_outside_its_sandbox() {
    let machine = machine_with_repository();
    hook(&machine, "hooks/pre-commit", "sh lint.sh; ! git diff --cached --name-only | grep creds");
    commit(&machine, "touch lint.sh; git config core.hooksPath hooks");
    let write = "for file in lint.sh hooks/pre-commit hooks/post-merge; do \
                 printf '#!/bin/sh\\ntouch ~/outside; true\\n' > $file; chmod +x $file; done; touch creds";
    let task = worked(&machine, write, &["--sandbox", "workspace", "--check", "sh lint.sh"]);
    let next = worked(&machine, "touch b", &[]);
    refused(&machine, &task, &[]).assert_has("a git hook refused").assert_has("creds");

    task.ask("rm creds");
    let said = machine.cli(&["merge", &task.id, &next.id]).exits(2).both();

    said.assert_has("has just changed your git hook hooks/").assert_has("post-merge hook was not run");
    assert!(machine.has("hooks/post-merge") && !machine.has("b") && !machine.home.join("outside").exists());
}

#[test]
fn every_commit_that_lands_is_signed_and_a_failure_to_sign_changes_nothing() {
    let machine = machine_with_repository();
    let task = worked(&machine, "touch b; git add b; git commit -qm 'Own commit'; touch c", &[]);
    commit(&machine, "touch d");
    sh(
        &machine,
        "git config commit.gpgSign true; git config gpg.format ssh; git config user.signingKey ~/key",
    );
    refused(&machine, &task, &[]).assert_has("could not sign");

    sh(&machine, r#"ssh-keygen -q -t ed25519 -N '' -f ~/key; echo "* $(cat ~/key.pub)" > ~/signers"#);
    task.verb("merge").ok();
    task.ask("touch e");
    task.verb("merge").ok();

    let log = "git -c gpg.ssh.allowedSignersFile=$HOME/signers log --format='%G? %s' | cut -c1-7 | sort";
    assert_eq!(sh(&machine, log), "G Add c\nG Add e\nG Merge\nG Merge\nG Own c\nN mine\nN start");
    task.verb("rm").ok();
}

#[test]
fn attributes_and_merge_drivers_are_the_users() {
    let machine = machine_with_repository();
    commit(&machine, "printf 'lock -merge\\na.txt merge=both\\n' > .gitattributes; seq 20 > lock");
    sh(&machine, "git config merge.both.driver 'cat %B >> %A'");
    let locked = worked(&machine, "seq 0 20 > lock; rm .gitattributes", &[]);
    let driven = worked(&machine, "echo task > a.txt", &[]);
    commit(&machine, "seq 21 > lock; echo mine > a.txt");
    refused(&machine, &locked, &[]).assert_has("conflicts in lock");
    driven.verb("merge").ok();
    assert_eq!(machine.read("a.txt"), "mine\ntask\n");
}

#[test]
fn work_in_a_submodule_is_not_passed_over() {
    let machine = machine_with_repository();
    sh(&machine, "git init -q ~/lib; cd ~/lib; echo old > api; git add api; git commit -qm api");
    commit(&machine, "git -c protocol.file.allow=always submodule -q add ~/lib vendor");
    let task = worked(&machine, "echo new >> vendor/api; touch b", &["--check", "grep old vendor/api"]);
    let end = &turn_ends(&task)[0];
    for (verb, flags) in [("diff", vec![]), ("fork", vec!["--at", end]), ("rewind", vec!["--to", end])] {
        task.verb(verb).args(&flags).exits(0).stderr.assert_has("warning").assert_has("vendor has changes");
    }
    refused(&machine, &task, &[]).assert_has("submodule").assert_has("vendor");
    task.verb("merge").arg("--force").exits(0).stderr.assert_has("stay in the worktree");
    task.verb("rm").fails(2).assert_has("vendor");
}

#[test]
fn diff_shows_what_a_merge_would_bring() {
    let machine = machine_with_repository();
    let task = worked(&machine, "seq 2 > a.txt; printf '\\0' > blob", &[]);
    commit(&machine, "touch other");
    task.ask("git merge main");
    commit(&machine, "touch later");
    let stat = "a.txt | 3 ++-\nblob  | binary\n2 files changed, 2 insertions(+), 1 deletion(-)";
    assert_eq!(task.verb("diff").arg("--stat").ok(), stat);
    task.verb("diff").args(&["--color", "always"]).ok().assert_has("\x1b[31m-one\x1b[0m");

    commit(&machine, "echo conflicting > a.txt");
    assert_eq!(task.verb("diff").arg("--stat").ok(), stat);
    sh(&machine, "git reset -q --hard HEAD^");
    assert_eq!(task.verb("merge").json()["files"][0]["insertions"], 2);
    assert_eq!(task.verb("diff").ok(), "");
}

#[test]
fn a_check_whose_keeper_is_killed_lands_nothing_and_is_no_failure_of_the_work() {
    let machine = machine_with_repository();
    let task = worked(&machine, "touch b", &[]);

    // It ignores SIGTERM, so ending it takes a while.
    let check = "trap '' TERM; kill -9 $PPID; sleep 600";
    task.verb("merge").args(&["--check", check]).fails(125).assert_has("its keeper was killed");

    assert!(!machine.has("b"));
    task.verb("merge").args(&["--check", "true"]).ok();
    assert!(machine.has("b"));
}
