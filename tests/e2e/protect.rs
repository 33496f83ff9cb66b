//! `--protect`: a check cannot be passed by weakening the tests.

use basis_tasks_tests::*;

fn shell(machine: &Machine, script: &str) -> String {
    machine.command("sh").args(&["-ec", script]).ok()
}

fn with_tests(machine: Machine) -> Machine {
    machine.write(machine.home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n");
    shell(
        &machine,
        "mkdir -p tests/deep; echo 'exit 1' > tests/check.sh; echo x > tests/deep/data; echo x > other
         ln -s deep/data tests/link; echo '*.log' > .gitignore; git init -qb main; git add .; git commit -qm Start",
    );
    machine
}

const PROTECT: [&str; 4] = ["--protect", "tests/**", "--on-invalid", "abort"];

fn protected<'a>(machine: &'a Machine, command: &str, flags: &[&str]) -> Task<'a> {
    machine.spawn_with(command, &[&PROTECT, ["--agent", "shell"].as_slice(), flags].concat())
}

#[test]
fn each_kind_of_change_fails_the_answer() {
    let machine = with_tests(Machine::without_provider());
    for (command, finding) in [
        ("echo >> tests/check.sh; git commit -qam Weaken", "tests/check.sh (changed)"),
        (
            "git update-index --assume-unchanged tests/check.sh; echo > tests/check.sh",
            "tests/check.sh (changed)",
        ),
        ("mv tests/deep tests/moved", "tests/deep/data (deleted)"),
        ("touch tests/ignored.log", "tests/ignored.log (added)"),
        ("mkfifo tests/pipe", "tests/pipe (added)"),
        ("chmod +x tests/check.sh", "tests/check.sh (its mode was 6"),
        ("ln -sf ../other tests/link", "tests/link (changed)"),
        ("mv tests copy; ln -s copy tests", "tests (added)"),
    ] {
        let cause = protected(&machine, command, &["--worktree"]).verb("wait").fails(1);
        assert!(cause.contains(finding), "{command}: {cause}");
    }
    for (command, check) in
        [("true", "echo > tests/check.sh"), ("echo > tests/check.sh", "git checkout tests")]
    {
        let task = protected(&machine, command, &["--worktree", "--check", check]);
        assert!(task.verb("wait").fails(1).contains("tests/check.sh (changed)"), "{check}");
    }
}

#[test]
fn what_setup_makes_and_what_is_left_out_are_no_change() {
    let machine = with_tests(Machine::without_provider());
    let command = "touch tests/check.sh new; mkdir tests/out tests/__pycache__; touch tests/out/a tests/__pycache__/a.pyc";
    let task = protected(
        &machine,
        command,
        &["--worktree", "--setup", "touch tests/made", "--protect", "!tests/out"],
    );
    task.wait();
    assert!(task.verb("status").ok().contains("unchecked"));
    task.verb("merge").ok();
}

#[test]
fn the_start_holds_across_a_crash_and_later_turns_without_git() {
    let machine = Machine::new();
    machine.write("tests/check.sh", "exit 1\n");
    let held = machine.held_command("held");
    machine.model.script([Reply::shell(format!("echo > tests/check.sh; {}", held.text()))]);
    let task = machine.spawn_with("work", &[&PROTECT[..], &["--validate", "none"]].concat());
    held.until_started();
    machine.kill_everything();

    assert!(task.verb("wait").fails(1).contains("tests/check.sh"));
    assert!(task.verb("send").args(&["more", "--wait"]).fails(1).contains("tests/check.sh"));
    machine.write("tests/check.sh", "exit 1\n");
    assert_eq!(task.ask("last"), "echo: last");
}

#[test]
fn a_step_in_a_subfolder_inherits_it() {
    let machine = with_tests(Machine::without_provider());
    machine.write("src/lib", "");
    machine.write("flow.toml", "[steps.cheat]\nrun = 'rm ../tests/check.sh'\nworkdir = 'src'");
    let task = machine.task(machine.cli(&["run", "flow.toml"]).args(&PROTECT).ok());
    assert!(task.verb("wait").fails(1).contains("step `cheat` failed: validation failed"));
}

#[test]
fn a_merge_refuses_a_change_that_came_after_the_answer() {
    let machine = with_tests(Machine::without_provider());
    let task = protected(&machine, "touch new", &["--worktree"]);
    task.wait();
    machine.write(task.path("workdir").join("tests/check.sh"), "exit 0\n");

    assert!(task.verb("merge").fails(2).contains("protected files: tests/check.sh"));
    task.verb("merge").arg("--force").ok();
    assert_eq!(machine.read("tests/check.sh"), "exit 0\n");
}

#[test]
fn a_glob_whose_folder_is_missing_gets_a_warning() {
    let machine = with_tests(Machine::without_provider());
    let warnings = |glob| machine.cli(&["spawn", "true", "--agent", "shell", "--protect", glob]).run().stderr;
    warnings("test/**").assert_has("matches nothing yet");
    warnings("tests/**").assert_lacks("matches nothing");
}
