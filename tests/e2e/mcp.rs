//! MCP servers' tools for the built-in agent, and `basis-tasks mcp`.

use basis_tasks_tests::*;

/// A server named `db`, in the working directory's `.mcp.json`.
fn server(machine: &Machine, mut config: Value) -> Puppet {
    let puppet = Puppet::with_setup(machine.home.join("server"), "env > seen");
    config["command"] = json!(puppet.path);
    machine.write(".mcp.json", json!({"mcpServers": {"db": config}}).to_string());
    puppet
}

fn spawn<'a>(machine: &'a Machine, puppet: &Puppet, flags: &[&str]) -> (Task<'a>, Peer) {
    let task = machine.spawn_with("Use it", &[&["--mcp-config", ".mcp.json"], flags].concat());
    let mut server = puppet.accept();
    server.shake_hands();
    server.list_tools();
    (task, server)
}

#[test]
fn the_model_calls_a_server_s_tool() {
    let mut machine = Machine::new();
    machine.set_env("DB_PASSWORD", "from-a-variable");
    let puppet = server(&machine, json!({"env": {"A": "${DB_PASSWORD}", "B": "from-the-file"}}));
    let calls = Reply::call("mcp__db__change", json!({"row": 7})).and_shell("env");
    machine.model.script([calls, Reply::text("Changed")]);
    let (task, mut server) = spawn(&machine, &puppet, &[]);

    let call = server.expect("tools/call");
    assert_eq!((&call["name"], &call["arguments"]), (&json!("change"), &json!({"row": 7})));
    server.return_text("1 row");

    assert_eq!(task.wait(), "Changed");
    assert_eq!(machine.model.last_request().results()[0], "1 row");
    machine.read("seen").assert_has("A=from-a-variable").assert_has("B=from-the-file").assert_lacks(API_KEY);
    machine.read(task.path("log")).assert_lacks("from-the-file");
    process::until_gone(server.pid);
}

#[test]
fn a_repository_s_own_file_starts_nothing_unasked() {
    let machine = Machine::new();
    let puppet = server(&machine, json!({}));

    machine.idle_task();
    machine.write_config("mcp_config = '.mcp.json'");
    machine.cli(&["spawn", "hi"]).fails(2).assert_has("config/basis-tasks/.mcp.json");

    assert!(puppet.launches().is_empty());
}

#[test]
fn after_a_crash_a_call_is_repeated_only_if_a_trusted_server_marks_it_safe() {
    for (trusted, tool, action) in
        [(true, "look", "run"), (true, "change", "unknown"), (false, "look", "unknown")]
    {
        let machine = Machine::new();
        let puppet = server(&machine, json!({"trusted": trusted}));
        machine.model.script([Reply::call(&format!("mcp__db__{tool}"), json!({})), Reply::text("Over")]);
        let (task, mut server) = spawn(&machine, &puppet, &[]);
        server.expect("tools/call");

        task.crash();
        process::until_gone(server.pid);
        assert_eq!(task.recovery_plan(), ["continue_turn", action]);
        task.verb("resume").ok();
        let _again = (action == "run").then(|| {
            let mut server = puppet.accept();
            server.shake_hands();
            server.expect("tools/call");
            server.return_text("run again");
            server
        });

        assert_eq!(task.wait(), "Over");
        machine.model.last_request().results()[0].assert_has(action);
        assert_eq!(puppet.launches().len(), if action == "run" { 2 } else { 1 });
    }
}

#[test]
fn a_server_that_dies_in_a_call_is_an_error_that_the_model_sees() {
    let machine = Machine::new();
    let puppet = server(&machine, json!({}));
    machine.model.script([Reply::call("mcp__db__change", json!({})), Reply::text("It died")]);
    let (task, mut server) = spawn(&machine, &puppet, &[]);

    server.expect("tools/call");
    process::kill(server.pid);

    assert_eq!(task.wait(), "It died");
    machine.model.last_request().results()[0].assert_has("`db` went away").assert_has("unknown");
}

#[test]
fn a_server_that_does_not_start_is_told_of_and_tried_again_next_turn() {
    let machine = Machine::new();
    machine.write_config(format!("[mcp_servers.db]\ncommand = '{}/server'", machine.home.display()));
    let task = machine.idle_task();
    machine.model.last_request().system.assert_has("`db` cannot be started");

    let puppet = Puppet::new(machine.home.join("server"));
    task.send("And now?");
    let mut server = puppet.accept();
    server.shake_hands();
    server.list_tools();

    let request = machine.model.until_request(2);
    request.system.assert_lacks("`db`");
    assert!(request.tools.contains(&"mcp__db__look".to_owned()));
}

#[test]
fn rules_cover_a_server_s_tools_and_a_cancel_ends_it() {
    let machine = Machine::new();
    let puppet = server(&machine, json!({}));
    machine.model.script([Reply::call("mcp__db__change", json!({})).and_call("mcp__db__look", json!({}))]);
    let (task, _server) = spawn(&machine, &puppet, &["--deny", "mcp__db__change", "--ask-before", "mcp__db"]);

    assert_eq!(task.until_state("blocked")["pending"]["tool"], "mcp__db__look");
    task.until_no_agent();
    task.verb("approve").ok();
    let mut server = puppet.accept();
    server.shake_hands();
    assert_eq!(server.expect("tools/call")["name"], "look");
    task.verb("cancel").ok();

    assert!(!process::is_alive(server.pid));
}

#[test]
fn a_rule_for_a_tool_that_no_server_has_blocks_the_task() {
    let machine = Machine::new();
    let puppet = server(&machine, json!({}));

    let (task, _server) = spawn(&machine, &puppet, &["--deny", "mcp__db__chnage"]);

    task.verb("wait").fails(3).assert_has("mcp__db__chnage").assert_has("mcp__db__change");
}

#[test]
fn a_config_file_is_read_however_it_was_saved_and_its_faults_are_named() {
    let machine = Machine::new();
    let refusal =
        |flags: &[&str]| machine.cli(&["spawn", "hi", "--mcp-config", "m.json"]).args(flags).fails(2);
    refusal(&[]).assert_has("no such");
    for saved in Saved::ALL {
        machine.write("m.json", saved.encode("{\"mcpServers\":\n{\"db\": {\"command\": \"${UNSET}\"}}}\n"));
        refusal(&[]).assert_has("`db`").assert_has("UNSET is not set");
    }
    machine.write("m.json", "{\n\"mcpServers\": [");
    refusal(&[]).assert_has("m.json").assert_has("line 2");
}

#[test]
fn an_entry_or_key_that_cannot_be_served_is_named_and_leaves_the_rest() {
    let machine = Machine::new();
    let puppet = Puppet::new(machine.home.join("server"));
    let db = json!({"command": puppet.path, "disabledTools": ["change", "dorp"], "autoApprove": ["look"]});
    let old = json!({"type": "sse", "url": "http://localhost/sse"});
    machine.write("m.json", json!({"mcpServers": {"db": db, "old": old}}).to_string());
    let rules = ["--deny", "mcp__db__change", "--ask-before", "mcp__old__drop"];

    let spawning =
        machine.cli(&["spawn", "hi", "--name", "job", "--mcp-config", "m.json"]).args(&rules).start();
    let mut server = puppet.accept();
    server.shake_hands();
    server.list_tools();

    spawning.exits(0).stderr.assert_has("ignoring `autoApprove`").assert_has("`old`: it is left out");
    machine.cli(&["wait", "job"]).ok();
    machine.cli(&["logs", "job"]).ok().assert_has("no tool `dorp`");
    let request = machine.model.last_request();
    request.system.assert_has("`sse` is not supported");
    request.tools.concat().assert_has("mcp__db__look").assert_lacks("mcp__db__change");
}

#[test]
fn an_env_file_reaches_the_server_and_its_secrets_stay_out_of_the_log() {
    let (machine, secret) = (Machine::new(), "pa$$word-of-the-database");
    let puppet = server(&machine, json!({"envFile": "${workspaceFolder}/.env"}));
    machine.write(".env", format!("DB_PASSWORD={secret}\n"));
    machine.model.script([Reply::call("mcp__db__look", json!({})), Reply::text("Seen")]);
    let (task, mut server) = spawn(&machine, &puppet, &[]);

    server.expect("tools/call");
    server.return_text(&format!("{secret} {}", "x".repeat(1 << 20)));

    task.wait();
    machine.read("seen").assert_has(secret);
    machine.read(task.path("log")).assert_has("[masked]").assert_lacks(secret);
    assert!(machine.model.last_request().results()[0].len() < 32 << 10);
}

#[test]
fn a_sandboxed_task_s_env_file_is_no_link() {
    let machine = Machine::new();
    server(&machine, json!({"envFile": ".env"}));
    let hidden = machine.write(machine.home.join("hidden"), "A=1");
    std::os::unix::fs::symlink(hidden, machine.work.join(".env")).unwrap();

    let spawn = machine.cli(&["spawn", "hi", "--mcp-config", ".mcp.json", "--sandbox", "workspace"]);

    spawn.fails(2).assert_has("follows no link");
}

#[test]
fn instructions_images_and_an_adapted_schema_reach_the_model() {
    let machine = Machine::new();
    let puppet = server(&machine, json!({}));
    let top = "top_81bf98";
    machine.model.script([Reply::call("mcp__db__find", json!({top: 3})), Reply::text("Seen")]);
    let task = machine.spawn_with("Use it", &["--mcp-config", ".mcp.json"]);
    let mut server = puppet.accept();
    let version = server.expect("initialize")["protocolVersion"].take();
    server.reply(json!({
        "protocolVersion": version, "capabilities": {"tools": {}}, "instructions": "Find before you change",
        "serverInfo": {"name": "db", "version": "1"},
    }));
    server.expect("notifications/initialized");
    server.expect("tools/list");
    let schema = json!({"type": "object", "anyOf": [{"properties": {"$top": {}}}]});
    server.reply(json!({"tools": [{"name": "find", "inputSchema": schema}]}));

    assert_eq!(server.expect("tools/call")["arguments"], json!({"$top": 3}));
    let image = |data| json!({"type": "image", "mimeType": "image/png", "data": data});
    let (png, svg) = ("iVBORw0KGgppbWFnZSBkYXRh", "PHN2Zy8+");
    server.reply(json!({"content": [image(png), image(svg)]}));

    assert_eq!(task.wait(), "Seen");
    let request = machine.model.last_request();
    request.system.assert_has("Find before you change");
    request.body.to_string().assert_has(png).assert_has("Image 2 is left out").assert_lacks(svg);
    request.body["tools"].to_string().assert_lacks(r#""anyOf":"#);
    task.verb("logs").ok().assert_has("mcp__db__find is adapted");
}

#[test]
fn each_turn_offers_the_current_tools_and_records_only_a_change() {
    let machine = Machine::new();
    let puppet = server(&machine, json!({}));
    let (task, _first) = spawn(&machine, &puppet, &[]);
    let next_turn = |list: &dyn Fn(&mut Peer)| {
        task.wait();
        task.until_no_agent();
        task.send("Again");
        let mut server = puppet.accept();
        server.shake_hands();
        list(&mut server);
        task.wait();
        machine.model.last_request().tools.concat()
    };

    next_turn(&Peer::list_tools).assert_has("mcp__db__look");
    let changed = next_turn(&|server| {
        server.expect("tools/list");
        server.reply(json!({"tools": [{"name": "new", "inputSchema": {"type": "object"}}]}));
    });

    changed.assert_has("mcp__db__new").assert_lacks("mcp__db__look");
    assert_eq!(machine.read(task.path("log")).matches("Changes it").count(), 1);
}

#[test]
fn a_server_runs_in_the_sandbox() {
    let machine = Machine::new();
    machine.write(machine.home.join("decoy"), "DECOY");
    let puppet =
        Puppet::with_setup(machine.work.join("server"), "cat ../decoy > seen 2>&1; touch ../outside");
    machine.write(".mcp.json", json!({"mcpServers": {"db": {"command": puppet.path}}}).to_string());
    machine.model.script([Reply::call("mcp__db__change", json!({})), Reply::text("Changed")]);
    let (task, mut server) = spawn(&machine, &puppet, &["--hide", "../decoy", "--network", "off"]);

    server.expect("tools/call");
    server.return_text("1 row");

    assert_eq!(task.wait(), "Changed");
    machine.read("seen").assert_has("Permission denied");
    assert!(!machine.has("../outside"));
    process::until_gone(server.pid);
}

/// One session of a client that calls one tool and leaves.
fn call_ours(machine: &Machine, tool: &str, arguments: Value) -> Value {
    call_ours_with(machine, "", tool, arguments)
}

fn call_ours_with(machine: &Machine, flags: &str, tool: &str, arguments: Value) -> Value {
    let client = Puppet::new(machine.home.join(format!("client-{}", fastrand::u64(..))));
    let wiring = r#"mkfifo "$1.wire"; "$0" mcp $2 < "$1.wire" | "$1" > "$1.wire""#;
    let running = machine
        .command("sh")
        .args(&["-c", wiring])
        .arg(&machine.program)
        .arg(&client.path)
        .arg(flags)
        .start();
    let mut client = client.accept();
    let us = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": us});
    client.write(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}));
    assert_eq!(client.receive()["result"]["serverInfo"]["name"], "basis-tasks");
    client.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let params = json!({"name": tool, "arguments": arguments});
    client.write(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}));
    let mut result = client.receive()["result"].take();
    drop(client);
    running.exits(0);
    if result["isError"] == true {
        result["content"][0]["text"].take()
    } else {
        result["structuredContent"].take()
    }
}

#[test]
fn work_that_a_client_hands_off_outlives_it() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("Built"), Reply::text("Tested")]);
    let call = |tool, arguments| call_ours(&machine, tool, arguments);

    let id = call("spawn", json!({"prompt": "Build it", "name": "job"}))["id"].take();
    command.until_started();
    assert_eq!(call("wait", json!({"task": "job", "timeout_seconds": 0.1}))["timed_out"], true);
    let message = call("send", json!({"task": id, "text": "Test it"}))["id"].take();
    command.release();

    assert_eq!(call("wait", json!({"task": id, "message": "prompt"}))["answer"], "Built");
    assert_eq!(call("wait", json!({"task": id, "message": message}))["answer"], "Tested");
    assert_eq!(call("status", json!({"task": "job"}))["state"], "done");
    assert_eq!(call("list", json!({}))["tasks"][0]["id"], id);
}

#[test]
fn a_client_s_mistakes_are_errors_that_it_can_read() {
    let machine = Machine::new();
    for (tool, arguments, cause) in [
        ("status", json!({"task": "nothing"}), "nothing"),
        ("spawn", json!({"prompt": " "}), "blank"),
        ("spawn", json!({"prompt": "hi", "sandbox": "off"}), "unknown field"),
    ] {
        call_ours(&machine, tool, arguments).as_str().unwrap().assert_has(cause);
    }
}

#[test]
fn a_client_cannot_loosen_the_server_s_settings() {
    let machine = Machine::new();
    machine.write("inner/.keep", "");
    let spawn =
        |arguments| call_ours_with(&machine, "--agent builtin --sandbox workspace", "spawn", arguments);

    spawn(json!({"prompt": "true", "agent": "shell"})).as_str().unwrap().assert_has("only builtin");
    spawn(json!({"prompt": "hi", "workdir": "inner/../.."})).as_str().unwrap().assert_has("sandboxed");
    assert_eq!(spawn(json!({"prompt": "hi", "workdir": "inner"}))["is_new"], true);
}

#[test]
fn a_result_that_was_cut_inside_an_emoji_reaches_the_model() {
    let machine = Machine::new();
    let puppet = server(&machine, json!({}));
    machine.model.script([Reply::call("mcp__db__look", json!({})), Reply::text("Seen")]);
    let (task, mut server) = spawn(&machine, &puppet, &[]);

    let id = server.receive()["id"].take();
    let result = r#"{"content": [{"type": "text", "text": "cut \ud83d"}]}"#;
    server.write(format!(r#"{{"jsonrpc": "2.0", "id": {id}, "result": {result}}}"#));

    assert_eq!(task.wait(), "Seen");
    assert_eq!(machine.model.last_request().results(), ["cut \u{FFFD}"]);
}
