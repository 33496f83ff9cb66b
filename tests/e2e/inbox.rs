//! Files dropped into the inbox, as people and programs write them.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::{Duration, SystemTime},
};

use basis_tasks_tests::*;

fn count(folder: &Path) -> usize {
    fs::read_dir(folder).map_or(0, Iterator::count)
}

#[test]
fn a_dropped_file_wakes_an_idle_task_with_watches_or_without() {
    for watch in ["", "poll"] {
        let mut machine = Machine::new();
        machine.set_env("BASIS_TASKS_WATCH", watch);
        let task = machine.idle_task();
        for (name, reply) in
            [("my note.txt", "my note.md"), ("my note.md", "my note-2.md"), ("prompt", "prompt-2.md")]
        {
            task.drop_file(name, name);
            assert_eq!(task.reply(reply), format!("echo: {name}"));
        }
        assert_eq!(task.reply("prompt.md"), "echo: hello");
    }
}

#[test]
fn a_paused_task_accepts_files_and_answers_them_later() {
    let machine = Machine::new();
    let task = machine.idle_task();
    task.verb("pause").ok();
    for text in ["one", "two"] {
        let file = task.drop_file("note.txt", text);
        until("the file is accepted", || !file.exists());
    }
    assert_eq!(task.inbox(), ["note pending", "note-2 pending"]);
    machine.kill_everything();
    task.verb("resume").ok();
    assert_eq!([task.reply("note.md"), task.reply("note-2.md")], ["echo: one", "echo: two"]);
}

#[test]
fn unfinished_files_hold_up_nothing_and_are_read_whole_in_the_end() {
    let machine = Machine::new();
    let task = machine.idle_task();
    let mut writer = File::create(task.path("inbox").join("slow.txt")).unwrap();
    writer.write_all(b"first half, ").unwrap();
    let draft = task.drop_file("draft.tmp", "renamed");
    task.drop_file("empty.txt", "");
    task.drop_file("real.txt", "real");
    assert_eq!(task.wait(), "echo: real");
    assert_eq!(task.inbox(), ["real answered"]);

    writer.write_all(b"second half").unwrap();
    drop(writer);
    assert_eq!(task.reply("slow.md"), "echo: first half, second half");
    fs::rename(&draft, draft.with_extension("txt")).unwrap();
    assert_eq!(task.reply("draft.md"), "echo: renamed");
}

#[test]
fn messages_and_envelopes_read_the_same_however_they_were_saved() {
    const TEXT: &str = "Résumé für Zoë\nsecond line";
    let machine = Machine::new();
    let task = machine.idle_task();
    let envelope = format!("\n{:#}\n", json!({ "body": TEXT }));
    for saved in Saved::ALL {
        for (extension, content) in [("TXT", TEXT), ("MSG.JSON", &envelope)] {
            let id = format!("{saved:?}-{}", extension.len());
            task.drop_file(&format!("{id}.{extension}"), saved.encode(content));
            assert_eq!(task.reply(&format!("{id}.md")), format!("echo: {TEXT}"));
        }
    }
    task.drop_file("legacy.txt", b"R\xe9sum\xe9 f\xfcr Zo\xeb\r\nsecond line");
    assert_eq!(task.reply("legacy.md"), format!("echo: {TEXT}"));
    task.verb("inbox").ok().assert_has("windows-1252");
}

#[test]
fn an_envelopes_id_is_delivered_once_and_refused_for_another_text() {
    let machine = Machine::new();
    let task = machine.idle_task();
    for (name, body) in [("a", "once"), ("b", "once"), ("c", "other")] {
        task.drop_file(&format!("{name}.msg.json"), json!({ "id": "job-7", "body": body }).to_string());
    }
    assert_eq!(task.reply("job-7.md"), "echo: once");
    task.reply("job-7-2.error").assert_has("another text");
    assert_eq!(task.verb("send").args(&["once", "--id", "job-7"]).ok(), "job-7");
    task.ask("last");
    assert_eq!(machine.model.last_request().users(), ["hello", "once", "last"]);
    assert!(task.path("inbox").with_file_name("rejected/c.msg.json").exists());
}

#[test]
fn what_is_no_message_gets_an_error_and_never_reaches_the_model() {
    let machine = Machine::new();
    let task = machine.idle_task();
    let inbox = task.path("inbox");
    task.drop_file("image.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
    task.drop_file("huge.txt", vec![b'a'; 5 << 20]);
    task.drop_file("broken.msg.json", r#"{"body": "#);
    std::os::unix::fs::symlink(machine.write("secret", "secret"), inbox.join("link.txt")).unwrap();
    for (id, cause) in [("image", "binary"), ("huge", "4 MiB"), ("broken", "envelope"), ("link", "link")] {
        task.reply(&format!("{id}.error")).assert_has(cause);
    }
    until("all are kept", || count(&inbox.with_file_name("rejected")) == 4);
    assert_eq!((machine.model.request_count(), task.wait()), (1, "echo: hello".to_owned()));
}

#[test]
fn files_dropped_while_nothing_ran_go_oldest_first_and_before_a_later_send() {
    let machine = Machine::new();
    let task = machine.idle_task();
    machine.kill_everything();
    for (name, age) in [("c", 30), ("a", 10), ("b", 30)] {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000 - age);
        File::open(task.drop_file(name, name)).unwrap().set_modified(time).unwrap();
    }
    assert_eq!(task.inbox(), ["b pending", "c pending", "a pending"]);
    task.ask("sent");
    assert_eq!(machine.model.last_request().users(), ["hello", "b", "c", "a", "sent"]);
}

#[test]
fn a_burst_of_files_is_answered_once_each_although_everything_is_killed() {
    const FILES: usize = 300;
    let machine = Machine::new();
    let task = machine.spawn_with("Answer each.", &["--listener"]);
    let (inbox, outbox) = (task.path("inbox"), task.path("outbox"));
    for number in 0..FILES {
        fs::write(inbox.join(format!("{number:03}.txt")), number.to_string()).unwrap();
        if number % 60 == 59 {
            machine.kill_everything();
            task.verb("resume").ok();
        }
    }
    task.wait();
    assert_eq!(task.inbox(), (0..FILES).map(|number| format!("{number:03} answered")).collect::<Vec<_>>());
    for number in 0..FILES {
        assert_eq!(machine.read(outbox.join(format!("{number:03}.md"))), format!("echo: {number}"));
    }
    assert_eq!(count(&outbox), FILES);
}
