//! `run`: graphs of child tasks.

mod control;
mod develop;
mod examples;
mod files;
mod overnight;
mod steps;

use basis_tasks_tests::*;

fn run<'a>(machine: &'a Machine, text: &str, flags: &[&str]) -> Task<'a> {
    machine.write("flow.toml", text);
    machine.task(machine.cli(&["run", "flow.toml"]).args(flags).ok())
}

/// What `status` says of one step.
fn step(task: &Task<'_>, name: &str) -> Value {
    let steps = task.status()["workflow"]["steps"].take();
    steps.as_array().unwrap().iter().find(|step| step["name"] == name).expect(name).clone()
}

fn until_step(task: &Task<'_>, name: &str, state: &str) {
    until(&format!("step {name} is {state}"), || step(task, name)["state"] == state);
}

/// The latest child of a step.
fn child<'a>(machine: &'a Machine, task: &Task<'_>, name: &str) -> Task<'a> {
    machine.task(step(task, name)["task"].as_str().unwrap())
}

/// `quick` and `slow`, and a prompt that joins them.
fn join(slow: &HeldCommand) -> String {
    format!(
        "[steps]\nquick.run = 'echo ran >> quick; echo QUICK'\nslow.run = '''{} '''\n\
         join.prompt = '{{{{steps.quick.output}}}}, {{{{steps.slow.output}}}}'",
        slow.text()
    )
}

const JOINED: &str = "echo: QUICK, slow began\nslow ended";

fn shell(machine: &Machine, script: &str) -> String {
    machine.command("sh").args(&["-ec", script]).ok()
}

/// Makes the working directory a repository with one commit, on `main`.
fn make_repository(machine: &Machine) {
    machine.write(machine.home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n");
    shell(machine, "git init -qb main; echo first > notes; git add .; git commit -qm Start");
}
