//! `top`, through a pseudo-terminal.

use basis_tasks_tests::{process::Signal, *};

const DOWN: &str = "\x1b[B";

fn top(machine: &Machine) -> Terminal {
    let terminal = machine.cli(&["top"]).at_terminal();
    terminal.until_shows("q quit");
    terminal
}

#[track_caller]
fn until_row(terminal: &Terminal, parts: &[&str]) {
    let is_it = |row: &str| parts.iter().all(|part| row.contains(part));
    terminal.until(&format!("a row has {parts:?}"), |screen| screen.lines().any(is_it));
}

#[test]
fn what_needs_a_person_comes_first_and_can_be_approved() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("touch ran").usage(2000, 500)]);
    let asking = machine.spawn_with("Do it", &["--name", "asking", "--ask-before", "shell"]);
    asking.until_state("blocked");
    machine.spawn_with("true", &["--name", "newer", "--agent", "shell"]).wait();

    let mut terminal = top(&machine);
    until_row(&terminal, &["▸ asking", "blocked", "2.5k"]);
    terminal.until_shows("1 waiting for you");
    terminal.press("y");
    terminal.until_shows("Approve this?");
    assert!(!machine.has("ran"));
    terminal.press("y");
    until_row(&terminal, &["▸ asking", "done"]);
    assert!(machine.has("ran"));

    terminal.press("q");
    terminal.exits(0);
    assert!(terminal.is_restored());
}

#[test]
fn the_preview_is_live_and_keys_send_pause_resume_and_cancel() {
    let machine = Machine::new();
    let terminal = top(&machine);
    terminal.until_shows("No tasks yet");
    let command = machine.held_command("build");
    let task = machine.spawn_with(&command.text(), &["--name", "job", "--agent", "shell"]);
    terminal.until_shows("│ build began");
    command.release();
    until_row(&terminal, &["job", "done"]);

    terminal.press("p");
    until_row(&terminal, &["job", "paused"]);
    terminal.type_line("secho $((6 * 7))");
    until("the message is queued", || task.inbox().len() == 1);
    terminal.press("r");
    terminal.until_shows("│ 42");

    terminal.press("c");
    terminal.until_shows("for good?");
    terminal.press("n");
    terminal.until_shows("q quit");
    terminal.press("c");
    terminal.until_shows("for good?");
    assert_ne!(task.state(), "cancelled");
    terminal.press("y");
    until_row(&terminal, &["job", "cancelled"]);
}

#[test]
fn it_attaches_to_the_selected_task_and_comes_back() {
    let machine = Machine::new();
    let older = machine.spawn_with("one", &["--name", "older"]);
    older.wait();
    machine.spawn_with("two", &["--name", "newer"]).wait();
    let mut terminal = top(&machine);
    until_row(&terminal, &["▸ newer"]);
    terminal.press(DOWN);
    terminal.press(Terminal::ENTER);
    terminal.until_shows("Ctrl+D");
    terminal.type_line("from top");
    terminal.until_shows("echo: from top");
    terminal.press(Terminal::CTRL_D);
    until_row(&terminal, &["▸ older"]);
    assert_eq!(older.wait(), "echo: from top");

    terminal.press(Terminal::CTRL_C);
    terminal.exits(130);
    assert!(terminal.is_restored());
}

#[test]
fn a_filter_narrows_the_list_and_a_damaged_task_is_listed() {
    let machine = Machine::new();
    let broken = machine.idle_task();
    machine.spawn_with("Evil \x1b]0;title\x07", &["--name", "sound"]).wait();
    machine.write(
        broken.path("log"),
        machine.read(broken.path("log")).replacen("echo: hello", "echo: hell0", 1),
    );

    let terminal = machine.cli(&["top"]).env("NO_COLOR", "1").at_terminal();
    until_row(&terminal, &[&broken.id, "damaged"]);
    terminal.type_line("/SOUND");
    terminal
        .until("only one task is left", |screen| screen.contains("▸ sound") && !screen.contains("damaged"));
    terminal.until_shows("echo: Evil");
    terminal.written().assert_lacks("\x1b]");
    assert!(!terminal.shows_colour());
}

#[test]
fn it_survives_any_size_and_restores_the_terminal_on_a_signal() {
    let machine = Machine::new();
    machine.idle_task();
    let mut terminal = top(&machine);
    for (rows, columns) in [(2, 2), (3, 12), (12, 45), (30, 120)] {
        let before = terminal.written().len();
        terminal.resize(rows, columns);
        until("it draws again", || terminal.written().len() > before);
    }
    terminal.until_shows("echo: hello");
    process::signal(terminal.pid(), Signal::TERM);
    until("the terminal is restored", || terminal.is_restored());
}

#[test]
fn without_a_terminal_it_points_to_list() {
    Machine::new().cli(&["top"]).fails(2).assert_has("list");
}

#[test]
fn children_stand_under_their_parent_and_a_death_is_seen() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    let script =
        format!("{} spawn --name kid --agent shell true; {}", machine.program.display(), command.text());
    let parent = machine.spawn_with(&script, &["--name", "parent", "--agent", "shell"]);
    let terminal = top(&machine);
    until_row(&terminal, &["└ kid", "done"]);
    until_row(&terminal, &["▸ parent", "running"]);
    command.until_started();

    parent.crash();
    until_row(&terminal, &["▸ parent", "crashed"]);
    terminal.until_shows("no supervisor runs");
}
