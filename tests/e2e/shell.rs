//! Which shell runs a command, and what keeps it from waiting for a person.

use basis_tasks_tests::*;

fn answer(machine: &Machine, command: &str) -> String {
    machine.spawn_with(command, &["--agent", "shell"]).wait()
}

fn told(machine: &Machine, command: &str, flags: &[&str]) -> String {
    machine.model.script([Reply::shell(command), Reply::text("done")]);
    machine.spawn_with("Work", flags).wait();
    machine.model.last_request().results()[0].to_owned()
}

#[test]
fn a_model_gets_plain_bash_which_reads_no_start_up_file() {
    let mut machine = Machine::new();
    let file = machine.write("start-up", "echo read");
    machine.set_env("BASH_ENV", file);

    assert_eq!(told(&machine, r"echo {a,b}'\n'", &[]), "a\\n b\\n\n[exit status 0]");
    assert!(machine.model.last_request().body.to_string().contains("Run a command with bash"));
}

#[test]
fn a_persons_command_has_bashs_forms_and_keeps_the_meaning_that_it_has_in_sh() {
    let machine = Machine::new();
    machine.write("vars", "declare -A sizes=([a]=1); false");
    for (command, wanted) in [
        (r"echo 'a\nb'", "a\nb"),
        ("echo -n a; echo b $#", "ab 0"),
        ("(set -e; x=$(false; echo y); echo $x); echo $?", "1"),
        ("alias hi='echo hello'\nhi", "hello"),
        ("UID=5 GROUPS=6; echo $UID $GROUPS", "5 6"),
        (". ./vars; echo $?", "1"),
        ("false &> /dev/null || echo failed", "failed"),
        ("source vars; cat <(echo ${sizes[a]})", "1"),
        (&format!("echo 'a\\nb' # {}", "long".repeat(31 << 10)), "a\nb"),
    ] {
        assert_eq!(answer(&machine, command), wanted);
    }
    machine.spawn_with(". ./missing; true", &["--agent", "shell"]).until_state("failed");
}

#[test]
fn another_shell_can_be_named() {
    let machine = Machine::new();

    assert_eq!(told(&machine, "echo $0", &["--shell", "sh"]), "sh\n[exit status 0]");
    assert!(machine.model.last_request().body.to_string().contains("Run a command with sh"));
    machine.cli(&["spawn", "--shell", "no-such-shell", "Work"]).fails(2).assert_has("no-such-shell");
}

#[test]
fn git_waits_for_no_editor_and_no_password_dialog() {
    let mut machine = Machine::new();
    for name in ["GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "EDITOR"] {
        machine.set_env(name, "touch asked;:");
    }
    machine.set_env("GIT_ASKPASS", "/bin/echo");
    let command = "git init -q && git config user.name a && git config user.email a@example.com && \
        git config sequence.editor 'touch asked;:' && git commit -q --allow-empty -m first && \
        git commit -q --allow-empty --amend && git rebase -q -i --root && \
        git -c sequence.editor='touch own;:' rebase -q -i --root && \
        ! echo url=https://example.invalid | git credential fill";

    let result = told(&machine, command, &[]);

    assert!(result.contains("prompts disabled") && result.ends_with("[exit status 0]"), "{result}");
    assert!(!machine.has("asked") && machine.has("own"));
}

#[test]
fn a_check_whose_program_is_missing_blocks_before_any_retry() {
    let machine = Machine::new();
    let task = machine.spawn_with("Work", &["--check", "./lint"]);

    assert_eq!(task.until_state("blocked")["blocked_on"], "check");
    assert!(task.reason().contains("not found"));
    task.verb("resume").args(&["--check", "true"]).ok();
    assert_eq!((task.wait(), machine.model.request_count()), ("echo: Work".into(), 1));
}

#[test]
fn a_command_that_prints_for_ever_is_ended_and_fails_its_turn() {
    let machine = Machine::new();
    let task = machine.spawn_with("echo $$ > pid; exec yes", &["--agent", "shell"]);

    task.until_state("failed");
    task.reason().assert_has("more than 16 MiB");
    process::until_gone(machine.read("pid").trim().parse().unwrap());
}
