//! The branch that gets a merge, with the hooks and the signing that the person has set up.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::git::{self, Lock};
use crate::index::first_non_folder;
use crate::worktree::BRANCH_FOLDER;
use crate::worktree::unfinished_operation;
use crate::{Change, ChangeKind, Checkout, Commit, Error, Git, Result};

/// The hooks that git runs when it commits.
const COMMIT_HOOKS: [&str; 5] =
    ["pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-commit"];

/// The branch that gets a merge.
pub struct Target {
    git: Git,
    checkout: Checkout,
    branch: String,
    /// Whether the checkout is on it, so that its files change too.
    is_current: bool,
    /// Stands for the tip: of a branch that is yet to be made, or in a dry run.
    assumed_tip: Option<Commit>,
}

impl Target {
    /// The branch that the checkout is on.
    pub fn current(git: &Git, checkout: &Checkout) -> Result<Self> {
        let branch = checkout.branch()?.ok_or_else(|| Error::Detached(checkout.root().to_owned()))?;
        Ok(Self { git: git.clone(), checkout: checkout.clone(), branch, is_current: true, assumed_tip: None })
    }

    /// A branch that starts at the checkout's `HEAD`. It is made when something lands on it.
    pub fn new_branch(git: &Git, checkout: &Checkout, name: &str) -> Result<Self> {
        let full = format!("refs/heads/{name}");
        let is_reserved =
            name.starts_with('-') || name == "HEAD" || name.split('/').next() == Some(BRANCH_FOLDER);
        if is_reserved || !checkout.call(&["check-ref-format", &full]).verdict()?.status.success() {
            return Err(Error::BadBranchName(name.to_owned()));
        }
        // Git cannot have both `a` and `a/b`.
        let branches =
            checkout.call(&["for-each-ref", "--format=%(refname:strip=2)", "refs/heads"]).line()?;
        let clashes = |other: &&str| Path::new(other).starts_with(name) || Path::new(name).starts_with(other);
        if let Some(other) = branches.lines().find(clashes) {
            return Err(Error::BranchExists(other.to_owned()));
        }
        let (branch, assumed_tip) = (name.to_owned(), Some(checkout.head()?));
        Ok(Self { git: git.clone(), checkout: checkout.clone(), branch, is_current: false, assumed_tip })
    }

    pub fn branch(&self) -> &str {
        &self.branch
    }

    pub fn is_current(&self) -> bool {
        self.is_current
    }

    pub(crate) fn checkout(&self) -> &Checkout {
        &self.checkout
    }

    /// For a dry run: has the next merge start from `tip`, as if that had landed.
    pub fn assume(&mut self, tip: &Commit) {
        self.assumed_tip = Some(tip.clone());
    }

    pub fn tip(&self) -> Result<Commit> {
        match &self.assumed_tip {
            Some(tip) => Ok(tip.clone()),
            None if !self.is_current => {
                self.checkout.call(&["rev-parse", "--verify", &self.full_name()]).commit()
            }
            None if self.checkout.branch()?.as_ref() == Some(&self.branch) => self.checkout.head(),
            None => Err(Error::Switched(self.branch.clone())),
        }
    }

    fn full_name(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// Moves the branch, and the checkout's files if it is on it. False if the branch is no longer at `from`.
    pub(crate) fn advance(&mut self, from: &Commit, to: &Commit, lock: &Lock) -> Result<bool> {
        let call = if self.is_current {
            let options =
                ["--no-squash", "--no-autostash", "--no-verify-signatures", "--no-overwrite-ignore"];
            self.checkout.call(&[&["merge", "--quiet", "--ff-only"], &options[..], &[to.as_str()]].concat())
        } else {
            let old = if self.assumed_tip.is_some() { "" } else { from.as_str() };
            self.checkout.call(&["update-ref", "-m", "merge", &self.full_name(), to.as_str(), old])
        };
        match call.holding(lock).run() {
            Ok(()) => self.assumed_tip = None,
            Err(_) if self.tip()? != *from => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    pub(crate) fn refuse_overwriting(&self, changes: &[Change]) -> Result<()> {
        if !self.is_current || changes.is_empty() {
            return Ok(());
        }
        let git_dir = self.checkout.call(&["rev-parse", "--absolute-git-dir"]).bytes()?;
        if let Some(operation) = unfinished_operation(git::path(git_dir.trim_ascii_end())) {
            return Err(Error::CheckoutBusy(operation));
        }
        let uncommitted = self.checkout.uncommitted()?;
        let kinds: HashMap<_, _> =
            changes.iter().map(|change| (change.path.as_path(), change.kind)).collect();
        // A changed file, or one in a folder that is to become a file.
        let changed = uncommitted.iter().map(PathBuf::as_path).filter(|path| {
            kinds.contains_key(path) || path.ancestors().any(|it| kinds.get(it) == Some(&ChangeKind::Added))
        });
        // A file, perhaps ignored, where a new file or its folder is to go.
        let occupied = (changes.iter().filter(|change| change.kind == ChangeKind::Added))
            .filter_map(|change| first_non_folder(self.checkout.root(), &change.path))
            .filter(|path| kinds.get(path) != Some(&ChangeKind::Deleted));
        let in_the_way: BTreeSet<_> = changed.chain(occupied).collect();
        let in_the_way: Vec<_> = in_the_way.iter().map(|path| path.display().to_string()).collect();
        if in_the_way.is_empty() { Ok(()) } else { Err(Error::InTheWay(in_the_way)) }
    }

    /// The folder of the person's hooks. A relative `core.hooksPath` means the one in their checkout.
    pub fn hooks_folder(&self) -> Result<PathBuf> {
        let values =
            self.checkout.call(&["config", "--type=path", "-z", "--get-all", "core.hooksPath"]).bytes()?;
        // The last value is our own, which turns hooks off.
        Ok(match git::fields(&values).collect::<Vec<_>>()[..] {
            [.., folder, _] => self.checkout.root().join(git::path(folder)),
            _ => self.checkout.repository().join("hooks"),
        })
    }

    /// The folder of hooks, if git would run one of them for a commit.
    pub fn commit_hooks(&self) -> Result<Option<PathBuf>> {
        let folder = self.hooks_folder()?;
        Ok(COMMIT_HOOKS.iter().any(|name| is_program(&folder.join(name))).then_some(folder))
    }

    pub fn has_post_merge_hook(&self) -> Result<bool> {
        Ok(self.is_current && is_program(&self.hooks_folder()?.join("post-merge")))
    }

    pub fn run_post_merge_hook(&self, is_squash: bool) -> Result<()> {
        let hooks = format!("core.hooksPath={}", self.hooks_folder()?.display());
        let run = ["hook", "run", "post-merge", "--", if is_squash { "1" } else { "0" }];
        self.git.call(self.checkout.root(), &[&hooks], &run).run()
    }

    /// One of `changes` that alters the person's hooks once it has landed.
    pub fn changed_hook<'a>(&self, changes: &'a [Change]) -> Result<Option<&'a Path>> {
        let (root, mut folder) = (self.checkout.root(), self.hooks_folder()?);
        let hooks = fs::read_dir(&folder).into_iter().flatten().flatten();
        let mut places: Vec<_> = hooks.filter_map(|hook| hook.path().canonicalize().ok()).collect();
        // Husky's hooks are in `.husky/_`, and run the scripts in `.husky`.
        if folder.ends_with("_") {
            folder.pop();
        }
        places.push(folder.canonicalize().unwrap_or(folder));
        places.retain(|place| self.is_current && !root.starts_with(place));
        let is_hook = |path: &&Path| places.iter().any(|place| root.join(path).starts_with(place));
        Ok(changes.iter().map(|change| change.path.as_path()).find(is_hook))
    }

    /// If the person signs their commits, makes signed copies of those in `from..to` that have no signature,
    /// and of their descendants. Returns each copy by its original. Commits from a remote stay as they are.
    pub(crate) fn sign(&self, from: &Commit, to: &Commit) -> Result<HashMap<Commit, Commit>> {
        let mut copies = HashMap::new();
        let setting = self.checkout.call(&["config", "--type=bool", "commit.gpgSign"]).optional_line()?;
        if setting.as_deref() != Some("true") {
            return Ok(copies);
        }
        let tasks = format!("--exclude=*/{BRANCH_FOLDER}/*");
        let list =
            ["rev-list", "--topo-order", "--reverse", "--parents", to.as_str(), "--not", from.as_str()];
        for line in self.checkout.call(&list).arg(tasks).arg("--remotes").line()?.lines() {
            let ids = line.split(' ').map(str::parse).collect::<Result<Vec<Commit>>>()?;
            let Some((commit, parents)) = ids.split_first() else { continue };
            let object = self.checkout.call(&["cat-file", "commit", commit.as_str()]).line()?;
            let is_signed = object.lines().take_while(|it| !it.is_empty()).any(|it| it.starts_with("gpgsig"));
            if !is_signed || parents.iter().any(|parent| copies.contains_key(parent)) {
                let parents: Vec<_> = parents.iter().map(|it| copies.get(it).unwrap_or(it)).collect();
                let copy = self.signed_copy(commit, &parents)?;
                copies.insert(commit.clone(), copy);
            }
        }
        Ok(copies)
    }

    /// The person is its committer, since git picks and verifies a key by that address.
    fn signed_copy(&self, commit: &Commit, parents: &[&Commit]) -> Result<Commit> {
        // Unlike `call`, this stays in the terminal's process group, so that it can ask for a passphrase.
        let mut call = self.git.remote_call(self.checkout.root(), &["commit-tree", "-S", &commit.tree()]);
        for (name, value) in self.checkout.identity()?.variables() {
            call = call.env(name, value);
        }
        let call = parents.iter().fold(call, |call, parent| call.arg("-p").arg(parent.as_str()));
        git::as_copy_of(call, commit, |args| self.checkout.call(args))?.commit().map_err(
            |error| match error {
                Error::Failed { detail, .. } => Error::Unsigned(detail),
                other => other,
            },
        )
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|entry| entry.is_file() && entry.permissions().mode() & 0o111 != 0)
}
