//! TLS, proxies, extra headers and body fields, key commands, and local servers.

use basis_tasks_tests::*;
use serde_json::json;

const SECRET: &str = "secret-0123456789";

fn machine_with_tls() -> Machine {
    let mut machine = Machine::new();
    machine.model = Model::start_tls();
    machine.model.script([Reply::shell("echo $((6*7))"), Reply::text("over TLS")]);
    machine.set_env("BASIS_TASKS_BASE_URL", machine.model.url());
    machine
}

fn trust(machine: &mut Machine) {
    let authority = machine.write("authority.pem", machine.model.authority());
    machine.set_env("SSL_CERT_FILE", authority);
}

#[test]
fn a_turn_with_calls_passes_over_tls() {
    let mut machine = machine_with_tls();
    trust(&mut machine);

    assert_eq!(machine.spawn("hello").wait(), "over TLS");
    assert!(machine.model.last_request().results()[0].starts_with("42"));
}

#[test]
fn a_turn_with_calls_passes_through_a_connect_proxy() {
    let mut machine = machine_with_tls();
    trust(&mut machine);
    let proxy = Proxy::to(&machine.model);
    machine.set_env("HTTPS_PROXY", proxy.url());
    machine.set_env("BASIS_TASKS_BASE_URL", "https://model.test");

    assert_eq!(machine.spawn("hello").wait(), "over TLS");
    assert_eq!(proxy.tunnels(), ["model.test:443"]);
}

#[test]
fn an_untrusted_certificate_blocks_with_its_cause() {
    let machine = machine_with_tls();

    let complaint = machine.spawn("hello").verb("wait").fails(3);

    assert!(complaint.contains("certificate") && complaint.contains("SSL_CERT_FILE"), "{complaint}");
    assert_eq!(machine.model.request_count(), 0);
}

#[test]
fn an_mcp_server_is_reached_with_the_tasks_proxy_and_certificates() {
    let (mut machine, server) = (Machine::new(), Model::start_tls());
    let (proxy, authority) = (Proxy::to(&server), machine.write("authority.pem", server.authority()));
    // The supervisor starts before the variables are set.
    let _earlier = machine.idle_task();
    machine.set_env("HTTPS_PROXY", proxy.url());
    machine.set_env("SSL_CERT_FILE", authority);
    machine.write_config("[mcp_servers.remote]\nurl = 'https://model.test/v1/chat/completions'");

    machine.spawn("hello").wait();

    assert_eq!(proxy.tunnels()[0], "model.test:443");
    assert!(!server.take_complaints().is_empty(), "a request came through, which is none for a model");
}

#[test]
fn a_header_is_sent_and_masked_and_can_be_changed_on_resume() {
    let machine = Machine::new();
    machine.write("token", SECRET);
    machine.write_config("[extra_body]\ntemperature = 0.25");
    machine.model.script([Reply::shell("cat token; env"), Reply::error(403, "permission_error", SECRET)]);
    let task = machine.spawn_with("go", &["--header", &format!("X-Team: {SECRET}")]);
    task.until_state("blocked");
    let request = machine.model.last_request();
    assert_eq!((&*request.headers["x-team"], &request.body["temperature"]), (SECRET, &json!(0.25)));
    request.results()[0].assert_has("[masked]");

    task.verb("resume").args(&["--header", "X-Team: other"]).ok();
    task.wait();

    let request = machine.model.last_request();
    assert_eq!((&*request.headers["x-team"], &request.body["temperature"]), ("other", &json!(0.25)));
    assert!(!machine.read(task.path("log")).contains(SECRET));
}

#[test]
fn two_resumes_at_once_keep_both_the_header_and_the_body_field() {
    let machine = Machine::new();
    let task = machine.idle_task();
    for round in 0..10 {
        let (header, body) = (format!("X-Round: {round}"), json!({ "seed": round }).to_string());
        let changes = [["--header", &header], ["--extra-body", &body]];

        for resume in changes.map(|change| task.verb("resume").args(&change).start()) {
            resume.exits(0);
        }

        task.ask("again");
        let request = machine.model.last_request();
        assert_eq!(request.headers["x-round"], round.to_string());
        assert_eq!(request.body["seed"], round);
    }
}

#[test]
fn a_bad_header_body_or_key_command_is_refused_at_spawn() {
    let machine = Machine::new();
    for (flag, value, cause) in [
        ("--header", SECRET, "no colon"),
        ("--header", &format!("X Team: {SECRET}"), "name"),
        ("--header", &format!("X-Team: {SECRET}\nHost: other"), "line break"),
        ("--header", "Content-Length: 1", "set for each request"),
        ("--extra-body", "{temperature: 1}", "not JSON"),
        ("--extra-body", "[1]", "not a JSON object"),
        ("--extra-body", r#"{"messages": []}"#, "would replace"),
        ("--key-command", " ", "blank"),
    ] {
        let complaint = machine.cli(&["spawn", "go", flag, value]).fails(2);
        assert!(
            complaint.contains(flag) && complaint.contains(cause) && !complaint.contains(SECRET),
            "{complaint}"
        );
    }
}

#[test]
fn a_fetched_key_is_renewed_masked_and_kept_from_commands() {
    let mut machine = Machine::new();
    machine.write("key", format!("{SECRET}-1\n"));
    machine.set_env("COPY", format!("{SECRET}-1"));
    machine.model.script([
        Reply::shell("cat key; echo copy=$COPY.; sed s/-1/-2/ key >next; mv next key"),
        Reply::error(401, "authentication_error", "the token has expired"),
        Reply::shell("cat key"),
        Reply::text("done"),
    ]);

    let task = machine.spawn_with("go", &["--key-command", "cat key"]);

    assert_eq!(task.wait(), "done");
    let request = machine.model.last_request();
    assert_eq!(request.key(), Some(&*format!("{SECRET}-2")));
    assert_eq!(request.results(), ["[masked]\ncopy=.\n[exit status 0]", "[masked]\n[exit status 0]"]);
    assert!(!machine.read(task.path("log")).contains(SECRET));
}

#[test]
fn a_key_command_stands_in_for_a_vendors_key() {
    let (mut machine, closed) = (Machine::without_provider(), ClosedPort::reserve());
    // The command fails, so no request is made. One that were would end at this proxy.
    machine.set_env("HTTPS_PROXY", format!("http://{}", closed.address()));
    let task =
        machine.spawn_with("go", &["--provider", "groq", "--key-command", "echo log in first >&2; false"]);
    task.verb("wait").fails(3).assert_has("log in first");
}

#[test]
fn steps_inherit_extras_for_the_same_server_only_and_their_headers_are_not_logged() {
    let (machine, other) = (Machine::new(), Model::start());
    let steps = format!(
        "[steps.same]\nprompt = 'a'\n\
         [steps.own]\nprompt = 'b'\nneeds = ['same']\nheader = 'X-Team: {SECRET}'\nextra_body = {{ seed = 2 }}\n\
         [steps.other]\nprompt = 'c'\nneeds = ['own']\nbase_url = '{}'",
        other.url()
    );
    machine.write("flow.toml", steps);
    let flags =
        ["--header", "X-Team: all", "--extra-body", r#"{"seed": 1}"#, "--key-command", "echo fetched"];

    let task = machine.task(machine.cli(&["run", "flow.toml"]).args(&flags).ok());
    task.wait();

    let sent = |it: Request| json!([it.headers.get("x-team"), it.body["seed"], it.key()]);
    let requests = machine.model.requests().into_iter().chain(other.requests());
    let expected = [json!(["all", 1, "fetched"]), json!([SECRET, 2, "fetched"]), json!([null, null, null])];
    assert_eq!(Vec::from_iter(requests.map(sent)), expected);
    assert!(!machine.read(task.path("log")).contains(SECRET));
}

#[test]
fn a_child_that_a_command_spawns_inherits_the_headers() {
    let machine = Machine::new();
    let command = format!("'{0}' wait $('{0}' spawn --agent builtin hello)", machine.program.display());

    machine.spawn_with(&command, &["--agent", "shell", "--header", "X-Team: all"]).wait();

    assert_eq!(machine.model.last_request().headers["x-team"], "all");
}
