use super::*;

#[test]
fn the_tree_has_undone_branches_and_forks() {
    let machine = machine_with_repository();
    let task = two_turns(&machine);
    let first = &turn_ends(&task)[0];
    let fork = fork(&machine, &task, first);
    rewind(&task, first);
    task.ask("touch other");

    let tree = task.verb("checkpoints").ok();
    let sketch = |line: &str| {
        let (graph, rest) = line.split_once("  ").unwrap_or((line, ""));
        format!("{graph} {}", rest.rsplit("  ").next().unwrap()).trim_end().replace(&fork.id, "ID")
    };
    let expected = [
        "● shell: touch first",
        "● answered prompt: ran",
        "├─▸ fork ID",
        "├─○ shell: touch second (undone)",
        "│ ○ answered",
        "● shell: touch other",
        "◉ answered",
    ];
    assert_eq!(tree.lines().count(), expected.len(), "{tree}");
    for (line, start) in tree.lines().zip(expected) {
        assert!(sketch(line).starts_with(start), "expected {start:?} in:\n{tree}");
    }
    assert_eq!(ids(&task, "parent_id", first.parse::<u64>().unwrap()).len(), 2);
}

#[test]
fn show_and_diff_look_at_a_checkpoint() {
    let machine = machine_with_repository();
    let task = machine.spawn_with("echo two > a.txt; touch x.log", &["--worktree"]);
    task.wait();
    task.ask("echo new > b.txt");
    let first = &turn_ends(&task)[0];

    task.verb("show").args(&["--at", first]).ok().assert_has("echo two").assert_lacks("b.txt");
    task.verb("diff")
        .args(&["--to", first])
        .ok()
        .assert_has("-one\n+two")
        .assert_lacks("b.txt")
        .assert_lacks("x.log");
    assert_eq!(task.verb("diff").args(&["--from", first, "--name-status"]).ok(), "added     b.txt");
    machine.write("all.patch", task.verb("diff").ok() + "\n");
    assert_eq!(sh(&machine, "git apply all.patch; cat a.txt b.txt"), "two\nnew");
}

#[test]
fn a_task_without_a_worktree_has_no_diff_and_no_merge() {
    let machine = machine_with_repository();
    let task = machine.spawn("true");
    task.wait();
    for verb in ["diff", "merge"] {
        task.verb(verb).fails(2).assert_has("no worktree");
    }
}

#[test]
fn an_export_has_turns_calls_crashes_and_recoveries_and_its_text_stays_text() {
    let machine = Machine::new();
    let held = machine.held_command("build");
    machine.model.script([
        Reply::shell(format!(r"{}; printf '<img src=x>\033[2J'", held.text())),
        Reply::text("built"),
    ]);
    let task = machine.spawn("<script>alert(1)</script>");
    held.until_started();
    task.crash();
    held.release();
    task.wait();

    let json = task.verb("export").json();
    let kinds: Vec<_> =
        json["timeline"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()).collect();
    assert_eq!(
        kinds,
        ["turn", "call", "crash", "recovery", "result", "checkpoint", "reply", "outcome", "checkpoint"]
    );

    task.verb("export")
        .ok()
        .assert_has("\n<img src=x>\\x1b[2J\n[exit status 0]\n```")
        .assert_has("# \\<script\\>");
    task.verb("export").args(&["-o", "page.HTML"]).ok();
    machine.read("page.HTML").assert_has("&lt;img src=x&gt;").assert_lacks("<script").assert_lacks("<img");
}
