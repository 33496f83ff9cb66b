use std::sync::Arc;

use super::parse;
use crate::TaskId;
use crate::workflow::{Advance, Flow, Inputs, StepEvent, StepName, StepOutcome};

/// Runs a workflow whose children the test ends by hand.
struct Bench {
    flow: Flow,
    inputs: Inputs,
    limit: usize,
    /// Each start, as `unit: text`.
    started: Vec<String>,
}

impl Bench {
    fn new(text: &str) -> Self {
        let file = parse(text, &[]).unwrap();
        Self { flow: Flow::new(Arc::new(file.workflow)), inputs: file.inputs, limit: 8, started: Vec::new() }
    }

    fn go(&mut self) -> Advance {
        loop {
            let event = match self.flow.next(&self.inputs, self.limit) {
                Advance::Record(event) => event,
                Advance::Start(unit) => {
                    self.started
                        .push(format!("{unit}: {}", self.flow.assignment(&unit, &self.inputs).unwrap().text));
                    StepEvent::Started { unit, child: TaskId::from_seed(self.started.len().to_string()) }
                }
                stop => return stop,
            };
            self.flow.apply(&event);
        }
    }

    fn running(&mut self) -> Vec<String> {
        self.go();
        let mut units: Vec<_> = self.flow.running().values().map(ToString::to_string).collect();
        units.sort();
        units
    }

    fn end(&mut self, name: &str, outcome: StepOutcome) -> Advance {
        self.go();
        let unit = self.flow.running().values().find(|unit| unit.to_string() == name).expect(name).clone();
        self.flow.apply(&StepEvent::Ended { unit, outcome });
        self.go()
    }

    fn done(&mut self, name: &str, output: &str) -> Advance {
        self.end(name, StepOutcome::Done(output.into()))
    }

    fn fail(&mut self, name: &str, cause: &str) -> Advance {
        self.end(name, StepOutcome::Failed(cause.into()))
    }

    fn approve(&mut self, step: &str) -> Advance {
        assert_eq!(self.go(), Advance::Ask(name(step)));
        self.flow.apply(&StepEvent::Approved { step: name(step) });
        self.go()
    }
}

fn name(text: &str) -> StepName {
    text.to_owned().try_into().unwrap()
}

fn answer(text: &str) -> Advance {
    Advance::Finish(Ok(text.to_owned()))
}

const JOIN: &str =
    "[steps]\na.run = 'A'\nb.run = 'B'\nc.prompt = '{{steps.a.output}}+{{steps.b.output}} {{{{x}}'";

#[test]
fn a_join_waits_for_all_and_outputs_stay_text() {
    let mut bench = Bench::new(JOIN);
    assert_eq!(bench.done("a", "{{steps.b.output}}\n"), Advance::Await);
    let report = bench.flow.report(&bench.inputs);
    assert_eq!((report.phase, report.next), (vec![name("b")], vec![name("c")]));
    assert_eq!(report.steps[2].waits_for, [name("b")]);
    bench.done("b", "two");
    assert_eq!(bench.done("c", "three"), answer("three"));
    assert_eq!(bench.started, ["a: A", "b: B", "c: {{steps.b.output}}+two {{x}}"]);
}

#[test]
fn a_failure_waits_for_steps_under_way_and_a_retry_runs_only_the_rest() {
    let mut bench = Bench::new(&format!("{JOIN}\nd = {{ run = 'D', needs = 'b' }}"));
    assert_eq!(bench.fail("a", "boom"), Advance::Await);
    assert_eq!(bench.done("b", ""), Advance::Finish(Err("step `a` failed: boom".to_owned())));
    bench.flow.retry_failures();
    assert_eq!(bench.running(), ["a", "d"]);
    bench.done("a", "");
    bench.done("d", "last");
    assert_eq!(bench.done("c", "first"), answer("first\nlast"));
}

#[test]
fn a_fork_keeps_what_had_ended_and_starts_the_rest_anew() {
    let mut bench = Bench::new(JOIN);
    bench.done("a", "one");
    bench.flow.forget_running();
    bench.done("b", "two");
    assert_eq!(bench.started, ["a: A", "b: B", "b: B", "c: one+two {{x}}"]);
}

#[test]
fn a_condition_picks_a_branch_and_a_skip_carries_on_to_dependents() {
    let mut bench = Bench::new(
        "[steps]\ntest.run = 'x'\nship = { run = 'x', needs = 'test' }\ntell = { run = 'x', needs = 'ship' }
         fix = { prompt = '{{steps.test.output}}', when = 'steps.test.failed' }
         end = { run = 'x', when = 'steps.fix.done or steps.tell.done' }",
    );
    bench.fail("test", "boom");
    bench.done("fix", "");
    assert_eq!(bench.done("end", "ok"), answer("ok"));
    assert_eq!(bench.started, ["test: x", "fix: boom", "end: x"]);
}

#[test]
fn conditions_test_outputs() {
    for (test, output, runs) in [
        ("steps.a.output", " \n", false),
        ("steps.a.output", "x", true),
        ("steps.a.output == 'yes or no'", "yes or no\n", true),
        ("steps.a.output != 'yes'", "yes\n", false),
        ("steps.a.output contains 'b' and not steps.a.output contains 'z'", "abc", true),
        ("steps.a.output says 'no findings'", "I looked.\n\n**NO FINDINGS.**\n```\n", true),
        ("steps.a.output says 'no findings'", "No findings\nexcept one", false),
    ] {
        let mut bench = Bench::new(&format!("[steps]\na.run = 'x'\nb = {{ run = 'x', when = \"{test}\" }}"));
        assert_eq!(bench.done("a", output) == Advance::Await, runs, "{test} on {output:?}");
    }
}

const EACH: &str = "[steps]\nlist.run = 'x'\neach = { for_each = 'list', prompt = '<{{item}}>' }";

#[test]
fn items_keep_the_limit_and_their_order_and_only_failed_ones_run_again() {
    let mut bench = Bench::new(EACH);
    bench.limit = 2;
    bench.done("list", "a\r\n\nb c\nd");
    assert_eq!(bench.running(), ["each[1]", "each[2]"]);
    bench.done("each[2]", "B");
    bench.fail("each[1]", "boom");
    assert!(matches!(bench.done("each[3]", "D\n"), Advance::Finish(Err(_))));
    bench.flow.retry_failures();
    assert_eq!(bench.done("each[1]", "A"), answer("A\nB\nD\n"));
    assert_eq!(bench.started[1..], ["each[1]: <a>", "each[2]: <b c>", "each[3]: <d>", "each[1]: <a>"]);
}

#[test]
fn an_empty_list_is_done_and_an_endless_one_fails() {
    assert_eq!(Bench::new(EACH).done("list", "\n"), answer(""));
    let end = Bench::new(EACH).done("list", &"x\n".repeat(10_001));
    assert!(matches!(end, Advance::Finish(Err(cause)) if cause.contains("10000 lines")));
}

fn looping(keys: &str) -> Bench {
    Bench::new(&format!(
        "[steps]\nedit.prompt = '{{{{round}}}}/{{{{rounds}}}} {{{{steps.test.previous}}}}'
         test = {{ run = 'x', needs = 'edit' }}\nship = {{ run = 'x', needs = 'test' }}
         [groups.g]\nsteps = ['edit', 'test']\n{keys}"
    ))
}

#[test]
fn a_group_repeats_until_its_check_passes() {
    let mut bench = looping("repeat = 5\nuntil = 'steps.test.done'");
    bench.done("edit", "");
    bench.fail("test", "boom");
    bench.done("edit", "");
    bench.done("test", "");
    assert_eq!(bench.started, ["edit: 1/5 ", "test: x", "edit: 2/5 boom", "test: x", "ship: x"]);
}

#[test]
fn running_out_of_rounds_fails_until_but_not_stop_when() {
    let mut bench = looping("repeat = 1\nuntil = 'steps.test.done'");
    bench.done("edit", "");
    assert!(
        matches!(bench.fail("test", "boom"), Advance::Finish(Err(cause)) if cause.contains("test: boom"))
    );
    bench.flow.retry_failures();
    bench.go();
    assert_eq!(bench.started.last().unwrap(), "edit: 1/1 boom");

    let mut bench = looping("repeat = 1\nstop_when = \"steps.test.output == 'stop'\"");
    bench.done("edit", "");
    bench.done("test", "more");
    assert_eq!(bench.running(), ["ship"]);
    assert_eq!(looping("repeat = 0").go(), answer(""));
}

#[test]
fn a_person_is_asked_before_and_after_in_every_round() {
    let mut bench = Bench::new(
        "steps.a = { run = 'x', ask_before = true, ask_after = true }\ngroups.g = { steps = 'a', repeat = 2 }",
    );
    bench.approve("a");
    bench.done("a", "one");
    bench.approve("a");
    assert_eq!(bench.started.len(), 1);
    bench.approve("a");
    bench.done("a", "two");
    assert_eq!(bench.approve("a"), answer("two"));
}

#[test]
fn a_group_that_stops_at_a_skip_does_not_swallow_a_failure() {
    let mut bench = looping("repeat = 1\nstop_when = 'steps.test.skipped'");
    bench.done("edit", "");
    assert_eq!(bench.fail("test", "broken"), Advance::Finish(Err("step `test` failed: broken".to_owned())));
}

#[test]
fn with_keep_going_a_failure_holds_up_only_what_needs_it() {
    let mut bench = Bench::new(
        "keep_going = true\n[steps]\nlint.run = 'L'\nship = { run = 'S', needs = 'lint' }\n\
         list.run = 'I'\neach = { run = 'E', for_each = 'list' }",
    );
    bench.limit = 1;
    bench.fail("lint", "untidy");
    bench.done("list", "a\nb");
    bench.fail("each[1]", "no");
    let causes = "step `lint` failed: untidy\nstep `each[1]` failed: no";
    assert_eq!(bench.done("each[2]", "yes"), Advance::Finish(Err(causes.to_owned())));

    bench.flow.retry_failures();
    bench.limit = 8;
    assert_eq!(bench.running(), ["each[1]", "lint"]);
    bench.done("each[1]", "now");
    bench.done("lint", "");
    assert_eq!(bench.done("ship", "shipped"), answer("shipped\nnow\nyes"));
}
