//! `list`, `report` and `top` among enough tasks for an index. Whatever becomes of it, they tell what the logs say.

use std::{fs, path::PathBuf};

use basis_tasks_tests::*;

/// With so many, the index relies on the notes of changes while a supervisor runs.
const MANY: usize = 1000;
const FEW: usize = 120;

/// A task of today and `count` old ones, which the index has as finished.
fn with_old_tasks(machine: &Machine, count: usize) -> (Task<'_>, Vec<Task<'_>>) {
    let task = machine.idle_task();
    let old = task.copy(count, Age::YearsOld).into_iter().map(|id| machine.task(id)).collect();
    settle(machine);
    assert_eq!(reported(machine), [(task.id.clone(), "done".into())]);
    (task, old)
}

/// Lists until the index learns no more. It does not take a folder's time for final while that is recent.
fn settle(machine: &Machine) {
    let mut same = 0;
    until("the index stays the same", || {
        let before = fs::read(rows(machine)).ok();
        machine.cli(&["list"]).ok();
        same = if before == fs::read(rows(machine)).ok() { same + 1 } else { 0 };
        same == 3
    });
}

fn rows(machine: &Machine) -> PathBuf {
    machine.data.join("index/rows")
}

fn file_of(machine: &Machine, task: &Task, name: &str) -> PathBuf {
    machine.data.join("tasks").join(&task.id).join(name)
}

fn ids_and_states(rows: &Value) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    rows.as_array().unwrap().iter().map(|row| (text(&row["id"]), text(&row["state"]))).collect()
}

fn reported(machine: &Machine) -> Vec<(String, String)> {
    ids_and_states(&machine.cli(&["report"]).json()["tasks"])
}

fn listed(machine: &Machine, flags: &[&str]) -> Vec<String> {
    ids_and_states(&machine.cli(&["list"]).args(flags).json()).into_iter().map(|(id, _)| id).collect()
}

fn garble(file: &PathBuf) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
}

#[test]
fn a_summary_gives_what_status_reads_from_the_log() {
    let machine = Machine::new();
    let (done, _) = with_old_tasks(&machine, FEW);
    let shell =
        |command, flags: &[&str]| machine.spawn_with(command, &[&["--agent", "shell"], flags].concat());
    let tasks = [
        (done, "done"),
        (shell("printf 'é%.0s' $(seq 3000)", &["--check", "true", "--cost-budget", "0.1"]), "done"),
        (shell("exit 3", &["--name", "broken"]), "failed"),
        (shell("true", &["--ask-before", "shell", "--ask-timeout", "1h"]), "blocked"),
        (shell("true", &["--at", "+1d"]), "waiting"),
    ];
    for (task, state) in &tasks {
        task.until_state(state);
        task.until_no_agent();
    }
    settle(&machine);

    let list = machine.cli(&["list", "--limit", "5"]).json();
    for ((task, _), row) in tasks.iter().rev().zip(list.as_array().unwrap()) {
        assert!(file_of(&machine, task, "summary").exists(), "{row}");
        assert_eq!(*row, task.status());
    }
}

#[test]
fn a_summary_does_not_outlast_the_wait_that_it_shows() {
    let machine = Machine::new();
    with_old_tasks(&machine, FEW);
    let task = machine.spawn_with("true", &["--agent", "shell", "--at", "+5s"]);
    machine.cli(&["shutdown"]).ok();

    until("it is listed as queued", || listed(&machine, &["--state", "queued"]) == [&*task.id]);
}

#[test]
fn only_the_tasks_that_are_asked_for_are_read() {
    let machine = Machine::new();
    let (task, old) = with_old_tasks(&machine, MANY);
    // Reading a task would bring its summary back.
    let summaries: Vec<_> = old.iter().map(|task| file_of(&machine, task, "summary")).collect();
    summaries.iter().for_each(|file| fs::remove_file(file).unwrap());

    assert_eq!(listed(&machine, &["--limit", "1"]), [&*task.id]);
    assert_eq!(listed(&machine, &["--since", "1d"]), [&*task.id]);
    assert_eq!((listed(&machine, &["--state", "failed,blocked"]).len(), reported(&machine).len()), (0, 1));
    assert!(!summaries.iter().any(|file| file.exists()));

    let top = machine.cli(&["top"]).at_terminal();
    top.until_shows("1000 tasks · 1 older not shown");
    old[0].verb("pause").ok();
    top.until_shows("1 waiting for you");
}

#[test]
fn an_old_task_is_reported_again_whatever_moves_it() {
    let mut machine = Machine::new();
    machine.set_env("BASIS_TASKS_MAX_RUNNING", "1");
    let (_, old) = with_old_tasks(&machine, MANY);
    let state_of = |task: &Task| reported(&machine).into_iter().find(|(id, _)| *id == task.id).map(|it| it.1);

    old[0].ask("again");
    assert_eq!(state_of(&old[0]).unwrap(), "done");
    old[1].verb("pause").ok();
    assert_eq!(listed(&machine, &["--state", "paused"]), [&*old[1].id]);

    // With the one slot taken, mail reaches no log.
    let command = machine.held_command("slot");
    machine.spawn_with(&command.text(), &["--agent", "shell"]);
    command.until_started();
    old[2].send("later");
    assert_eq!(state_of(&old[2]).unwrap(), "queued");
    old[3].drop_file("note.txt", "later");
    until("the dropped file shows", || state_of(&old[3]).is_some_and(|state| state == "queued"));

    machine.kill_everything();
    old[4].drop_file("note.txt", "unnoticed");
    assert_eq!(state_of(&old[4]).unwrap(), "queued");
}

#[test]
fn notes_that_a_power_cut_or_a_full_disk_has_lost_are_made_up_for() {
    let machine = Machine::new();
    let (task, old) = with_old_tasks(&machine, MANY);
    let notes = machine.data.join("index/changed");
    let pause_unnoted = |task: &Task| {
        task.verb("pause").ok();
        task.until_no_agent();
        fs::remove_file(notes.join(&task.id)).unwrap();
    };

    pause_unnoted(&old[0]);
    machine.kill_everything();
    task.verb("resume").ok();
    assert_eq!(listed(&machine, &["--state", "paused"]), [&*old[0].id]);

    // A note that cannot be written.
    std::os::unix::fs::symlink("missing/note", notes.join(&old[1].id)).unwrap();
    pause_unnoted(&old[1]);
    assert_eq!(listed(&machine, &["--state", "paused"]).len(), 2);
}

#[test]
fn damage_to_the_caches_changes_no_result_and_damage_to_a_log_shows() {
    let machine = Machine::new();
    let (task, old) = with_old_tasks(&machine, FEW);
    let (expected, whole) = (machine.cli(&["list"]).json(), fs::read(rows(&machine)).unwrap());
    let harms: [&dyn Fn(); 5] = [
        &|| garble(&rows(&machine)),
        &|| fs::write(rows(&machine), &whole[..100]).unwrap(),
        &|| fs::remove_dir_all(machine.data.join("index")).unwrap(),
        &|| garble(&file_of(&machine, &task, "summary")),
        &|| _ = fs::copy(file_of(&machine, &task, "summary"), file_of(&machine, &old[0], "summary")).unwrap(),
    ];
    for harm in harms {
        harm();
        assert_eq!(machine.cli(&["list"]).json(), expected);
        assert_eq!(fs::read(rows(&machine)).unwrap(), whole);
    }

    fs::remove_dir_all(machine.data.join("index")).unwrap();
    assert_eq!(machine.cli(&["list"]).after_shell("ulimit -f 1").json(), expected);
    settle(&machine);
    garble(&file_of(&machine, &old[1], "log.jsonl"));
    assert_eq!(listed(&machine, &["--state", "damaged"]), [&*old[1].id]);
}

#[test]
fn tasks_come_and_go_by_hand_and_under_an_id_that_was_used_before() {
    let machine = Machine::new();
    let (task, old) = with_old_tasks(&machine, FEW);
    let keyed = machine.spawn_with("hello", &["--key", "once", "--at", "+1d"]);
    let newer = machine.idle_task();
    assert_eq!(listed(&machine, &["--limit", "1"]), [&*newer.id]);

    keyed.verb("rm").arg("--force").ok();
    machine.spawn_with("hello", &["--key", "once", "--at", "+1d"]);
    assert_eq!(listed(&machine, &["--limit", "1"]), [&*keyed.id]);

    settle(&machine);
    fs::rename(file_of(&machine, &old[0], ""), machine.home.join("moved")).unwrap();
    let copy = task.copy(1, Age::Same).remove(0);
    let all = listed(&machine, &[]);
    assert!(all.contains(&copy) && !all.contains(&old[0].id) && all.len() == FEW + 3);
}

#[test]
fn a_long_answer_is_listed_whole_without_loading_its_log() {
    let machine = Machine::new();
    let task = machine.spawn_with("seq 500000", &["--agent", "shell"]);
    let (answer, supervisor) = (task.wait(), task.supervisor());
    until("the agent has left", || machine.processes() == [supervisor]);
    let summary = file_of(&machine, &task, "summary");
    let saved = fs::read(&summary).expect("the agent has saved it");
    let listed_answer = || machine.cli(&["list"]).json()[0]["answer"].as_str().unwrap().trim_end().to_owned();
    assert!(listed_answer() == answer);

    // Only the JSON needs the part that is damaged.
    garble(&summary);
    machine.cli(&["list"]).ok().assert_has("done");
    assert!(fs::read(&summary).unwrap() != saved);
    assert!(listed_answer() == answer && fs::read(&summary).unwrap() == saved);
}
