//! Storing a worktree's files, and comparing what was stored.

use std::{collections::HashSet, fs, path::PathBuf};

use crate::{
    Commit, Error, Result, Worktree,
    files::replace,
    git::{self, Call},
    index::{Differences, Index},
    worktree::{Open, head_before_rebase},
};

/// The note that lists the files which are treated as ignored although no rule covers them any more.
const ONCE_IGNORED: &str = "once-ignored";

/// The stored files of a worktree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// The same as the one before if neither the files nor `HEAD` have changed.
    pub commit: Commit,
    /// What it lacks beside ignored files, such as an unreadable file or a nested repository.
    pub left_out: Option<String>,
}

impl Worktree {
    /// Stores the files, new ones included and ignored ones not. No index that git shows is touched.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.open()?.snapshot(&[])
    }

    /// The files as they are now, or as they were last seen. Fails if the worktree has work beyond that.
    pub(crate) fn snapshot_before_removal(&self) -> Result<Option<Commit>> {
        if !self.root.is_dir() {
            return self.newest_snapshot();
        }
        let open = self.open()?;
        let Snapshot { commit, left_out } = open.audited_snapshot()?;
        if let Some(left_out) = left_out {
            return Err(Error::LeftOut(left_out));
        }
        open.require_published_refs()?;
        open.require_no_submodule_work(&commit)?;
        Ok(Some(commit))
    }

    /// Whether two snapshots have the same files on the same `HEAD`.
    pub fn are_alike(&self, one: &Commit, other: &Commit) -> Result<bool> {
        let contents = |snapshot: &Commit| -> Result<_> {
            Ok((self.resolve(&snapshot.tree())?, self.resolve(&snapshot.first_parent())?))
        };
        Ok(one == other || contents(one)? == contents(other)?)
    }

    pub(crate) fn head_at(&self, snapshot: &Commit) -> Result<Commit> {
        self.ref_value(&snapshot.first_parent())?.ok_or_else(|| Error::UnknownCommit(snapshot.to_string()))
    }
}

/// The last snapshot, as the next one needs to know it.
struct Previous {
    commit: Commit,
    tree: String,
    head: Commit,
}

impl Open<'_> {
    pub fn snapshot(&self, even_if_ignored: &[PathBuf]) -> Result<Snapshot> {
        let mut left_out = Vec::new();
        let (head, previous) = self.tips(&mut left_out)?;
        let index = Index::private(self)?;
        let mut differences = index.differences(&head)?;
        left_out.extend(self.leave_out_once_ignored(&mut differences)?);
        let Differences { changed, deleted, new, repositories } = differences;
        left_out.extend(repositories.into_iter().map(|path| Error::NestedRepository(path).to_string()));
        if !even_if_ignored.is_empty() {
            index.forget_base()?;
        }
        index.remove(&deleted)?;
        left_out.extend(index.add([&changed, &new, even_if_ignored].concat())?);

        let tree = index.call(&["write-tree"]).line()?;
        let commit = match previous {
            Some(previous) if previous.head == head && previous.tree == tree => previous.commit,
            previous => self.record(&tree, &head, previous)?,
        };
        Ok(Snapshot { commit, left_out: (!left_out.is_empty()).then(|| left_out.join("\n")) })
    }

    /// `HEAD` and the last snapshot.
    fn tips(&self, left_out: &mut Vec<String>) -> Result<(Commit, Option<Previous>)> {
        let worktree = self.worktree;
        let last = worktree.newest_snapshot()?.map_or("none".to_owned(), |last| last.to_string());
        let questions = format!("HEAD\n{last}^{{commit}}\n{last}^{{tree}}\n{last}^1\n");
        let answers = self.call(&["cat-file", "--batch-check=%(objectname)"]).input(questions).line()?;
        let mut ids = answers.lines().map(|line| line.parse::<Commit>().ok());
        let mut next = || ids.next().flatten();
        let linked_head = next();
        let previous = (|| Some(Previous { commit: next()?, tree: next()?.to_string(), head: next()? }))();
        let known = previous.as_ref().map(|previous| &previous.head);
        let head = if worktree.store.is_isolated() {
            self.exchange(known, left_out)?.or_else(|| known.cloned()).or(linked_head)
        } else {
            // A task may have switched to a branch that has no commit yet.
            head_before_rebase(&self.records).or(linked_head).or_else(|| known.cloned())
        };
        Ok((head.ok_or_else(|| Error::NoCommit(worktree.root.clone()))?, previous))
    }

    fn record(&self, tree: &str, head: &Commit, previous: Option<Previous>) -> Result<Commit> {
        if previous.as_ref().is_none_or(|previous| previous.head != *head) {
            self.keep_head(head)?;
        }
        self.copy_borrowed_objects(head, tree)?;
        let mut call =
            self.call(&["commit-tree", "--no-gpg-sign", "-m", "Snapshot", tree, "-p", head.as_str()]);
        if let Some(previous) = previous {
            call = call.arg("-p").arg(previous.commit.as_str());
        }
        let commit = call.commit()?;
        self.worktree.store.set_newest(&commit)?;
        Ok(commit)
    }

    /// Has later snapshots treat `paths` as ignored, for as long as they exist and are not committed.
    pub fn set_once_ignored<'a>(&self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        replace(&self.worktree.store.note(ONCE_IGNORED), git::joined(paths))
    }

    /// Returns a line on those that it took out of `differences`.
    fn leave_out_once_ignored(&self, differences: &mut Differences) -> Result<Option<String>> {
        let note = fs::read(self.worktree.store.note(ONCE_IGNORED)).unwrap_or_default();
        let noted: HashSet<_> = git::fields(&note).map(git::path).collect();
        let found: Vec<_> = differences.new.extract_if(.., |path| noted.contains(path.as_path())).collect();
        if found.len() < noted.len() {
            self.set_once_ignored(&found)?;
        }
        Ok(found.first().map(|first| {
            let more =
                if found.len() > 1 { format!(" (and {} more)", found.len() - 1) } else { String::new() };
            format!(
                "{}{more} was ignored before a rewind, and stays out until it is committed",
                first.display()
            )
        }))
    }
}

/// One file that differs between two snapshots.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub kind: ChangeKind,
    /// From the top of the worktree.
    pub path: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

impl Worktree {
    /// The files that differ, by name.
    pub fn changes(&self, from: &Commit, to: &Commit) -> Result<Vec<Change>> {
        let listing = self.compare(from, to, &["--name-status", "--no-renames", "-z"])?.bytes()?;
        let mut fields = git::fields(&listing);
        let mut changes = Vec::new();
        while let (Some(status), Some(path)) = (fields.next(), fields.next()) {
            let kind = match status {
                b"A" => ChangeKind::Added,
                b"D" => ChangeKind::Deleted,
                _ => ChangeKind::Modified,
            };
            changes.push(Change { kind, path: git::path(path).to_owned() });
        }
        Ok(changes)
    }

    /// The lines added to and removed from each file of [`Self::changes`]. A binary file has `None`.
    pub fn line_counts(&self, from: &Commit, to: &Commit) -> Result<Vec<Option<(u64, u64)>>> {
        let listing = self.compare(from, to, &["--numstat", "--no-renames", "-z"])?.bytes()?;
        let counts = |entry: &[u8]| {
            let mut numbers = entry.split(|byte| *byte == b'\t').map(|field| git::text(field).parse().ok());
            numbers.next()?.zip(numbers.next()?)
        };
        Ok(git::fields(&listing).map(counts).collect())
    }

    /// The difference as a unified diff, in the files' own encodings.
    pub fn patch(&self, from: &Commit, to: &Commit) -> Result<Vec<u8>> {
        self.compare(from, to, &["--patch", "--find-renames", "--no-ext-diff", "--no-textconv"])?.bytes()
    }

    fn compare(&self, from: &Commit, to: &Commit, options: &[&str]) -> Result<Call> {
        self.require(from)?;
        self.require(to)?;
        Ok(self.in_repository(&[&["diff-tree", "-r"], options, &[from.as_str(), to.as_str()]].concat()))
    }
}
