//! Files that move through a git repository.

use basis_tasks_tests::*;

use crate::rig::Fleet;

#[test]
fn another_worker_goes_on_from_the_last_snapshot() {
    let fleet = Fleet::start();
    let (client, first) = (&fleet.client, fleet.worker("ann", &[]));
    let git = |line: &str| client.command("sh").args(&["-c", line]).ok();
    git("git init -q seed && cd seed && echo seed > notes && git add . &&
         git -c user.name=T -c user.email=t@example.com commit -qm Seed && git clone -q --bare . ../origin.git");
    let note = || Reply::shell("echo $WORKER >> notes; cat notes");
    client.model.script([note(), Reply::silence(), note(), Reply::text("noted")]);
    let task = client.spawn_with("Take notes", &["--repo", "origin.git"]);
    client.model.until_request(2);

    drop(first);
    let _second = fleet.worker("bob", &[]);

    assert_eq!(task.wait(), "noted");
    assert_eq!(client.model.last_request().results()[1], "seed\nann\nbob\n[exit status 0]");
    assert_eq!(git(&format!("git -C origin.git show basis-tasks/{}:notes", task.id)), "seed\nann\nbob");

    git("mv origin.git away.git");
    client.model.script([note(), Reply::text("noted again")]);
    task.send("More");
    task.verb("wait").fails(3).assert_has("`git push` failed");
    git("mv away.git origin.git");
    task.verb("resume").ok();
    assert_eq!(task.wait(), "noted again");
    assert_eq!(git(&format!("git -C origin.git show basis-tasks/{}:notes", task.id)), "seed\nann\nbob\nbob");

    task.verb("merge").fails(2).assert_has("on the branch basis-tasks/");
    task.verb("rm").ok();
    git(&format!(
        "cd seed && git fetch -q ../origin.git basis-tasks/{} && git merge -q --squash FETCH_HEAD",
        task.id
    ));
    assert_eq!(client.read("seed/notes"), "seed\nann\nbob\nbob\n");
    client.cli(&["spawn", "x", "--repo", "missing.git"]).fails(2).assert_has("missing.git");
}

#[test]
fn develop_stays_with_one_host_and_is_merged_there() {
    let fleet = Fleet::start();
    let (client, workers) = (&fleet.client, ["ann", "bob"].map(|name| fleet.worker(name, &[])));
    let git = |line: &str| client.command("sh").args(&["-c", line]).ok();
    git("git init -q && git config user.name T && git config user.email t@example.com &&
         echo Sign it > PROMPT.md && git add . && git commit -qm Seed");
    client.model.respond(|request| match request.results_this_turn() {
        0 => Reply::shell("echo $WORKER >> signed"),
        _ => Reply::text("Sign it"),
    });

    let task = client.task(client.cli(&["develop", "--reviews", "0"]).ok());
    task.wait();

    let host = task.status()["fleet"]["host"].as_str().unwrap().to_owned();
    task.verb("merge").fails(2).assert_has(&host);
    let home = usize::from(workers[1].host() == host);
    workers[home].machine.cli(&["merge", &task.id]).dir(&client.work).ok();
    let signed = client.read("signed");
    assert!(
        signed.lines().count() > 1 && signed.lines().all(|name| name == ["ann", "bob"][home]),
        "{signed}"
    );
}

#[test]
fn a_task_on_another_worker_starts_from_the_files_of_the_one_before() {
    let fleet = Fleet::start();
    let (client, first_worker) = (&fleet.client, fleet.worker("ann", &[]));
    let script = "git init -q seed && cd seed &&
        git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m Seed &&
        git clone -q --bare . ../origin.git";
    client.command("sh").args(&["-c", script]).ok();
    let flags = ["--agent", "shell", "--repo", "origin.git"];
    let first = client.spawn_with("echo $WORKER > notes", &[&flags[..], &["--ask-after", "shell"]].concat());
    first.verb("wait").fails(3);
    let second =
        client.spawn_with("cat notes; echo $WORKER", &[&flags[..], &["--after", &first.id]].concat());
    assert_eq!(second.verb("status").json()["waiting_on"], "task");

    drop(first_worker);
    let _second_worker = fleet.worker("bob", &[]);
    first.verb("approve").ok();
    assert_eq!(second.wait(), "ann\nbob");
}

#[test]
fn lfs_files_reach_the_repository_and_the_next_worker() {
    let mut fleet = Fleet::start();
    let config = fleet.client.write("gitconfig", "[user]\nname = T\nemail = t@example.com\n");
    fleet.set_env("GIT_CONFIG_GLOBAL", config.to_str().unwrap());
    let (client, first) = (&fleet.client, fleet.worker("ann", &[]));
    let git = |line: &str| client.command("sh").args(&["-ec", line]).ok();
    git("git lfs install --skip-repo; git init -q --bare origin.git; git clone -q \"$PWD/origin.git\" seed
         cd seed; git lfs track '*.bin'; echo seed > notes.bin; git add .; git commit -qm Seed; git push -q");
    client.model.respond(|request| match request.results_this_turn() {
        0 | 1 => Reply::shell("echo $WORKER >> notes.bin"),
        _ => Reply::text("noted"),
    });
    let tasks = [&[][..], &["--sandbox", "workspace"]]
        .map(|flags| client.spawn_with("Take notes", &[&["--repo", "origin.git"], flags].concat()));
    for task in &tasks {
        task.wait();
        task.until_no_agent();
    }

    drop(first);
    let _second = fleet.worker("bob", &[]);

    for task in &tasks {
        task.send("More");
        task.wait();
        let id = &task.id;
        git(&format!("git clone -q --branch basis-tasks/{id} \"$PWD/origin.git\" {id}"));
        assert_eq!(client.read(format!("{id}/notes.bin")), "seed\nann\nann\nbob\nbob\n");
        git(&format!("git -C {id} show HEAD:notes.bin")).assert_has("oid sha256:");
    }
}
