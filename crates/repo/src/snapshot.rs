//! Storing a worktree's files, and bringing them back.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::git;
use crate::scratch::ScratchIndex;
use crate::worktree::Open;
use crate::{ChangeKind, Commit, Error, Result, Worktree};

/// How many files may fail, one after another, before the fault is taken to be not theirs.
const MAX_LEFT_OUT: usize = 100;

/// The stored files of a worktree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// The same as the one before if neither the files nor `HEAD` have changed.
    pub commit: Commit,
    /// Git's words on what it could not store, such as an unreadable file.
    pub left_out: Option<String>,
}

impl Worktree {
    /// Stores the files, new ones included and ignored ones not. No index or branch that git shows is touched.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.open()?.snapshot(&[])
    }

    /// A snapshot that also has the ignored files which restoring `target` would overwrite.
    pub fn snapshot_before_restoring(&self, target: &Commit) -> Result<Snapshot> {
        let open = self.open()?;
        let snapshot = open.snapshot(&[])?;
        let in_the_way: Vec<PathBuf> = (self.changes(&snapshot.commit, target)?.into_iter())
            .filter(|change| change.kind == ChangeKind::Added)
            .map(|change| change.path)
            .filter(|path| fs::symlink_metadata(self.root.join(path)).is_ok_and(|entry| !entry.is_dir()))
            .collect();
        if in_the_way.is_empty() { Ok(snapshot) } else { open.snapshot(&in_the_way) }
    }

    /// The snapshot that keeps all the others.
    pub fn newest_snapshot(&self) -> Result<Option<Commit>> {
        self.resolve(&self.snapshots_ref())?.map(|id| id.parse()).transpose()
    }

    /// Puts the files and the branch back to `snapshot`, making the worktree anew if it is gone.
    ///
    /// Ignored files stay. So do files that are newer than the last snapshot: take one first.
    pub fn restore(&self, snapshot: &Commit) -> Result<()> {
        let head = self.head_at(snapshot)?;
        self.inherit_snapshots(snapshot)?;
        self.register(&head)?.check_out(snapshot, &head)
    }

    /// Whether two snapshots have the same files on the same `HEAD`.
    pub fn are_alike(&self, one: &Commit, other: &Commit) -> Result<bool> {
        let contents = |snapshot: &Commit| -> Result<_> {
            Ok((self.resolve(&snapshot.tree())?, self.resolve(&snapshot.first_parent())?))
        };
        Ok(one == other || contents(one)? == contents(other)?)
    }

    pub(crate) fn head_at(&self, snapshot: &Commit) -> Result<Commit> {
        self.resolve(&snapshot.first_parent())?
            .ok_or_else(|| Error::UnknownCommit(snapshot.to_string()))?
            .parse()
    }
}

/// The last snapshot, as the next one needs to know it.
struct Previous {
    commit: String,
    tree: String,
    head: String,
}

impl Open<'_> {
    pub fn snapshot(&self, even_if_ignored: &[PathBuf]) -> Result<Snapshot> {
        let (head, previous) = self.tips()?;
        let index = ScratchIndex::new(self)?;
        let same_head = previous.as_ref().is_some_and(|previous| previous.head == head);
        let left_out = add_everything(&index, &head, same_head)?;
        if !even_if_ignored.is_empty() {
            update(&index, even_if_ignored)?;
        }
        let tree = index.call(&["write-tree"]).line()?;
        let commit = match previous {
            Some(previous) if same_head && previous.tree == tree => previous.commit.parse()?,
            previous => self.record(&tree, &head, previous.map(|previous| previous.commit))?,
        };
        index.install_as(&self.private_index())?;
        Ok(Snapshot { commit, left_out })
    }

    /// `HEAD` and the last snapshot, from one run of git.
    fn tips(&self) -> Result<(String, Option<Previous>)> {
        let last = self.worktree.snapshots_ref();
        let head = self.head_before_rebase().map_or("HEAD".to_owned(), |head| head.to_string());
        let questions = format!("{head}\n{last}\n{last}^{{tree}}\n{last}^1\n");
        let answers = self.call(&["cat-file", "--batch-check=%(objectname)"]).input(questions).line()?;
        let mut ids = answers.lines().map(|line| (!line.contains(' ')).then(|| line.to_owned()));
        let mut next = || ids.next().flatten();
        let head = next();
        let previous = (|| Some(Previous { commit: next()?, tree: next()?, head: next()? }))();
        // A task may have switched to a branch that has no commit yet.
        let head = head.or_else(|| Some(previous.as_ref()?.head.clone()));
        Ok((head.ok_or_else(|| Error::NoCommit(self.worktree.root.clone()))?, previous))
    }

    fn record(&self, tree: &str, head: &str, previous: Option<String>) -> Result<Commit> {
        let mut call = self.call(&["commit-tree", "--no-gpg-sign", "-m", "Snapshot", tree, "-p", head]);
        if let Some(previous) = previous {
            call = call.arg("-p").arg(previous);
        }
        let commit = call.commit()?;
        let name = self.worktree.snapshots_ref();
        self.worktree.clear_ref_lock(&name)?;
        self.call(&["update-ref", &name, commit.as_str()]).run()?;
        Ok(commit)
    }

    /// Makes the files those of `files`, on the task's branch at `head`, with nothing staged.
    pub fn check_out(&self, files: &Commit, head: &Commit) -> Result<()> {
        self.forget_unfinished_operation()?;
        self.point_branch_at(head)?;
        let index = ScratchIndex::new(self)?;
        index.call(&["read-tree", "--reset", "-u", files.as_str()]).run()?;
        index.install_as(&self.private_index())?;
        self.unstage(head)
    }

    pub fn point_branch_at(&self, head: &Commit) -> Result<()> {
        let branch = self.worktree.branch_ref();
        self.worktree.clear_ref_lock(&branch)?;
        self.call(&["update-ref", &branch, head.as_str()]).run()?;
        self.call(&["symbolic-ref", "HEAD", &branch]).run()
    }

    /// Makes the index that the task's own git commands see equal to `head`.
    pub fn unstage(&self, head: &Commit) -> Result<()> {
        let index = ScratchIndex::new(self)?;
        index.call(&["read-tree", "--reset", head.as_str()]).run()?;
        index.install_as(&self.records.join("index"))
    }
}

/// Brings `index` up to date with the files, and returns git's words on those it had to leave out.
///
/// What is in an index is exempt from ignore rules. So the index starts over from `head` whenever
/// the rules or the tracked files may have changed.
fn add_everything(index: &ScratchIndex<'_>, head: &str, same_head: bool) -> Result<Option<String>> {
    let add =
        || index.call(&["add", "--all", "--verbose", "--ignore-errors", "--no-warn-embedded-repo"]).verdict();
    let changes_rules =
        |added: &[u8]| added.split(|byte| *byte == b'\n').any(|line| line.ends_with(b".gitignore'"));
    let quick = if same_head { add().ok().filter(|output| !changes_rules(&output.stdout)) } else { None };
    let output = match quick {
        Some(output) => output,
        None => {
            let start_over = || index.call(&["read-tree", "--reset", head]).run();
            start_over().or_else(|_| index.clear().and_then(|()| start_over()))?;
            let Ok(output) = add() else { return add_by_name(index) };
            output
        }
    };
    Ok((!output.status.success()).then(|| git::text(&output.stderr)))
}

/// `git add` gives up if a file vanishes under it, as those of a running build do. This does not.
fn add_by_name(index: &ScratchIndex<'_>) -> Result<Option<String>> {
    let listing = index.call(&["ls-files", "-z", "--modified", "--others", "--exclude-standard"]).bytes()?;
    let mut paths: Vec<PathBuf> = git::fields(&listing).map(|name| git::path(name).to_owned()).collect();
    let mut left_out = Vec::new();
    while let Err(error) = update(index, &paths) {
        let cause = error.to_string();
        let is_blamed = |path: &PathBuf| cause.ends_with(&format!("process path {}", path.display()));
        let blamed = paths.iter().position(is_blamed).filter(|_| left_out.len() < MAX_LEFT_OUT);
        paths.remove(blamed.ok_or(error)?);
        left_out.push(cause);
    }
    Ok((!left_out.is_empty()).then(|| left_out.join("\n")))
}

/// Makes the entries of `paths` match their files, or their absence.
fn update(index: &ScratchIndex<'_>, paths: &[PathBuf]) -> Result<()> {
    let names = paths.iter().flat_map(|path| path.as_os_str().as_bytes().iter().chain(&[0]));
    let call = index.call(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]);
    call.input(names.copied().collect::<Vec<u8>>()).run()
}
