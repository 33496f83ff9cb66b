//! Reading one long log.

use std::time::{Duration, Instant};

use basis_tasks_tests::{process::Pid, *};

use crate::measure::*;

pub fn all() {
    for (name, rounds) in [("500kb", 5), ("50mb", 500), ("500mb", 5000)] {
        let machine = warm_machine();
        let task = task_with(&machine, rounds);
        let figure = |what: &str, value| report(&format!("long_log_{name}_{what}"), value);
        figure("log_mb", task.path("log").metadata().unwrap().len() as f64 / 1e6);

        // Each ends once it has shown the end of a task that is done.
        let quiet = |verb| task.verb(verb).after_shell("exec >/dev/null 2>&1");
        figure("attach_ms", median(5, |_| ms(quiet("attach").timed())));
        figure("logs_follow_ms", median(5, |_| ms(quiet("logs").arg("-f").timed())));
        let at_terminal = |_| {
            let began = Instant::now();
            let mut terminal = task.verb("attach").after_shell("exec </dev/null").at_terminal();
            peak_until_exit(terminal.pid());
            let time = ms(began.elapsed());
            terminal.exits(0);
            time
        };
        figure("attach_terminal_ms", median(5, at_terminal));

        let last = task.status()["checkpoint"].to_string();
        for (verb, args) in
            [("checkpoints", &[][..]), ("show", &[]), ("export", &[]), ("fork", &["--at", &last])]
        {
            let (began, running) = (Instant::now(), quiet(verb).args(args).start());
            figure(&format!("{verb}_peak_mib"), peak_until_exit(running.pid()));
            figure(&format!("{verb}_ms"), ms(began.elapsed()));
            running.exits(0);
        }
    }
}

/// Each round is a reply of 100 kB, a command and a compaction, so all tasks end with the same conversation.
fn task_with(machine: &Machine, rounds: usize) -> Task<'_> {
    // Without spaces, since the scripted model sends each word as an event of its own.
    let (mut left, text) = (rounds, "The-quick-brown-fox-jumps-over-the-**lazy**-dogs.\n".repeat(2000));
    machine.model.respond(move |request| match request {
        _ if !request.offers_tools() => Reply::text("the gist"),
        _ if !request.results().is_empty() => Reply::overflow(),
        _ if left == 0 => Reply::text("finished"),
        _ => {
            left -= 1;
            Reply::text(&text).and_shell(format!("echo {left}"))
        }
    });
    let task = machine.spawn_with("work", &["--max-turn-replies", "100000"]);
    task.verb("wait").timed();
    task.until_no_agent();
    task
}

/// As last seen, a millisecond or so before the process ends.
fn peak_until_exit(pid: Pid) -> f64 {
    let mut peak = 0.0;
    while process::is_alive(pid) {
        peak = peak_mib(pid).max(peak);
        std::thread::sleep(Duration::from_millis(1));
    }
    peak
}
