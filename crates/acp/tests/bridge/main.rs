//! A bridge against an agent that the test plays.

mod presets;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    thread,
};

use basis_tasks_acp::{Line, Reader, Spool, run};
use basis_tasks_core::{
    CallEnd, OutsideAgent, OutsidePrompt, PermissionDecision, PromptEnd, Report, Span, Stop, Urgency,
    Wording, rules::RealPaths,
};
use basis_tasks_tests::{Peer, Puppet, Text, json, until_some};
use tempfile::TempDir;

struct Bridge {
    puppet: Puppet,
    spool: Spool,
    reader: Reader,
    /// Also the agent's home.
    folder: TempDir,
}

impl Bridge {
    fn start(adjust: impl FnOnce(&mut OutsidePrompt)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let puppet = Puppet::with_setup(
            folder.path().join("agent"),
            r#"echo "$@" > "$0.args"; printf 'out of cheese\n    at f (a.js:1:1)\n' >&2"#,
        );
        let mut outside_prompt = OutsidePrompt {
            agent: OutsideAgent {
                name: "puppet".into(),
                command: vec![puppet.path.display().to_string()],
                model: None,
                state: Vec::new(),
            },
            session: None,
            prompt: Wording {
                reopened: "go on".into(),
                maybe_unheard: None,
                earlier_copies: 0,
                fresh: "from the top".into(),
            },
            ask_before: Vec::new(),
            deny: Vec::new(),
            allow: Vec::new(),
            silence: Span::from_secs(600),
            silence_in_call: Span::from_secs(600),
            sandbox: None,
        };
        adjust(&mut outside_prompt);
        let spool = Spool::new(folder.path());
        let home = folder.path().to_str().unwrap();
        let env = [
            ("HOME", home),
            ("CODEX_HOME", ""),
            ("GEMINI_CLI_HOME", ""),
            ("OPENAI_API_KEY", "new"),
            ("GEMINI_API_KEY", "new"),
        ];
        let env = BTreeMap::from(env.map(|(name, value)| (name.into(), value.into())));
        let bridge = Self { puppet, reader: spool.reader(0), spool: spool.clone(), folder };
        thread::spawn(move || {
            let resolve = |_: &Path, _: &[PathBuf]| RealPaths::default();
            run(&outside_prompt, &env, &spool, &str::to_owned, &resolve, None)
        });
        bridge
    }

    fn prompted(adjust: impl FnOnce(&mut OutsidePrompt)) -> (Self, Peer) {
        let mut bridge = Self::start(adjust);
        let mut agent = bridge.puppet.accept();
        assert_eq!(agent.open(), "from the top");
        assert_eq!(bridge.next(), Report::Opened { session: "talk".into() });
        (bridge, agent)
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn next(&mut self) -> Report {
        until_some("the bridge reports", || {
            std::iter::from_fn(|| self.reader.read().unwrap()).find_map(|line| match line {
                Line::Report(report) => Some(report),
                Line::Fragment(_) => None,
            })
        })
    }

    /// The remaining reports in brief, and the end.
    fn rest(&mut self) -> (Vec<String>, PromptEnd) {
        let mut seen = Vec::new();
        loop {
            seen.push(match self.next() {
                Report::Ended(end) => return (seen, end),
                Report::Said(text) => text,
                Report::Called(call) => format!("{} {} {}", call.number, call.tool, call.args),
                Report::Returned { call, outcome: CallEnd::NotRun, .. } => format!("{call} not run"),
                Report::Returned { call, text, .. } => format!("{call} gave {text}"),
                other => format!("{other:?}"),
            });
        }
    }

    fn loss(&mut self) -> String {
        match self.rest().1 {
            PromptEnd::Lost(cause) => cause,
            other => panic!("{other:?}"),
        }
    }
}

const ANSWERED: PromptEnd = PromptEnd::Answered(Stop::Finished);

#[test]
fn pieces_become_whole_reports_and_noise_is_passed_over() {
    let (mut bridge, mut agent) = Bridge::prompted(|_| {});

    agent.write("Welcome!");
    agent.write("{broken");
    agent.update("from_the_future", json!({}));
    agent.say("Let me ");
    agent.say("see.");
    agent.update("tool_call", json!({"toolCallId": "a", "title": "bash", "rawInput": {"cwd": "/"}}));
    agent.update("tool_call_update", json!({"toolCallId": "a", "rawInput": {"command": "ls"}}));
    agent.end_command("a", "one");
    agent.end_command("a", "one again");
    agent.begin_command("a", "pwd");
    agent.end_command("a", "two");
    agent.answer("Seen");

    let (seen, end) = bridge.rest();
    let calls = [r#"0 shell {"command":"ls"}"#, "0 gave one", r#"1 shell {"command":"pwd"}"#, "1 gave two"];
    assert_eq!(seen, [&["Let me see."], &calls[..], &["Seen"]].concat());
    assert_eq!(end, ANSWERED);
}

#[test]
fn a_request_for_what_we_do_not_offer_is_refused() {
    let (_bridge, mut agent) = Bridge::prompted(|_| {});

    let params = json!({"sessionId": "talk", "path": "/a"});
    agent.write(json!({"jsonrpc": "2.0", "id": "r", "method": "fs/read_text_file", "params": params}));

    assert_eq!(agent.receive()["error"]["code"], -32601);
}

#[test]
fn a_replayed_history_is_not_reported_and_tells_whether_the_message_was_heard() {
    let heard = [("user", "hi"), ("agent", "hello"), ("user", "fix it<context/>")];
    let answered = [("user", "fix it"), ("agent", "fixed")];
    let failed_twice = [("user", "fix it"), ("agent", "bad key"), ("user", "go on"), ("agent", "bad key")];
    for (history, earlier_copies, prompt) in [
        (&heard[..], 0, "go on"),
        (&heard[..2], 0, "fix it"),
        (&answered, 1, "fix it"),
        (&failed_twice, 0, "go on"),
    ] {
        let mut bridge = Bridge::start(|outside_prompt| {
            outside_prompt.session = Some("talk".into());
            outside_prompt.prompt.maybe_unheard = Some("fix it".into());
            outside_prompt.prompt.earlier_copies = earlier_copies;
        });
        let mut agent = bridge.puppet.accept();

        assert_eq!(agent.reopen(history), prompt);
        agent.answer("new");
        assert_eq!(bridge.rest().0[1..], ["new"]);
    }
}

#[test]
fn a_forgotten_conversation_is_retold_in_a_new_one() {
    let bridge = Bridge::start(|outside_prompt| outside_prompt.session = Some("old".into()));
    let mut agent = bridge.puppet.accept();

    agent.greet(json!({"loadSession": true, "sessionCapabilities": {"resume": {}}}));
    agent.expect("session/resume");
    agent.refuse(-32002, "no such session");
    agent.expect("session/new");
    agent.reply(json!({"sessionId": "talk"}));

    assert_eq!(agent.prompt(), "from the top");
}

#[test]
fn the_rules_or_a_person_settle_each_permission() {
    let (mut bridge, mut agent) = Bridge::prompted(|outside_prompt| {
        outside_prompt.ask_before = vec!["shell".into()];
        outside_prompt.deny = vec!["write_file".into()];
    });

    for (kind, decision) in [("read", "allow_once"), ("edit", "reject_once")] {
        agent.update("tool_call", json!({"toolCallId": kind, "title": "it", "kind": kind}));
        agent.ask_permission(kind);
        assert_eq!(agent.permission(), decision);
    }
    for (decision, option) in
        [(PermissionDecision::Allow, "allow_once"), (PermissionDecision::Reject, "reject_once")]
    {
        agent.begin_command(option, "make");
        agent.ask_permission(option);
        let call = loop {
            if let Report::Asked(call) = bridge.next() {
                break call;
            }
        };
        assert_eq!(call.id, option);
        bridge.spool.decide(call.number, decision).unwrap();
        assert_eq!(agent.permission(), option);
    }
}

#[test]
fn a_guarded_call_that_ran_unasked_needs_a_person_however_it_ended() {
    for (rule, kind, status, is_broken) in [
        ("shell", "execute", "completed", true),
        ("shell", "execute", "failed", true),
        ("shell", "execute", "in_progress", true),
        ("shell(make*)", "execute", "failed", true),
        ("shell(rm *)", "execute", "completed", false),
        ("read_file", "read", "completed", true),
        ("all", "read", "completed", false),
    ] {
        let (mut bridge, mut agent) =
            Bridge::prompted(|outside_prompt| outside_prompt.deny = vec![rule.into()]);

        let args = json!({"command": "make"});
        agent.update(
            "tool_call",
            json!({"toolCallId": "a", "title": "it", "kind": kind, "status": status, "rawInput": args}),
        );
        if is_broken && status != "in_progress" {
            agent.obey_cancel();
        } else {
            agent.answer("Done");
        }

        match bridge.rest().1 {
            PromptEnd::BrokeRule(cause) if is_broken => _ = cause.assert_has("without asking"),
            end => assert_eq!((end, is_broken), (ANSWERED, false), "{rule} {status}"),
        }
    }
}

#[test]
fn a_call_that_hides_its_command_might_match_a_pattern() {
    let (mut bridge, mut agent) =
        Bridge::prompted(|outside_prompt| outside_prompt.deny = vec!["shell(rm *)".into()]);

    agent.update("tool_call", json!({"toolCallId": "a", "title": "Tidy up", "kind": "execute"}));
    agent.ask_permission("a");

    assert!(matches!([bridge.next(), bridge.next()], [Report::Called(_), Report::Asked(_)]));
}

#[test]
fn a_gentle_stop_lets_the_call_end_and_starts_no_other() {
    let (mut bridge, mut agent) = Bridge::prompted(|_| {});
    agent.begin_command("a", "make");
    bridge.next();

    bridge.spool.stop(Urgency::AfterCalls).unwrap();
    agent.begin_command("b", "deploy");
    agent.ask_permission("b");
    agent.end_command("a", "made");
    agent.expect("session/cancel");
    assert_eq!(agent.permission(), "cancelled");
    agent.stop("cancelled");

    let (seen, end) = bridge.rest();
    assert_eq!(seen[1..], ["0 gave made", "1 not run"]);
    assert_eq!(end, PromptEnd::Interrupted);
}

#[test]
fn an_agent_that_ignores_a_cancel_is_ended() {
    let (mut bridge, agent) = Bridge::prompted(|_| {});

    bridge.spool.stop(Urgency::Now).unwrap();

    assert_eq!(bridge.rest().1, PromptEnd::Interrupted);
    basis_tasks_tests::process::until_gone(agent.pid);
}

#[test]
fn leaving_in_the_middle_is_no_answer() {
    let (mut bridge, mut agent) = Bridge::prompted(|_| {});

    agent.say("All done");
    drop(agent);

    let (seen, end) = bridge.rest();
    let cause = "puppet left without ending its turn (exit status: 0). Its last output: out of cheese";
    assert_eq!((seen, end), (Vec::new(), PromptEnd::Lost(cause.into())));
}

#[test]
fn silence_is_no_answer() {
    let (mut bridge, _agent) =
        Bridge::prompted(|outside_prompt| outside_prompt.silence = Span::from_millis(200));

    bridge.loss().assert_has("silent for 200ms");
}

#[test]
fn an_error_is_no_answer_and_a_login_needs_a_person() {
    let (mut bridge, mut agent) = Bridge::prompted(|_| {});
    agent.refuse(-32603, "overloaded\n    at ask (model.js:1:1)");
    drop(agent);
    assert_eq!(bridge.loss(), "puppet reported an error: overloaded");

    let (mut bridge, mut agent) = Bridge::prompted(|_| {});
    agent.refuse(-32000, "Authentication required");
    drop(agent);
    assert!(matches!(bridge.rest().1, PromptEnd::NeedsPerson(cause) if cause.contains("login")));
}

#[test]
fn a_missing_program_needs_a_person() {
    let mut bridge =
        Bridge::start(|outside_prompt| outside_prompt.agent.command = vec!["/no/such/agent".into()]);

    assert!(matches!(bridge.rest().1, PromptEnd::NeedsPerson(cause) if cause.contains("/no/such/agent")));
}
