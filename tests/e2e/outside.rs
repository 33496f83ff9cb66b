//! Outside agents, played by the test.

use basis_tasks_tests::*;

fn agent(machine: &Machine, name: &str) -> Puppet {
    Puppet::new(machine.home.join("bin").join(name))
}

/// A machine with no model of its own, whose config file knows the agents `main` and `spare`.
fn machine() -> (Machine, Puppet) {
    let machine = Machine::without_provider();
    machine
        .write_config("[agents.main]\ncommand = '~/bin/main'\n[agents.spare]\ncommand = ['~/bin/spare']\n");
    let puppet = agent(&machine, "main");
    (machine, puppet)
}

fn prompted<'a>(machine: &'a Machine, puppet: &Puppet, flags: &[&str]) -> (Task<'a>, Peer) {
    let task = machine.spawn_with("Build it", &[&["--agent", "main"], flags].concat());
    let mut agent = puppet.accept();
    assert_eq!(agent.open(), "Build it");
    (task, agent)
}

fn log(task: &Task) -> String {
    std::fs::read_to_string(task.path("log")).unwrap()
}

fn until_logged(task: &Task, text: &str) {
    until(&format!("{text} is logged"), || log(task).contains(text));
}

#[test]
fn each_message_goes_into_the_same_conversation() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent
        .update("plan", json!({"entries": [{"content": "Make", "priority": "high", "status": "completed"}]}));
    agent.begin_command("a", "make");
    agent.end_command("a", "3 files compiled");
    agent.answer("Built");
    assert_eq!(task.wait(), "Built");

    task.drop_file("next.txt", "Test it");
    let mut agent = puppet.accept();
    assert_eq!(agent.reopen(&[("user", "Build it"), ("agent", "a replayed answer")]), "Test it");
    agent.answer("Tested");

    assert_eq!((task.reply("next.md"), task.reply("prompt.md")), ("Tested".into(), "Built".into()));
    assert_eq!(task.status()["progress"]["percent"], 100);
    task.verb("logs").ok().assert_has("make").assert_has("3 files compiled").assert_lacks("replayed");
}

#[test]
fn an_agent_that_keeps_no_conversation_is_retold_it() {
    let (machine, puppet) = machine();
    let (task, agent) = prompted(&machine, &puppet, &[]);
    agent.answer("Built in /out");

    task.send("Test it");

    let prompt = puppet.accept().open();
    assert!(prompt.assert_has("Build it").assert_has("Built in /out").ends_with("Test it"));
}

#[test]
fn it_works_on_while_our_agent_is_dead_and_nothing_is_logged_twice() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.say("before-the-crash");
    agent.begin_command("a", "make");
    until_logged(&task, "make");

    task.crash();
    assert_eq!(task.recovery_plan(), ["continue_turn", "adopt"]);
    agent.end_command("a", "during-the-crash");
    agent.begin_command("b", "test");
    agent.ask_permission("b");
    assert_eq!(agent.permission(), "allow_once");
    agent.end_command("b", "passed");
    agent.answer("Built");

    assert_eq!(task.wait(), "Built");
    assert_eq!(["before-the-crash", "during-the-crash"].map(|text| log(&task).matches(text).count()), [1, 1]);
    assert_eq!(puppet.launches().len(), 1);
}

#[test]
fn when_it_dies_its_processes_are_ended_and_it_is_told_what_is_known() {
    let (machine, _) = machine();
    let stray = "[ -e ~/stray ] || { setsid sleep 600 & echo $! > ~/stray; }";
    let puppet = Puppet::with_setup(machine.home.join("bin/main"), stray);
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.begin_command("a", "make");
    agent.end_command("a", "compiled");
    agent.begin_command("b", "deploy");
    until_logged(&task, "deploy");

    process::kill(agent.pid);

    let mut agent = puppet.accept();
    assert!(!process::is_alive(machine.read(machine.home.join("stray")).trim().parse().unwrap()));
    let told = agent.reopen(&[]);
    let (finished, open) = told.assert_lacks("Build it").split_once("deploy").unwrap();
    finished.assert_has("compiled").assert_lacks("outcome unknown");
    open.assert_has("outcome unknown");
    agent.answer("Checked");
    assert_eq!(task.wait(), "Checked");
}

#[test]
fn after_a_power_cut_it_is_told_what_is_unknown() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.begin_command("a", "deploy");
    until_logged(&task, "deploy");

    machine.kill_everything();
    assert_eq!(task.recovery_plan(), ["continue_turn", "unknown"]);
    task.verb("resume").ok();

    puppet.accept().reopen(&[]).assert_has("deploy").assert_has("outcome unknown");
}

#[test]
fn a_message_that_it_may_have_missed_is_sent_again() {
    let (machine, puppet) = machine();
    let (_task, agent) = prompted(&machine, &puppet, &[]);

    drop(agent);

    assert_eq!(puppet.accept().reopen(&[]), "Build it");
    puppet.accept().reopen(&[("user", "Build it")]).assert_lacks("Build it");
}

#[test]
fn one_that_keeps_leaving_blocks_the_task_until_it_is_resumed() {
    let (machine, puppet) = machine();
    let task = machine.spawn_with("Build it", &["--agent", "main"]);
    for _ in 0..3 {
        let mut agent = puppet.accept();
        agent.open();
        agent.say("All done");
    }

    task.verb("wait").fails(3).assert_has("without ending its turn");
    assert_eq!(task.status()["answer"], Value::Null);
    task.verb("resume").ok();
    let mut agent = puppet.accept();
    agent.open();
    agent.answer("Built");
    assert_eq!(task.wait(), "Built");
}

#[test]
fn a_silent_one_gives_way_to_its_fallback() {
    let (machine, puppet) = machine();
    let spare = agent(&machine, "spare");
    let flags = ["--fallback-agent", "spare", "--stream-timeout", "3s", "--max-retries", "0"];
    let (task, mut silent) = prompted(&machine, &puppet, &flags);
    silent.begin_command("a", "make");
    silent.end_command("a", "compiled");

    let mut agent = spare.accept();
    agent.open().assert_has("Build it").assert_has("compiled");
    agent.answer("Built");

    assert_eq!(task.wait(), "Built");
    assert!(!process::is_alive(silent.pid));
}

#[test]
fn a_call_waits_for_approval_with_no_agent_of_ours() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &["--ask-before", "shell"]);
    agent.begin_command("a", "deploy");
    agent.ask_permission("a");

    let status = task.until_state("blocked");
    assert_eq!(
        (&status["blocked_on"], &status["pending"]["args"]),
        (&json!("approval"), &json!({"command": "deploy"}))
    );
    task.until_no_agent();
    task.verb("resume").run();
    assert_eq!(task.state(), "blocked");
    task.verb("approve").ok();
    assert_eq!(agent.permission(), "allow_once");

    agent.end_command("a", "deployed");
    agent.begin_command("b", "clean");
    agent.ask_permission("b");
    task.until_state("blocked");
    task.verb("deny").ok();
    assert_eq!(agent.permission(), "reject_once");
    agent.answer("Deployed");
    assert_eq!(task.wait(), "Deployed");
}

#[test]
fn the_reason_for_a_denial_comes_as_a_prompt() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &["--ask-before", "all"]);
    agent.begin_command("a", "deploy");
    agent.ask_permission("a");
    task.until_state("blocked");

    task.verb("deny").arg("Use staging").ok();

    assert_eq!(agent.permission(), "reject_once");
    agent.obey_cancel();
    puppet.accept().reopen(&[]).assert_has("Use staging").assert_lacks("unknown");
}

#[test]
fn an_approval_for_an_agent_that_has_died_runs_nothing() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &["--ask-before", "all"]);
    agent.begin_command("a", "deploy");
    agent.ask_permission("a");
    task.until_state("blocked");

    machine.kill_everything();
    task.verb("approve").ok();

    puppet.accept().reopen(&[]).assert_has("Not run").assert_lacks("unknown");
}

#[test]
fn a_pause_waits_for_the_call_and_a_resume_goes_on() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.begin_command("a", "make");
    until_logged(&task, "make");

    let pause = task.verb("pause").start();
    until_logged(&task, "paused");
    agent.end_command("a", "compiled");
    agent.obey_cancel();
    pause.exits(0);

    assert_eq!(task.state(), "paused");
    task.verb("resume").ok();
    puppet.accept().reopen(&[]).assert_has("compiled").assert_lacks("unknown");
}

#[test]
fn steering_joins_the_turn() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.say("Building");

    task.verb("send").args(&["In release mode", "--steer", "--id", "mode"]).ok();

    agent.obey_cancel();
    let mut agent = puppet.accept();
    agent.reopen(&[("user", "Build it")]).assert_has("In release mode");
    agent.answer("Released");
    assert_eq!((task.reply("mode.md"), task.reply("prompt.md")), ("Released".into(), "Released".into()));
}

#[test]
fn a_cancel_ends_one_that_does_not_listen() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.begin_command("a", "make");

    task.verb("cancel").ok();

    agent.expect("session/cancel");
    assert!(!process::is_alive(agent.pid));
}

#[test]
fn a_spent_time_budget_stops_it() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.begin_command("a", "make");

    task.verb("resume").args(&["--time-budget", "1s"]).run();

    agent.obey_cancel();
    assert_eq!(task.until_state("blocked")["blocked_on"], "budget");
    task.verb("resume").args(&["--time-budget", "1h"]).ok();
    puppet.accept().reopen(&[]).assert_has("outcome unknown");
}

#[test]
fn a_failed_check_comes_as_a_prompt() {
    let (machine, puppet) = machine();
    let (task, agent) = prompted(&machine, &puppet, &["--check", "cat built.txt"]);
    agent.answer("Built, I think");

    let mut agent = puppet.accept();
    agent.reopen(&[]).assert_has("No such file").assert_lacks("Build it");
    machine.write("built.txt", "");
    agent.answer("Built");

    assert_eq!(task.wait(), "Built");
}

#[test]
fn a_listener_gives_each_message_a_new_conversation() {
    let (machine, puppet) = machine();
    let task = machine.spawn_with("Sort the mail", &["--agent", "main", "--listener"]);

    for (text, other) in [("a bill", "a card"), ("a card", "a bill")] {
        task.send(text);
        let mut agent = puppet.accept();
        agent.greet(json!({"loadSession": true}));
        agent.expect("session/new");
        agent.reply(json!({"sessionId": "talk"}));
        agent.prompt().assert_has("Sort the mail").assert_has(text).assert_lacks(other);
        agent.answer("Sorted");
    }
}

#[test]
fn it_gets_its_vendor_s_key_and_its_own_settings_and_the_log_gets_neither() {
    let mut machine = Machine::new();
    let key = "sk-ant-0123456789abcdefghij";
    machine.set_env("ANTHROPIC_API_KEY", key);
    machine.write_config("[agents.main]\ncommand = '~/bin/main'\nenv = { TOKEN = 'hush-hush' }\n");
    let puppet = Puppet::with_setup(machine.home.join("bin/main"), "env > seen");
    let (task, agent) = prompted(&machine, &puppet, &[]);

    agent.answer(&format!("It is {key}"));

    assert_eq!(task.wait(), "It is [masked]");
    machine.read("seen").assert_has(key).assert_has("\nTOKEN=hush-hush").assert_lacks(API_KEY);
    log(&task).assert_lacks(key).assert_lacks("hush-hush");
}

#[test]
fn a_preset_is_found_on_the_path_and_given_the_model() {
    let mut machine = Machine::without_provider();
    machine.set_env("PATH", format!("{}/bin:/usr/bin:/bin", machine.home.display()));
    machine
        .cli(&["spawn", "hi", "--agent", "gemini"])
        .env("PATH", "/none")
        .fails(2)
        .assert_has("npm install");
    let puppet = Puppet::with_setup(machine.home.join("bin/gemini"), "echo $@ > args");

    machine.spawn_with("hi", &["--agent", "Gemini", "--model", "big"]);

    let mut agent = puppet.accept();
    agent.greet(json!({}));
    agent.expect("session/new");
    let choice = json!({"id": "m", "name": "Model", "category": "model", "type": "select", "currentValue": "small", "options": []});
    agent.reply(json!({"sessionId": "talk", "configOptions": [choice]}));
    let asked = agent.expect("session/set_config_option");
    assert_eq!((&asked["configId"], &asked["value"]), (&json!("m"), &json!("big")));
    assert_eq!(machine.read("args"), "--acp\n");
}

#[test]
fn what_cannot_be_enforced_is_refused() {
    let (machine, puppet) = machine();
    for flags in [
        ["--sandbox", "workspace"],
        ["--ask-after", "shell"],
        ["--step-budget", "5"],
        ["--token-budget", "5"],
        ["--cost-budget", "5"],
        ["--on-crash", "restart"],
        ["--system-prompt", "Be brief"],
        ["--mcp-config", "servers.json"],
    ] {
        machine.cli(&["spawn", "hi", "--agent", "main"]).args(&flags).fails(2).assert_has(flags[0]);
    }
    machine.cli(&["spawn", "hi", "--agent", "nobody"]).fails(2).assert_has("goose").assert_has("spare");
    assert_eq!(machine.cli(&["list"]).json(), json!([]));

    let (task, _agent) = prompted(&machine, &puppet, &[]);
    task.verb("resume").args(&["--step-budget", "5"]).fails(2).assert_has("cannot be enforced");
}
