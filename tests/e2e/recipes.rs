//! Runs the shell blocks of `docs/recipes.md` as they stand.

use std::os::unix::fs::symlink;

use basis_tasks_tests::*;

const RECIPES: &str = include_str!("../../docs/recipes.md");

/// The blocks under the heading, each ready to run.
fn blocks<const N: usize>(machine: &Machine, heading: &str) -> [Invocation; N] {
    symlink(&machine.program, machine.home.join("basis-tasks")).unwrap();
    let section = RECIPES.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let scripts = section.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let run = |script| machine.command("/bin/sh").args(&["-ec", &format!("PATH=$HOME:$PATH\n{script}")]);
    scripts.map(run).collect::<Vec<_>>().try_into().unwrap_or_else(|_| panic!("expected {N} blocks"))
}

#[test]
fn a_failing_test_suite_is_fixed_within_a_budget() {
    let machine = Machine::new();
    machine.write("sum.sh", "echo $((2 - 2))\n");
    machine.write("test.sh", "[ \"$(sh sum.sh)\" = 4 ] || { echo 'the sum is wrong'; exit 1; }\n");
    machine.command("chmod").args(&["+x", "test.sh"]).ok();
    let fix = Reply::call("edit_file", json!({ "path": "sum.sh", "old": "-", "new": "+" }));
    machine.model.script([
        Reply::text("Nothing to fix."),
        fix.usage(5_000_000, 0),
        Reply::text("Fixed the sum."),
    ]);
    let [evening, morning, more] = blocks(&machine, "Fix a failing test suite");

    evening.ok();
    morning.fails(3).assert_has("--token-budget");
    assert_eq!(more.ok(), "Fixed the sum.");

    machine.model.requests()[1].last_user().assert_has("the sum is wrong");
    until("the notices are in", || machine.read("../notices.jsonl").contains(r#""state":"done""#));
}

#[test]
fn the_nights_work_is_pushed_for_a_pull_request() {
    let machine = Machine::new();
    let sh = |script: &str| machine.command("/bin/sh").args(&["-ec", script]).ok();
    machine.write(machine.home.join("gh"), "#!/bin/sh\necho \"gh $*\"\n");
    sh("chmod +x ~/gh; git init -q --bare ~/origin; git init -qb main; git remote add origin ~/origin
        git -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m Start");
    for name in ["api", "ui"] {
        machine
            .spawn_with(&format!("touch {name}"), &["--worktree", "--agent", "shell", "--name", name])
            .wait();
    }
    let [morning] = blocks(&machine, "Open a pull request");

    morning.ok().assert_has("gh pr create --head night-work");

    assert_eq!(sh("git -C ~/origin log --format=%s night-work; ls"), "Add ui\nAdd api\nStart");
}

#[test]
fn files_that_a_cron_job_drops_are_triaged() {
    let machine = Machine::new();
    let [start, cron, read] = blocks(&machine, "Triage files");
    start.clone().ok();
    machine.write("reports/disk.log", "disk is full");
    machine.write("reports/cert.log", "certificate expires");

    cron.clone().ok();
    start.ok();
    cron.ok();

    read.ok().assert_has("echo: disk is full").assert_has("echo: certificate expires");
    assert_eq!((machine.model.request_count(), machine.has("reports/disk.log")), (2, false));
}

#[test]
fn a_nightly_job_that_cron_runs_twice_is_one_task() {
    let machine = Machine::new();
    let [cron] = blocks(&machine, "Run a job every night");
    let on = |day: &str| {
        machine.write(machine.home.join("date"), format!("#!/bin/sh\necho {day}\n"));
        machine.command("chmod").arg("+x").arg(machine.home.join("date")).ok();
        cron.clone().ok()
    };

    let (first, again, next) = (on("2026-12-27"), on("2026-12-27"), on("2026-12-28"));

    assert!(first == again && first != next);
    machine.cli(&["wait", &first, &next]).ok();
    assert_eq!(machine.model.request_count(), 2);
}
