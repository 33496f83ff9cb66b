//! Totals over a task's life, and what happens when one is spent.

use basis_tasks_tests::*;

/// Two replies with a call, of 1,100 tokens each, and then the answer.
fn three_steps(machine: &Machine) {
    let step = Reply::shell("true").usage(1000, 100);
    machine.model.script([step.clone(), step, Reply::text("finished").usage(1000, 100)]);
}

#[test]
fn each_budget_on_replies_blocks_until_it_is_raised() {
    for (flag, two_replies, plenty) in
        [("--step-budget", "2", "9"), ("--token-budget", "2000", "9000"), ("--cost-budget", "0.02", "1")]
    {
        let machine = Machine::new();
        machine.write_config("[prices.scripted]\ninput = 10\noutput = 20");
        three_steps(&machine);
        let task = machine.spawn_with("work", &[flag, two_replies]);

        task.verb("wait").fails(3).assert_has(&format!("resume {} {flag}", task.id));
        machine.kill_everything();
        task.verb("resume").fails(3);
        task.verb("resume").args(&[flag, two_replies]).fails(3);
        assert_eq!((&task.status()["blocked_on"], machine.model.request_count()), (&json!("budget"), 2));

        task.verb("resume").args(&[flag, plenty]).ok();
        assert_eq!(task.wait(), "finished");
        task.verb("status").ok().assert_has("3.3k").assert_has("$0.04");
    }
}

#[test]
fn a_budget_counts_earlier_turns_and_what_was_spent_before_a_crash() {
    let machine = Machine::new();
    machine.model.script([Reply::text("one"), Reply::shell("true"), Reply::silence(), Reply::shell("true")]);
    let task = machine.spawn_with("work", &["--step-budget", "3"]);
    task.send("more");
    machine.model.until_request(3);

    task.crash();

    task.verb("wait").fails(3).assert_has("3 of 3");
    assert_eq!(machine.model.request_count(), 4);
}

#[test]
fn time_runs_out_even_while_the_model_is_silent() {
    for flag in ["--time-budget", "--deadline"] {
        let machine = Machine::new();
        machine.model.respond(|_| Reply::silence());
        let task = machine.spawn_with("work", &[flag, "300ms"]);

        task.verb("wait").fails(3).assert_has(&format!("resume {} {flag}", task.id));
        task.verb("resume").fails(3);

        machine.model.respond(Reply::echo);
        task.verb("resume").args(&[flag, "1h"]).ok();
        assert_eq!(task.wait(), "echo: work");
    }
}

#[test]
fn a_command_that_outlasts_the_time_budget_keeps_its_result() {
    let machine = Machine::without_provider();
    let command = machine.held_command("build");
    let task = machine.spawn_with(&command.text(), &["--agent", "shell", "--time-budget", "300ms"]);
    task.verb("wait").fails(3);

    command.release();
    task.verb("resume").args(&["--time-budget", "1h"]).ok();

    assert_eq!((task.wait(), command.runs()), ("build began\nbuild ended".into(), 1));
}

#[test]
fn a_price_that_was_added_after_spawn_serves_a_cost_budget_on_resume() {
    let machine = Machine::new();
    let task = machine.idle_task();
    task.verb("resume").args(&["--cost-budget", "0.02"]).fails(2).assert_has("[prices.\"scripted\"]");

    machine.write_config("[prices.scripted]\ninput = 10\noutput = 20");
    task.verb("resume").args(&["--cost-budget", "0.02"]).ok();

    three_steps(&machine);
    task.verb("send").args(&["more", "--wait"]).fails(3).assert_has("cost budget is spent");
}

#[test]
fn a_budget_runs_out_on_a_server_that_counts_no_tokens() {
    for (flag, limit) in [("--token-budget", "1000"), ("--cost-budget", "0.01")] {
        let machine = Machine::new();
        machine.write_config("[prices.scripted]\ninput = 10\noutput = 20");
        machine.model.respond(|_| Reply::shell("true").usage(0, 0));
        let task = machine.spawn_with("work", &[flag, limit, "--step-budget", "20"]);

        task.verb("wait").fails(3).assert_has(&format!("resume {} {flag}", task.id));
    }
}
