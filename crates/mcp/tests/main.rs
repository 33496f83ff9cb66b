//! The client against a server that the test plays.

use std::thread;

use basis_tasks_mcp::{Host, Importer, Servers, Variables};
use basis_tasks_tests::{ClosedPort, Puppet, Text, Value, json, process};

fn with_servers<T>(server: Value, work: impl AsyncFnOnce(&mut Servers) -> T) -> T {
    let env = std::env::vars_os().filter(|(name, _)| name == "PATH").collect();
    let mut importer = Importer::new(Variables { env: &env, workdir: "/".as_ref() }, &|_| Err(String::new()));
    importer.add_servers(json!({"s": server}).as_object().unwrap());
    let (configs, _) = importer.finish();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        work(&mut Servers::new(
            configs,
            Host { env, variables: Default::default(), workdir: "/".into(), confine: None },
        ))
        .await
    })
}

/// Runs `work` while `play` plays the server.
fn against<T: Send>(
    mut server: Value,
    work: impl AsyncFnOnce(&mut Servers) -> T + Send,
    play: impl FnOnce(&Puppet),
) -> T {
    let folder = tempfile::tempdir().unwrap();
    let puppet = Puppet::with_setup(folder.path().join("server"), "echo out of cheese >&2");
    server["command"] = json!(puppet.path);
    let result = thread::scope(|scope| {
        let client = scope.spawn(|| with_servers(server, work));
        play(&puppet);
        client.join().unwrap()
    });
    puppet.launches().into_iter().for_each(process::until_gone);
    result
}

async fn call(servers: &mut Servers) -> Result<String, String> {
    servers.call("s", "look", Default::default()).await.map(|output| output.text)
}

#[test]
fn only_a_trusted_server_s_hints_count() {
    for trusted in [false, true] {
        let listing = against(json!({"trusted": trusted}), Servers::list, |puppet| {
            let mut server = puppet.accept();
            server.write("Listening on stdio");
            server.shake_hands();
            server.list_tools();
        });

        let tools: Vec<_> =
            listing.tools.iter().map(|tool| (&*tool.spec.name, tool.is_safe_to_repeat)).collect();
        assert_eq!(tools, [("mcp__s__change", false), ("mcp__s__look", trusted)]);
    }
}

#[test]
fn results_and_errors_become_text() {
    let work = async |servers: &mut Servers| {
        [call(servers).await, call(servers).await, call(servers).await, call(servers).await]
    };
    let [text, structured, failed, refused] = against(json!({}), work, |puppet| {
        let mut server = puppet.accept();
        server.shake_hands();
        server.expect("tools/call");
        server.return_text("1 row");
        server.expect("tools/call");
        server.reply(json!({"content": [], "structuredContent": {"n": 1}}));
        server.expect("tools/call");
        server.reply(json!({"content": [{"type": "text", "text": "no such row"}], "isError": true}));
        server.expect("tools/call");
        server.refuse(-32602, "bad arguments");
    });

    assert_eq!(text.unwrap(), "1 row");
    assert_eq!((structured, failed), (Ok(r#"{"n":1}"#.into()), Err("no such row".into())));
    refused.unwrap_err().assert_has("bad arguments");
}

#[test]
fn a_server_that_dies_is_an_error_and_is_started_again() {
    let work = async |servers: &mut Servers| [call(servers).await, call(servers).await];
    let [first, second] = against(json!({}), work, |puppet| {
        let mut server = puppet.accept();
        server.shake_hands();
        server.expect("tools/call");
        drop(server);
        let mut server = puppet.accept();
        server.shake_hands();
        server.expect("tools/call");
        server.return_text("back");
    });

    first.unwrap_err().assert_has("out of cheese").assert_has("Outcome unknown");
    assert_eq!(second.unwrap(), "back");
}

#[test]
fn a_server_that_hangs_is_an_error_and_is_ended() {
    let result = against(json!({"callTimeout": "3s"}), call, |puppet| {
        let server = puppet.accept();
        process::until_gone(server.pid);
    });

    result.unwrap_err().assert_has("no answer in 3s");
}

#[test]
fn a_server_without_the_handshake_is_discovered() {
    let result = against(json!({}), call, |puppet| {
        let mut server = puppet.accept();
        server.expect("initialize");
        server.refuse(-32601, "no handshake here");
        let mut server = puppet.accept();
        server.expect("server/discover");
        server.reply(json!({
            "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
            "ttlMs": 0, "cacheScope": "private",
        }));
        server.expect("tools/call");
        server.reply(json!({"resultType": "complete", "content": [{"type": "text", "text": "modern"}]}));
    });

    assert_eq!(result.unwrap(), "modern");
}

#[test]
fn a_server_that_is_not_there_is_named_and_its_url_is_not() {
    let port = ClosedPort::reserve();
    let missing = [
        (json!({"command": "/no/such/server"}), "/no/such/server"),
        (json!({"url": format!("http://{}/mcp?token=hush", port.address())}), "refused"),
    ];
    for (server, cause) in missing {
        let listing = with_servers(server, Servers::list);

        listing.faults[0].assert_has("`s`").assert_has(cause).assert_lacks("hush");
    }
}

#[test]
fn a_server_that_lingers_gets_sigterm_and_time_to_clean_up_and_then_sigkill() {
    let folder = tempfile::tempdir().unwrap();
    // The launcher dies of SIGTERM at once, as `npx` does. Its child takes a moment, and then stays.
    let child = r#"trap 'sleep 0.1; echo $$ > cleaned' TERM; read -r _; exec >&-; while :; do sleep 1; done"#;
    let launcher = r#"exec 3<&0; sh -c "$0" <&3 & exec >&-; wait"#;
    let server = json!({"command": "sh", "args": ["-c", launcher, child], "cwd": folder.path()});

    with_servers(server, Servers::list);

    let pid = std::fs::read_to_string(folder.path().join("cleaned")).unwrap();
    process::until_gone(pid.trim().parse().unwrap());
}
