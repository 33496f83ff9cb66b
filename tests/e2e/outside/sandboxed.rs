//! An outside agent inside the task's sandbox.

use basis_tasks_tests::*;

use super::prompted;

/// Shell code that prints, for each path, whether it can be written.
fn probe(paths: &str) -> String {
    format!("for path in {paths}; do (: >> $path) 2>/dev/null && echo yes || echo no; done")
}

#[test]
fn it_writes_only_its_state_and_its_work_and_reads_nothing_hidden() {
    let machine = Machine::without_provider();
    machine.write_config("[agents.main]\ncommand = '~/bin/main'\nstate = ['~/bin', '~/.main/new']\n");
    machine.write(machine.home.join("decoy"), "DECOY");
    let probe = probe("here ~/.main/new/a ~/elsewhere $BASIS_TASKS_CALL/allow-9");
    let setup = format!("{{ {probe}; cat ~/decoy 2>/dev/null; }} > seen");
    let puppet = Puppet::with_setup(machine.home.join("bin/main"), &setup);

    let (task, agent) = prompted(&machine, &puppet, &["--hide", "~/decoy"]);
    task.crash();
    agent.answer("Built");

    assert_eq!((task.wait(), machine.read("seen")), ("Built".into(), "yes\nyes\nno\nno\n".into()));
}

#[test]
fn night_works_for_codex_and_says_what_it_does_not_hold() {
    let mut machine = Machine::without_provider();
    machine.set_env("PATH", format!("{}/.codex/bin:/usr/bin:/bin", machine.home.display()));
    for file in [".codex/auth.json", ".codex/config.toml", ".claude/.credentials.json"] {
        machine.write(machine.home.join(file), format!("{file}\n"));
    }
    let (probe, logins) = (probe("~/.codex/config.toml"), "~/.codex/auth.json ~/.claude/.credentials.json");
    let setup = format!("{{ {probe}; echo $INITIAL_AGENT_MODE; cat {logins} 2>/dev/null; }} > seen");
    let puppet = Puppet::with_setup(machine.home.join(".codex/bin/codex-acp"), &setup);
    let spawn = ["spawn", "Build it", "--agent", "codex", "--profile", "night", "--no-worktree"];

    let id = machine.command("sh").args(&["-c", r#""$@" 2> told"#, "sh"]);
    let task = machine.task(id.arg(machine.program.to_str().unwrap()).args(&spawn).ok());
    let mut agent = puppet.accept();
    agent.open();
    agent.answer("Built");

    assert_eq!(task.wait(), "Built");
    assert_eq!(machine.read("seen"), "no\nagent-full-access\n.codex/auth.json\n");
    machine
        .read("told")
        .assert_has("shell(git push*) does not hold for codex")
        .assert_has("auth.json is not hidden");
    for (flags, cause) in [
        (["--ask-before", "shell(rm *)"], "cannot be set to ask"),
        (["--sandbox", "off"], "cannot be set to ask"),
        (["--network", "off"], "needs the network"),
    ] {
        machine.cli(&spawn).args(&flags).fails(2).assert_has(cause);
    }
    machine.cli(&spawn).args(&["--hide", "~/.codex", "--wait"]).fails(3).assert_has("keeps its state");
}
