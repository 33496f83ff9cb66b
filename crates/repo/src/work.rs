//! The work in a worktree: whether it is fit to merge, and whether it has been merged.

use std::path::Path;

use crate::confinement::within;
use crate::files::{copy_file, remove_entry};
use crate::git;
use crate::index::{Index, first_non_folder};
use crate::worktree::{BRANCH_FOLDER, Open};
use crate::{Checkout, Commit, Error, Result, Snapshot, Worktree};

/// What a task has to merge.
#[derive(Debug, Clone)]
pub struct Work {
    /// The task's last commit.
    pub(crate) head: Commit,
    /// `head`, or a commit on top of it with what the task left uncommitted.
    pub(crate) tip: Commit,
    /// What no merge brings along, such as a nested repository.
    pub left_out: Option<String>,
}

impl Work {
    pub fn tip(&self) -> &Commit {
        &self.tip
    }
}

impl Worktree {
    /// The files as they are now, or as they were last seen.
    /// Fails in the middle of a rebase or merge, and while git has conflicts on record.
    pub fn work(&self) -> Result<Work> {
        let Snapshot { commit, left_out } = match self.open() {
            Ok(open) => open.require_no_conflict().and_then(|()| open.audited_snapshot())?,
            Err(missing @ Error::WorktreeMissing(_)) => {
                Snapshot { commit: self.newest_snapshot()?.ok_or(missing)?, left_out: None }
            }
            Err(error) => return Err(error),
        };
        let tip = self.result_of(&commit)?;
        if self.branch_left_behind(&tip)?.is_some() {
            return Err(Error::LeftBranch(self.branch()));
        }
        Ok(Work { head: self.head_at(&commit)?, tip, left_out })
    }

    /// The files as `snapshot` has them.
    pub fn work_at(&self, snapshot: &Commit) -> Result<Work> {
        Ok(Work { head: self.head_at(snapshot)?, tip: self.result_of(snapshot)?, left_out: None })
    }

    /// Fails if a submodule has work, which a merge of the worktree would leave behind.
    pub fn require_no_submodule_work(&self, work: &Work) -> Result<()> {
        match self.open() {
            Err(Error::WorktreeMissing(_)) => Ok(()),
            open => open?.require_no_submodule_work(&work.tip),
        }
    }

    /// What the worktree has that no snapshot holds, ignored files aside.
    pub fn left_out(&self) -> Result<Option<String>> {
        let open = self.open()?;
        let Snapshot { commit, left_out } = open.audited_snapshot()?;
        let submodule = match open.require_no_submodule_work(&commit) {
            Err(work @ Error::SubmoduleWork(_)) => Some(work.to_string()),
            other => other.map(|()| None)?,
        };
        Ok(lines(left_out, submodule))
    }

    /// The two commits between which lies what merging `snapshot` would bring to `checkout`.
    /// If that merge would conflict, it is the task's side of it.
    pub fn to_merge(&self, checkout: &Checkout, snapshot: &Commit) -> Result<(Commit, Commit)> {
        self.require_repository_of(checkout)?;
        let (ours, theirs) = (checkout.head()?, self.result_of(snapshot)?);
        match self.merged(checkout, &ours, &theirs) {
            Err(Error::Conflict(_)) => {
                let [one, other] = self.with_earlier_merge(&ours, &theirs)?;
                Ok((self.in_repository(&["merge-base", one.as_str(), other.as_str()]).commit()?, theirs))
            }
            merged => Ok((ours, merged?)),
        }
    }

    /// Whether removing the worktree would drop work: anything since `base` that is neither on a branch
    /// other than a task's, nor in `checkout` by way of a squash or a cherry-pick.
    pub fn has_unmerged_work(&self, base: &Commit, checkout: Option<&Checkout>) -> Result<bool> {
        let Some(snapshot) = self.snapshot_before_removal()? else { return Ok(false) };
        let result = self.result_of(&snapshot)?;
        for work in self.branch_left_behind(&result)?.iter().chain([&result]) {
            if self.is_unmerged(work, base, checkout)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_unmerged(&self, result: &Commit, base: &Commit, checkout: Option<&Checkout>) -> Result<bool> {
        let tasks = format!("--exclude={BRANCH_FOLDER}/*");
        let is_on_a_branch = |commit: &Commit| {
            let only_here =
                ["rev-list", "-n1", commit.as_str(), "--not", base.as_str(), &tasks, "--branches"];
            self.in_repository(&only_here).line().map(|found| found.is_empty())
        };
        if is_on_a_branch(result)? {
            return Ok(false);
        }
        for landing in self.store.landings() {
            if self.have_same_files(&landing.work, result)?
                && is_on_a_branch(&landing.landed).unwrap_or(false)
            {
                return Ok(false);
            }
        }
        let checkout = checkout.filter(|checkout| checkout.repository() == self.repository);
        let Some((checkout, ours)) = checkout.and_then(|it| Some((it, it.head().ok()?))) else {
            return Ok(true);
        };
        match self.merged(checkout, &ours, result) {
            Err(Error::Conflict(_)) => Ok(true),
            merged => Ok(!self.have_same_files(&merged?, &ours)?),
        }
    }

    /// A commit on top of `ours` with the files of both. Git runs in `checkout`, so that the attributes and
    /// merge drivers are the person's, and it changes no file there.
    pub(crate) fn merged(&self, checkout: &Checkout, ours: &Commit, theirs: &Commit) -> Result<Commit> {
        let [one, other] = self.with_earlier_merge(ours, theirs)?;
        match self.merge_trees(checkout, &one, &other)? {
            (tree, None) => self.commit_tree(&tree, &[ours], "Merged files"),
            (_, Some(conflicts)) => Err(Error::Conflict(conflicts)),
        }
    }

    /// The merged tree and, if the merge is not clean, the files with conflicts.
    pub(crate) fn merge_trees(
        &self,
        checkout: &Checkout,
        one: &Commit,
        other: &Commit,
    ) -> Result<(String, Option<Vec<String>>)> {
        let merge = checkout.call(&["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]);
        let merge = self.store.add_to(merge, &self.repository).arg(one.as_str()).arg(other.as_str());
        let output = merge.verdict()?;
        let mut fields = git::fields(&output.stdout).map(git::text);
        match fields.next() {
            Some(tree) => Ok((tree, (!output.status.success()).then(|| fields.collect()))),
            None => Err(Error::Failed { verb: "merge-tree".into(), detail: git::text(&output.stderr) }),
        }
    }

    /// The tip of the task's branch, if the task has switched away from it and `result` lacks it.
    fn branch_left_behind(&self, result: &Commit) -> Result<Option<Commit>> {
        let Some(tip) = self.ref_value(&self.branch_ref())? else { return Ok(None) };
        Ok((!self.is_ancestor(&tip, result)?).then_some(tip))
    }

    /// A commit with the snapshot's files and none of the earlier snapshots. No branch is moved to it.
    fn result_of(&self, snapshot: &Commit) -> Result<Commit> {
        let head = self.head_at(snapshot)?;
        if self.have_same_files(snapshot, &head)? {
            return Ok(head);
        }
        self.commit_tree(&snapshot.tree(), &[&head], "Uncommitted work")
    }

    pub(crate) fn require_repository_of(&self, checkout: &Checkout) -> Result<()> {
        if checkout.repository() != self.repository {
            let (checkout, repository) = (checkout.root().to_owned(), self.repository.clone());
            return Err(Error::OtherRepository { checkout, repository });
        }
        if self.root.canonicalize().is_ok_and(|root| root == checkout.root()) {
            return Err(Error::OwnWorktree(self.root.clone()));
        }
        Ok(())
    }

    pub(crate) fn is_ancestor(&self, older: &Commit, newer: &Commit) -> Result<bool> {
        let call = self.in_repository(&["merge-base", "--is-ancestor", older.as_str(), newer.as_str()]);
        Ok(call.verdict()?.status.success())
    }

    pub(crate) fn have_same_files(&self, one: &Commit, other: &Commit) -> Result<bool> {
        Ok(one == other || self.resolve(&one.tree())? == self.resolve(&other.tree())?)
    }

    /// Makes a commit among the snapshots, with no hook and no signature.
    pub(crate) fn commit_tree(&self, tree: &str, parents: &[&Commit], message: &str) -> Result<Commit> {
        let call = self.in_repository(&["commit-tree", "--no-gpg-sign", tree]);
        let call = parents.iter().fold(call, |call, parent| call.arg("-p").arg(parent.as_str()));
        call.input(format!("{}\n", message.replace('\0', "").trim_end())).commit()
    }
}

impl Open<'_> {
    /// A snapshot whose `left_out` also names an ignored file that the task has staged, as by `git add -f`.
    /// It costs more, so it is for verbs that could drop the file.
    pub(crate) fn audited_snapshot(&self) -> Result<Snapshot> {
        let Snapshot { commit, left_out } = self.snapshot(&[])?;
        let lacking =
            ["diff-index", "--cached", "--diff-filter=A", "--name-only", "-z", commit.as_str(), "--"];
        // An index that cannot be read has nothing staged.
        let listing = self.copy_of_tasks_index()?.call(&lacking).bytes().unwrap_or_default();
        let exists = |path: &&Path| first_non_folder(&self.worktree.root, path) == Some(*path);
        let staged = git::fields(&listing).map(git::path).find(exists);
        let staged =
            staged.map(|path| format!("{} is staged but ignored, and is not committed", path.display()));
        Ok(Snapshot { commit, left_out: lines(left_out, staged) })
    }

    fn copy_of_tasks_index(&self) -> Result<Index<'_>> {
        let Worktree { root, store, .. } = self.worktree;
        let copy = Index::named(self, "conflicts", &[])?;
        remove_entry(&copy.path)?;
        if store.is_isolated() {
            within(&[root, &store.scratch()], || copy_file(&root.join(".git/index"), &copy.path))?;
        } else {
            copy_file(&self.records.join("index"), &copy.path)?;
        }
        Ok(copy)
    }

    fn require_no_conflict(&self) -> Result<()> {
        if let Some(operation) = self.unfinished_operation() {
            return Err(Error::Unfinished { operation, worktree: self.worktree.root.clone() });
        }
        // `git stash pop` leaves no sign of its conflicts but in the task's index.
        let copy = self.copy_of_tasks_index()?;
        // An index that cannot be read records no conflict, and the search for markers still follows.
        let listing = copy.call(&["ls-files", "--unmerged", "-z", "--format=%(path)"]).bytes();
        let mut files: Vec<_> = git::fields(&listing.unwrap_or_default()).map(git::text).collect();
        files.dedup();
        if files.is_empty() { Ok(()) } else { Err(Error::Unresolved(files)) }
    }
}

fn lines(one: Option<String>, other: Option<String>) -> Option<String> {
    one.into_iter().chain(other).reduce(|one, other| format!("{one}\n{other}"))
}
