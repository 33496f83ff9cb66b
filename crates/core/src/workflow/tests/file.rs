use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::parse;
use crate::workflow::{Setting, Workflow};

const EVERY_KEY: &str = r#"
description = "Every key"
prelude = "set -e"
[inputs]
tries = 3
topic = { default = "cats", description = "What about" }
[roles.writer]
model = "large"
check = "true"
[steps.list]
run = "docker ps --format '{{.ID}}'"
idempotent = true
[steps.each]
for_each = "list"
role = "writer"
prompt = "{{ item }} and {{inputs.topic}}"
model = "{{inputs.topic}}"
step-budget = 5
ask_before = "shell"
[groups.polish]
steps = ["edit", "test"]
repeat = "{{inputs.tries}}"
until = "steps.test.done"
[steps.edit]
prompt = "Round {{round}}: {{steps.each.output}} {{steps.test.previous}}"
[steps.test]
needs = "edit"
run = "make"
[steps.end]
when = "steps.polish.output contains '<b>\"'"
run = "true"
ask_before = true
"#;

#[test]
fn each_fault_is_told_with_its_line_and_a_way_out() {
    let a = "[steps.alpha]\nrun = 'true'\n";
    let group = "[groups.g]\nsteps = ['alpha']\n";
    let cases = [
        (
            "[steps.b]\nrun = 'x'\nneeds = [\n'alpha',\n'alpah']",
            7,
            "unknown step `alpah`; did you mean `alpha`?",
        ),
        ("neds = []", 3, "unknown key `neds`; did you mean `needs`?"),
        ("modle = 'x'", 3, "did you mean `model`?"),
        ("[steps.b]\npromt = 'x'", 4, "did you mean `prompt`?"),
        ("[step.b]\nrun = 'x'", 3, "did you mean `steps`?"),
        ("[steps.b]\nprompt = '''\nx\n{{steps.alpha.ouput}}'''", 6, "did you mean `steps.alpha.output`?"),
        ("[steps.b]\nprompt = '{{steps.alpa.output}}'", 4, "did you mean `alpha`?"),
        ("[steps.b]\nprompt = '{{nonsense}}'", 4, "unknown placeholder `nonsense`"),
        ("```toml", 3, "Markdown fence"),
        ("[steps.b]\nrun =\u{a0}'x'", 4, "non-breaking space"),
        ("[steps.b]\nrun = “x”", 4, "curly quotes"),
        ("[steps.b]\nprompt = '{{inputs.x}}'", 4, "--set x=VALUE"),
        ("[steps.b]\nprompt = '{{item}}'", 4, "`for_each`"),
        ("[steps.b]\nprompt = '{{round}}'", 4, "inside a group"),
        ("[steps.b]\nprompt = '{{steps.alpha.previous}}'", 4, "did you mean `output`?"),
        ("[steps.b]\nprompt = 'a {{ b'", 4, "never closed"),
        ("[steps.b]\nrun = 'echo {{steps.alpha.output}}'", 4, "$BASIS_TASKS_OUTPUTS/alpha"),
        ("check = 'grep {{steps.alpha.output}}'", 3, "$BASIS_TASKS_OUTPUTS/alpha"),
        ("[steps.b]\nprompt = 'x'\nagent = 'shell'", 5, "write a command as `run`"),
        ("role = 'wrtier'\n[roles.writer]", 3, "did you mean `writer`?"),
        ("[roles.writer]\nneeds = []", 4, "unknown key `needs`"),
        ("prompt = 'x'", 3, "not both"),
        ("[steps.b]", 3, "needs `run` or `prompt`"),
        ("[steps.b]\nrun = ' '", 4, "blank"),
        ("[steps.'../b']\nrun = 'x'", 3, "cannot be a name"),
        ("needs = ['alpha']", 3, "cycle: alpha → alpha"),
        ("needs = 'b'\n[steps.b]\nprompt = '{{steps.alpha.output}}'", 3, "alpha → b → alpha"),
        ("when = 'alpha is good'", 3, "not a condition"),
        ("step_budget = 'many'", 3, "in `step_budget`: not a number"),
        ("step_budget = 1\nstep-budget = 2", 4, "one key"),
        ("run = 'again'", 3, "not TOML"),
        (group, 3, "needs `repeat`"),
        (&format!("{group}repeat = -1"), 5, "whole number"),
        (&format!("{group}repeat = 1\n[groups.h]\nrepeat = 1\nsteps = ['g']"), 8, "a group is in none"),
        (&format!("{group}repeat = 1\nuntil = 'steps.b.done'\n[steps.b]\nrun = 'x'"), 6, "add it to"),
    ];
    for (rest, line, message) in cases {
        let error = parse(&format!("{a}{rest}"), &[]).unwrap_err();
        assert!(error.line == Some(line) && error.message.contains(message), "{rest}: {error}");
    }
    assert!(parse("", &[]).unwrap_err().message.contains("no steps"));
}

#[test]
fn a_given_input_takes_the_type_of_its_default() {
    let text = "[inputs]\nn = 1\ns = ''\nl = []\nneeded = {}\n[steps.a]\nrun = 'x'";
    let file = parse(text, &[("n", "7"), ("s", "7"), ("l", "one")]).unwrap();
    assert_eq!(json!(file.inputs), json!({"n": 7, "s": "7", "l": ["one"], "needed": null}));
    assert_eq!(file.missing, ["needed"]);
    assert!(parse(text, &[("n", "seven")]).unwrap_err().message.contains("like 1"));
    assert!(parse(text, &[("neded", "x")]).unwrap_err().message.contains("did you mean `needed`?"));
}

#[test]
fn tool_names_make_ask_before_a_flag_of_the_steps_task() {
    let workflow = parse(EVERY_KEY, &[]).unwrap().workflow;
    let each = workflow.step("each").unwrap();
    assert_eq!((each.ask_before, &each.flags["ask_before"]), (false, &Setting::Fixed("shell".into())));
    assert!(workflow.step("end").unwrap().ask_before);
}

#[test]
fn a_steps_own_keys_come_before_those_of_its_role() {
    let workflow = parse(EVERY_KEY, &[]).unwrap().workflow;
    let flags = &workflow.step("each").unwrap().flags;
    assert_eq!(
        (&flags["model"], &flags["check"]),
        (&Setting::Input("topic".into()), &Setting::Fixed("true".into()))
    );
}

#[test]
fn a_recorded_workflow_reads_back_the_same() {
    let workflow = parse(EVERY_KEY, &[]).unwrap().workflow;
    let stored = serde_json::to_string(&workflow).unwrap();
    assert_eq!(serde_json::from_str::<Workflow>(&stored).unwrap(), workflow);
}

#[test]
fn the_graph_is_drawn_as_text_and_as_mermaid() {
    let file = parse(EVERY_KEY, &[]).unwrap();
    let text = r#"list    run
each    prompt  after list; for each line of list
polish  group   repeat 3; until steps.test.done
  edit  prompt  after each
  test  run     after edit
end     run     after polish; when steps.polish.output contains '<b>"'; asks before
"#;
    assert_eq!(file.workflow.to_text(&file.inputs), text);
    let mermaid = r#"flowchart TD
  n0["list"]
  n1(["each<br>for each line of list"])
  subgraph n2["polish, repeat 3, until steps.test.done"]
    n3(["edit"])
    n4["test"]
  end
  n5["end<br>when steps.polish.output contains '#60;b#62;#34;'<br>asks before"]
  n0 --> n1
  n1 --> n2
  n3 --> n4
  n2 --> n5
"#;
    assert_eq!(file.workflow.to_mermaid(&file.inputs), mermaid);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn a_mangled_file_is_read_or_refused_within_its_lines(
        at in 0..EVERY_KEY.len(),
        cut in 0..12_usize,
        put in "[a-z{}'\"\\[\\].é\n =]{0,4}",
    ) {
        let text = format!("{}{put}{}", &EVERY_KEY[..at], &EVERY_KEY[(at + cut).min(EVERY_KEY.len())..]);
        if let Err(error) = parse(&text, &[]) {
            prop_assert!(error.line.is_some_and(|line| line <= text.lines().count() + 1), "{error}");
        }
    }
}
