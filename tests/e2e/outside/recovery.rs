//! Deaths, ours and theirs.

use super::*;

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
fn the_death_of_its_bridge_or_keeper_ends_it_too() {
    for generations in [1, 2] {
        let (machine, puppet) = machine();
        let (task, mut agent) = prompted(&machine, &puppet, &[]);
        agent.begin_command("a", "deploy");
        until_logged(&task, "deploy");

        let mut ancestors = std::iter::successors(Some(agent.pid), |&pid| process::parent(pid));
        process::kill(ancestors.nth(generations).unwrap());

        puppet.accept().reopen(&[]).assert_has("outcome unknown");
        assert!(!process::is_alive(agent.pid));
    }
}

#[test]
fn a_refusal_keeps_the_work_and_tries_the_fallback_before_it_blocks() {
    let (machine, puppet) = machine();
    let spare = agent(&machine, "spare");
    let (task, mut agent) = prompted(&machine, &puppet, &["--fallback-agent", "spare"]);
    agent.begin_command("a", "make");
    agent.end_command("a", "3 files compiled");
    agent.say("I will not");
    agent.stop("refusal");

    let mut agent = spare.accept();
    agent.open().assert_has("3 files compiled").assert_lacks("I will not");
    agent.say("Nor will I");
    agent.stop("refusal");

    task.until_state("blocked").to_string().assert_has("spare declined to answer. Nor will I");
}

#[test]
fn a_refusal_before_any_work_fails_only_its_message() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.say("I will not");
    agent.stop("refusal");
    task.verb("wait").fails(1).assert_has("declined");

    task.send("Paint it");

    assert_eq!(open_although_it_could_load(&mut puppet.accept()), "Paint it");
}

#[test]
fn a_message_enters_once_although_the_history_has_an_error_as_its_answer() {
    let (machine, puppet) = machine();
    let (task, agent) = prompted(&machine, &puppet, &[]);
    agent.answer("Built");
    task.wait();
    task.send("Build it");
    let mut agent = puppet.accept();
    agent.reopen(&[]);
    let history =
        [("user", "Build it"), ("agent", "Built"), ("user", "Build it"), ("agent", "Invalid API key")];

    for (history, is_sent_again) in [(&history[..2], true), (&history[..], false)] {
        agent.refuse(-32000, "Authentication required");
        drop(agent);
        task.until_state("blocked");
        task.verb("resume").ok();
        agent = puppet.accept();
        assert_eq!(agent.reopen(history) == "Build it", is_sent_again);
    }
}
