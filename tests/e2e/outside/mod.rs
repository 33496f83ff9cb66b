//! Outside agents, played by the test.

mod control;
mod recovery;
mod sandboxed;
mod spending;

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

fn open_although_it_could_load(agent: &mut Peer) -> String {
    agent.greet(json!({"loadSession": true}));
    agent.expect("session/new");
    agent.reply(json!({"sessionId": "talk"}));
    agent.prompt()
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
    assert_eq!(task.status()["progress"]["percent"], 100);

    task.drop_file("next.txt", "Test it");
    let mut agent = puppet.accept();
    assert_eq!(agent.reopen(&[("user", "Build it"), ("agent", "a replayed answer")]), "Test it");
    agent.answer("Tested");

    assert_eq!((task.reply("next.md"), task.reply("prompt.md")), ("Tested".into(), "Built".into()));
    task.verb("logs").ok().assert_has("make").assert_has("3 files compiled").assert_lacks("replayed");
}

#[test]
fn text_that_was_cut_inside_an_emoji_is_kept() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    let update =
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "cut HALF"}});
    let params = json!({"sessionId": "talk", "update": update});
    let message = json!({"jsonrpc": "2.0", "method": "session/update", "params": params});

    agent.write(message.to_string().replace("HALF", r"\ud83d"));
    agent.answer(" short");

    assert_eq!(task.wait(), "cut \u{FFFD} short");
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
        open_although_it_could_load(&mut agent)
            .assert_has("Sort the mail")
            .assert_has(text)
            .assert_lacks(other);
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
        ["--network", "off"],
        ["--ask-after", "shell"],
        ["--step-budget", "5"],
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

#[test]
fn a_fork_or_a_rewind_leaves_the_agent_s_own_conversation_behind() {
    let (machine, puppet) = machine();
    let (task, agent) = prompted(&machine, &puppet, &[]);
    agent.answer("Built");
    task.send("Paint it red");
    let mut agent = puppet.accept();
    agent.reopen(&[]);
    agent.answer("Painted");
    task.wait();
    let first = task.verb("checkpoints").json()[0]["id"].to_string().replace('"', "");

    let fork = machine.task(task.verb("fork").args(&["--at", &first]).ok());
    task.verb("rewind").args(&["--to", &first]).ok();

    for task in [fork, task] {
        task.send("Paint it blue");
        let mut agent = puppet.accept();
        open_although_it_could_load(&mut agent)
            .assert_has("Built")
            .assert_has("blue")
            .assert_lacks("Painted");
        // Left unanswered, it would be started again, and be taken for the next task's.
        agent.answer("Done");
    }
}

#[test]
fn it_works_in_the_task_s_worktree() {
    let (machine, _) = machine();
    let puppet = Puppet::with_setup(machine.home.join("bin/main"), "echo made > made.txt");
    let init = "git init -q && git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m one";
    machine.command("sh").args(&["-c", init]).ok();
    let (task, agent) = prompted(&machine, &puppet, &["--worktree"]);

    agent.answer("Built");

    task.wait();
    assert!(task.path("workdir").join("made.txt").exists() && !machine.has("made.txt"));
}

#[test]
fn it_takes_a_workflow_s_step() {
    let (machine, puppet) = machine();
    let steps = "[steps.count]\nrun = 'echo 42'\n\
                 [steps.tell]\nneeds = ['count']\nagent = 'main'\nprompt = 'Explain {{steps.count.output}}'";
    machine.write("flow.toml", steps);

    let workflow = machine.task(machine.cli(&["run", "flow.toml"]).ok());

    let mut agent = puppet.accept();
    agent.open().assert_has("Explain 42");
    agent.answer("Explained");
    assert_eq!(workflow.wait(), "Explained");
}

#[test]
fn a_denied_call_that_began_unasked_blocks_although_the_agent_dies_and_has_a_fallback() {
    let (machine, puppet) = machine();
    let spare = agent(&machine, "spare");
    let (task, mut agent) = prompted(&machine, &puppet, &["--deny", "shell", "--fallback-agent", "spare"]);
    let call = json!({"toolCallId": "a", "title": "it", "kind": "execute", "status": "in_progress"});
    agent.update("tool_call", call);
    drop(agent);

    task.verb("wait").fails(3).assert_has("without asking");
    assert_eq!((puppet.launches().len(), spare.launches().len()), (1, 0));
}
