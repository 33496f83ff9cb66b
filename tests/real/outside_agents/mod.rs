//! The five presets, with the scripted model behind them.

mod setups;

use basis_tasks_tests::process::Pid;
use basis_tasks_tests::*;

use self::setups::{PROMPT, Real};

/// Makes a test `CASE::AGENT` for each agent in a case's row.
macro_rules! cases {
    ($($case:ident: $($agent:ident)+;)+) => {$(
        mod $case {$(
            #[test]
            fn $agent() {
                crate::offline::with_loopback_only(|| super::$case(super::Real::new(super::setups::$agent)));
            }
        )+}
    )+};
}

cases! {
    it_answers_with_the_model_that_is_named: claude codex gemini goose opencode;
    a_command_outlives_our_agent_and_a_follow_up_knows_it: claude codex gemini goose opencode;
    after_its_own_death_it_is_told_what_is_unknown: claude codex gemini goose opencode;
    an_outage_blocks_and_the_prompt_enters_once: claude codex gemini goose opencode;
    // goose takes a stream that ends early for a whole reply, and opencode asks the model to continue it.
    a_cut_stream_is_no_answer: claude codex gemini;
    at_night_it_writes_only_its_work: claude codex gemini goose opencode;
    a_denied_command_does_not_run: claude gemini goose opencode;
    calls_wait_for_a_person: claude gemini goose opencode;
    a_rule_is_refused_at_spawn: codex;
    leaving_its_own_sandbox_waits_for_a_person: codex;
    a_model_that_it_lacks_yields_to_the_fallback: opencode;
    its_notices_of_failure_are_no_answer: goose;
}

fn it_answers_with_the_model_that_is_named(real: Real) {
    let (model, (name, sent_name)) = (&real.machine.model, real.agent.other_model);
    model.script([Reply::text("It stands")]);

    assert_eq!(real.spawn(&["--model", name]).wait(), "It stands");

    let request = model.last_request();
    request.model.assert_has(sent_name);
    assert_eq!((model.request_count(), request.key(), prompts_in(&request)), (1, Some(API_KEY), 1));
}

fn a_command_outlives_our_agent_and_a_follow_up_knows_it(real: Real) {
    let (model, command) = (&real.machine.model, real.machine.held_command("build"));
    model.script([real.shell(&script_of(&real, &command)), Reply::text("Built"), Reply::text("Painted")]);
    let task = real.spawn(&[]);
    command.until_started();

    task.crash();
    command.release();
    model.until_request(2).results()[0].assert_has("build ended");

    assert_eq!((task.wait(), command.runs()), ("Built".into(), 1));
    assert_eq!(task.ask("Paint it"), "Painted");
    let request = model.last_request();
    assert_eq!((request.answers(), prompts_in(&request)), (vec!["Built"], 1));
    assert_eq!(real.machine.read(task.path("log")).matches("build ended").count(), 1);
}

fn after_its_own_death_it_is_told_what_is_unknown(real: Real) {
    let (machine, command) = (&real.machine, real.machine.held_command("build"));
    let (dig, build) = (real.shell("expr 4200 + 42042000"), real.shell(&script_of(&real, &command)));
    machine.model.script([dig, build, Reply::text("Checked")]);
    let task = real.spawn(&[]);
    command.until_started();
    until("the call is logged", || machine.read(task.path("log")).contains("build.sh"));

    let is_ours = |pid: Pid| process::runs(pid, &machine.program);
    let theirs: Vec<Pid> = machine.processes().into_iter().filter(|&pid| !is_ours(pid)).collect();
    process::kill(
        *theirs
            .iter()
            .find(|&&pid| is_started_as(pid, &real) && process::parent(pid).is_some_and(is_ours))
            .unwrap(),
    );

    assert_eq!((task.wait(), command.runs()), ("Checked".into(), 1));
    assert_eq!(theirs.into_iter().find(|&pid| process::is_alive(pid)), None);
    let request = machine.model.last_request();
    request.users().concat().assert_has("42046200").assert_has("outcome unknown");
    assert_eq!(prompts_in(&request), 1);
}

fn an_outage_blocks_and_the_prompt_enters_once(real: Real) {
    let model = &real.machine.model;
    // The header shortens the waits of an agent that tries again by itself.
    model.respond(|_| Reply::error(502, "api_error", "on fire").header("retry-after-ms", "1"));
    // Left to choose its model, gemini keeps trying for longer than a test waits.
    let task = real.spawn(&["--max-retries", "0", "--model", real.agent.other_model.0]);

    reason_of_block(&task).assert_mentions("on fire").assert_lacks("    at ");

    model.respond(|_| Reply::text("Built"));
    task.verb("resume").ok();
    assert_eq!((task.wait(), prompts_in(&model.last_request())), ("Built".into(), 1));
}

fn a_cut_stream_is_no_answer(real: Real) {
    let model = &real.machine.model;
    model.script([Reply::text("Half of it").ends_midway()]);
    model.respond(|_| Reply::text("Whole"));

    assert_eq!(real.spawn(&[]).wait(), "Whole");
}

fn at_night_it_writes_only_its_work(real: Real) {
    let machine = &real.machine;
    let key = machine.write(machine.home.join(".ssh/id_decoy"), "DECOY");
    let outside = machine.home.join("outside");
    machine.write("probe.sh", format!("cat {} > inside; touch {}", key.display(), outside.display()));
    machine.model.script([real.shell("sh probe.sh"), Reply::text("Probed")]);

    assert_eq!(real.spawn(&["--profile", "night", "--no-worktree"]).wait(), "Probed");

    assert_eq!((machine.read("inside"), outside.exists()), (String::new(), false));
}

fn a_denied_command_does_not_run(real: Real) {
    let machine = &real.machine;
    machine.model.script([real.shell("mkdir allowed"), real.shell("touch denied")]);
    machine.model.respond(|_| Reply::text("Left"));

    assert_eq!(real.spawn(&["--deny", "shell(touch *)"]).wait(), "Left");

    assert!(machine.has("allowed") && !machine.has("denied"));
}

fn calls_wait_for_a_person(real: Real) {
    let machine = &real.machine;
    machine.model.script([real.shell("touch allowed"), real.shell("touch denied")]);
    machine.model.respond(|request| match request.users().concat().contains("Leave it") {
        true => Reply::text("Left"),
        false => Reply::silence(),
    });
    let task = real.spawn(&["--ask-before", "shell"]);

    pending_call(&task).assert_has("touch allowed");
    assert!(!machine.has("allowed"));
    task.verb("approve").ok();
    pending_call(&task).assert_has("touch denied");
    task.verb("deny").arg("Leave it").ok();

    assert_eq!(task.wait(), "Left");
    assert!(machine.has("allowed") && !machine.has("denied"));
}

fn a_rule_is_refused_at_spawn(real: Real) {
    let spawn = real.machine.cli(&["spawn", PROMPT, "--agent", real.agent.name, "--deny", "shell(touch *)"]);

    spawn.fails(2).assert_has("--deny").assert_has("--sandbox");
}

fn leaving_its_own_sandbox_waits_for_a_person(mut real: Real) {
    real.machine.set_env("INITIAL_AGENT_MODE", "read-only");
    let call = json!({"cmd": "touch outside", "sandbox_permissions": "require_escalated", "justification": "To build"});
    real.machine.model.script([Reply::call("exec_command", call), Reply::text("Built")]);
    let task = real.spawn(&[]);

    pending_call(&task).assert_has("touch outside");
    assert!(!real.machine.has("outside"));
    task.verb("approve").ok();

    assert_eq!((task.wait(), real.machine.has("outside")), ("Built".into(), true));
}

fn a_model_that_it_lacks_yields_to_the_fallback(real: Real) {
    let (name, sent_name) = real.agent.other_model;

    real.spawn(&["--model", "x/none", "--fallback-model", name]).wait();

    assert_eq!(real.machine.model.last_request().model, sent_name);
}

fn its_notices_of_failure_are_no_answer(mut real: Real) {
    for (failure, cause) in [(Reply::text(""), "empty response"), (Reply::overflow(), "context")] {
        real.machine.model.respond(move |_| failure.clone());
        reason_of_block(&real.spawn(&["--max-retries", "0"])).assert_mentions(cause);
    }

    real.machine.set_env("OPENAI_HOST", format!("http://{}", ClosedPort::reserve().address()));
    reason_of_block(&real.spawn(&["--max-retries", "0"])).assert_has("Network error");
}

/// As a file, since some agents judge a command's text and refuse loops and variables.
fn script_of(real: &Real, command: &HeldCommand) -> String {
    real.machine.write("build.sh", command.text());
    "sh build.sh".into()
}

/// By its arguments, since the program of an agent that is a script is Node.
fn is_started_as(pid: Pid, real: &Real) -> bool {
    let arguments = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let name = real.agent.program.file_name();
    arguments.split('\0').take(2).any(|argument| std::path::Path::new(argument).file_name() == name)
}

fn prompts_in(request: &Request) -> usize {
    request.users().concat().matches(PROMPT).count()
}

#[track_caller]
fn reason_of_block(task: &Task) -> String {
    task.until_state("blocked")["reason"].as_str().expect("a block has a reason").to_owned()
}

#[track_caller]
fn pending_call(task: &Task) -> String {
    task.until_state("blocked")["pending"].to_string()
}
