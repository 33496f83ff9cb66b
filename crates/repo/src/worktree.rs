//! A task's worktree: making it, finding it again, and removing it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::removed;
use crate::git::{self, Call, Lock};
use crate::{Commit, Error, Git, Identity, Result};

/// Where the branches of tasks live, below `refs/heads`.
pub(crate) const BRANCH_FOLDER: &str = "basis-tasks";

/// Settings under which the files are stored and restored as they are, all of them.
const EXACT_FILES: [&str; 7] = [
    "core.autocrlf=false",
    "core.ignoreStat=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.trustctime=true",
    "core.checkStat=default",
    "index.sparse=false",
];

/// The worktree, branch and snapshots of one task. The value only names them; [`Worktree::create`] makes them.
#[derive(Clone)]
pub struct Worktree {
    git: Git,
    pub(crate) repository: PathBuf,
    pub(crate) root: PathBuf,
    name: String,
    pub(crate) author: Identity,
}

impl Worktree {
    /// `repository` is [`crate::Checkout::repository`], `root` an absolute path, and `name` a word that
    /// is unique in the repository and fit for a branch's name.
    pub fn new(git: &Git, repository: &Path, root: &Path, name: &str, author: Identity) -> Self {
        Self { git: git.clone(), repository: repository.into(), root: root.into(), name: name.into(), author }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn branch(&self) -> String {
        format!("{BRANCH_FOLDER}/{}", self.name)
    }

    /// Makes the worktree with its branch at `base`, and returns its first snapshot.
    /// A worktree that is already whole is left as it is.
    pub fn create(&self, base: &Commit) -> Result<Commit> {
        self.require(base)?;
        let open = self.register(base)?;
        if !open.is_checked_out() {
            open.check_out(base, base)?;
        }
        Ok(open.snapshot(&[])?.commit)
    }

    /// Starts this worktree's snapshots with another's, up to `newest`, so that they outlive their first
    /// owner. It does nothing once there are any.
    pub fn inherit_snapshots(&self, newest: &Commit) -> Result<()> {
        let lock = Lock::on(&self.repository)?;
        if self.newest_snapshot()?.is_none() {
            self.clear_ref_lock(&self.snapshots_ref())?;
            self.in_repository(&["update-ref", &self.snapshots_ref(), newest.as_str()])
                .holding(&lock)
                .run()?;
        }
        Ok(())
    }

    /// Removes the folder, the branch and the snapshots, whatever they hold and whichever of them are left.
    pub fn remove(&self) -> Result<()> {
        if !self.repository.is_dir() {
            return remove_folder(&self.root);
        }
        let lock = Lock::on(&self.repository)?;
        // Git's record goes first: a half-removed folder must never be taken for the task's work.
        if let Some(records) = self.records() {
            remove_folder(&records)?;
        }
        remove_folder(&self.root)?;
        for name in [self.branch_ref(), self.snapshots_ref()] {
            self.clear_ref_lock(&name)?;
            self.in_repository(&["update-ref", "-d", &name]).holding(&lock).run()?;
        }
        Ok(())
    }

    /// The folder in the repository where git keeps this worktree's index and `HEAD`.
    ///
    /// The worktree's `.git` file names it too, but a task can change that file.
    pub fn records(&self) -> Option<PathBuf> {
        let all = self.repository.join("worktrees");
        let link = self.root.parent()?.canonicalize().ok()?.join(self.root.file_name()?).join(".git");
        let is_ours = |records: &PathBuf| {
            fs::read(records.join("gitdir")).is_ok_and(|target| git::path(target.trim_ascii_end()) == link)
        };
        Some(all.join(self.root.file_name()?))
            .filter(is_ours)
            .or_else(|| fs::read_dir(&all).ok()?.flatten().map(|entry| entry.path()).find(is_ours))
    }

    /// Locks a worktree that is whole.
    pub(crate) fn open(&self) -> Result<Open<'_>> {
        if !self.root.is_dir() {
            return Err(Error::WorktreeMissing(self.root.clone()));
        }
        let open = self.lock()?;
        if open.is_checked_out() { Ok(open) } else { Err(Error::WorktreeMissing(self.root.clone())) }
    }

    /// Locks the worktree, which is first made, without files and at `head`, if it is not there.
    pub(crate) fn register(&self, head: &Commit) -> Result<Open<'_>> {
        let mut entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let has_files = entries.any(|entry| entry.file_name() != ".git");
        if has_files {
            return self.lock();
        }
        // Git cannot add two worktrees to one repository at once.
        let lock = Lock::on(&self.repository)?;
        if let Ok(open) = self.open() {
            return Ok(open);
        }
        if let Some(parent) = self.root.parent() {
            fs::create_dir_all(parent).map_err(Error::io(parent))?;
        }
        if let Some(records) = self.records() {
            remove_folder(&records)?;
        }
        remove_folder(&self.root)?;
        self.clear_ref_lock(&self.branch_ref())?;
        let add = self.in_repository(&["worktree", "add", "--quiet", "--no-checkout", "--detach"]);
        add.arg(&self.root).arg(head.as_str()).holding(&lock).run()?;
        self.lock()
    }

    fn lock(&self) -> Result<Open<'_>> {
        let records = self.records().ok_or_else(|| self.unlinked())?;
        Ok(Open { worktree: self, lock: Lock::on(&records)?, records })
    }

    fn unlinked(&self) -> Error {
        Error::Unlinked { repository: self.repository.clone(), worktree: self.root.clone() }
    }

    /// A call that needs the repository's objects and refs, and no files.
    pub(crate) fn in_repository(&self, args: &[&str]) -> Call {
        self.signed(self.git.call(&self.repository, &EXACT_FILES, args).env("GIT_DIR", &self.repository))
    }

    fn signed(&self, call: Call) -> Call {
        self.author.variables().into_iter().fold(call, |call, (name, value)| call.env(name, value))
    }

    /// The object that `revision` names, if any.
    pub(crate) fn resolve(&self, revision: &str) -> Result<Option<String>> {
        if !self.repository.is_dir() {
            return Err(self.unlinked());
        }
        self.in_repository(&["rev-parse", "--quiet", "--verify", revision]).optional_line()
    }

    /// Fails unless the repository has `commit`.
    pub fn require(&self, commit: &Commit) -> Result<()> {
        self.resolve(&commit.tree())?.map(drop).ok_or_else(|| Error::UnknownCommit(commit.to_string()))
    }

    pub(crate) fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch())
    }

    /// Not `refs/` and the branch's name: git would take that for the branch wherever a person names it.
    pub(crate) fn snapshots_ref(&self) -> String {
        format!("refs/basis-tasks/snapshots/{}", self.name)
    }

    /// Removes what a killed git left on a ref of ours, which would refuse every later update.
    pub(crate) fn clear_ref_lock(&self, name: &str) -> Result<()> {
        let lock = self.repository.join(format!("{name}.lock"));
        if lock.exists() { removed(&lock, fs::remove_file(&lock)) } else { Ok(()) }
    }
}

/// A worktree on which no other process of ours is at work.
pub(crate) struct Open<'a> {
    pub worktree: &'a Worktree,
    pub records: PathBuf,
    lock: Lock,
}

impl Open<'_> {
    pub fn call(&self, args: &[&str]) -> Call {
        let Worktree { git, repository, root, .. } = self.worktree;
        let call = git.call(root, &EXACT_FILES, args).env("GIT_DIR", &self.records);
        self.worktree
            .signed(call.env("GIT_COMMON_DIR", repository).env("GIT_WORK_TREE", root).holding(&self.lock))
    }

    /// The index of the last snapshot. It appears when the first checkout has ended.
    pub fn private_index(&self) -> PathBuf {
        self.records.join("basis-tasks-index")
    }

    pub fn is_checked_out(&self) -> bool {
        self.private_index().exists()
    }
}

fn remove_folder(folder: &Path) -> Result<()> {
    if fs::remove_dir_all(folder).is_err() {
        make_writable(folder);
    }
    removed(folder, fs::remove_dir_all(folder))
}

/// Build tools leave read-only folders, as Go's module cache does. What stays locked fails the removal.
fn make_writable(top: &Path) {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        if fs::symlink_metadata(&folder).is_ok_and(|entry| entry.is_dir())
            && fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).is_ok()
        {
            folders.extend(fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}
