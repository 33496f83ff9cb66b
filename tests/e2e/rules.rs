//! Rules by command and path, asks that expire, and profiles. The core's tests cover what patterns match.

use basis_tasks_tests::*;

const PUSH: &str = "shell(git push*)";

fn write(reply: Reply, path: &str) -> Reply {
    reply.and_call("write_file", json!({ "path": path, "content": "x" }))
}

#[test]
fn the_model_is_told_the_rule_and_a_person_the_part() {
    let machine = Machine::new();
    let calls = Reply::shell("touch ran; git push").and_shell("touch allowed").and_shell("touch a; rm b");
    machine.model.script([calls, Reply::text("finished")]);
    let task =
        machine.spawn_with("work", &["--deny", PUSH, "--ask-before", "shell", "--allow", "shell(touch *)"]);

    task.verb("wait").fails(3).assert_has("no --allow covers `rm b`");
    task.verb("deny").ok();
    task.wait();

    assert_eq!(["ran", "allowed", "a"].map(|file| machine.has(file)), [false, true, false]);
    machine.model.last_request().results()[0].assert_has("`git push` matches --deny shell(git push*)");
}

#[test]
fn a_path_is_judged_behind_links_and_always_allows_only_that_path() {
    let machine = Machine::new();
    let calls = Reply::shell("mkdir tests; ln -s tests/new link");
    let calls = ["link", "a", "tests/../a", "b"].into_iter().fold(calls, write);
    machine.model.script([calls, Reply::text("finished")]);
    let task = machine.spawn_with("work", &["--deny", "edit_file(tests/**)", "--ask-before", "write_file"]);

    task.verb("wait").fails(3);
    assert_eq!(task.status()["pending"]["args"]["path"], "a");
    task.verb("approve").arg("--always").ok();
    task.verb("wait").fails(3);

    assert_eq!(task.status()["pending"]["args"]["path"], "b");
    assert_eq!((machine.has("tests/new"), machine.has("a")), (false, true));
}

#[test]
fn asks_expire_with_no_process_and_wait_goes_through_them() {
    let machine = Machine::new();
    let calls = Reply::shell("touch ran").and_call("ask_user", json!({ "question": "Which?" }));
    machine.model.script([calls, Reply::text("finished")]);
    let task = machine.spawn_with("work", &["--ask-before", "shell", "--ask-timeout", "1h"]);
    assert!(task.until_state("blocked")["wake_at"].is_string());
    task.until_no_agent();
    task.verb("resume").args(&["--ask-timeout", "300ms"]).run();
    machine.kill_everything();

    assert_eq!((task.wait(), machine.has("ran")), ("finished".into(), false));
    assert_eq!(task.status()["asks_expired"], 2);
    task.verb("logs").ok().assert_has("Nobody approved").assert_has("Nobody answered");
}

#[test]
fn a_workflow_waits_through_the_asks_of_its_steps_and_its_own() {
    let machine = Machine::without_provider();
    for step in ["ask_before = 'shell'", "ask_before = true"] {
        machine.write("flow.toml", format!("[steps.a]\nrun = 'touch ran'\n{step}"));

        let run = machine.cli(&["run", "flow.toml", "--ask-timeout", "300ms", "--wait"]);

        run.fails(1).assert_has("obody approved");
        assert!(!machine.has("ran"));
    }
}

#[test]
fn rules_tells_what_would_become_of_a_call() {
    let machine = Machine::without_provider();
    let rules = |line| machine.cli(&["rules", "--deny", PUSH, "--deny", "read_file(**/.env)", line]);

    assert_eq!(rules("git status").ok().trim(), "run: no rule holds it");
    rules("git $x").exits(3).both().assert_has("ask: `git $x` might match");
    rules("make && git -C app push").exits(1).both().assert_has("`git -C app push` matches");
    rules("a/../.env").args(&["--tool", "read_file"]).exits(1);
    machine.cli(&["rules", "--profile", "night", "git push"]).exits(3);
    let task = machine.spawn_with("true", &["--agent", "shell", "--deny", PUSH]);
    machine.cli(&["rules", "--task", &task.id, "git push"]).exits(1);
}

#[test]
fn a_rule_that_cannot_be_kept_is_refused_at_spawn() {
    let machine = Machine::new();
    machine.write_config("[agents.codex]\ncommand = 'true'");
    for (flags, told) in [
        (&["--deny", "shell(git push"][..], PUSH),
        (&["--ask-after", PUSH], "only tool names"),
        (&["--deny", PUSH, "--agent", "codex"], "confine it with --sandbox"),
        (&["--hide", "x", "--sandbox", "off"], "cannot be enforced"),
        (&["--profile", "nite"], "use night"),
    ] {
        machine.cli(&["spawn", "work"]).args(flags).fails(2).assert_has(told);
    }
}

#[test]
fn profiles_add_up_and_typed_flags_win() {
    let machine = Machine::without_provider();
    let shop = machine.write("shop/app/file", "").parent().unwrap().to_owned();
    machine.write_config(format!(
        "deny = 'shell(a)'\n[profiles.shop]\npath = {:?}\ndeny = 'shell(b)'\n[profiles.more]\ndeny = 'shell(c)'",
        shop.parent().unwrap()
    ));
    let denied = |flags: &[&str]| -> String {
        let is_denied = |line: &&str| machine.cli(&["rules", line]).args(flags).run().code == Some(1);
        ["a", "b", "c", "d"].into_iter().filter(is_denied).collect()
    };

    assert_eq!(denied(&[]), "a");
    assert_eq!(denied(&["-C", "shop/app"]), "ab");
    assert_eq!(denied(&["-C", "shop", "--profile", "more", "--deny", "shell(d)"]), "abcd");
    assert_eq!(denied(&["-C", "shop", "--deny", "none"]), "");
    assert_eq!(denied(&["-C", "shop", "--profile", "none"]), "a");
}

#[test]
fn night_lets_cargo_download_for_the_first_time() {
    let machine = Machine::without_provider();
    let download = "touch ~/.cargo/registry/crate && ! touch ~/.cargo/config.toml";

    machine
        .cli(&["spawn", "--agent", "shell", "--profile", "night", "--no-worktree", "--wait", download])
        .ok();
}

#[test]
fn a_mistake_in_a_profile_is_reported_at_its_line() {
    let machine = Machine::without_provider();
    for (line, told) in [("denny = 'shell'", "did you mean deny"), ("deny = 'shell(a; b)'", "one command")] {
        machine.write_config(format!("[profiles.a]\nsetup = 'x'\n[profiles.b]\n{line}"));

        machine.cli(&["rules", "--profile", "b", "x"]).fails(2).assert_has("line 4").assert_has(told);
    }
}

#[test]
fn a_profile_makes_a_worktree_with_copies_of_ignored_files() {
    let machine = Machine::without_provider();
    machine.write(".gitignore", "*.env\n");
    let prepare = "git init -q && git add . && git -c user.name=n -c user.email=n@example.com commit -qm first \
                   && echo KEY > .env && ln -s .env link.env";
    machine.command("sh").args(&["-c", prepare]).ok();
    machine.write_config(
        "[profiles.p]\nworktree = true\nsetup = 'cp .env made'\ncopy = ['.env', 'link.env', 'missing.env']\n\
         deny = 'shell(rm *)'",
    );
    let spawn = || machine.cli(&["spawn", "--agent", "shell", "--profile", "p", "--wait"]);

    let output = spawn().arg("cat made; ls -A | grep env").exits(0).both();

    output.assert_has("KEY\n.env\n").assert_has("rules: denies shell(rm *)");
    assert!(!output.contains("link.env") && !machine.has("made"), "{output}");
    spawn().args(&["--no-worktree", "touch here"]).ok();
    assert!(machine.has("here"));
}
