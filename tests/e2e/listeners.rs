//! Standing tasks for a stream of unrelated messages.

use basis_tasks_tests::*;

#[test]
fn each_message_meets_the_instructions_and_nothing_else() {
    let machine = Machine::new();
    let task = machine.spawn_with("Sort each alert.", &["--listener"]);
    assert_eq!((task.wait(), machine.model.request_count()), (String::new(), 0));

    task.ask("first");
    machine.kill_everything();
    task.drop_file("alert.txt", "second");

    assert_eq!(task.wait(), "echo: second");
    let request = machine.model.last_request();
    request.system.assert_has("Sort each alert.");
    assert_eq!(request.messages, [Message::User("second".into())]);
}

#[test]
fn a_spent_budget_or_a_failed_check_fails_only_its_message() {
    let machine = Machine::new();
    let flags = ["--listener", "--step-budget", "2", "--check", "! rm broken", "--on-invalid", "ask_user"];
    let task = machine.spawn_with("Sort each alert.", &flags);
    let send = |text| task.verb("send").args(&[text, "--wait"]);

    machine.model.script([Reply::shell("true"), Reply::shell("true")]);
    send("endless").fails(1).assert_has("budget");
    machine.write("broken", "");
    send("wrong").fails(1).assert_has("validation failed");

    assert_eq!(send("fine").ok(), "echo: fine");
}

#[test]
fn caches_can_be_lost_and_ids_stay_taken() {
    let machine = Machine::without_provider();
    let task = machine.spawn_with("Run each.", &["--listener", "--agent", "shell"]);
    // Long enough together that the log gets a snapshot.
    let (inbox, padding) = (task.path("inbox"), "x".repeat(20_000));
    for number in 0..30 {
        machine
            .write(inbox.join(format!("n{number}.txt")), format!("echo {number} | tee -a runs # {padding}"));
    }
    task.wait();
    machine.cli(&["shutdown"]).ok();
    let folder = inbox.parent().unwrap();
    let is_cache = |path: &&std::path::PathBuf| {
        path.strip_prefix(folder)
            .is_ok_and(|name| ["snapshot", "ids"].iter().any(|it| name.to_string_lossy().starts_with(it)))
    };
    let files = machine.data_files();
    assert!(
        files.iter().filter(is_cache).map(|path| std::fs::remove_file(path).unwrap()).count() >= 2,
        "{files:?}"
    );

    task.drop_file("n7.txt", "echo again");

    assert_eq!((task.wait(), task.reply("n7-2.md")), ("again".into(), "again".into()));
    assert_eq!(machine.read("runs").lines().count(), 30);
}
