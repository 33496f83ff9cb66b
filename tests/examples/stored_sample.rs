//! Makes the sample of a stored format: a data dir with a task in each situation, and what the verbs say of it.
//!
//! Run it once for each new format, with the folder to make. A released sample never changes.

use std::{fs, path::Path, process::Command};

use basis_tasks_tests::*;

const WORKFLOW: &str = r#"
[steps.list]
run = "echo a; echo b"
[steps.sum]
needs = ["list"]
prompt = "Sum up {{steps.list.output}}"
ask_before = true
"#;

fn main() {
    let folder = std::env::args_os().nth(1).expect("the folder to make, such as tests/stored/format-2");
    let folder = Path::new(&folder);
    let mut machine = Machine::speaking(Protocol::Anthropic);
    machine.set_env("PATH", "/usr/bin:/bin");
    for situation in [answered, troubled, held, rewound, outside, with_mcp, night, interrupted] {
        situation(&machine);
    }

    fs::create_dir(folder).expect("the folder is new");
    let views: Vec<_> = (machine.cli(&["list"]).json().as_array().unwrap().iter())
        .map(|row| stored::view(&machine.task(row["id"].as_str().unwrap())))
        .collect();
    fs::write(folder.join("views.json"), format!("{:#}\n", json!(views))).unwrap();
    // Git can hold neither a FIFO nor a worktree.
    fs::remove_dir_all(machine.data.join("worktrees")).unwrap();
    for file in machine.data_files().iter().filter(|file| !file.ends_with("diagnostics.log")) {
        let copy = folder.join("data").join(file.strip_prefix(&machine.data).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

fn answered(machine: &Machine) {
    let steps = json!({"steps": [{"title": "Write", "status": "done"}]});
    machine.model.script([
        Reply::call("write_file", json!({"path": "a.txt", "content": "one\n"})).thinking("Start small."),
        Reply::call("plan", steps).and_shell("cat a.txt"),
        Reply::text("Written"),
    ]);
    let task = machine.spawn_with("Write a.txt", &["--name", "answered", "--notify", "true"]);
    task.wait();
    for _ in 0..2 {
        task.verb("send").args(&["Grüße", "--id", "greeting", "--wait"]).ok();
    }
    task.drop_file("picture.png", b"\x89PNG\0\0\0\0");
    task.reply("picture.error");
    task.until_no_agent();

    let listener = machine.spawn_with("Answer each note.", &["--name", "listener", "--listener"]);
    listener.ask("a note");
    machine.spawn_with("exit 3", &["--name", "failed", "--agent", "shell"]).until_state("failed");
}

fn troubled(machine: &Machine) {
    machine.model.script([
        Reply::rate_limited("0"),
        Reply::out_of_quota(),
        Reply::shell("seq 1000"),
        Reply::overflow(),
        Reply::text("Counted to 1000."),
        Reply::text("Done"),
        Reply::shell("touch checked"),
        Reply::text("Done now"),
    ]);
    let flags = ["--name", "troubled", "--fallback-model", "spare", "--check", "test -e checked"];
    machine.spawn_with("Count", &flags).wait();
}

fn held(machine: &Machine) {
    machine.model.script([
        Reply::call("ask_user", json!({"question": "Which?"})),
        Reply::shell("echo denied"),
        Reply::shell("echo approved"),
    ]);
    let task =
        machine.spawn_with("Ask first", &["--name", "held", "--ask-before", "shell", "--step-budget", "9"]);
    for (verb, text) in [("answer", "That one"), ("deny", "Not so")] {
        task.verb("wait").exits(3);
        task.verb(verb).arg(text).ok();
    }
    task.verb("wait").exits(3);
    task.verb("cancel").args(&["--message", &task.send("Never mind")]).ok();
    task.send("Still queued");

    machine.write("flow.toml", WORKFLOW);
    machine.task(machine.cli(&["run", "flow.toml", "--name", "workflow"]).ok()).verb("wait").exits(3);

    machine.model.script([Reply::silence()]);
    let (asked, task) =
        (machine.model.request_count() + 1, machine.spawn_with("Stop", &["--name", "cancelled"]));
    machine.model.until_request(asked);
    task.verb("pause").ok();
    task.verb("cancel").ok();
}

fn rewound(machine: &Machine) {
    let script = "git init -q -b main; git add a.txt; git -c user.name=Test -c user.email=test@example.com commit -qm a";
    assert!(
        Command::new("/bin/sh").args(["-ec", script]).current_dir(&machine.work).status().unwrap().success()
    );
    machine.model.script([Reply::shell("touch b"), Reply::text("First")]);
    let task = machine.spawn_with("Make b", &["--name", "rewound", "--worktree"]);
    task.wait();
    let first = task.status()["checkpoint"].to_string().replace('"', "");
    task.ask("Second");
    task.until_no_agent();
    task.verb("fork").args(&["--at", &first]).ok();
    task.verb("rewind").args(&["--to", &first]).ok();
    task.verb("update").args(&["--set", "colour=\"blue\""]).ok();
}

fn outside(machine: &Machine) {
    machine.write_config("[agents.own]\ncommand = '~/agent'\n");
    let puppet = Puppet::new(machine.home.join("agent"));
    let task = machine.spawn_with("Build it", &["--name", "outside", "--agent", "own"]);
    let mut agent = puppet.accept();
    agent.open();
    agent.begin_command("a", "make");
    agent.end_command("a", "3 files compiled");
    agent.answer("Built");
    task.wait();
}

fn with_mcp(machine: &Machine) {
    let puppet = Puppet::new(machine.home.join("server"));
    machine.write("mcp.json", json!({"mcpServers": {"db": {"command": puppet.path}}}).to_string());
    machine.model.script([Reply::call("mcp__db__change", json!({"row": 7})), Reply::text("Changed")]);
    let task = machine.spawn_with("Use it", &["--name", "mcp", "--mcp-config", "mcp.json"]);
    let mut server = puppet.accept();
    server.shake_hands();
    server.list_tools();
    server.expect("tools/call");
    server.return_text("1 row");
    task.wait();
    task.until_no_agent();
}

/// A batch with a task that is done, one that gave up, one for later, and one that comes after that.
fn night(machine: &Machine) {
    machine.cli(&["batch", "tonight", "--token-budget", "2M"]).ok();
    let add = |name: &str, flags: &[&str]| {
        machine.spawn_with(&format!("Do {name}"), &[&["--in", "tonight", "--name", name], flags].concat())
    };
    machine.model.script([
        Reply::call("shell", json!({"command": "echo built", "background": true})),
        Reply::call("wait", json!({"seconds": 60})),
        Reply::text("Built"),
        Reply::call("give_up", json!({"reason": "There is no such page."})),
    ]);
    add("api", &["--protect", "a.txt", "--deny", "shell(git push*)"]).wait();
    add("ui", &["--after", "api"]).until_state("failed");
    add("later", &["--at", "2100-01-01T02:00:00Z"]);
    add("last", &["--after", "later"]).until_no_agent();
    machine.task("tonight").until_no_agent();
}

/// The agent dies twice. The second command ends unseen, and mail waits in the log and in the inbox.
fn interrupted(machine: &Machine) {
    let (first, second) = (machine.held_command("first"), machine.held_command("second"));
    machine.model.script([Reply::shell(first.text()), Reply::shell(format!("{}; echo kept", second.text()))]);
    let task = machine.spawn_with("Run both", &["--name", "interrupted"]);
    first.until_started();
    task.crash();
    first.release();
    task.verb("resume").ok();
    second.until_started();
    task.send("Sent");
    until("the message is logged", || machine.read(task.path("log")).contains("Sent"));
    let keeper = second.keeper();
    task.crash();
    second.release();
    process::until_gone(keeper);
    task.drop_file("dropped.txt", "Dropped");
}
