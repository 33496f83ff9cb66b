//! The ordinary verbs, from a machine that has no worker.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use basis_tasks_tests::*;

use crate::rig::Fleet;

#[test]
fn the_verbs_work_from_any_machine_and_keys_stay_with_the_worker() {
    let fleet = Fleet::start();
    let (client, worker) = (&fleet.client, fleet.worker("ann", &["--slots", "1"]));
    client.model.script([Reply::shell("echo on $WORKER"), Reply::text("first answer")]);
    let spawn = client.cli(&["spawn", "a private prompt", "--ask-before", "shell"]);
    let task = client.task(spawn.env("TOKEN", "the-spawner's-secret").ok());
    task.verb("wait").exits(3);
    let top = client.cli(&["top"]).at_terminal();
    top.until_shows("1 waiting for you");
    task.verb("approve").ok();
    top.until_shows("done");
    drop(top);
    assert_eq!(task.wait(), "first answer");
    let request = client.model.last_request();
    assert_eq!(
        (request.key(), request.results()),
        (Some("sk-key-of-the-worker-ann"), vec!["on ann\n[exit status 0]"])
    );
    task.verb("attach").run().both().assert_has("on ann").assert_has("first answer");
    task.verb("logs").ok().assert_has("first answer");

    let checkpoint = task.status()["checkpoint"].to_string();
    task.verb("checkpoints").ok().assert_has(&checkpoint);
    task.verb("show").ok().assert_has("first answer");
    task.verb("export").ok().assert_has("on ann");

    client.model.script([Reply::silence(), Reply::text("second answer")]);
    task.send("more");
    client.model.until_request(3);
    assert_eq!((task.state(), &task.status()["fleet"]["can_move"]), ("running".into(), &json!(false)));
    // The only slot is taken, and a cancel needs none.
    let queued = client.spawn("never begun");
    queued.verb("cancel").ok();
    task.verb("pause").ok();
    assert_eq!((task.state(), queued.state()), ("paused".into(), "cancelled".into()));
    task.verb("resume").ok();
    assert_eq!((task.wait(), client.model.request_count()), ("second answer".into(), 4));
    queued.verb("rm").ok();
    assert_eq!(client.cli(&["list"]).json().as_array().unwrap().len(), 1);

    let stored = fleet.sql(
        "SELECT encode(env, 'escape') FROM basis_tasks.tasks UNION SELECT line FROM basis_tasks.records",
    );
    stored.assert_has("a private prompt").assert_lacks("sk-key").assert_lacks("secret");
    let history = fleet.workflow(&["show", "--detailed"]).ok();
    history.assert_has(&task.id).assert_lacks("sk-key").assert_lacks("private").assert_lacks("answer");

    client.cli(&["shutdown"]).fails(2).assert_has("does not work in a fleet");
    task.verb("inbox").arg("--path").fails(2).assert_has("forward");
    worker.machine.cli(&["worker"]).fails(2).assert_has("already runs");
    assert_eq!(client.cli(&["list"]).env("BASIS_TASKS_FLEET", "off").json(), json!([]));

    let printed = worker.process.printed();
    let mut metrics =
        TcpStream::connect(printed.split("http://").nth(1).unwrap().split('/').next().unwrap()).unwrap();
    metrics.write_all(b"GET /metrics HTTP/1.1\r\nHost: worker\r\n\r\n").unwrap();
    let mut text = String::new();
    metrics.read_to_string(&mut text).unwrap();
    text.assert_has("\nbasis_tasks_worker_slots 1\n")
        .assert_has("\nbasis_tasks_worker_agent_deaths_total 0\n");
}

#[test]
fn children_mcp_servers_and_outside_agents_run_on_the_worker() {
    let fleet = Fleet::start();
    let (client, _worker) = (&fleet.client, fleet.worker("ann", &["--slots", "1"]));
    let child = format!("{} spawn --agent shell --wait 'echo child on $WORKER'", client.program.display());
    let parent = client.spawn_with(&child, &["--agent", "shell"]);
    assert_eq!(parent.wait(), "child on ann");
    assert_eq!(parent.status()["children"].as_array().unwrap().len(), 1);

    let server = Puppet::new(client.home.join("server"));
    client.write("mcp.json", json!({"mcpServers": {"db": {"command": server.path}}}).to_string());
    client.model.script([Reply::call("mcp__db__look", json!({})), Reply::text("looked")]);
    let task = client.spawn_with("Look", &["--mcp-config", "mcp.json"]);
    let mut server = server.accept();
    server.shake_hands();
    server.list_tools();
    server.expect("tools/call");
    server.return_text("1 row");
    assert_eq!(task.wait(), "looked");
    assert_eq!(client.model.last_request().results(), ["1 row"]);

    let agent = Puppet::with_setup(client.home.join("agent"), "echo $WORKER > seen");
    client.write_config(format!("[agents.main]\ncommand = '{}'\n", agent.path.display()));
    let task = client.spawn_with("Build it", &["--agent", "main"]);
    let mut agent = agent.accept();
    assert_eq!(agent.open(), "Build it");
    agent.answer("built");
    assert_eq!((task.wait(), client.read("seen")), ("built".into(), "ann\n".into()));
}

#[test]
fn a_workflows_steps_spread_over_the_workers_and_get_each_others_outputs() {
    let fleet = Fleet::start();
    let _workers = ["ann", "bob", "cat"].map(|name| fleet.worker(name, &["--slots", "1"]));
    let names: Vec<_> = (0..24).map(|n| format!("s{n}")).collect();
    let step = |name| {
        format!("[steps.{name}]\nneeds = ['first']\nrun = 'cat $BASIS_TASKS_OUTPUTS/first; echo $WORKER'\n")
    };
    let steps: String = names.iter().map(step).collect();
    let last = format!("[steps.last]\nneeds = {names:?}\nrun = 'cat $BASIS_TASKS_OUTPUTS/s* | sort -u'\n");
    fleet.client.write("flow.toml", format!("[steps.first]\nrun = 'printf on-'\n{steps}{last}"));

    let answer = fleet.client.cli(&["run", "flow.toml", "--shared-dir", "--wait"]).ok();

    assert!(answer.lines().count() > 1 && answer.lines().all(|line| line.starts_with("on-")), "{answer}");
}

#[test]
fn forwarded_files_are_delivered_once_through_kills() {
    let fleet = Fleet::start();
    let (client, _worker) = (&fleet.client, fleet.worker("ann", &[]));
    let task = client.spawn_with("true", &["--agent", "shell"]);
    let forward = || {
        let running = client.cli(&["forward", "post", &task.id]).start();
        running.until_prints("Forwarding");
        running
    };
    client.write("post/inbox/early.txt", "\u{feff}echo early\r\n");
    let mut forwarder = forward();
    until("the reply comes", || client.has("post/outbox/early.md"));
    assert_eq!(client.read("post/outbox/early.md"), "early\n");
    fs::remove_file(client.work.join("post/outbox/early.md")).unwrap();

    for n in 0..10 {
        client.write(format!("post/inbox/m{n}.txt"), format!("echo {n} >> ledger"));
        until("the file is accepted", || !client.has(format!("post/inbox/m{n}.txt")));
        drop(forwarder);
        forwarder = forward();
    }
    client.write("post/inbox/keyed.msg.json", r#"{"id": "key", "body": "echo keyed >> ledger"}"#);
    until("the reply comes", || client.has("post/outbox/key.md"));
    client.write("post/inbox/again.msg.json", r#"{"id": "key", "body": "echo keyed >> ledger"}"#);
    client.write("post/inbox/blob.bin", b"\0\x01\x02\0\0\xff");
    until("the file is rejected", || {
        client.has("post/outbox/blob.error") && client.has("post/rejected/blob.bin")
    });

    task.wait();
    assert_eq!(client.read("ledger"), "0\n1\n2\n3\n4\n5\n6\n7\n8\n9\nkeyed\n");
    assert!(!client.has("post/outbox/early.md") && !client.has("post/rejected/keyed.msg.json"));
    client.cli(&["forward", "post", &task.id]).fails(2).assert_has("already");
}

#[test]
fn a_long_retry_frees_its_slot_and_comes_due() {
    let fleet = Fleet::start();
    let (client, _worker) = (&fleet.client, fleet.worker("ann", &["--slots", "1"]));
    client.model.script([Reply::rate_limited("3600"), Reply::rate_limited("5")]);
    let waiting = client.spawn("for an hour");
    until("the wait is logged", || waiting.state() == "retrying");

    assert_eq!(client.spawn("for seconds").wait(), "echo: for seconds");

    assert_eq!((waiting.state().as_str(), client.model.request_count()), ("retrying", 3));
}

#[test]
fn a_batch_keeps_its_limit_and_its_budget() {
    let fleet = Fleet::start();
    let (client, _worker) = (&fleet.client, fleet.worker("ann", &[]));
    let batch =
        client.task(client.cli(&["batch", "tonight", "--max-children", "1", "--step-budget", "1"]).ok());
    let alone = "mkdir busy && sleep 0.5 && rmdir busy";
    for _ in 0..2 {
        client.spawn_with(alone, &["--in", "tonight", "--agent", "shell"]);
        client.spawn_with("ask", &["--in", "tonight"]);
    }
    batch.verb("wait").exits(3);
    assert_eq!(client.model.request_count(), 1);
    batch.verb("resume").args(&["--step-budget", "2"]).ok();
    batch.wait();
    batch.verb("rm").ok();
    assert_eq!(client.cli(&["list"]).json(), json!([]));
}

#[test]
fn tasks_that_wait_for_others_take_no_slot_and_start_by_themselves() {
    let fleet = Fleet::start();
    let (client, _worker) = (&fleet.client, fleet.worker("ann", &["--slots", "1"]));
    let note = |name: &str, flags: &[&str]| {
        client.spawn_with(&format!("echo {name} >> order"), &[&["--agent", "shell"], flags].concat())
    };
    let first = note("first", &["--ask-before", "shell"]);
    let second = note("second", &["--after", &first.id]);
    let batch = client.task(client.cli(&["batch", "tonight"]).ok());
    note("third", &["--in", "tonight", "--after", &second.id]);

    note("meanwhile", &[]).wait();
    first.verb("wait").exits(3);
    client.cli(&["report"]).ok().assert_has(&format!("approve {}", first.id));
    first.verb("approve").ok();

    // `wait` would wake the batch, and so is not used.
    batch.until_state("done");
    assert_eq!(client.read("order"), "meanwhile\nfirst\nsecond\nthird\n");
}
