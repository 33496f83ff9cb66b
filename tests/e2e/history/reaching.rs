//! `merge` and `diff` on a batch or a workflow.

use super::*;

#[test]
fn a_batch_lands_its_done_tasks_in_order_and_keeps_the_rest() {
    let machine = machine_with_repository();
    let batch = machine.task(machine.cli(&["batch", "tonight"]).ok());
    let add = |command| machine.spawn_with(command, &["--in", "tonight", "--agent", "shell", "--worktree"]);
    let tasks = ["echo 1 > first", "echo 2 > half; exit 1", "echo 3 > last"].map(add);
    machine.spawn_with("true", &["--in", "tonight", "--agent", "shell"]);
    batch.verb("wait").fails(1);
    batch.verb("diff").ok().assert_has("b/first").assert_has("b/last");
    batch.verb("rm").fails(2).assert_has("unmerged work");

    let merged = batch.verb("merge").arg("--squash").exits(2).both();
    merged.assert_has(&format!("merge {}", tasks[1].id));
    assert_eq!(sh(&machine, "git log --reverse --format=%s | xargs"), "start Add first Add last");
    batch.verb("rm").fails(2).assert_has(&tasks[1].id);
    assert_eq!(tasks[0].state(), "done");
}

#[test]
fn a_workflow_lands_the_worktrees_of_its_steps() {
    let machine = machine_with_repository();
    let step = |name| format!("[steps.{name}]\nrun = 'echo 1 > {name}'\nworktree = true\n");
    machine.write("../flow.toml", step("one") + &step("two"));
    let workflow = machine.task(machine.cli(&["run", "../flow.toml"]).ok());
    workflow.wait();
    assert_eq!(workflow.verb("diff").json()["tasks"].as_array().unwrap().len(), 2);
    workflow.verb("merge").ok();
    assert!(machine.has("one") && machine.has("two"));
}

#[test]
fn the_exported_page_of_a_batch_has_the_changes_of_its_tasks() {
    let machine = machine_with_repository();
    let batch = machine.task(machine.cli(&["batch", "tonight"]).ok());
    machine.spawn_with("echo new > b.txt", &["--in", "tonight", "--worktree", "--name", "api"]).wait();

    let page = batch.verb("export").args(&["--format", "html"]).ok();

    page.assert_has("<h2>Changes of api</h2>").assert_has("<ins>+new</ins>");
}
