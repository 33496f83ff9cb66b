use basis_tasks_tests::Text;
use serde_json::json;

use super::*;
use crate::config::{Endpoint, Env};

fn with_variables<T>(work: impl FnOnce(Variables) -> T) -> T {
    let env: Env =
        [("TOKEN", "t0k"), ("HOME", "/me")].map(|(name, value)| (name.into(), value.into())).into();
    work(Variables { env: &env, workdir: "/src/app".as_ref() })
}

fn import(name: &str, text: &str) -> Result<(ServerConfigs, Vec<String>), String> {
    let read_env_file = |path: &Path| match path.to_str() {
        Some("/src/app/.env") => Ok("A=${literal}\nPORT=1".to_owned()),
        _ => Err("there is no such file".to_owned()),
    };
    with_variables(|variables| {
        let mut importer = Importer::new(variables, &read_env_file);
        importer.add_file(name.as_ref(), text)?;
        Ok(importer.finish())
    })
}

fn endpoint(server: &ServerConfig) -> Value {
    match with_variables(|variables| server.endpoint(variables)).unwrap() {
        Endpoint::Program { command, args, env, .. } => json!([command, args, env]),
        Endpoint::Http { url, headers } => json!([url.as_str(), headers]),
    }
}

#[test]
fn vs_code() {
    let text = r#"{ // For the team.
        "inputs": [{"id": "region", "type": "promptString", "default": "eu"}],
        "servers": {"a": {
            "type": "stdio", "command": "~/bin/a", "args": ["${input:region}", "http://x/*y*/", 2,],
            "envFile": "${workspaceFolder}/.env", "env": {"PORT": 3000, "HOME": null, "T": "${env:TOKEN}"},
        }},
    }"#;

    let (servers, warnings) = import("mcp.json", text).unwrap();

    let env = json!({"A": "${literal}", "PORT": "3000", "HOME": null, "T": "t0k"});
    assert_eq!(endpoint(&servers["a"]), json!(["/me/bin/a", ["eu", "http://x/*y*/", "2"], env]));
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn cursor() {
    let server =
        json!({"command": "npx -y 'my server'", "args": ["$HOME"], "env": {"A": "$TOKEN", "B": "pa$TOKEN"}});

    let (servers, _) = import("mcp.json", &json!({"mcpServers": {"a": server}}).to_string()).unwrap();

    assert_eq!(
        endpoint(&servers["a"]),
        json!(["npx", ["-y", "my server", "$HOME"], {"A": "t0k", "B": "pa$TOKEN"}])
    );
}

#[test]
fn claude_code_s_user_file() {
    let file = json!({
        "mcpServers": {"everywhere": {"command": "a"}, "off": {"command": "b"}},
        "projects": {
            "/src": {"mcpServers": {"here": {"command": "c"}}, "disabledMcpServers": ["off"]},
            "/other": {"mcpServers": {"there": {"command": "d"}}},
        },
    });

    let (servers, _) = import(".claude.json", &file.to_string()).unwrap();

    assert_eq!(Vec::from_iter(servers.keys()), ["everywhere", "here"]);
}

#[test]
fn gemini_cli() {
    let a = json!({
        "httpUrl": "http://x/$TOKEN/$NONE", "timeout": 5000, "includeTools": ["get(id)", "put"], "excludeTools": ["put"],
    });
    let file = json!({
        "theme": "dark", "mcp": {"allowed": ["a", "b"], "excluded": ["b"]},
        "mcpServers": {"a": a, "b": {"command": "b"}, "c": {"command": "c"}},
    });

    let (servers, warnings) = import("settings.json", &file.to_string()).unwrap();

    assert_eq!((servers.len(), endpoint(&servers["a"])), (1, json!(["http://x/t0k/$NONE", {}])));
    assert_eq!(["get", "put", "other"].map(|tool| servers["a"].offers(tool)), [true, false, false]);
    assert_eq!(servers["a"].timeouts().unwrap().call.as_secs(), 5);
    assert_eq!(warnings, ["settings.json: ignoring `theme`"]);
}

#[test]
fn codex() {
    let text = r#"
        [projects."/src/app"]
        trust_level = "trusted"
        [mcp_servers.a]
        command = "a"
        env_vars = ["TOKEN", "NONE", { name = "HOME" }]
        startup_timeout_sec = 90
        tool_timeout_sec = 1.5
        [mcp_servers.b]
        url = "http://x/"
        bearer_token_env_var = "TOKEN"
        http_headers = { A = "1" }
        env_http_headers = { B = "HOME", C = "NONE" }
        tools.drop.approval_mode = "prompt"
        [mcp_servers.c]
        enabled = false
    "#;

    let (servers, warnings) = import("config.toml", text).unwrap();

    assert_eq!(
        (servers.len(), endpoint(&servers["a"])),
        (2, json!(["a", [], {"TOKEN": "t0k", "HOME": "/me"}]))
    );
    let limits = servers["a"].timeouts().unwrap();
    assert_eq!((limits.start.as_secs(), limits.call.as_millis()), (90, 1500));
    assert_eq!(endpoint(&servers["b"])[1], json!({"A": "1", "B": "/me", "Authorization": "Bearer t0k"}));
    assert_eq!(
        warnings,
        [
            "config.toml: ignoring `projects.*.trust_level`",
            "the MCP server `b`: ignoring `tools`; to be asked before a call, use --ask-before"
        ]
    );
}

#[test]
fn a_bad_entry_or_key_is_named_without_its_values_and_leaves_the_others() {
    for (entry, cause) in [
        (json!("hush"), "must be a table"),
        (json!({}), "either a `command` or a `url`"),
        (json!({"type": "sse", "url": "http://hush"}), "`sse` is not supported"),
        (json!({"url": "hush:80"}), "http://"),
        (json!({"url": "http://x", "bearer_token_env_var": "hush"}), "is not set"),
        (json!({"command": "x", "args": ["${NONE}"]}), "NONE is not set"),
        (json!({"command": "x", "args": ["${input:api-key}"]}), "set MCP_INPUT_API_KEY"),
        (json!({"command": "x", "args": "hush"}), "`args` must be a list"),
        (json!({"command": "x", "env": {"A": ["hush"]}}), "`env` must be a table"),
        (json!({"command": "x", "envFile": "gone"}), "/src/app/gone: there is no such file"),
        (
            json!({"command": "x", "headers": {"A": "hush"}, "timeout": 60}),
            "ignoring `headers`, `timeout`; for a",
        ),
    ] {
        let file = json!({"mcpServers": {"bad": entry, "good": {"command": "x"}}});

        let (servers, warnings) = import("m.json", &file.to_string()).unwrap();

        warnings.concat().assert_has("`bad`").assert_has(cause).assert_lacks("hush");
        assert_eq!(servers["good"].fault(), None);
    }
}

#[test]
fn a_bad_file_is_refused_by_line() {
    for (name, text, cause) in [
        ("m.json", "{\n\"mcpServers\": [", "line 2"),
        ("m.json", "", "mcpServers"),
        ("m.json", r#"{"mcpServer": {}}"#, "names no servers"),
        ("m.toml", "[mcp_servers.a]\nurl = hush", "line 2"),
    ] {
        import(name, text).unwrap_err().assert_has(cause).assert_lacks("hush");
    }
}
