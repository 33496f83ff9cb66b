//! Putting files into a worktree: those of its first commit, or of a snapshot.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::confinement::within;
use crate::files::{copy_file, ensure_link, files_below, is_folder, make_folder, remove_entry, replace};
use crate::git;
use crate::index::{Differences, Index, first_non_folder};
use crate::worktree::Open;
use crate::worktree::forget_unfinished_operation;
use crate::{ChangeKind, Commit, Error, Result, Snapshot, Worktree};

impl Worktree {
    /// A snapshot that also has the ignored files which restoring `target` would overwrite or remove.
    /// Fails if a nested repository is among them.
    pub fn snapshot_before_restoring(&self, target: &Commit) -> Result<Snapshot> {
        let open = self.open()?;
        let snapshot = open.snapshot(&[])?;
        let submodules: HashSet<_> = self.submodules_in(target)?.into_keys().collect();
        let mut in_the_way = Vec::new();
        for change in self.changes(&snapshot.commit, target)? {
            let folder = self.root.join(&change.path);
            if change.kind == ChangeKind::Deleted {
                continue;
            } else if let Some(file) = first_non_folder(&self.root, &change.path) {
                in_the_way.extend((change.kind == ChangeKind::Added).then(|| file.to_owned()));
            } else if is_folder(&folder) && !submodules.contains(&change.path) {
                let inside = files_below(&folder);
                if inside.iter().flatten().any(|step| step == ".git") {
                    return Err(Error::NestedRepository(folder));
                }
                in_the_way.extend(inside.iter().map(|file| change.path.join(file)));
            }
            // No snapshot can hold the file of a nested repository that `target` has too.
            let mut holders = change.path.ancestors().skip(1).filter(|step| step.file_name().is_some());
            if change.kind == ChangeKind::Added
                && let Some(nested) = holders.find(|step| self.root.join(step).join(".git").exists())
                && folder.symlink_metadata().is_ok()
            {
                return Err(Error::NestedRepository(self.root.join(nested)));
            }
        }
        if in_the_way.is_empty() { Ok(snapshot) } else { open.snapshot(&in_the_way) }
    }

    /// Puts the files and the branch back to `snapshot`, making the worktree anew if it is gone.
    ///
    /// Files that no snapshot has, such as ignored ones, stay. Later snapshots go on leaving them out, even
    /// if their ignore rule is undone.
    pub fn restore(&self, snapshot: &Commit) -> Result<()> {
        let head = self.head_at(snapshot)?;
        let open = self.register(&head)?;
        if self.newest_snapshot()?.is_none() {
            self.store.set_newest(snapshot)?;
        }
        open.prepare_branch(&head)?;
        let index = Index::private(&open)?;
        index.forget_base()?;
        index.call(&["read-tree", "--reset", "-u", snapshot.as_str()]).run()?;
        if index.is_sparse()? {
            // What the task wrote outside the patterns.
            let mut changes = self.changes(&head, snapshot)?;
            changes.retain(|change| change.kind != ChangeKind::Deleted);
            let paths: Vec<PathBuf> = changes.into_iter().map(|change| change.path).collect();
            let write = ["checkout-index", "--force", "--ignore-skip-worktree-bits", "-z", "--stdin"];
            index.call(&write).input(git::joined(&paths)).run()?;
        }
        open.set_once_ignored(&Differences::find(&self.root, |args| index.call(args))?.new)?;
        open.finish_checkout(&head)
    }

    /// Makes a folder in the worktree. For a sandboxed task it follows no link that leads out of there.
    pub fn make_folder(&self, folder: &Path) -> Result<()> {
        let make = || make_folder(folder);
        if self.store.is_isolated() { within(&[&self.root], make) } else { make() }
    }
}

impl Open<'_> {
    /// The first checkout. It may reach the person's servers, as a partial clone or git-lfs needs to, and what it
    /// fetches goes into their repository.
    pub fn check_out_base(&self, base: &Commit) -> Result<()> {
        self.prepare_branch(base)?;
        let index = Index::private(self)?;
        let read = ["read-tree", "--reset", "-u", base.as_str()];
        self.call_without_snapshots(&self.confinement.without_limits(), &[], &read)
            .env("GIT_INDEX_FILE", &index.path)
            .run()?;
        self.finish_checkout(base)
    }

    fn prepare_branch(&self, head: &Commit) -> Result<()> {
        // git-crypt looks for its keys in the folder of the worktree, and not in that of the repository.
        let keys = self.worktree.repository.join("git-crypt");
        if keys.is_dir() {
            ensure_link(&keys, &self.records.join("git-crypt"))?;
        }
        self.isolate_if_sandboxed()?;
        self.in_git_dir(forget_unfinished_operation)?;
        self.point_branch_at(head)?;
        if self.worktree.store.is_isolated() { self.refresh_refs() } else { Ok(()) }
    }

    fn finish_checkout(&self, head: &Commit) -> Result<()> {
        self.unstage(head)?;
        if self.is_checked_out() {
            return Ok(());
        }
        self.clone_submodules(head)?;
        replace(&self.checkout_marker(), "")
    }

    /// Puts the task on its branch, at `head`.
    pub fn point_branch_at(&self, head: &Commit) -> Result<()> {
        let (worktree, branch) = (self.worktree, self.worktree.branch_ref());
        worktree.publish(head)?;
        if !worktree.store.is_isolated() {
            worktree.set_ref(&branch, head, &self.lock)?;
            return self.call(&["symbolic-ref", "HEAD", &branch]).run();
        }
        // This one first: after a crash, a snapshot copies it to the person's repository.
        self.in_git_dir(|folder| {
            remove_entry(&folder.join(format!("{branch}.lock")))?;
            replace(&folder.join(&branch), format!("{head}\n"))?;
            replace(&folder.join("HEAD"), format!("ref: {branch}\n"))
        })?;
        worktree.set_ref(&branch, head, &self.lock)
    }

    /// Makes the index that the task's own git commands see equal to `head`.
    pub fn unstage(&self, head: &Commit) -> Result<()> {
        let Worktree { root, store, .. } = self.worktree;
        // From the private index it knows which files are unchanged.
        let index = Index::for_task(self)?;
        remove_entry(&index.path)?;
        copy_file(&Index::private(self)?.path, &index.path)?;
        index.reset_to(head)?;
        if store.is_isolated() {
            within(&[root, &store.scratch()], || copy_file(&index.path, &root.join(".git/index")))
        } else {
            copy_file(&index.path, &self.records.join("index"))
        }
    }
}
