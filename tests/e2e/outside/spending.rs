//! Budgets and usage limits, from what an outside agent reports.

use basis_tasks_tests::*;

use super::{agent, machine, prompted, until_logged};

fn tell_cost(agent: &mut Peer, total: f64) {
    agent.update(
        "usage_update",
        json!({"used": 10, "size": 1000, "cost": {"amount": total, "currency": "USD"}}),
    );
}

/// One request of this many tokens, which leads to a command.
fn work(agent: &mut Peer, tokens: u64) {
    for _ in 0..2 {
        agent.update("usage_update", json!({"used": tokens, "size": 1000}));
    }
    agent.begin_command("a", "make");
    agent.end_command("a", "made");
}

fn answer_with_tokens(mut agent: Peer, input: u64) {
    agent.say("Built");
    let usage = json!({"inputTokens": input, "outputTokens": 0, "totalTokens": input});
    agent.reply(json!({"stopReason": "end_turn", "usage": usage}));
}

#[test]
fn a_running_total_is_counted_once_across_crashes_and_reloads() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &["--cost-budget", "1"]);
    tell_cost(&mut agent, 0.25);
    until_logged(&task, "0.25");
    task.crash();
    work(&mut agent, 10);
    drop(agent);
    task.verb("resume").ok();

    let mut agent = puppet.accept();
    agent.reopen(&[]);
    [0.0, 0.5].into_iter().for_each(|total| tell_cost(&mut agent, total));
    agent.answer("Built");
    task.wait();
    assert_eq!(task.status()["usage"]["cost"], 0.5);

    // The answer that passes the budget is kept. The next message waits.
    task.send("Paint it");
    let mut agent = puppet.accept();
    agent.reopen(&[]);
    tell_cost(&mut agent, 1.25);
    agent.answer("Painted");
    assert_eq!(task.wait(), "Painted");
    task.send("Sell it");
    task.verb("wait").fails(3).assert_has("$1.2500 of $1");
    assert_eq!(puppet.launches().len(), 3);
}

#[test]
fn a_token_budget_stops_a_turn_between_its_calls() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &["--token-budget", "250"]);
    work(&mut agent, 100);
    work(&mut agent, 200);
    agent.obey_cancel();
    task.verb("wait").fails(3).assert_has("300 of 250 tokens");

    task.verb("resume").args(&["--token-budget", "5000"]).ok();
    let mut agent = puppet.accept();
    agent.reopen(&[]);
    work(&mut agent, 300);
    answer_with_tokens(agent, 700);

    task.wait();
    assert_eq!(task.status()["spent"]["input_tokens"], 1000);
}

#[test]
fn a_batch_s_budget_counts_what_its_other_tasks_spend_meanwhile() {
    let (machine, puppet) = machine();
    machine.cli(&["batch", "tonight", "--token-budget", "500"]).ok();
    let (slow, mut slow_agent) = prompted(&machine, &puppet, &["--in", "tonight"]);
    let (quick, quick_agent) = prompted(&machine, &puppet, &["--in", "tonight"]);
    answer_with_tokens(quick_agent, 450);
    quick.wait();

    work(&mut slow_agent, 100);
    slow_agent.obey_cancel();

    slow.verb("wait").fails(3).assert_has("550 of 500 tokens");
}

#[test]
fn without_a_reported_cost_the_model_s_price_counts_or_the_budget_blocks() {
    let (machine, puppet) = machine();
    let (task, first) = prompted(&machine, &puppet, &["--cost-budget", "9"]);
    answer_with_tokens(first, 100);
    task.send("Paint it");
    task.verb("wait").fails(3).assert_has("main reports no cost");

    machine
        .write_config("[agents.codex]\ncommand = '~/bin/codex'\n[prices.big]\ninput = 2.0\noutput = 8.0\n");
    let (puppet, flags) = (agent(&machine, "codex"), ["--agent", "codex", "--cost-budget", "9"]);
    machine.cli(&["spawn", "hi"]).args(&flags).fails(2).assert_has("--model");
    let task = machine.spawn_with("hi", &[&flags[..], &["--model", "big"]].concat());
    let mut agent = puppet.accept();
    agent.greet(json!({}));
    for (method, result) in [("session/new", json!({"sessionId": "talk"})), ("session/set_model", json!({}))]
    {
        agent.expect(method);
        agent.reply(result);
    }
    agent.prompt();
    answer_with_tokens(agent, 500_000);

    task.wait();
    assert_eq!(task.status()["usage"]["cost"], 1.0);
}

#[test]
fn a_usage_limit_blocks_or_is_waited_out_with_no_process() {
    let (machine, puppet) = machine();
    let (task, mut agent) = prompted(&machine, &puppet, &[]);
    agent.refuse(429, "Your quota will reset after 2h3m4s.");
    task.verb("wait").fails(3).assert_has("--wait-for-reset");

    task.verb("resume").args(&["--wait-for-reset", "--max-retries", "0"]).ok();
    let mut agent = puppet.accept();
    agent.reopen(&[]);
    agent.refuse(429, "Your quota will reset after 3s.");
    let mut agent = puppet.accept();
    agent.reopen(&[]);
    let limit = json!({"_claude/rateLimit": {"status": "rejected", "resetsAt": 4_102_444_800_u64}});
    agent.update("usage_update", json!({"used": 10, "size": 1000, "_meta": limit}));
    agent.refuse(-32603, "You've hit your limit");

    until("it waits for the reset", || {
        task.status()["retry_at"].as_str().is_some_and(|at| at.starts_with("2100-"))
    });
    task.until_no_agent();
    assert_eq!((task.state(), puppet.launches().len()), ("retrying".into(), 3));
}

#[test]
fn with_fallbacks_the_wait_is_for_the_limit_that_resets_first() {
    let (machine, puppet) = machine();
    let spare = agent(&machine, "spare");
    let (task, mut first) = prompted(&machine, &puppet, &["--fallback-agent", "spare", "--wait-for-reset"]);
    first.refuse(429, "Your quota will reset after 2h.");
    let mut second = spare.accept();
    second.open();
    second.refuse(429, "Your quota will reset after 100h.");

    task.until_state("retrying");
    task.verb("status").ok().assert_has("retrying in").assert_lacks("in 4d");
}
