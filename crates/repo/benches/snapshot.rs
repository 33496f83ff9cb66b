//! Times a snapshot after a one-file change against `git status`, in a repository of 10,000 files.
//! It fails if the snapshot costs more than three times as much.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use basis_tasks_repo::{Checkout, Git, Identity, Worktree};

const FILES: usize = 10_000;
const ROUNDS: usize = 41;
const LIMIT: f64 = 3.0;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let home = tempfile::tempdir()?;
    let worktree = large_worktree(home.path())?;
    // Git reads again every file that is as new as its index, to the second. Let both indexes get older.
    std::thread::sleep(Duration::from_millis(1100));
    git(worktree.root(), &["status"])?;
    worktree.snapshot()?;

    let (mut statuses, mut snapshots) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        fs::write(worktree.root().join("d0/f0.txt"), format!("round {round}\n"))?;
        statuses.push(time(|| git(worktree.root(), &["status"]))?);
        snapshots.push(time(|| Ok(worktree.snapshot().map(drop)?))?);
    }
    let (status, snapshot) = (median(statuses), median(snapshots));
    let ratio = snapshot.div_duration_f64(status);
    println!(
        "{FILES} files, median of {ROUNDS}: git status {status:.1?}, snapshot {snapshot:.1?}, ratio {ratio:.2}"
    );
    if ratio > LIMIT {
        Err(format!("a snapshot costs more than {LIMIT} times `git status`").into())
    } else {
        Ok(())
    }
}

fn large_worktree(home: &Path) -> Outcome<Worktree> {
    let user = home.join("user");
    for file in 0..FILES {
        let folder = user.join(format!("d{}", file / 100));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("f{file}.txt")), format!("file {file}\n"))?;
    }
    for args in [&["init"][..], &["add", "."], &["-c", "gc.auto=0", "commit", "--no-gpg-sign", "-m", "start"]]
    {
        git(&user, args)?;
    }
    let git = Git::inherited();
    let checkout = Checkout::find(&git, &user)?;
    let worktree =
        Worktree::new(&git, checkout.repository(), &home.join("task"), "task", Identity::default());
    worktree.create(&checkout.head()?)?;
    Ok(worktree)
}

fn git(folder: &Path, args: &[&str]) -> Outcome<()> {
    let output =
        Command::new("git").args(args).current_dir(folder).envs(Identity::default().variables()).output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

fn time(work: impl FnOnce() -> Outcome<()>) -> Outcome<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
