//! The MCP filesystem server, and the official SDK as a server and as a client.

use basis_tasks_tests::*;

use crate::{component, offline::with_loopback_only};

fn with_sdk(machine: &Machine, script: &str) -> Invocation {
    let script = format!("{}/real/{script}", env!("CARGO_MANIFEST_DIR"));
    machine.command("node").arg(script).env("NODE_PATH", component("mcp").join("node_modules"))
}

#[test]
fn the_model_works_through_the_filesystem_server() {
    with_loopback_only(|| {
        let machine = Machine::new();
        let program = component("mcp").join("node_modules/.bin/mcp-server-filesystem");
        let server = json!({"command": program, "args": ["${HOME}/work"], "trusted": true});
        machine.write(".mcp.json", json!({"mcpServers": {"fs": server}}).to_string());
        let note = machine.work.join("note.txt");
        let calls = Reply::call("mcp__fs__write_file", json!({"path": note, "content": "señor"}))
            .and_call("mcp__fs__read_text_file", json!({"path": note}))
            .and_call("mcp__fs__read_text_file", json!({"path": machine.work.join("missing")}));
        machine.model.script([calls, Reply::text("Noted")]);

        assert_eq!(machine.spawn_with("Take a note", &["--mcp-config", ".mcp.json"]).wait(), "Noted");

        let request = machine.model.last_request();
        assert_eq!((request.results()[1], &*machine.read("note.txt")), ("señor", "señor"));
        request.results()[2].assert_has("ENOENT");
    });
}

#[test]
fn the_model_calls_a_server_over_streamable_http() {
    with_loopback_only(|| {
        let mut machine = Machine::new();
        machine.set_env("TOKEN", "sesame");
        let server = with_sdk(&machine, "mcp_http_server.cjs").start();
        server.until_prints("/mcp\n");
        let url = server.printed().trim().to_owned();
        let servers = json!({
            "web": {"type": "http", "url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}},
            "locked": {"url": url},
        });
        machine.write("servers.json", json!({"mcpServers": servers}).to_string());
        let calls = Reply::call("mcp__web__greet", json!({})).and_call("mcp__web__die", json!({}));
        machine.model.script([calls.and_call("mcp__web__greet", json!({})), Reply::text("Over")]);

        assert_eq!(machine.spawn_with("Greet", &["--mcp-config", "servers.json"]).wait(), "Over");

        let request = machine.model.last_request();
        request.system.assert_has("`locked`").assert_has("401");
        assert_eq!(request.results()[0], "hello");
        request.results()[1].assert_has("unknown");
        request.results()[2].assert_has("not made");
    });
}

#[test]
fn no_call_hangs_on_a_server_that_has_restarted() {
    with_loopback_only(|| {
        let mut machine = Machine::new();
        machine.set_env("TOKEN", "sesame");
        let server = with_sdk(&machine, "mcp_http_server.cjs").start();
        server.until_prints("/mcp\n");
        let web = json!({"url": server.printed().trim(), "headers": {"Authorization": "Bearer ${TOKEN}"}});
        machine.write("servers.json", json!({"mcpServers": {"web": web}}).to_string());
        let calls = ["greet", "restart_in_call", "greet"]
            .iter()
            .fold(Reply::call("mcp__web__restart", json!({})), |reply, tool| {
                reply.and_call(&format!("mcp__web__{tool}"), json!({}))
            });
        machine.model.script([calls, Reply::text("Over")]);

        assert_eq!(machine.spawn_with("Greet", &["--mcp-config", "servers.json"]).wait(), "Over");

        let request = machine.model.last_request();
        assert_eq!((request.results()[1], request.results()[3]), ("hello", "hello"));
        request.results()[2].assert_has("Outcome unknown");
    });
}

#[test]
fn the_official_client_hands_off_work() {
    with_loopback_only(|| {
        let machine = Machine::new();
        let command = machine.held_command("build");
        machine.model.script([Reply::shell(command.text()), Reply::text("Built"), Reply::text("Tested")]);
        let session = |calls: Value| -> Value {
            let client = with_sdk(&machine, "mcp_client.cjs").arg(&machine.program).arg(calls.to_string());
            serde_json::from_str(&client.ok()).unwrap()
        };

        let first = session(json!([["spawn", {"prompt": "Build it", "name": "job"}]]));
        command.until_started();
        command.release();
        let second = session(json!([
            ["send", {"task": "job", "text": "Test it"}], ["wait", {"task": "job"}],
            ["status", {"task": "job"}], ["list", {}],
        ]));

        assert_eq!(first["tools"], json!(["spawn", "send", "status", "wait", "list"]));
        let results = &second["results"];
        assert_eq!((&results[1]["answer"], &results[2]["state"]), (&json!("Tested"), &json!("done")));
        assert_eq!(results[3]["tasks"][0]["id"], first["results"][0]["id"]);
    });
}
