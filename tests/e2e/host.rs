//! Commands and working directories that misbehave.

use basis_tasks_tests::*;

#[test]
fn a_moved_working_directory_blocks_before_a_command_and_can_be_named_again() {
    let machine = Machine::new();
    let (old, gate) = (machine.write("old/file", "").parent().unwrap().to_owned(), Gate::new());
    machine.model.script([Reply::shell("echo x >> runs").after(&gate), Reply::text("ran")]);
    let task = machine.spawn_with("work", &["-C", "old"]);
    machine.model.until_request(1);

    std::fs::rename(&old, machine.work.join("new")).unwrap();
    gate.open();

    assert!(task.verb("wait").fails(3).contains(old.to_str().unwrap()));
    task.verb("resume").args(&["-C", "new"]).ok();
    assert_eq!((task.wait(), machine.read("new/runs")), ("ran".into(), "x\n".into()));
}

#[test]
fn cancel_ends_the_daemons_of_earlier_turns() {
    let machine = Machine::new();
    let daemon =
        "setsid sh -c 'trap \"\" TERM; echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600' >/dev/null 2>&1 &";
    machine.model.script([Reply::shell(daemon), Reply::text("started")]);
    let task = machine.idle_task();
    until("the daemon runs", || machine.has("pid"));
    let daemon = machine.read("pid").trim().parse().unwrap();
    machine.cli(&["shutdown"]).ok();
    assert!(process::is_alive(daemon));

    task.verb("cancel").ok();

    assert!(!process::is_alive(daemon));
}

#[test]
fn a_key_printed_in_pieces_is_masked_everywhere() {
    let machine = Machine::new();
    let (head, tail) = API_KEY.split_at(11);
    machine
        .model
        .script([Reply::shell(format!("env; printf {head}; sleep 0.1; echo {tail}")), Reply::text("shown")]);

    machine.idle_task();

    assert!(!machine.model.last_request().body.to_string().contains(API_KEY));
    let holders: Vec<_> =
        machine.data_files().into_iter().filter(|file| machine.read(file).contains(API_KEY)).collect();
    assert!(holders.len() == 1 && holders[0].ends_with("env"), "{holders:?}");
}

#[test]
fn a_flood_is_cut_for_the_model_and_on_disk() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("echo head; yes | head -c 40000000; echo tail"), Reply::text("read")]);

    machine.idle_task();

    let request = machine.model.last_request();
    let result = request.results()[0];
    assert!(
        result.starts_with("head") && result.ends_with("tail\n[exit status 0]") && result.len() <= 32 << 10
    );
    assert!(machine.data_files().iter().all(|file| file.metadata().unwrap().len() <= 16 << 20));
}

#[test]
fn files_get_the_umask_of_the_spawn_whoever_started_the_supervisor() {
    let machine = Machine::new();
    machine.cli(&["spawn", "hello", "--wait"]).after_shell("umask 002").ok();
    let write = Reply::call("write_file", json!({"path": "written", "content": "text"}));
    machine.model.script([write.and_shell("touch made; stat -c %a written made"), Reply::text("done")]);

    machine.cli(&["spawn", "Make files", "--wait"]).after_shell("umask 027").ok();

    machine.model.last_request().results()[1].assert_has("640\n640");
}
