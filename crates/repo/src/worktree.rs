//! A task's worktree: making it, finding it again, and removing it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Checkout, Commit, Error, Git, Identity, Result,
    confinement::Confinement,
    error::removed,
    files::{read_text, remove_entry, remove_folder},
    git::{self, Call, Lock},
    isolated::reset_record,
    store::Store,
};

/// Where the branches of tasks live, below `refs/heads`.
pub(crate) const BRANCH_FOLDER: &str = "basis-tasks";

/// The file of a worktree's record that appears when the first checkout has ended. Version 0.1 kept an index in it.
pub(crate) const CHECKOUT_MARKER: &str = "basis-tasks-index";

/// Settings under which the files are stored and restored as they are.
pub(crate) const EXACT_FILES: [&str; 7] = [
    "core.autocrlf=false",
    "core.ignoreStat=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.trustctime=true",
    "core.checkStat=default",
    "index.sparse=false",
];

/// The worktree, branch and snapshots of one task. The value only names them; [`Worktree::create`] makes them.
#[derive(Clone)]
pub struct Worktree {
    pub(crate) git: Git,
    pub(crate) repository: PathBuf,
    pub(crate) root: PathBuf,
    pub(crate) name: String,
    pub(crate) author: Identity,
    pub(crate) store: Store,
    /// The checkout whose sparse patterns and submodules a new worktree gets.
    pub(crate) checkout: Option<PathBuf>,
    /// What a sandboxed task may not read. `None` without a sandbox.
    pub(crate) hidden: Option<Vec<PathBuf>>,
}

impl Worktree {
    /// `repository` is [`crate::Checkout::repository`], `root` an absolute path, and `name` a word that
    /// is unique in the repository and fit for a branch's name.
    pub fn new(git: &Git, repository: &Path, root: &Path, name: &str, author: Identity) -> Self {
        Self {
            git: git.clone(),
            repository: repository.into(),
            root: root.into(),
            name: name.into(),
            author,
            store: Store::beside(root),
            checkout: None,
            hidden: None,
        }
    }

    /// Names the top of the person's checkout, so that the worktree is as sparse and has its submodules.
    pub fn like(self, checkout: &Path) -> Self {
        Self { checkout: Some(checkout.into()), ..self }
    }

    /// Marks the task as sandboxed, with no right to read `hidden`. From its next use on, the worktree has a
    /// repository of its own, and git is confined whenever it works on the files.
    pub fn sandboxed(self, hidden: Vec<PathBuf>) -> Self {
        Self { hidden: Some(hidden), ..self }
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
            open.check_out_base(base)?;
        }
        Ok(open.snapshot(&[])?.commit)
    }

    /// Removes the folder, the branch and the snapshots, whatever they hold and whichever of them are left.
    pub fn remove(&self) -> Result<()> {
        if !self.repository.is_dir() {
            return Self::remove_folders(&self.root);
        }
        let lock = Lock::on(&self.repository)?;
        // Git's record goes first: a half-removed folder must never be taken for the task's work.
        if let Some(records) = self.records() {
            remove_folder(&records)?;
        }
        remove_folder(&self.root)?;
        for name in [self.branch_ref(), self.heads_ref(), self.old_snapshots_ref()] {
            self.clear_ref_lock(&name)?;
            self.without_snapshots(&["update-ref", "-d", &name]).holding(&lock).run()?;
        }
        remove_folder(self.store.folder())
    }

    /// Removes the files and snapshots of the worktree at `root`, for a caller that cannot name its repository.
    pub fn remove_folders(root: &Path) -> Result<()> {
        remove_folder(root)?;
        remove_folder(Store::beside(root).folder())
    }

    /// The folder in the repository that records this worktree.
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
        if !open.is_checked_out() {
            return Err(Error::WorktreeMissing(self.root.clone()));
        }
        open.isolate_if_sandboxed()?;
        Ok(open)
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
        self.store.forget_folder()?;
        self.clear_ref_lock(&self.branch_ref())?;
        // Git copies the sparse patterns of the checkout that it runs in.
        let args = ["worktree", "add", "--quiet", "--no-checkout", "--detach"];
        let add = match self.checkout.as_ref().map(|folder| Checkout::find(&self.git, folder)) {
            Some(Ok(checkout)) if checkout.repository() == self.repository => checkout.call(&args),
            _ => self.without_snapshots(&args),
        };
        add.arg(&self.root).arg(head.as_str()).holding(&lock).run()?;
        self.lock()
    }

    fn lock(&self) -> Result<Open<'_>> {
        let records = self.records().ok_or_else(|| self.unlinked())?;
        let lock = Lock::on(&records)?;
        let is_from_old_version = !self.store.folder().exists() && records.join(CHECKOUT_MARKER).exists();
        if is_from_old_version && self.hidden.is_some() {
            reset_record(&records)?;
        }
        self.store.prepare(&self.repository)?;
        let confinement = self.confinement(&self.repository, &records)?;
        Ok(Open { worktree: self, records, confinement, lock })
    }

    fn unlinked(&self) -> Error {
        Error::Unlinked { repository: self.repository.clone(), worktree: self.root.clone() }
    }

    /// A call that needs the repository's refs and objects, the snapshots, and no files.
    /// The objects that it writes stay with the snapshots until they are published.
    pub(crate) fn in_repository(&self, args: &[&str]) -> Call {
        self.store.add_to(self.without_snapshots(args), &self.repository)
    }

    /// A call that sees the repository as the person does, so that it cannot point a ref at what they lack.
    pub(crate) fn without_snapshots(&self, args: &[&str]) -> Call {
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

    /// Points a ref of ours at a commit that the person's repository has.
    pub(crate) fn set_ref(&self, name: &str, commit: &Commit, lock: &Lock) -> Result<()> {
        self.clear_ref_lock(name)?;
        self.without_snapshots(&["update-ref", name, commit.as_str()]).holding(lock).run()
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
    pub confinement: Confinement,
    pub lock: Lock,
}

impl Open<'_> {
    /// A call on the files. It has the person's settings, and never reads the worktree's `.git`.
    pub fn call(&self, args: &[&str]) -> Call {
        self.call_with_settings(&[], args)
    }

    pub fn call_with_settings(&self, settings: &[&str], args: &[&str]) -> Call {
        let Worktree { store, repository, .. } = self.worktree;
        store.add_to(self.call_without_snapshots(&self.confinement, settings, args), repository)
    }

    pub fn call_without_snapshots(
        &self,
        confinement: &Confinement,
        settings: &[&str],
        args: &[&str],
    ) -> Call {
        let Worktree { git, repository, root, .. } = self.worktree;
        let call = confinement.call(git, root, settings, args).env("GIT_DIR", &self.records);
        self.worktree.signed(call.env("GIT_COMMON_DIR", repository).holding(&self.lock))
    }

    pub fn checkout_marker(&self) -> PathBuf {
        self.records.join(CHECKOUT_MARKER)
    }

    pub fn is_checked_out(&self) -> bool {
        self.checkout_marker().exists()
    }
}

/// What git keeps while an operation is under way, and the operation's name.
const MARKS: [(&str, &str); 6] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("REVERT_HEAD", "revert"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("sequencer", "cherry-pick"),
];
const OTHER_LEFTOVERS: [&str; 3] = ["MERGE_MSG", "MERGE_MODE", "HEAD.lock"];

impl Open<'_> {
    pub fn unfinished_operation(&self) -> Option<&'static str> {
        self.in_git_dir(|folder| Ok(unfinished_operation(folder))).ok()?
    }
}

pub(crate) fn unfinished_operation(git_dir: &Path) -> Option<&'static str> {
    MARKS.iter().find(|(mark, _)| git_dir.join(mark).exists()).map(|(_, operation)| *operation)
}

/// During a rebase `HEAD` lacks the commits that are yet to be applied. This has them all.
pub(crate) fn head_before_rebase(git_dir: &Path) -> Option<Commit> {
    let read = |folder| read_text(&git_dir.join(folder).join("orig-head"));
    read("rebase-merge").or_else(|| read("rebase-apply"))?.trim().parse().ok()
}

pub(crate) fn forget_unfinished_operation(git_dir: &Path) -> Result<()> {
    let names = MARKS.iter().map(|(mark, _)| *mark).chain(OTHER_LEFTOVERS);
    names.map(|name| git_dir.join(name)).try_for_each(|path| remove_entry(&path))
}
