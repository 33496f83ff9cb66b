//! Runs tasks, kills one's processes, and saves what `attach` and `top` then show into the given folder.

mod svg;

use std::{env, fs, path::PathBuf};

use basis_tasks_tests::*;

const COLUMNS: u16 = 104;

/// Fails until the tax is right. Then its last part waits, so that there is something to adopt.
const TESTS: &str = r#". ./tax.sh
[ "$(gross 100)" = 119 ] || { echo "FAIL gross 100: expected 119, got $(gross 100)"; exit 1; }
echo "ok   gross 100"
touch ~/testing; until [ -e ~/killed ]; do sleep 0.05; done
[ "$(gross 0)" = 0 ] && echo "ok   gross 0"
"#;

fn main() -> std::io::Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).expect("a folder for the pictures"));
    let machine = Machine::new();
    machine.write_config("[prices.scripted]\ninput = 3.0\noutput = 15.0\n");
    fs::write(folder.join("attach.svg"), attach(&machine))?;
    fs::write(folder.join("top.svg"), top(&machine))
}

fn attach(machine: &Machine) -> String {
    machine.write("tax.sh", "gross() { echo $(($1 * 116 / 100)); }\n");
    machine.write("test.sh", TESTS);
    machine.model.script([
        Reply::shell("sh test.sh"),
        Reply::text("The rate is still 16%.")
            .and_call("edit_file", json!({"path": "tax.sh", "old": "$1 * 116", "new": "$1 * 119"}))
            .and_shell("sh test.sh"),
        Reply::text("The tax rate was **out of date**.\n\n- `gross` now adds 19%\n- both tests pass"),
    ]);
    let task = machine.spawn_with("Fix the failing test", &["--name", "fix-tests"]);
    until("the tests run", || machine.has(machine.home.join("testing")));
    task.crash();

    let terminal = open(machine, &["attach", "fix-tests"], 40);
    terminal.until_shows("adopted");
    machine.write(machine.home.join("killed"), "");
    terminal.until_shows("✓ done");
    terminal.press("Also note it in the changelog");
    terminal.until_shows("changelog");
    svg::of("basis-tasks attach, after kill -9 of the agent and the supervisor", terminal.emulate().screen())
}

fn top(machine: &Machine) -> String {
    let step = |title, status| json!({"title": title, "status": status});
    let steps =
        [step("Read the schema", "done"), step("Write the migration", "active"), step("Test it", "pending")];
    machine.model.script([Reply::call("plan", json!({"steps": steps})), Reply::silence()]);
    let asked = machine.model.request_count();
    machine.spawn_with("Split the users table", &["--name", "migrate"]);
    machine.model.until_request(asked + 2);

    machine.model.script([
        Reply::text("The tests pass, so this is ready to publish.").and_shell("git push origin v1.4.0")
    ]);
    machine
        .spawn_with("Release 1.4.0", &["--name", "release", "--ask-before", "shell"])
        .until_state("blocked");
    machine.spawn_with("tar czf ~/backup.tgz .", &["--name", "backup", "--agent", "shell"]).wait();

    let terminal = open(machine, &["top"], 20);
    terminal.until_shows("git push");
    svg::of("basis-tasks top", terminal.emulate().screen())
}

fn open(machine: &Machine, args: &[&str], rows: u16) -> Terminal {
    let mut terminal = machine.cli(args).at_terminal();
    terminal.resize(rows, COLUMNS);
    terminal
}
