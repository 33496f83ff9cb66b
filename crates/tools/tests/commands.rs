//! Commands whose agent and keeper live.

use std::{fs, io::ErrorKind};

use basis_tasks_core::{Exit, Job, MAX_KEPT_BYTES, MAX_RESULT_BYTES, Span, Trace};
use basis_tasks_tools::{Keepers, live_output};

use crate::fixture::{Fixture, GATED, KEY, is_alive, kill, until};

#[tokio::test]
async fn one_keeper_runs_command_after_command_and_leaves_nothing() {
    let fixture = Fixture::new();
    let mut agent = fixture.agent();
    let mut keepers = Vec::new();
    for (folder, (end, exit)) in (1..).zip([("exit 37", Exit::Code(37)), ("kill 0", Exit::Signal(15))]) {
        let job = fixture.job(&format!("echo $PPID > keeper; cat; echo a; echo b >&2; echo c; {end}"));
        let finished = agent.run(folder, &job, None).await.unwrap();
        assert_eq!((finished.exit, finished.output.as_str()), (exit, "a\nb\nc\n"));
        keepers.push(fixture.pid("keeper"));
        agent.release(folder);
    }
    assert_eq!(keepers[0], keepers[1]);
    assert!(!fixture.calls.join("1").exists());
    drop(agent);
    until(|| fixture.processes().is_empty());
    assert_eq!(fixture.folders(), [""; 0]);
}

#[tokio::test]
async fn a_folder_is_never_run_twice() {
    let fixture = Fixture::new();
    fixture.run("echo x >> runs").await;
    let error = fixture.agent().run(1, &fixture.job("echo x >> runs"), None).await.unwrap_err();
    assert_eq!((error.kind(), fixture.read("runs").as_str()), (ErrorKind::DirectoryNotEmpty, "x\n"));
}

#[tokio::test]
async fn input_variables_and_standard_output_are_the_jobs_own() {
    let fixture = Fixture::new();
    let input = "line\n".repeat(200_000);
    let env = vec![("EXTRA".into(), "yes".into())];
    let job =
        Job { input: Some(input.clone()), wants_stdout: true, env, ..fixture.job("cat; echo $EXTRA >&2") };
    let mut agent = fixture.agent();
    let finished = agent.run(1, &job, None).await.unwrap();
    assert!(
        finished.stdout == Some(input)
            && fs::read_to_string(live_output(&fixture.calls, 1)).unwrap().contains("yes\n")
    );
    assert!(fixture.agent().wait(1, true).await.unwrap() == finished);

    let unread = Job { command: "echo ok".into(), ..job };
    assert_eq!(agent.run(2, &unread, None).await.unwrap().stdout.unwrap(), "ok\n");
    assert_eq!(agent.run(3, &fixture.job("echo \"[$EXTRA]\""), None).await.unwrap().output, "[]\n");
}

#[tokio::test]
async fn what_cannot_start_says_why_and_a_long_command_can() {
    let fixture = Fixture::new();
    let mut agent = fixture.agent();
    let lost = Job { workdir: fixture.root.join("moved"), ..fixture.job("true") };
    let exit = agent.run(1, &lost, None).await.unwrap().exit;
    assert!(matches!(&exit, Exit::NotStarted(text) if text.contains("moved is missing")), "{exit:?}");
    let refused = agent.run(2, &fixture.job("a\0b"), None).await.unwrap();
    assert!(refused.exit == Exit::Code(126) && refused.output.contains("NUL"), "{refused:?}");
    let long = fixture.job(&format!("wc -c <<E\n{}\nE", "x".repeat(999_999)));
    assert_eq!(agent.run(3, &long, None).await.unwrap().output.trim(), "1000000");
    assert_eq!(agent.run(4, &fixture.job("-x"), None).await.unwrap().exit, Exit::Code(127));
}

#[tokio::test]
async fn a_flood_is_capped_and_its_folder_kept() {
    let fixture = Fixture::new();
    let mut agent = fixture.agent();
    let job = fixture.job("echo HEAD; head -c 17000000 /dev/zero; echo TAIL");
    let finished = agent.run(1, &job, None).await.unwrap();
    let (text, file) = (&finished.output, live_output(&fixture.calls, 1));
    assert!(text.starts_with("HEAD") && text.ends_with("TAIL\n") && text.contains(file.to_str().unwrap()));
    assert!(text.len() <= MAX_RESULT_BYTES && finished.stdout.is_none());
    assert!(fixture.agent().wait(1, false).await.unwrap() == finished);

    let binary = agent.run(2, &fixture.job(r"printf '\377%.0s' $(seq 20000)"), None).await.unwrap();
    assert!(binary.output.len() <= MAX_RESULT_BYTES);
    agent.sweep(&[]);
    assert_eq!(fixture.folders(), ["1", "2"]);
    let kept = fs::read(file).unwrap();
    assert!(kept.len() <= MAX_KEPT_BYTES && kept.ends_with(b"TAIL\n"));
}

#[tokio::test]
async fn a_command_is_ended_once_its_answer_is_too_long() {
    let fixture = Fixture::new();
    let mut agent = fixture.agent();
    let job = |command| Job { wants_stdout: true, timeout: None, ..fixture.job(command) };

    let endless = agent.run(1, &job("yes"), None).await.unwrap();
    assert_eq!((&endless.exit, &endless.stdout), (&Exit::TooMuchOutput, &None));
    assert!(fixture.agent().wait(1, true).await.unwrap() == endless);

    let longest = job("head -c 17000000 /dev/zero >&2; head -c 16777216 /dev/zero");
    let longest = agent.run(2, &longest, None).await.unwrap();
    assert_eq!((longest.exit, longest.stdout.map(|it| it.len())), (Exit::Code(0), Some(MAX_KEPT_BYTES)));
}

#[tokio::test]
async fn the_key_reaches_no_variable_file_or_result() {
    let fixture = Fixture::new();
    fixture.write("leak", KEY);
    let mut setup = fixture.setup();
    setup.env.insert("HEADER".into(), format!("Bearer {KEY}").into());
    let command = "printf \"$HEADER\"; head -c 9 leak; sleep 0.05; echo - >&2; sleep 0.05; tail -c +10 leak; \
                   head -c 9 leak; (until [ -e gate ]; do sleep 0.01; done; tail -c +10 leak) &";
    let job = Job { wants_stdout: true, ..fixture.job(command) };
    let finished = Keepers::new(setup).run(1, &job, None).await.unwrap();
    assert_eq!(finished.stdout.unwrap(), format!("[masked]{}", &KEY[..9]));
    fixture.write("gate", "");
    until(|| fixture.processes().is_empty());
    let kept = fs::read_to_string(live_output(&fixture.calls, 1)).unwrap();
    assert_eq!(kept, format!("-\n[masked]{}[masked]", &KEY[..9]));
}

#[tokio::test]
async fn a_timeout_ends_every_process_of_its_command_and_no_other() {
    let fixture = Fixture::new();
    let mut agent = fixture.agent();
    agent.run(1, &fixture.job("sleep 600 & echo $! > server"), None).await.unwrap();
    let command = "echo early; (setsid sleep 600 & echo $! > daemon); (trap '' TERM; sleep 600 & echo $! > deaf; wait) | cat";
    let job = Job { timeout: Some(Span::from_secs(2)), ..fixture.job(command) };
    let finished = agent.run(2, &job, None).await.unwrap();
    assert_eq!((finished.exit, finished.output.as_str()), (Exit::TimedOut, "early\n"));
    assert_eq!(["server", "daemon", "deaf"].map(|name| is_alive(fixture.pid(name))), [true, false, false]);
}

#[tokio::test]
async fn background_output_is_drained_until_its_process_ends() {
    let fixture = Fixture::new();
    let mut agent = fixture.agent();
    let job = fixture.job("(until [ -e gate ]; do sleep 0.01; done; seq 100000) & echo ok");
    assert_eq!(agent.run(1, &job, None).await.unwrap().output, "ok\n");
    agent.sweep(&[]);
    fixture.write("gate", "");
    until(|| fixture.processes().is_empty());
    assert!(fs::read_to_string(live_output(&fixture.calls, 1)).unwrap().ends_with("\n100000\n"));
    assert_eq!(agent.wait(1, false).await.unwrap().output, "ok\n");
    agent.sweep(&[]);
    assert_eq!(fixture.folders(), [""; 0]);
}

#[tokio::test]
async fn a_background_flood_does_not_hold_up_the_result() {
    assert_eq!(Fixture::new().run("yes & exit 3").await.exit, Exit::Code(3));
}

#[tokio::test]
async fn two_commands_run_at_once_and_a_stop_reaches_one() {
    let fixture = Fixture::new();
    let mut agent = fixture.agent();
    fixture.send(&mut agent, 1, &fixture.job(GATED)).await;
    fixture.send(&mut agent, 2, &fixture.job("sleep 600")).await;
    assert_eq!(agent.stop(2, false).await.unwrap().exit, Exit::Stopped);
    assert_eq!(agent.run(3, &fixture.job("touch gate"), None).await.unwrap().exit, Exit::Code(0));
    until(|| fixture.trace(1) == Trace::Exited);
    assert_eq!(agent.stop(1, false).await.unwrap().exit, Exit::Code(7));
    assert_eq!(agent.run(4, &fixture.job("sleep 0.05"), None).await.unwrap().exit, Exit::Code(0));
}

#[tokio::test]
async fn a_lost_idle_keeper_or_spare_is_replaced() {
    let fixture = Fixture::new();
    let (mut agent, job) = (fixture.agent(), fixture.job("echo $PPID > keeper; echo x >> runs"));
    agent.run(1, &job, None).await.unwrap();
    kill(fixture.pid("keeper"));
    assert_eq!(agent.run(2, &job, None).await.unwrap().exit, Exit::Code(0));
    fixture.agent().sweep(&[]);
    assert_eq!(agent.run(3, &job, None).await.unwrap().exit, Exit::Code(0));
    assert_eq!(fixture.read("runs"), "x\nx\nx\n");
}

#[tokio::test]
async fn a_program_that_is_no_keeper_is_an_error() {
    let fixture = Fixture::new();
    let mut setup = fixture.setup();
    setup.launch = ("/bin/sh".into(), vec!["-c".into(), "exit".into()]);
    let mut agent = Keepers::new(setup);
    assert!(agent.run(1, &fixture.job("true"), None).await.unwrap_err().to_string().contains("keeper ended"));
    assert_eq!(agent.settle_trace(1).await.unwrap(), Trace::Unmarked);
}
