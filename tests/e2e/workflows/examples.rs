//! Each workflow in `examples/`, on a real repository.

use super::*;

fn example<'a>(machine: &'a Machine, name: &str, inputs: &[&str]) -> Task<'a> {
    let file = format!("{}/../examples/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let flags: Vec<_> = inputs.iter().flat_map(|input| ["--set", input]).collect();
    machine.task(machine.cli(&["run", &file]).args(&flags).ok())
}

#[test]
fn fix_tests_mends_until_the_tests_pass() {
    let machine = Machine::new();
    make_repository(&machine);
    let mend = Reply::call("write_file", json!({"path": "mended", "content": ""}));
    machine.model.script([Reply::text("I found nothing"), mend, Reply::text("mended")]);

    let task = example(&machine, "fix-tests", &["test=cat mended"]);

    assert_eq!(task.wait(), "The tests pass.\n?? mended");
    assert_eq!(step(&task, "attempt")["round"], json!({"at": 3, "of": 5}));
    machine.model.last_request().last_user().assert_has("No such file");
}

#[test]
fn review_branch_reviews_each_changed_file_and_joins_the_reviews() {
    let machine = Machine::new();
    make_repository(&machine);
    shell(&machine, "git switch -qc work; touch 'a b' é; git add .; git commit -qm Work");

    let answer = example(&machine, "review-branch", &[]).wait();

    answer.assert_has("worst first").assert_has("the file a b,").assert_has("the file é,");
    assert_eq!(machine.model.request_count(), 3);
}

#[test]
fn release_tags_only_once_a_person_has_read_the_notes() {
    let machine = Machine::new();
    make_repository(&machine);
    machine.model.script([Reply::text("# News")]);
    let task = example(&machine, "release", &["version=1.4.0", "test=true"]);
    task.verb("wait").fails(3).assert_has("# News");
    assert_eq!(shell(&machine, "git tag"), "");

    task.verb("approve").ok();

    assert_eq!(task.wait(), "Tagged v1.4.0.");
    assert_eq!(shell(&machine, "git tag --format='%(contents)'"), "# News");
    machine.model.last_request().last_user().assert_has("- Start");
}
