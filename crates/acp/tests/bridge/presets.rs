//! What is particular to claude, codex and gemini. The puppet sends what the real ones were seen to send.

use super::*;

fn named(name: &'static str, deny: &'static [&str]) -> impl FnOnce(&mut OutsidePrompt) {
    move |outside_prompt| {
        outside_prompt.agent.name = name.into();
        outside_prompt.deny = deny.iter().map(|rule| (*rule).into()).collect();
    }
}

fn thread_status(agent: &mut Peer, status: &str) {
    agent.update("session_info_update", json!({"_meta": {"codex": {"threadStatus": {"type": status}}}}));
}

fn retry_after(agent: &mut Peer, text: &str) {
    agent.say(text);
    let notice = json!({"type": "text", "text": "Retrying"});
    agent.update("agent_thought_chunk", json!({"content": notice, "_meta": {"retry": true}}));
}

fn want_login(agent: &mut Peer, method: &str) {
    agent.expect("initialize");
    agent.reply(json!({"protocolVersion": 1, "authMethods": [{"id": method, "name": "Key"}]}));
    agent.expect("session/new");
    agent.refuse(-32000, "Authentication required");
}

#[test]
fn a_turn_that_codex_failed_is_no_answer() {
    let (mut bridge, mut agent) = Bridge::prompted(named("codex", &[]));
    agent.say("All do");
    thread_status(&mut agent, "systemError");
    thread_status(&mut agent, "idle");
    agent.answer("stream disconnected\n\n");
    assert_eq!(
        bridge.rest(),
        (vec![], PromptEnd::Lost("codex reported an error: stream disconnected".into()))
    );

    let (mut bridge, mut agent) = Bridge::prompted(named("codex", &[]));
    thread_status(&mut agent, "systemError");
    thread_status(&mut agent, "active");
    agent.answer("Done");
    assert_eq!(bridge.rest().1, ANSWERED);
}

#[test]
fn gemini_s_cut_reply_is_no_answer_and_no_part_of_the_next() {
    let (mut bridge, mut agent) = Bridge::prompted(named("gemini", &[]));
    retry_after(&mut agent, "Ha");
    agent.answer("Half");
    bridge.loss().assert_has("broke off");

    let (mut bridge, mut agent) = Bridge::prompted(named("gemini", &[]));
    retry_after(&mut agent, "Ha");
    agent.say("Whole");
    agent.update("usage_update", json!({"used": 15, "size": 1000}));
    agent.stop("end_turn");
    assert_eq!(bridge.rest(), (vec!["Whole".into()], ANSWERED));
}

#[test]
fn gemini_s_reply_after_a_call_is_whole_only_if_its_usage_follows() {
    for is_whole in [true, false] {
        let (mut bridge, mut agent) = Bridge::prompted(named("gemini", &[]));
        agent.update("usage_update", json!({"used": 15, "size": 1000}));
        agent.begin_command("a", "make");
        agent.end_command("a", "made");
        agent.say("Made");
        if is_whole {
            agent.update("usage_update", json!({"used": 30, "size": 1000}));
        }
        agent.stop("end_turn");

        assert_eq!(bridge.rest().1 == ANSWERED, is_whole);
    }
}

#[test]
fn a_call_that_gemini_failed_before_it_began_broke_no_rule() {
    let (mut bridge, mut agent) = Bridge::prompted(named("gemini", &["shell"]));

    agent.update("tool_call_update", json!({"toolCallId": "a", "status": "failed", "kind": "execute"}));
    agent.answer("Gave up");

    assert_eq!(bridge.rest().1, ANSWERED);
}

#[test]
fn codex_s_output_is_logged_and_its_warnings_are_no_answer() {
    let mut bridge = Bridge::start(named("codex", &[]));
    let mut agent = bridge.puppet.accept();
    assert_eq!(agent.expect("initialize")["clientCapabilities"]["session"]["notices"], json!({}));
    agent.reply(json!({"protocolVersion": 1}));
    agent.expect("session/new");
    agent.reply(json!({"sessionId": "talk"}));
    agent.prompt();

    agent.update("notice", json!({"severity": "warning", "title": "No metadata"}));
    agent.begin_command("a", "make");
    for data in ["one ", "two"] {
        agent.update(
            "tool_call_update",
            json!({"toolCallId": "a", "_meta": {"terminal_output_delta": {"data": data}}}),
        );
    }
    agent.update(
        "tool_call_update",
        json!({"toolCallId": "a", "status": "completed", "rawOutput": {"exit_code": 0}}),
    );
    agent.answer("Made");

    assert_eq!(bridge.rest().0[2..], ["0 gave one two", "Made"]);
}

#[test]
fn a_person_decides_whether_codex_leaves_its_sandbox() {
    let (mut bridge, mut agent) = Bridge::prompted(named("codex", &[]));
    agent.begin_command("a", "git push");
    agent.ask_permission("a");

    assert!(matches!([bridge.next(), bridge.next()], [Report::Called(_), Report::Asked(_)]));
    bridge.spool.decide(0, PermissionDecision::Reject).unwrap();
    assert_eq!(agent.permission(), "reject_once");
}

#[test]
fn codex_is_not_started_under_a_rule() {
    let mut bridge = Bridge::start(named("codex", &["shell"]));

    assert!(matches!(bridge.rest().1, PromptEnd::NeedsPerson(cause) if cause.contains("--sandbox")));
    assert!(bridge.puppet.launches().is_empty());
}

#[test]
fn claude_is_set_to_ask_in_a_new_and_in_a_reopened_conversation() {
    let bridge = Bridge::start(|outside_prompt| {
        named("claude", &["read_file(.env)"])(outside_prompt);
        outside_prompt.session = Some("old".into());
    });
    let mut agent = bridge.puppet.accept();
    agent.greet(json!({"sessionCapabilities": {"resume": {}}}));

    for method in ["session/resume", "session/new"] {
        let options = agent.expect(method)["_meta"]["claudeCode"]["options"].take();
        assert_eq!(options["settings"]["permissions"], json!({"ask": ["Read"]}));
        agent.refuse(-32002, "no");
    }
}

#[test]
fn a_call_that_claude_itself_stopped_broke_no_rule() {
    let (mut bridge, mut agent) = Bridge::prompted(named("claude", &["shell"]));
    let denied = json!({"claudeCode": {"toolResponse": {"decisionReasonType": "rule"}}});

    for (output, meta) in [("<tool_use_error>No such parameter", json!({})), ("Denied", denied)] {
        agent.begin_command("a", "make");
        agent.update(
            "tool_call_update",
            json!({"toolCallId": "a", "status": "failed", "rawOutput": output, "_meta": meta}),
        );
    }
    agent.answer("Gave up");

    assert_eq!(bridge.rest().1, ANSWERED);
}

#[test]
fn gemini_is_set_to_ask_and_its_command_is_read_from_the_title() {
    let (bridge, mut agent) = Bridge::prompted(named("gemini", &["shell(git push*)"]));
    let folder = bridge.folder.path();
    let policy = folder.join("gemini-policy.toml");
    let (own, ours) = (folder.join(".gemini/policies"), policy.display());
    assert_eq!(
        fs::read_to_string(folder.join("agent.args")).unwrap(),
        format!("--policy {} --policy {ours}\n", own.display())
    );
    fs::read_to_string(&policy).unwrap().assert_has("run_shell_command").assert_lacks("write_file");

    for (title, decision) in [("git log", "allow_once"), ("git push", "reject_once")] {
        agent.update("tool_call", json!({"toolCallId": title, "title": title, "kind": "execute"}));
        agent.ask_permission(title);
        assert_eq!(agent.permission(), decision);
    }
}

#[test]
fn a_model_is_set_the_older_way_where_there_is_no_option() {
    let mut bridge = Bridge::start(|outside_prompt| outside_prompt.agent.model = Some("big".into()));
    let mut agent = bridge.puppet.accept();
    agent.greet(json!({}));
    agent.expect("session/new");
    agent.reply(json!({"sessionId": "talk"}));

    assert_eq!(agent.expect("session/set_model"), json!({"sessionId": "talk", "modelId": "big"}));

    agent.refuse(-32601, "Method not found");
    drop(agent);
    assert!(matches!(bridge.rest().1, PromptEnd::NeedsPerson(cause) if cause.contains("no choice of model")));
}

#[test]
fn a_key_in_the_environment_is_a_login() {
    for (name, method) in [("codex", "api-key"), ("gemini", "gemini-api-key")] {
        let bridge = Bridge::start(named(name, &[]));
        let mut agent = bridge.puppet.accept();
        want_login(&mut agent, method);

        assert_eq!(agent.expect("authenticate"), json!({"methodId": method}));
        agent.reply(json!({}));
        agent.expect("session/new");
    }
}

#[test]
fn a_key_does_not_replace_the_login_that_gemini_is_set_to() {
    let mut bridge = Bridge::start(named("gemini", &[]));
    let mut agent = bridge.puppet.accept();
    bridge.write(".gemini/settings.json", r#"{"security": {"auth": {"selectedType": "oauth-personal"}}}"#);

    want_login(&mut agent, "gemini-api-key");

    assert!(matches!(bridge.rest().1, PromptEnd::NeedsPerson(cause) if cause.contains("login")));
}

#[test]
fn a_refused_key_that_codex_stored_yields_to_the_environment_s() {
    let (mut bridge, mut agent) = Bridge::prompted(named("codex", &[]));
    bridge.write(".codex/auth.json", r#"{"OPENAI_API_KEY": "old"}"#);

    agent.refuse(-32000, "Authentication required");
    agent.expect("authenticate");
    agent.reply(json!({}));
    drop(agent);

    bridge.loss().assert_has("had stored");
}
