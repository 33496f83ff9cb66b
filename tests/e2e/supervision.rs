//! The supervisor: restarts, limits, succession and shutdown.

use basis_tasks_tests::*;

#[test]
fn a_dead_agent_is_replaced_unasked_also_by_a_later_supervisor() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn("Build it");
    command.until_started();

    process::kill(task.agent());
    until("a second agent works", || task.recoveries().len() == 1);
    let second = task.agent();
    process::kill(task.supervisor());
    task.verb("resume").ok();
    assert_eq!(task.agent(), second);
    process::kill(second);
    command.release();

    assert_eq!((task.reply("prompt.md"), command.runs()), ("built".into(), 1));
}

#[test]
fn a_crash_loop_blocks_and_resume_lifts_it() {
    let machine = Machine::new();
    machine.model.respond(|_| Reply::silence());
    let task = machine.spawn("hello");

    for death in 1..=8 {
        machine.model.until_request(death);
        process::kill(task.agent());
    }

    assert_eq!(task.until_state("blocked")["blocked_on"], "crash");
    assert!(task.reason().contains("crash loop"));
    machine.model.respond(Reply::echo);
    task.verb("resume").ok();
    assert_eq!((task.wait(), machine.model.request_count()), ("echo: hello".into(), 9));
}

#[test]
fn deaths_with_progress_between_them_are_no_crash_loop() {
    let machine = Machine::new();
    machine.model.script(
        (0..12).flat_map(|_| [Reply::shell("true"), Reply::silence()]).chain([Reply::text("at last")]),
    );
    let task = machine.spawn("hello");

    for death in 1..=12 {
        machine.model.until_request(2 * death);
        process::kill(task.agent());
    }

    assert_eq!(task.wait(), "at last");
}

#[test]
fn tasks_past_the_limit_wait_their_turn_in_order() {
    let mut machine = Machine::new();
    machine.set_env("BASIS_TASKS_MAX_RUNNING", "1");
    let gate = Gate::new();
    machine.model.script([Reply::text("first").after(&gate)]);
    let tasks = ["a", "b", "c"].map(|prompt| machine.spawn(prompt));
    machine.model.until_request(1);
    assert_eq!(tasks[2].state(), "queued");

    gate.open();

    tasks[2].wait();
    let order: Vec<_> =
        machine.model.requests().iter().map(|request| request.last_user().to_owned()).collect();
    assert_eq!(order, ["a", "b", "c"]);
}

#[test]
fn shutdown_stops_agents_that_have_no_supervisor_and_is_no_crash() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn_with("Build it", &["--on-crash", "ask_user"]);
    command.until_started();
    let agent = task.agent();
    process::kill(task.supervisor());

    machine.cli(&["shutdown"]).ok();

    assert!(!process::is_alive(agent) && process::is_alive(command.shell()));
    assert_eq!(task.state(), "queued");
    command.release();
    assert_eq!((task.wait(), command.runs()), ("built".into(), 1));
}

#[test]
fn a_waiter_replaces_a_supervisor_that_died() {
    let machine = Machine::new();
    machine.model.script([Reply::silence()]);
    let waiter = machine.cli(&["spawn", "hello", "--wait", "--name", "job"]).start();
    machine.model.until_request(1);

    machine.task("job").crash();

    assert_eq!(waiter.exits(0).stdout.trim(), "echo: hello");
}

#[test]
fn the_supervisor_keeps_nothing_of_its_caller_and_leaves_with_its_data_dir() {
    let machine = Machine::new();
    let supervisor = machine.idle_task().supervisor();
    assert_eq!(machine.read(format!("/proc/{supervisor}/environ")), "");
    assert_eq!(std::fs::read_link(format!("/proc/{supervisor}/cwd")).unwrap().to_str(), Some("/"));
    assert!(machine.cli(&["supervise"]).fails(2).contains("already runs"));

    std::fs::remove_dir_all(&machine.data).unwrap();

    process::until_gone(supervisor);
    assert!(!machine.data.exists());
}

#[test]
fn inboxes_are_polled_where_they_are_not_watched() {
    let mut machine = Machine::new();
    machine.set_env("BASIS_TASKS_WATCH", "poll");
    let task = machine.idle_task();

    task.drop_file("note.txt", "polled");

    assert_eq!(task.reply("note.md"), "echo: polled");
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", task.supervisor())).unwrap().flatten();
    assert!(
        !descriptors
            .flat_map(|fd| std::fs::read_link(fd.path()))
            .any(|to| to.to_string_lossy().contains("inotify"))
    );
}

#[test]
fn a_recorded_pid_that_now_belongs_to_another_process_is_not_signalled() {
    let machine = Machine::new();
    let task = machine.idle_task();
    process::kill(task.supervisor());
    let stranger = machine.command("sleep").arg("600").start();
    let lock = machine.data.join("supervisor.lock");
    let mut recorded: Value = serde_json::from_str(&machine.read(&lock)).unwrap();
    recorded["pid"] = stranger.pid().into();
    machine.write(&lock, recorded.to_string());

    assert!(task.status()["supervisor_pid"].is_null());
    machine.cli(&["shutdown"]).ok();

    assert!(process::is_alive(stranger.pid()));
}

#[test]
fn a_binary_replaced_under_the_supervisor_does_not_stop_it() {
    let mut machine = Machine::new();
    let installed = machine.home.join("basis-tasks");
    machine.command("cp").arg(binary()).arg(&installed).ok();
    machine.program = installed.clone();
    let task = machine.idle_task();
    let (inbox, outbox) = (task.path("inbox"), task.path("outbox"));
    machine.model.script([Reply::shell("echo still here"), Reply::text("ran")]);

    std::fs::remove_file(&installed).unwrap();
    machine.write(inbox.join("note.txt"), "go on");

    until("the reply is there", || outbox.join("note.md").exists());
    assert_eq!(machine.model.last_request().results(), ["still here\n[exit status 0]"]);
}

#[test]
fn a_long_retry_has_no_process_or_slot_and_comes_due_under_another_supervisor() {
    let mut machine = Machine::new();
    machine.set_env("BASIS_TASKS_MAX_RUNNING", "1");
    machine.model.script([Reply::rate_limited("3600"), Reply::rate_limited("4"), Reply::text("at last")]);
    let [first, second] = ["a", "b"].map(|prompt| machine.spawn(prompt));
    machine.model.until_request(2);
    second.until_no_agent();

    machine.kill_everything();

    assert_eq!((second.wait(), second.recoveries().len()), ("at last".into(), 0));
    assert_eq!((first.state(), first.status()["pid"].is_null()), ("retrying".into(), true));
}

#[test]
fn a_workflow_waits_with_no_process_and_goes_on_when_only_the_supervisor_dies() {
    let machine = Machine::new();
    let command = machine.held_command("a");
    let steps =
        format!("[steps]\na.run = '''{} '''\nb = {{ needs = ['a'], run = 'touch second' }}", command.text());
    machine.write("flow.toml", steps);
    let task = machine.task(machine.cli(&["run", "flow.toml"]).ok());
    command.until_started();
    task.until_no_agent();
    assert_eq!(task.state(), "running");

    process::kill(task.supervisor());
    command.release();

    task.until_state("done");
    assert!(machine.has("second") && task.recoveries().is_empty());
}

#[test]
fn a_check_that_keeps_losing_its_keeper_blocks_and_resume_runs_it_again() {
    let machine = Machine::new();
    let task = machine.spawn_with("hello", &["--check", "echo >> runs; test -e fixed || kill -9 $PPID"]);

    task.verb("wait").fails(3).assert_has("cut off 8 times");

    assert_eq!(machine.read("runs").len(), 8);
    machine.write("fixed", "");
    task.verb("resume").ok();
    assert_eq!(task.wait(), "echo: hello");
}

#[test]
fn a_file_that_cannot_be_accepted_blocks_the_task_with_the_cause() {
    let machine = Machine::new();
    let task = machine.idle_task();
    // No rename reaches across file systems.
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    machine.write(elsewhere.path().join("note.txt"), "hello");
    let inbox = task.path("inbox");
    std::fs::remove_dir(&inbox).unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), inbox).unwrap();

    task.verb("wait").fails(3).assert_has("cannot be accepted");
}

#[test]
fn an_agent_whose_folder_is_deleted_stops_with_its_command() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    let task = machine.spawn_with(&command.text(), &["--agent", "shell"]);
    command.until_started();
    let processes = [task.agent(), command.shell(), command.keeper()];

    std::fs::remove_dir_all(task.path("log").parent().unwrap()).unwrap();

    processes.into_iter().for_each(process::until_gone);
}

/// That release recorded only its process in the lock.
fn mark_supervisor_as_first_release(machine: &Machine) {
    let lock = machine.data.join("supervisor.lock");
    let mut recorded: Value = serde_json::from_str(&machine.read(&lock)).unwrap();
    recorded.as_object_mut().unwrap().retain(|key, _| ["pid", "start", "boot"].contains(&key.as_str()));
    machine.write(&lock, recorded.to_string());
}

#[test]
fn an_agent_that_outlived_an_older_releases_supervisor_is_replaced_and_its_command_goes_on() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn("Build it");
    command.until_started();
    let (older, supervisor) = (task.agent(), task.supervisor());
    mark_supervisor_as_first_release(&machine);
    process::kill(supervisor);
    assert!(process::is_alive(older));

    task.verb("resume").args(&["--step-budget", "9"]).ok();

    assert!(!process::is_alive(older));
    command.release();
    assert_eq!((task.wait(), command.runs()), ("built".into(), 1));
    assert_eq!(task.status()["budgets"]["steps"], 9);
}

#[test]
fn a_supervisor_of_an_older_release_is_replaced_and_its_commands_go_on() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let task = machine.spawn("Build it");
    command.until_started();
    let older = task.supervisor();
    mark_supervisor_as_first_release(&machine);
    assert_eq!(task.supervisor(), older, "a verb that only reads replaces nothing");

    task.verb("resume").ok();

    let newer = task.supervisor();
    command.release();
    assert_eq!((task.wait(), command.runs()), ("built".into(), 1));
    assert!(!process::is_alive(older) && task.supervisor() == newer);
}

#[test]
fn a_task_whose_agent_cannot_be_started_says_why_and_goes_on_after_resume() {
    let machine = Machine::new();
    let first = machine.idle_task();
    first.until_no_agent();
    let supervisor = first.supervisor();
    // Enough to read a task, and too few for a child's three standard streams.
    let files = std::fs::read_dir(format!("/proc/{supervisor}/fd")).unwrap().count() + 2;
    machine.command("prlimit").arg(format!("--pid={supervisor}")).arg(format!("--nofile={files}")).ok();

    let task = machine.spawn("hello");

    task.verb("wait").fails(3).assert_has("cannot start an agent: Too many open files");
    machine.cli(&["shutdown"]).ok();
    task.verb("resume").ok();
    assert_eq!(task.wait(), "echo: hello");
}

#[test]
fn an_inbox_is_made_anew_only_for_a_task_that_still_has_its_log() {
    let machine = Machine::new();
    let [removed, kept] = [machine.idle_task(), machine.idle_task()];
    let inboxes = [removed.path("inbox"), kept.path("inbox")];
    removed.until_no_agent();

    std::fs::remove_file(removed.path("log")).unwrap();
    inboxes.iter().for_each(|inbox| std::fs::remove_dir(inbox).unwrap());

    until("the inbox is back", || inboxes[1].exists());
    assert!(!inboxes[0].exists());
}
