//! `serve`: the API, who gets in, its limits, and what the home page says.

use std::{
    fs,
    io::Read,
    net::TcpStream,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use basis_tasks_tests::*;

const NO_TOKEN: (&str, &str) = ("Authorization", "");

fn path(task: &Task<'_>, rest: &str) -> String {
    format!("/api/v1/tasks/{}{rest}", task.id)
}

fn commit_nothing(machine: &Machine) {
    let start =
        "git init -qb main; git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m start";
    machine.command("/bin/sh").args(&["-ec", start]).ok();
}

/// The events up to the end of a turn, and the id of the last message.
#[track_caller]
fn until_turn_ends(stream: &mut Response) -> (Vec<Value>, u64) {
    let mut all = Vec::new();
    loop {
        let (id, events) = stream.message().expect("the stream stays open");
        assert!(events.iter().all(|event| event["seq"] == id), "{id} is not the seq of {events:?}");
        let has_ended = events.iter().any(|event| event["kind"] == "ended");
        all.extend(events);
        if has_ended {
            return (all, id);
        }
    }
}

#[track_caller]
fn until_home_has(server: &Served, part: &str) -> String {
    until_some(&format!("home has {part}"), || {
        Some(server.get("/").expect(200)).filter(|it| it.contains(part))
    })
}

/// The HTML of one section of a page.
#[track_caller]
fn section<'a>(page: &'a str, id: &str) -> &'a str {
    let start = format!("<section id=\"{id}\"");
    page.assert_has(&start).split(&start).nth(1).unwrap().split("</section>").next().unwrap()
}

#[test]
fn a_task_is_started_once_and_read_as_the_verbs_show_it() {
    let machine = Machine::new();
    let server = machine.serve();
    let new = json!({ "prompt": "hello", "name": "first", "workdir": "~/work", "key": "k" });
    let [id, again] = [&new, &new].map(|new| server.post("/api/v1/tasks", new.clone()).json()["id"].clone());
    let task = machine.task(id.as_str().unwrap());
    for _ in 0..2 {
        server.post("/api/v1/tasks/first/messages", json!({ "body": "more", "id": "once" })).json();
    }

    assert_eq!((task.wait(), machine.model.request_count(), again), ("echo: more".into(), 2, id));
    task.until_no_agent();
    assert_eq!(server.get(&path(&task, "")).json(), task.status());
    assert_eq!(server.get("/api/v1/tasks").json(), machine.cli(&["list"]).json());
    assert_eq!(server.get("/api/v1/tasks?state=failed,blocked").json(), json!([]));
    assert_eq!(server.get("/api/v1/report").json()["tasks"], machine.cli(&["report"]).json()["tasks"]);
}

#[test]
fn only_the_call_that_waits_is_settled() {
    let machine = Machine::new();
    machine.model.script([
        Reply::shell("echo x >> runs"),
        Reply::shell("rm runs"),
        Reply::call("ask_user", json!({ "question": "Which port?" })),
        Reply::text("finished"),
    ]);
    let (task, server) = (machine.spawn_with("work", &["--ask-before", "shell"]), machine.serve());
    let pending = || task.until_state("blocked")["pending"]["id"].clone();

    let first = pending();
    server.post(&path(&task, "/approve"), json!({})).refused(400).assert_has("call");
    server.post(&path(&task, "/approve"), json!({ "call": first })).json();
    let second = pending();
    server.post(&path(&task, "/approve"), json!({ "call": first })).refused(409);
    server.post(&path(&task, "/deny"), json!({ "call": second, "reason": "keep it" })).json();
    server.post(&path(&task, "/answer"), json!({ "call": pending(), "text": "8080" })).json();

    assert_eq!((task.wait(), machine.read("runs")), ("finished".into(), "x\n".into()));
    machine.model.last_request().results().concat().assert_has("keep it").assert_has("8080");
}

#[test]
fn a_task_is_paused_given_a_higher_budget_and_cancelled() {
    let machine = Machine::new();
    machine.model.script([Reply::shell("true"), Reply::silence()]);
    let (task, server) = (machine.spawn_with("work", &["--step-budget", "1"]), machine.serve());
    task.until_state("blocked");

    server.post(&path(&task, "/resume"), json!({ "time_budget": "soon" })).refused(400);
    server.post(&path(&task, "/resume"), json!({ "cost_budget": -1 })).refused(400);
    server.post(&path(&task, "/resume"), json!({ "step_budget": 5 })).json();
    machine.model.until_request(2);

    assert_eq!(server.request("POST", &path(&task, "/pause"), &[], "").json()["state"], "paused");
    assert_eq!(server.post(&path(&task, "/cancel"), json!({})).json()["state"], "cancelled");
    server.post(&path(&task, "/messages"), json!({ "body": "more" })).refused(409);
}

#[test]
fn work_is_merged_into_its_own_checkout_wherever_the_server_runs() {
    let machine = Machine::without_provider();
    commit_nothing(&machine);
    let [good, clash] =
        ["echo 1 > a", "echo 2 > a"].map(|it| machine.spawn_with(it, &["--agent", "shell", "--worktree"]));
    let _ = [good.wait(), clash.wait()];
    let server = Served::start(machine.cli(&["serve", "--listen", "0"]).dir(&machine.home));

    assert_eq!(server.get(&path(&good, "/diff")).json(), good.verb("diff").json());
    assert_eq!(server.post(&path(&good, "/merge"), json!({})).json()["result"], "merged");
    server.post(&path(&clash, "/merge"), json!({})).refused(409).assert_has("conflict");
    assert_eq!(machine.read("a"), "1\n");
}

#[test]
fn a_merge_from_the_page_brings_only_what_the_page_showed() {
    let machine = Machine::without_provider();
    commit_nothing(&machine);
    let (task, server) =
        (machine.spawn_with("echo 1 > a", &["--agent", "shell", "--worktree"]), machine.serve());
    let review = || {
        task.wait();
        let page = server.get(&format!("/tasks/{}/changes", task.id)).expect(200);
        json!({ "reviewed": page.split("data-reviewed=\"").nth(1).unwrap().split('"').next() })
    };
    let earlier = review();
    task.ask("echo 2 > unseen");

    server.post(&path(&task, "/merge"), earlier).refused(409).assert_has("no longer");
    assert_eq!(server.post(&path(&task, "/merge"), review()).json()["result"], "merged");
}

#[test]
fn bad_requests_get_their_status_and_record_nothing() {
    let machine = Machine::new();
    let (task, server) = (machine.spawn_with("hello", &["--name", "taken"]), machine.serve());
    let spawn = |body: &str| server.request("POST", "/api/v1/tasks", &[], body);

    for (body, cause) in [
        ("prompt=x", "JSON object"),
        ("{}", "prompt"),
        (r#"{"prompt": " "}"#, "prompt"),
        (r#"{"prompt": "x", "promt": 1}"#, "promt"),
        (r#"{"prompt": "x", "workdir": "/no/such"}"#, "/no/such"),
        (r#"{"prompt": "x", "profile": "day"}"#, "day"),
    ] {
        spawn(body).refused(400).assert_has(cause);
    }
    spawn(r#"{"prompt": "x", "name": "taken"}"#).refused(409);
    server.request("POST", "/api/v1/tasks", &[("Content-Length", "999999999")], "").refused(413);
    server.get("/api/v1/tasks?state=asleep").refused(400);
    server.get("/api/v1/tasks/nothing/events").refused(404);
    server.get("/api/v1/tasks/..%2F..%2Fserve.token").refused(404);
    server.get(&path(&task, "/cancel")).refused(405);
    server.request("GET", &path(&task, "/events"), &[("Last-Event-ID", "x")], "").refused(400);

    assert_eq!(machine.cli(&["list"]).json().as_array().unwrap().len(), 1);
    assert_eq!(task.wait(), "echo: hello");
}

#[test]
fn each_described_route_exists_and_needs_the_token() {
    let machine = Machine::new();
    let server = machine.serve();
    let description = server.get("/api/v1/openapi.json").json();
    let mut count = 0;

    for (route, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let route = route.replace("{task}", "nothing");
            server.request(&method, &route, &[NO_TOKEN], "").refused(401);
            let response = server.request(&method, &route, &[], "");
            let status = response.status;
            response.expect(status).assert_lacks("this path");
            count += 1;
        }
    }
    assert_eq!(count, 15);
}

#[test]
fn events_go_on_after_a_kill_with_no_gap_or_repeat() {
    let machine = Machine::new();
    let command = machine.held_command("build");
    machine.model.script([Reply::shell(command.text()), Reply::text("built")]);
    let (task, server) = (machine.spawn("work"), machine.serve());
    let mut stream = server.get(&path(&task, "/events"));
    let (mut seen, mut last) = (Vec::<Value>::new(), 0);
    while seen.iter().all(|event| event["kind"] != "call_started") {
        let (id, events) = stream.message().unwrap();
        seen.extend(events);
        last = id;
    }

    drop(server);
    command.release();
    assert_eq!(task.wait(), "built");
    let server = machine.serve();
    let mut stream =
        server.request("GET", &path(&task, "/events"), &[("Last-Event-ID", &last.to_string())], "");
    seen.extend(until_turn_ends(&mut stream).0);
    task.send("more");
    let (later, last) = until_turn_ends(&mut stream);
    seen.extend(later);

    let logged = task.logs().into_iter().filter(|event| event["seq"].as_u64().unwrap() <= last);
    assert_eq!(seen, logged.collect::<Vec<_>>());
}

#[test]
fn a_reader_that_stalls_holds_up_nobody() {
    let machine = Machine::new();
    let (task, server) = (machine.idle_task(), machine.serve());
    machine.model.respond(|_| Reply::text("x".repeat(1 << 20)));
    let [mut stalled, mut reading] = [(); 2].map(|()| server.get(&path(&task, "/events")));
    let mut ends = vec![until_turn_ends(&mut reading).1];

    // More than the sockets' buffers hold.
    for _ in 0..4 {
        server.post(&path(&task, "/messages"), json!({ "body": "more" })).json();
        ends.push(until_turn_ends(&mut reading).1);
    }

    assert_eq!(ends.iter().map(|_| until_turn_ends(&mut stalled).1).collect::<Vec<_>>(), ends);
}

#[test]
fn streams_and_connections_past_their_limits_are_refused_until_others_end() {
    let machine = Machine::new();
    let (task, server) = (machine.idle_task(), machine.serve());
    let follow = || server.get(&path(&task, "/events"));

    let streams: Vec<_> = (0..200).map(|_| follow()).collect();
    assert!(streams.iter().all(|stream| stream.status == 200));
    follow().refused(503).assert_has("200 event streams");
    server.get("/api/v1/tasks").json();
    drop(streams);
    until("a stream is free", || follow().status == 200);

    let server = machine.serve();
    let mut silent: Vec<_> = (0..401).map(|_| TcpStream::connect(&server.address).unwrap()).collect();
    assert_eq!(silent[400].read(&mut [0]).unwrap(), 0);
    silent[399].set_nonblocking(true).unwrap();
    assert!(silent[399].read(&mut [0]).is_err(), "one within the limit stays open");
}

#[test]
fn a_foreign_host_or_origin_is_refused_even_with_the_token() {
    let mut machine = Machine::new();
    machine.set_env("BASIS_TASKS_PUBLIC_URL", "https://public.example");
    let server = Served::start(machine.cli(&["serve", "--listen", "0", "--allow-host", "proxy.example"]));
    let own = format!("http://{}", server.address);

    for (host, origin, status) in [
        (&*server.address, &*own, 200),
        ("localhost:9000", "http://localhost:9000", 200),
        ("proxy.example", "https://proxy.example", 200),
        (&server.address, "https://public.example", 200),
        ("other.example", "", 403),
        ("localhost.other.example", "", 403),
        ("", "", 403),
        (&server.address, "http://other.example", 403),
        (&server.address, "http://127.0.0.1:1", 403),
        (&server.address, "null", 403),
    ] {
        let response = server.request("GET", "/api/v1/tasks", &[("Host", host), ("Origin", origin)], "");
        assert_eq!(response.status, status, "for {host} and {origin}");
    }
}

#[test]
fn a_page_trades_the_token_for_a_cookie_and_a_new_token_ends_both() {
    let machine = Machine::new();
    let (task, server) = (machine.idle_task(), machine.serve());
    let open = |path: &str, cookie: &str| server.request("GET", path, &[NO_TOKEN, ("Cookie", cookie)], "");
    open("/?token=wrong", "").expect(401).assert_has("not this server’s token").assert_lacks(&task.id);
    open(&format!("/api/v1/tasks?token={}", server.token), "").refused(401);

    let traded = open(&format!("//other.example/?q=a&token={}", server.token), "");
    assert_eq!((traded.status, traded.header("location")), (303, "/other.example/?q=a"));
    let cookie = traded.header("set-cookie").assert_has("; HttpOnly; SameSite=").assert_lacks(&server.token);
    let cookie = cookie.split(';').next().unwrap();
    open("/", cookie)
        .header("content-security-policy")
        .assert_has("default-src 'none'")
        .assert_lacks("unsafe");
    let mut stream = open(&path(&task, "/events"), cookie);
    until_turn_ends(&mut stream);

    let url = machine.cli(&["serve", "--url", "--new-token"]).ok();
    task.ask("secret");
    stream.expect(200).assert_lacks("secret");
    open("/", cookie).expect(401);
    server.get("/api/v1/tasks").refused(401);
    assert_eq!(open(&url[url.find("/?").unwrap()..], "").status, 303);
}

#[test]
fn the_token_is_kept_in_one_private_file_which_no_sandboxed_task_reads() {
    let machine = Machine::new();
    let (server, file) = (machine.serve(), machine.data.join("serve.token"));
    machine.write_config("[profiles.boxed]\nsandbox = \"workspace\"\n");
    let read =
        Reply::shell(format!("cat {}; env", file.display())).and_call("read_file", json!({ "path": file }));
    machine.model.script([read, Reply::text("tried")]);

    let started = server.post("/api/v1/tasks", json!({ "prompt": "work", "profile": "boxed" })).json();
    machine.task(started["id"].as_str().unwrap()).wait();

    machine.model.last_request().results().concat().assert_has("cat: ").assert_lacks(&server.token);
    let holds_token =
        |it: &_| fs::read(it).is_ok_and(|it| String::from_utf8_lossy(&it).contains(&server.token));
    assert_eq!(machine.data_files().iter().filter(|it| holds_token(*it)).collect::<Vec<_>>(), [&file]);
    assert_eq!(server.process.printed(), format!("{}\n", server.url));
    assert_eq!(
        (file.metadata().unwrap().mode() & 0o777, machine.serve().token),
        (0o600, server.token.clone())
    );

    fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    server.get("/api/v1/tasks").refused(401);
    machine.cli(&["serve", "--url"]).run().stderr.assert_has("others may read it; --new-token");
}

#[test]
fn starting_tells_of_a_taken_port_and_an_open_address_and_shows_a_qr_code() {
    let machine = Machine::new();
    let server = machine.serve();
    machine.cli(&["serve", "--listen", &server.address, "--new-token"]).fails(2).assert_has("add --url");
    server.get("/api/v1/tasks").json();

    machine.cli(&["serve", "--listen", "0.0.0.0:0"]).start().until_prints("not a loopback address");
    machine.cli(&["serve", "--listen", "0"]).at_terminal().until_shows("█▀▀▀▀▀█");
}

#[test]
fn a_service_keeps_it_running_and_logs_no_token() {
    let machine = Machine::new();
    let flags = ["--serve", "--listen", "0", "--allow-host", "proxy.example"];
    let unit = machine.cli(&["service", "print"]).args(&flags).ok();
    unit.assert_has("KillMode=process").assert_has("\"PATH=").assert_lacks(API_KEY);

    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let service = machine.command("/bin/sh").args(&["-c", &format!("exec {line}")]).start();

    service.until_prints("/\n");
    service.printed().assert_has("http://127.0.0.1:").assert_lacks("token");
    line.assert_has("--allow-host=proxy.example");
}

#[test]
fn a_notice_links_to_the_tasks_page() {
    let machine = Machine::new();
    machine.write_config("public_url = \"https://tasks.example/\"\n");
    let task =
        machine.spawn_with("work", &["--notify", "{ cat; echo $BASIS_TASKS_TASK_URL; } > new; mv new told"]);
    until("the notice is in", || machine.has("told"));

    let (told, link) = (machine.read("told"), format!("https://tasks.example/tasks/{}", task.id));
    let (status, variable) = told.trim_end().split_once('\n').unwrap();
    assert_eq!((&serde_json::from_str::<Value>(status).unwrap()["url"], variable), (&json!(link), &*link));

    machine.write_config("public_url = \"https://tasks.example/?token=abc\"\n");
    machine.cli(&["serve", "--url"]).fails(2).assert_has("line 1: public_url");
}

#[test]
fn home_follows_the_night_and_keeps_text_as_text() {
    let machine = Machine::new();
    commit_nothing(&machine);
    machine.write_config("[prices.scripted]\ninput = 100\noutput = 1\n[profiles.quick]\nstep_budget = 3\n");
    let server = machine.serve();
    server.get("/").expect(200).assert_has("No tasks yet");
    server.get("/new").expect(200).assert_has("<option>night</option><option>quick</option>");

    let command = machine.held_command("build");
    machine.model.script([
        Reply::shell(format!("{}; seq 3 > a", command.text())).usage(10_000, 0),
        Reply::text("**Added** `a`. <script>alert(1)</script>").usage(5_000, 0),
    ]);
    machine.cli(&["batch", "tonight", "--cost-budget", "20"]).ok();
    let api =
        machine.spawn_with("work", &["--in", "tonight", "--name", "api", "--worktree", "--check", "true"]);
    command.until_started();
    section(&until_home_has(&server, "id=\"working\""), "working").assert_has("api");
    api.crash();
    command.release();
    api.wait();
    machine.spawn_with("later", &["--name", "late", "--at", "2099-01-01T02:00:00Z"]);
    let push = machine.spawn_with("git push <b>", &["--agent", "shell", "--ask-before", "shell"]);

    let page = until_home_has(&server, "1 task needs you");
    section(&page, "needs-you").assert_has(&push.id).assert_has("asks to approve shell");
    section(&page, "ready")
        .assert_has("check passed")
        .assert_has("1 file +3 −0")
        .assert_has("Added a. &#60;script");
    section(&page, "waiting").assert_has("late").assert_has("datetime=\"2099-01-01T02:00:00");
    section(&page, "spending").assert_has("$1.50 of $20.00");
    section(&page, "timeline").assert_has("crashes: 1, recoveries: 1");
    page.assert_lacks("<script>alert").assert_lacks("<b>");
    server.get("/new").expect(200).assert_has(machine.work.to_str().unwrap()).assert_lacks("worktrees/");
    server.get("/?q=%3CB%3E").expect(200).assert_has(&push.id).assert_lacks(&api.id).assert_lacks("<B>");
}

#[test]
fn home_is_bounded_and_keeps_what_needs_a_person() {
    let machine = Machine::new();
    let stuck = machine.spawn_with("true", &["--agent", "shell", "--ask-before", "shell"]);
    stuck.until_state("blocked");
    machine.idle_task().copy(1200, Age::Same);

    let page = machine.serve().get("/").expect(200);

    section(&page, "needs-you").assert_has(&stuck.id);
    page.assert_has("the most urgent of the last day");
    assert_eq!((page.matches("class=\"row\"").count(), page.matches("class=\"bar\"").count()), (16, 40));
}
