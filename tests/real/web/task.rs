//! The page of a task.

use basis_tasks_tests::*;

use super::{
    HOSTILE_START, assert_stayed_text, commit_all, hostile,
    page::{Page, Screen},
};

on_both_screens!(
    an_edit_is_approved_reviewed_and_merged,
    hostile_text_stays_text,
    a_killed_server_loses_and_doubles_nothing,
    a_long_history_opens_at_its_end_and_loads_backward,
    calls_are_settled_by_keyboard_or_elsewhere,
    a_task_is_steered_paused_given_more_and_cancelled,
);

fn open(task: &Task<'_>, machine: &Machine, served: &Served, screen: Screen) -> Page {
    let page = Page::sign_in(machine, served, screen);
    page.open(&format!("/tasks/{}", task.id));
    page
}

fn plan(statuses: [&str; 3]) -> Reply {
    let titles = ["Reproduce the failure", "Quote fields in the export", "Run the tests"];
    let steps = titles.iter().zip(statuses).map(|(title, status)| json!({"title": title, "status": status}));
    Reply::call("plan", json!({"steps": steps.collect::<Vec<_>>()}))
}

const OLD_EXPORT: &str =
    "def export(rows, out):\n    for row in rows:\n        out.write(\",\".join(row) + \"\\n\")\n";
const NEW_EXPORT: &str = "import csv\n\ndef export(rows, out):\n    csv.writer(out).writerows(rows)\n";
const EXPORT_TEST: &str = r#"import csv, io, sys
from export import export
out = io.StringIO()
export([["Paris, France"]], out)
fields = next(csv.reader([out.getvalue()]))
sys.exit(f"expected 1 field, got {fields}" if len(fields) > 1 else print("1 test passed"))
"#;

fn an_edit_is_approved_reviewed_and_merged(screen: Screen) {
    let machine = Machine::new();
    machine.write("export.py", OLD_EXPORT);
    machine.write("test.py", EXPORT_TEST);
    commit_all(&machine);
    machine.model.script([
        plan(["done", "active", "pending"]).and_shell("python3 -B test.py"),
        Reply::text("`export` joins fields by hand, so a **comma** splits one in two. The `csv` module quotes them.")
            .and_call("edit_file", json!({"path": "export.py", "old": OLD_EXPORT, "new": NEW_EXPORT})),
        plan(["done"; 3]).and_shell("echo 'Fields are quoted.' > NEWS && seq 300"),
        Reply::text("# Fixed\n\n- Fields are quoted\n- The test passes\n\n| File | Change |\n|---|--:|\n| `NEWS` | new |"),
    ]);
    let flags = ["--name", "export", "--worktree", "--check", "python3 -B test.py", "--step-budget", "20"];
    let task = machine.spawn_with(
        "The CSV export breaks on names with commas. Fix it.",
        &[&flags[..], &["--ask-before", "edit_file"]].concat(),
    );
    let served = machine.serve();
    let page = open(&task, &machine, &served, screen);

    page.until_shows(".ask", "--ask-before edit_file").assert_has("export.py");
    assert_eq!(page.texts(".ask del").len(), 2);
    page.until_shows(".ask ins", "csv.writer(out).writerows(rows)");
    page.until_shows(".call:has-text('test.py')", "expected 1 field").assert_has("exit status 1");
    assert_eq!(page.texts(".markdown strong"), ["comma"]);
    page.check_layout("approval");
    page.choose("Approve");

    page.until_shows("#state", "done");
    page.until_shows(".markdown h3", "Fixed");
    assert!(page.texts("#settled").is_empty());
    page.check_layout("done");
    page.until_shows(".output", "\n300").assert_lacks("\n150\n");
    page.click("summary:text-is('292 more lines')");
    page.until_shows(".output", "\n150\n");
    if !page.texts("#show-details").is_empty() {
        page.choose("Details");
    }
    page.until_shows("#details", "3 of 3 done").assert_has("Run the tests").assert_has("4 of 20");
    page.check_layout("details");
    page.press("Escape");

    page.choose("Changes");
    page.until_shows("#summary", "2 files changed").assert_has("checks passed");
    page.until_shows("#checks", "1 test passed");
    assert_eq!(page.texts(".file summary code"), ["NEWS", "export.py"]);
    page.until_shows(".file .diff ins", "import csv");
    page.check_layout("changes");

    machine.write("NEWS", "Something else.\n");
    commit_all(&machine);
    page.choose("Merge");
    page.until_shows("#outcome .bad", "NEWS");
    page.check_layout("conflict");
    assert_eq!(machine.read("export.py"), OLD_EXPORT);
    machine.command("git").args(&["reset", "-q", "--hard", "HEAD~"]).ok();
    page.choose("Merge");
    page.until_shows("#outcome .good", "into main");
    assert_eq!(machine.read("export.py"), NEW_EXPORT);
    page.open("/tasks/export/changes");
    page.until_shows("#summary", "merged").assert_has("2 files changed").assert_lacks("Merge");
}

fn hostile_text_stays_text(screen: Screen) {
    let (machine, text) = (Machine::new(), hostile());
    machine.write("hostile.txt", &text);
    commit_all(&machine);
    let name = "\"><img class=planted src=x>é.txt";
    let links = "[script](javascript:alert(1)) ![picture](http://pictures.invalid/x.png)";
    machine.model.script([
        Reply::text(format!("{links}\n\n{text}"))
            .and_shell("cat hostile.txt")
            .and_call("plan", json!({"steps": [{"title": text, "status": "active"}]}))
            .and_call(
                "write_file",
                json!({"path": name, "content": format!("{text}\u{202e}"), text.clone(): text}),
            ),
        Reply::text("Finished"),
    ]);
    let flags = ["--worktree", "--ask-before", "write_file", "--check", "cat hostile.txt"];
    let task = machine.spawn_with(&text, &flags);
    let served = machine.serve();
    let page = open(&task, &machine, &served, screen);

    page.until_shows(".ask ins", &text).assert_has("\\u{202e}");
    for part in ["h1", ".message", ".markdown", ".output", ".ask dt", ".ask dd"] {
        page.until_shows(part, HOSTILE_START);
    }
    assert_eq!(page.texts(".markdown a"), ["picture"]);
    assert_stayed_text(&page, "hostile");
    page.choose("Approve");
    page.choose("Review the changes");
    page.until_shows(".file", name).assert_has(&text);
    page.until_shows("#checks", HOSTILE_START);
    assert_stayed_text(&page, "hostile-changes");

    // Where the same text is not escaped it does add an element, and the policy then stops its script.
    assert!(page.take_problems().is_empty());
    page.evaluate(&format!("document.body.insertAdjacentHTML('beforeend', {text:?})"));
    assert_eq!(page.evaluate("document.querySelectorAll('.planted').length"), 1);
    until("the policy refuses", || page.take_problems().concat().contains("Content Security Policy"));
}

fn a_killed_server_loses_and_doubles_nothing(screen: Screen) {
    let machine = Machine::new();
    let (midway, build) = (Gate::new(), machine.held_command("build"));
    let words = "one two three four five six";
    machine.model.script([
        Reply::text(words).and_shell("echo missed").waits_midway(&midway),
        Reply::shell(build.text()),
        Reply::text("Finished"),
    ]);
    let mut served = machine.serve();
    let task = machine.spawn("Build it");
    let page = open(&task, &machine, &served, screen);
    let restart = |served: Served, meanwhile: &dyn Fn()| {
        let address = served.address.clone();
        drop(served);
        page.until_shows("#offline", "Reconnecting");
        meanwhile();
        let served = Served::start(machine.cli(&["serve", "--listen", &address]));
        page.until_gone("#offline");
        served
    };
    let begun = page.until_shows("#streaming", "one");
    page.fill("#composer textarea", "A draft");

    served = restart(served, &|| page.check_layout("offline"));
    assert!(words.starts_with(&page.until_shows("#streaming", &begun)));
    served = restart(served, &|| {
        midway.open();
        build.until_started();
    });
    page.until_shows("#live .output", "build began");
    let _served = restart(served, &|| ());
    assert_eq!(page.texts("#live .output").concat().trim(), "build began");
    page.check_layout("running");
    build.release();

    page.until_shows("#entries", "Answered");
    page.until_gone("#live > *");
    assert_eq!(page.texts(".markdown"), [words, "Finished"]);
    assert_eq!(page.texts(".output"), ["missed", "build began\nbuild ended"]);
    assert_eq!(page.evaluate("document.querySelector('#composer textarea').value"), "A draft");
    let followed = page.texts("#entries > li");
    page.open(&format!("/tasks/{}", task.id));
    assert_eq!(page.texts("#entries > li"), followed);
}

fn a_long_history_opens_at_its_end_and_loads_backward(screen: Screen) {
    let machine = Machine::new();
    let script = |rounds: std::ops::Range<usize>| {
        machine.model.script(rounds.map(|round| Reply::shell(format!("echo {round}"))));
        machine.model.script([Reply::text("Finished")]);
    };
    let loads_back_from = |page: &Page, rounds: usize| {
        page.until_shows(".output", &(rounds - 1).to_string());
        assert!(page.texts("#entries > li").len() <= 60);
        let is_last_in_sight =
            "document.querySelector('#entries > :last-child').getBoundingClientRect().top < innerHeight";
        assert_eq!(page.evaluate(is_last_in_sight), true);
        until("the start is loaded", || {
            page.evaluate("scrollTo(0, 0)");
            page.texts("#earlier").is_empty()
        });
        assert_eq!(page.texts(".output"), (0..rounds).map(|round| round.to_string()).collect::<Vec<_>>());
    };
    script(0..150);
    let task = machine.spawn("Count");
    task.wait();
    let served = machine.serve();
    let page = open(&task, &machine, &served, screen);
    loads_back_from(&page, 150);

    // So does a page that has missed more than one update holds.
    let address = served.address.clone();
    drop(served);
    script(150..220);
    task.ask("Count on");
    let _served = Served::start(machine.cli(&["serve", "--listen", &address]));
    loads_back_from(&page, 220);
}

fn calls_are_settled_by_keyboard_or_elsewhere(screen: Screen) {
    let machine = Machine::new();
    machine.model.script([
        Reply::shell("touch elsewhere"),
        Reply::shell("touch denied"),
        Reply::shell("echo again >> always"),
        Reply::shell("echo again >> always"),
        Reply::call("ask_user", json!({"question": "Which *colour*?"})),
        Reply::text("Finished"),
    ]);
    let task =
        machine.spawn_with("Work", &["--ask-before", "shell(touch *)", "--ask-before", "shell(echo *)"]);
    let served = machine.serve();
    let page = open(&task, &machine, &served, screen);

    page.until_shows(".ask", "touch elsewhere").assert_has("shell(touch *)");
    page.tab_to_and_type("[name=reason]", "Meant for the first. ");
    task.verb("approve").ok();
    page.until_shows(".ask", "touch denied");
    page.until_shows("#settled", "touch elsewhere” was settled elsewhere");
    page.check_layout("settled");

    page.tab_to_and_type("[name=reason]", "Not that file\n");
    machine.model.until_request(3).results()[1].assert_has("Not that file").assert_lacks("Meant for");
    page.until_shows(".ask", "echo again");
    page.tab_to_and_type(".ask [data-with]", "\n");

    assert_eq!(page.until_shows(".ask em", "colour"), "colour");
    page.tab_to_and_type("[name=text]", "Green");
    page.check_layout("question");
    page.press("Control+Enter");
    page.until_shows("#entries", "Finished").assert_has("Green");
    assert_eq!(machine.model.last_request().results()[4], "Green");
    assert_eq!(machine.read("always"), "again\nagain\n");
    assert!(machine.has("elsewhere") && !machine.has("denied") && page.texts("#settled").is_empty());
}

fn a_task_is_steered_paused_given_more_and_cancelled(screen: Screen) {
    let machine = Machine::new();
    let build = machine.held_command("build");
    machine.model.script([
        Reply::shell(build.text()),
        Reply::shell("true"),
        Reply::text("First"),
        Reply::text("Second"),
    ]);
    let task = machine.spawn_with("Build it", &["--step-budget", "2"]);
    let served = machine.serve();
    let page = open(&task, &machine, &served, screen);
    build.until_started();

    for (text, button) in [("Afterwards, this", "Send"), ("Use the other flag", "Steer")] {
        page.fill("#composer textarea", text);
        page.choose(button);
        until("the box is empty", || {
            page.evaluate("document.querySelector('#composer textarea').value") == ""
        });
    }
    page.choose("Pause");
    page.until_shows("#pause", "Stop now");
    page.check_layout("pausing");
    build.release();
    page.until_shows("#state", "paused");
    page.choose("Resume");
    assert_eq!(machine.model.until_request(2).last_user(), "Use the other flag");

    page.until_shows(".ask", "New budget, in replies");
    page.check_layout("budget");
    page.fill("[name=step_budget]", "9");
    page.choose("Resume");
    page.until_shows("#entries", "Second").assert_has("Steered");
    assert_eq!(machine.model.last_request().last_user(), "Afterwards, this");
    assert_eq!(task.status()["budgets"]["steps"], 9);

    if !page.texts("#show-details").is_empty() {
        page.choose("Details");
    }
    page.click("#ask-to-cancel");
    page.check_layout("cancel");
    page.choose("Cancel the task");
    page.until_shows("#state", "cancelled");
    assert_eq!(task.state(), "cancelled");
    assert!(page.texts("#composer").is_empty());
}
