//! The client for `scripts/mcp-conformance`: a task whose model calls the scenario's tool at the given URL.

use std::env;

use basis_tasks_tests::*;

fn main() {
    let url = env::args().nth(1).expect("the server's URL as the argument");
    let tool = match env::var("MCP_CONFORMANCE_SCENARIO").expect("a scenario").as_str() {
        "initialize" => None,
        "tools_call" => Some(("add_numbers", json!({"a": 2, "b": 3}))),
        "sse-retry" => Some(("test_reconnection", json!({}))),
        "elicitation-sep1034-client-defaults" => Some(("test_client_elicitation_defaults", json!({}))),
        _ => Some(("test-tool", json!({}))),
    };
    let machine = Machine::new();
    machine.write("mcp.json", json!({"mcpServers": {"suite": {"url": url}}}).to_string());
    let call = tool.map(|(name, arguments)| Reply::call(&format!("mcp__suite__{name}"), arguments));
    machine.model.script(call.into_iter().chain([Reply::text("Done")]));

    let task = machine.spawn_with("Use the tool", &["--mcp-config", "mcp.json"]);
    task.wait();

    println!("{}", task.verb("logs").ok());
}
