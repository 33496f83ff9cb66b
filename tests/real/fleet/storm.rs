//! 200 tasks on three workers, while workers and servers fail.

use std::{collections::BTreeSet, ops::Range, thread};

use basis_tasks_tests::{process::Signal, *};

use crate::rig::{Fleet, Worker};

const TASKS: usize = 200;
const WAVE: usize = TASKS / FAULTS.len();
const NAMES: [&str; 3] = ["ann", "bob", "cat"];
/// The commands that a fault finds under way on one worker, at least.
const CAUGHT: usize = 4;
const SLOTS: [&str; 2] = ["--slots", "6"];

#[derive(Clone, Copy)]
enum Fault {
    Kill(usize),
    Freeze(usize),
    Restart(&'static str),
}

const FAULTS: [Fault; 5] = [
    Fault::Kill(0),
    Fault::Freeze(1),
    Fault::Restart("postgres"),
    Fault::Restart("temporal"),
    Fault::Kill(2),
];

#[test]
fn no_message_is_lost_and_nothing_is_done_twice() {
    let fleet = Fleet::start();
    let client = &fleet.client;
    let mut workers = NAMES.map(|name| fleet.worker(name, &SLOTS));
    client.model.respond(|request| match (request.last_user(), request.results_this_turn()) {
        (message, 0) => Reply::shell(command(message)),
        (message, _) => {
            Reply::text(format!("{message}: {}", request.results().last().unwrap().to_lowercase()))
        }
    });

    for (wave, fault) in FAULTS.into_iter().enumerate() {
        thread::scope(|scope| {
            scope.spawn(|| feed(client, wave * WAVE..(wave + 1) * WAVE));
            // More tasks wait than there are slots, so each worker gets its share.
            let victim = match fault {
                Fault::Kill(n) | Fault::Freeze(n) => n,
                Fault::Restart(_) => 0,
            };
            let held = format!("held/{wave}-{}", NAMES[victim]);
            until("the worker is in the middle of commands", || {
                client.has(&held) && client.read(&held).lines().count() >= CAUGHT
            });
            strike(&fleet, &mut workers, fault, || drop(client.write(format!("go-{wave}"), "")));
        });
    }
    // No verb that wakes a task is used from here on.
    let answered = || fleet.sql("SELECT count(*) FROM basis_tasks.replies").parse::<usize>().unwrap();
    while let Some(so_far) = Some(answered()).filter(|count| *count < 2 * TASKS) {
        until("another message is answered", || answered() > so_far);
    }
    until("every task is done", || {
        let tasks = client.cli(&["list"]).json();
        tasks.as_array().unwrap().iter().filter(|task| task["state"] == "done").count() == TASKS
    });

    let ledger = client.read("ledger");
    let ran: BTreeSet<_> = ledger.lines().collect();
    assert_eq!(ran.len(), ledger.lines().count(), "a command ran twice");
    let replies =
        fleet.sql("SELECT translate(convert_from(content, 'UTF8'), E'\\n', ' ') FROM basis_tasks.replies");
    let mut expected: BTreeSet<_> =
        (0..TASKS).flat_map(|n| [format!("prompt-{n}"), format!("note-{n}")]).collect();
    for (message, result) in replies.lines().map(|line| line.split_once(": ").expect(line)) {
        assert!(expected.remove(message), "{message} was answered twice");
        let is_true =
            result.contains("outcome unknown") || result.starts_with("ran") && ran.contains(message);
        assert!(is_true, "{message}: {result}");
    }
    assert_eq!(expected, BTreeSet::new());
    let count = |rows: &str| fleet.sql(&format!("SELECT count(*) FROM {rows}")).parse::<usize>().unwrap();
    assert_eq!(count("basis_tasks.records WHERE line::json->>'kind' = 'turn_ended'"), 2 * TASKS);
    let after_a_later_epoch = "basis_tasks.records a JOIN basis_tasks.records b USING (task)
                               WHERE a.seq < b.seq AND (a.round, a.attempt) > (b.round, b.attempt)";
    assert_eq!(count(after_a_later_epoch), 0, "a stale owner's write was accepted");
    let recoveries = count("basis_tasks.records WHERE line::json->>'kind' = 'recovered'");
    assert!(recoveries >= 3 * CAUGHT, "the faults missed");
    println!("{recoveries} recoveries, {} unknown outcomes", replies.matches("outcome unknown").count());
}

/// Keys make it safe to repeat a verb that met a server in its restart.
fn feed(client: &Machine, numbers: Range<usize>) {
    for n in numbers {
        let (name, prompt, note) = (format!("task-{n}"), format!("prompt-{n}"), format!("note-{n}"));
        let spawn = client.cli(&["spawn", &prompt, "--shared-dir", "--key", &name, "--name", &name]);
        for verb in [spawn, client.cli(&["send", &name, &note, "--id", "note"])] {
            until("the verb is acknowledged", || verb.clone().run().code == Some(0));
        }
    }
}

/// A prompt's command waits until its wave's fault strikes. A note's does not.
fn command(message: &str) -> String {
    let wait = message.strip_prefix("prompt-").map(|n| {
        let wave = n.parse::<usize>().unwrap() / WAVE;
        format!("mkdir -p held; echo >> held/{wave}-$WORKER; until [ -e go-{wave} ]; do sleep 0.3; done;")
    });
    format!("echo {message} >> ledger; {} echo ran", wait.unwrap_or_default())
}

/// `release` lets the wave's commands end, so that their results meet the fault.
fn strike(fleet: &Fleet, workers: &mut [Worker], fault: Fault, release: impl FnOnce()) {
    match fault {
        Fault::Restart(server) => {
            release();
            ["stop", "start"].into_iter().for_each(|verb| drop(fleet.script(verb, &[server])))
        }
        Fault::Kill(n) => {
            workers[n].machine.kill_everything();
            release();
            workers[n].process = Worker::launch(&workers[n].machine, &SLOTS);
        }
        Fault::Freeze(n) => {
            let frozen = workers[n].machine.freeze();
            release();
            let held = format!(
                "SELECT id FROM basis_tasks.tasks JOIN basis_tasks.records ON task = id AND seq = last_seq
                 WHERE host = '{}' AND line::json->>'kind' = 'command_started'",
                workers[n].host()
            );
            until("others have taken its tasks", || fleet.sql(&held).is_empty());
            frozen.into_iter().for_each(|pid| process::signal(pid, Signal::CONT));
        }
    }
}
