//! What is refused before anything is recorded, and the pictures.

use super::*;

const FILE: &str = "[steps.'é']\nrun = '''\necho one\necho two\n'''\n[steps.b]\nneeds = ['é']\nrun = 'cat $BASIS_TASKS_OUTPUTS/é'\n";

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let machine = Machine::new();
    for saved in Saved::ALL {
        machine.write("flow.toml", saved.encode(FILE));
        assert_eq!(machine.cli(&["run", "flow.toml", "--wait"]).ok(), "one\ntwo", "{saved:?}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_nothing_is_recorded() {
    let machine = Machine::without_provider();
    for (rest, line, advice) in [
        ("needs = ['a']", 3, "a → a"),
        ("step_budgte = 3", 3, "`step_budget`"),
        ("validate = 'strikt'", 3, "strict"),
        ("deny = 'shel'", 1, "shell"),
        ("[steps.b]\nprompt = '{{steps.aa.output}}'", 4, "did you mean `a`?"),
        ("[steps.b]\nprompt = 'There is no model'", 3, "provider"),
    ] {
        machine.write("flow.toml", format!("[steps.a]\nrun = 'touch ran'\n{rest}"));
        machine
            .cli(&["run", "flow.toml"])
            .fails(2)
            .assert_has(&format!("flow.toml, line {line}:"))
            .assert_has(advice);
    }
    machine.write("flow.toml", "inputs.who = {}\nsteps.a.run = 'touch ran'");
    machine.cli(&["run", "flow.toml"]).fails(2).assert_has("--set who=");
    machine.cli(&["run", "flow.toml", "--set", "who"]).fails(2).assert_has("KEY=VALUE");
    machine.cli(&["run", "absent.toml"]).fails(2).assert_has("absent.toml");
    assert_eq!((machine.cli(&["list"]).json(), machine.has("ran")), (json!([]), false));
}

#[test]
fn a_dry_run_checks_and_draws_and_records_nothing() {
    let machine = Machine::without_provider();
    machine.write("flow.toml", FILE);
    let dry_run = || machine.cli(&["run", "flow.toml", "--dry-run"]);
    assert_eq!(dry_run().ok(), "é  run\nb  run     after é");
    dry_run().arg("--mermaid").ok().assert_has("flowchart TD").assert_has("n0 --> n1");
    assert_eq!(dry_run().json()["steps"][1]["needs"], json!(["é"]));

    machine.write("flow.toml", format!("{FILE}deny = 'shel'"));
    dry_run().fails(2).assert_has("shell");
    assert!(!machine.data.exists());
}
