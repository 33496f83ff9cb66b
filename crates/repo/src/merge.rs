//! Merging a worktree's work: the commits are made apart from the checkout, which then takes one fast-forward.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    Change, ChangeKind, Checkout, Commit, Error, Result, Target, Work, Worktree,
    git::{self, Lock},
    index::first_non_folder,
    store::Store,
};

/// An ignored folder can hold thousands.
const MAX_NAMED_FILES: usize = 20;

/// What a merge did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Merged {
    pub branch: String,
    /// The branch's tip after the merge.
    pub commit: Commit,
    /// Empty when the branch had the work already.
    pub changes: Vec<Change>,
}

/// A merge that has no conflict, and has changed nothing yet.
pub struct Merge<'a> {
    worktree: &'a Worktree,
    checkout: Checkout,
    work: &'a Work,
    /// Work of other tasks in this one's history, which the branch has in other commits.
    superseded: Vec<Commit>,
    /// The branch's tip before the merge.
    pub ours: Commit,
    /// Has the merged files.
    pub files: Commit,
    /// Empty when the branch has the work already.
    pub changes: Vec<Change>,
}

/// Which commits a merge makes, with their messages.
pub enum Style {
    /// The task's own commits, one for what it left uncommitted, and a merge commit if the branch has moved.
    Keep {
        uncommitted: String,
        merge: String,
    },
    Squash(String),
}

/// The commits of a merge. They are in the person's repository, and on no branch yet.
pub struct Commits {
    pub tip: Commit,
    /// Where the task's branch goes. `None` leaves it as it is.
    task: Option<Commit>,
    /// Whether `task` has all the work as it is. A squash does not, nor a commit that a hook has changed.
    is_in_history: bool,
}

impl<'a> Merge<'a> {
    /// Fails on a conflict, and if an uncommitted change of the person's is in the way.
    pub fn plan(worktree: &'a Worktree, work: &'a Work, target: &Target) -> Result<Self> {
        let (checkout, ours) = (target.checkout().clone(), target.tip()?);
        worktree.require_repository_of(&checkout)?;
        let files = worktree.merged(&checkout, &ours, &work.tip)?;
        let changes = worktree.changes(&ours, &files)?;
        target.refuse_overwriting(&changes)?;
        let superseded = worktree.superseded(&ours, &work.head);
        Ok(Self { worktree, checkout, work, superseded, ours, files, changes })
    }

    /// Fails if the merge adds conflict markers to a file.
    pub fn require_no_markers(&self) -> Result<()> {
        let changed = ["diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", "-G^(<{7}|>{7}) "];
        let call = self.worktree.in_repository(&changed).arg(self.ours.as_str()).arg(self.files.as_str());
        let mut files = Vec::new();
        for name in git::fields(&call.bytes()?) {
            let markers = |commit: &Commit| {
                let object = [commit.as_str().as_bytes(), b":", name].concat();
                let text =
                    self.worktree.in_repository(&["cat-file", "blob"]).arg(git::path(&object)).bytes()?;
                let is_marker = |line: &&[u8]| line.starts_with(b"<<<<<<< ") || line.starts_with(b">>>>>>> ");
                Ok::<_, Error>(text.split(|byte| *byte == b'\n').filter(is_marker).count())
            };
            if markers(&self.files)? > markers(&self.ours).unwrap_or(0) {
                files.push(git::text(name));
            }
        }
        if files.is_empty() { Ok(()) } else { Err(Error::Markers(files)) }
    }

    /// Fails if the merge would commit a file that the task has not, and that the checkout ignores.
    /// The worktree may lack the rule: the task has removed it, or the person has added it since.
    pub fn require_none_ignored(&self) -> Result<()> {
        let added = |changes: &[Change]| -> BTreeSet<PathBuf> {
            let added = changes.iter().filter(|change| change.kind == ChangeKind::Added);
            // Without `./`, git would take a leading colon for pathspec magic.
            added.map(|change| Path::new(".").join(&change.path)).collect()
        };
        let (uncommitted, landing) = (added(&self.uncommitted()?), added(&self.changes));
        // Git refuses to answer for a path that leads through a link.
        let is_reachable = |path: &&PathBuf| {
            first_non_folder(self.checkout.root(), path).is_none_or(|step| step == path.as_path())
        };
        let paths = git::joined(uncommitted.intersection(&landing).filter(is_reachable));
        if paths.is_empty() {
            return Ok(());
        }
        let check = self.checkout.call(&["check-ignore", "--no-index", "-z", "--stdin"]).input(paths);
        let output = check.verdict()?.stdout;
        let names = git::fields(&output).map(|name| git::text(name.strip_prefix(b"./").unwrap_or(name)));
        let ignored: Vec<_> = names.take(MAX_NAMED_FILES).collect();
        if ignored.is_empty() { Ok(()) } else { Err(Error::Ignored(ignored)) }
    }

    /// The messages of the task's own commits that the branch lacks, oldest first and merges aside.
    pub fn messages(&self) -> Result<Vec<String>> {
        self.own_commits("--format=%B")
    }

    fn own_commits(&self, format: &str) -> Result<Vec<String>> {
        let log = ["log", "--reverse", "--topo-order", "--no-merges", "--no-show-signature", format, "-z"];
        let log = self.worktree.in_repository(&log).arg(format!("{}..{}", self.ours, self.work.head));
        let log = self.superseded.iter().fold(log, |log, commit| log.arg(format!("^{commit}")));
        Ok(git::fields(&log.bytes()?).map(git::text).collect())
    }

    /// What the task left uncommitted.
    pub fn uncommitted(&self) -> Result<Vec<Change>> {
        self.worktree.changes(&self.work.head, &self.work.tip)
    }

    /// Makes the commits, with `git commit` if there are `hooks`. Those see all that the merge brings as
    /// staged changes, whatever the task has committed itself, and may change it.
    pub fn commit(&self, style: &Style, hooks: Option<&Hooks<'_>>) -> Result<Commits> {
        let Self { worktree, checkout, work, ours, .. } = self;
        let commit = |files: &Commit, parents: &[&Commit], message: &str| {
            let plain = worktree.commit_tree(&files.tree(), parents, message)?;
            worktree.publish(&plain)?;
            hooks.map_or(Ok(plain.clone()), |hooks| hooks.commit(&plain, parents, message))
        };
        let (uncommitted, merge) = match style {
            Style::Keep { uncommitted, merge } => (uncommitted, merge),
            Style::Squash(message) => {
                let tip = commit(&self.files, &[ours], message)?;
                return Ok(Commits { tip, task: None, is_in_history: false });
            }
        };
        let is_committed = work.tip == work.head;
        if !self.superseded.is_empty() {
            let own = self.own_commits("--format=%H")?;
            let own = own.iter().map(|id| id.parse()).collect::<Result<Vec<Commit>>>()?;
            let head = worktree.replay(checkout, &own, ours)?;
            if head != *ours {
                hooks.map(|hooks| hooks.inspect(ours, &head)).transpose()?;
            }
            // It has what is uncommitted, and what could not be replayed.
            let rest = || commit(&self.files, &[&head], if is_committed { merge } else { uncommitted });
            let tip = if worktree.have_same_files(&head, &self.files)? { head.clone() } else { rest()? };
            return Ok(Commits { tip, task: None, is_in_history: false });
        }
        let theirs =
            if is_committed { work.head.clone() } else { commit(&work.tip, &[&work.head], uncommitted)? };
        let is_in_history = worktree.have_same_files(&theirs, &work.tip)?;
        let files =
            if is_in_history { self.files.clone() } else { worktree.merged(checkout, ours, &theirs)? };
        let tip = if worktree.is_ancestor(ours, &theirs)? && worktree.have_same_files(&files, &theirs)? {
            hooks.filter(|_| work.head != *ours).map(|hooks| hooks.inspect(ours, &theirs)).transpose()?;
            theirs.clone()
        } else {
            commit(&files, &[ours, &theirs], merge)?
        };
        // The task's files stay as they are, so its branch must not take a hook's changes to them.
        let task = if is_in_history { theirs } else { work.head.clone() };
        Ok(Commits { tip, task: Some(task), is_in_history })
    }

    /// For a dry run: later merges into `target` go on as if this one had landed.
    pub fn assume(&self, commits: &Commits, target: &mut Target) -> Result<()> {
        target.assume(&commits.tip);
        // No branch gets the commit, so these notes count for this run alone.
        self.worktree.note_shared_landing(self.work, &commits.tip, &Lock::on(&self.worktree.repository)?)
    }

    /// Signs the commits if the person signs theirs, and moves the branch to them.
    /// Returns `None`, and leaves the branch alone, if it has moved since the merge was planned.
    pub fn land(&self, commits: &Commits, target: &mut Target) -> Result<Option<Merged>> {
        let Self { worktree, ours, .. } = self;
        let signed = target.sign(ours, &commits.tip)?;
        let as_signed = |commit| signed.get(commit).unwrap_or(commit);
        let tip = as_signed(&commits.tip);

        let lock = Lock::on(&worktree.repository)?;
        if target.tip()? != *ours {
            return Ok(None);
        }
        let changes = worktree.changes(ours, tip)?;
        target.refuse_overwriting(&changes)?;
        // The task's side comes first, so that a repeat after a crash makes no second commit.
        if !commits.is_in_history {
            worktree.store.add_landing(&self.work.tip, tip, None)?;
        }
        worktree.note_shared_landing(self.work, tip, &lock)?;
        match commits.task.as_ref().map(|task| (as_signed(task), worktree.open())) {
            Some((task, Ok(open))) => open.point_branch_at(task).and_then(|()| open.unstage(task))?,
            None | Some((_, Err(Error::WorktreeMissing(_)))) => {}
            Some((_, Err(error))) => return Err(error),
        }
        let merged = Merged { branch: target.branch().to_owned(), commit: tip.clone(), changes };
        Ok(target.advance(ours, tip, &lock)?.then_some(merged))
    }
}

impl Worktree {
    /// A whole [`Merge`] into the checkout's branch, with no hook and no check.
    /// What the task left uncommitted becomes one commit with `message`.
    pub fn merge_into(&self, checkout: &Checkout, message: &str) -> Result<Merged> {
        let (mut target, work) = (Target::current(&self.git, checkout)?, self.work()?);
        let merge = Merge::plan(self, &work, &target)?;
        if merge.changes.is_empty() {
            return Ok(Merged {
                branch: target.branch().to_owned(),
                commit: merge.ours,
                changes: Vec::new(),
            });
        }
        merge.require_no_markers()?;
        let style =
            Style::Keep { uncommitted: message.into(), merge: format!("Merge branch '{}'", self.branch()) };
        let landed = merge.land(&merge.commit(&style, None)?, &mut target)?;
        landed.ok_or_else(|| Error::BranchMoved(target.branch().to_owned()))
    }
}

impl Worktree {
    /// Names this worktree's trial worktree, which is as sparse and as confined.
    pub fn trial(&self) -> Self {
        let root = self.root.with_added_extension("merge");
        Self { name: format!("{}.merge", self.name), store: Store::beside(&root), root, ..self.clone() }
    }

    /// Makes the worktree anew at a commit of the person's repository. Unlike [`Self::create`], it does
    /// not trust the commit's files.
    pub fn recreate(&self, commit: &Commit) -> Result<()> {
        self.remove_if_present()?;
        let snapshot =
            ["commit-tree", "--no-gpg-sign", "-m", "Snapshot", &commit.tree(), "-p", commit.as_str()];
        self.restore(&self.without_snapshots(&snapshot).commit()?)
    }

    pub fn remove_if_present(&self) -> Result<()> {
        if self.root.exists() || self.store.folder().exists() { self.remove() } else { Ok(()) }
    }
}

/// Runs a program at the top of a trial worktree, with this standard input. The error is its output.
pub type Runner<'a> = dyn Fn(&[&str], Option<&str>) -> Result<(), String> + 'a;

/// The person's hooks, run by git in a trial worktree.
///
/// A hook often runs a script or reads a configuration file of the tree, which the task may have written.
/// So the caller starts git, and confines it as the task is confined.
pub struct Hooks<'a> {
    pub trial: &'a Worktree,
    pub folder: &'a Path,
    pub run: &'a Runner<'a>,
}

impl Hooks<'_> {
    /// Commits the files of `files`. A second parent makes it a merge commit.
    pub(crate) fn commit(&self, files: &Commit, parents: &[&Commit], message: &str) -> Result<Commit> {
        self.stage(files, parents)?;
        if parents.len() > 1 {
            self.with_hooks(&["hook", "run", "--ignore-missing", "pre-merge-commit"], None)?;
        }
        let commit =
            ["commit", "--quiet", "--no-gpg-sign", "--allow-empty", "--cleanup=whitespace", "--file=-"];
        self.with_hooks(&commit, Some(&message.replace('\0', "")))?;
        let made = self.trial.head_at(&self.trial.snapshot()?.commit)?;
        let found = self.trial.in_repository(&["rev-parse", &format!("{made}^@")]).line()?;
        if !found.lines().eq(parents.iter().map(|parent| parent.as_str())) {
            return Err(Error::Hook("the commit was replaced by one with other parents".to_owned()));
        }
        Ok(made)
    }

    /// Shows `pre-commit` the changes of a fast-forward, for which git would run no hook.
    pub(crate) fn inspect(&self, from: &Commit, to: &Commit) -> Result<()> {
        self.stage(to, &[from])?;
        self.with_hooks(&["hook", "run", "--ignore-missing", "pre-commit"], None)
    }

    fn stage(&self, files: &Commit, parents: &[&Commit]) -> Result<()> {
        parents.first().map(|first| reset_trial(self.run, first)).transpose()?;
        if let Some(second) = parents.get(1) {
            let options =
                ["--no-commit", "--no-ff", "--no-squash", "--no-autostash", "--no-verify-signatures"];
            without_hooks(
                self.run,
                &[&["merge", "--strategy=ours"], &options[..], &[second.as_str()]].concat(),
            )?;
        }
        without_hooks(self.run, &["read-tree", "--reset", "-u", files.as_str()])
    }

    fn with_hooks(&self, args: &[&str], input: Option<&str>) -> Result<()> {
        git(self.run, self.folder, args, input).map_err(Error::Hook)
    }
}

/// Puts a trial worktree at `commit`, whatever commands have left in its tracked files.
pub fn reset_trial(run: &Runner<'_>, commit: &Commit) -> Result<()> {
    without_hooks(run, &["reset", "--quiet", "--hard", commit.as_str()])
}

fn without_hooks(run: &Runner<'_>, args: &[&str]) -> Result<()> {
    let failed = |detail| Error::Failed { verb: args[0].to_owned(), detail };
    git(run, Path::new("/dev/null"), args, None).map_err(failed)
}

fn git(run: &Runner<'_>, hooks: &Path, args: &[&str], input: Option<&str>) -> Result<(), String> {
    let hooks = format!("core.hooksPath={}", hooks.display());
    let settings = [hooks.as_str(), "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false"];
    let settings = settings.into_iter().flat_map(|setting| ["-c", setting]);
    run(&["git"].into_iter().chain(settings).chain(args.iter().copied()).collect::<Vec<_>>(), input)
}
