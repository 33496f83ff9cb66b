//! `--repo`: a clone on each host, and a task's snapshots on their way between them.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    thread,
};

use basis_tasks_core::{Backoff, Digest, Span, State, TaskId, WorktreeSpec};
use basis_tasks_repo::{Checkout, Commit, Git, Worktree};
use basis_tasks_runtime::internal;
use basis_tasks_store::FileStore;

use crate::{Epoch, Error, Result, host::end_commands, portable::CLONES};

/// How often a push or fetch is tried again. After that, the task blocks.
const RETRIES: u32 = 4;
const BACKOFF: Backoff = Backoff::new(Span::from_millis(500), Span::from_secs(8));

/// A repository, and this host's clone of it.
pub struct Remote {
    pub url: String,
    data_dir: PathBuf,
    clone: PathBuf,
}

impl Remote {
    pub fn new(url: &str, data_dir: &Path) -> Result<Self> {
        let login = url.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
        if url.trim().is_empty() {
            return Err(Error::Refused("--repo is blank; give the URL of a git repository".to_owned()));
        } else if login.is_some_and(|(login, _)| login.contains(':')) {
            let advice = "give each worker an SSH key or a git credential helper instead";
            return Err(Error::Refused(format!("--repo holds a password, which would be stored; {advice}")));
        }
        let on_disk = Path::new(url).canonicalize().ok().and_then(|path| path.to_str().map(str::to_owned));
        let url = on_disk.filter(|_| Path::new(url).is_relative()).unwrap_or_else(|| url.to_owned());
        let clone = data_dir.join(CLONES).join(&Digest::of(&url).as_str()[..16]);
        Ok(Self { url, data_dir: data_dir.to_owned(), clone })
    }

    /// The clone, at the tip of the default branch.
    pub fn fresh_checkout(&self) -> Result<PathBuf> {
        let refused = |error| Error::Refused(format!("--repo {}: {error}", self.url));
        let _lock = self.cloned().map_err(refused)?;
        self.git(&["fetch", "--quiet", "origin", "HEAD"]).map_err(refused)?;
        self.git(&["checkout", "--quiet", "--force", "--detach", "FETCH_HEAD"])?;
        Ok(self.clone.clone())
    }

    /// Makes the clone if there is none, and locks it.
    fn cloned(&self) -> Result<File> {
        FileStore::new(&self.data_dir).prepare()?;
        let (all, lock) = (self.data_dir.join(CLONES), self.clone.with_extension("lock"));
        let locked = fs::create_dir_all(&all).and_then(|()| File::create(&lock));
        let locked = locked.and_then(|file| file.lock().map(|()| file)).map_err(Error::at(&lock))?;
        if !self.clone.exists() {
            let draft = self.clone.with_extension("new");
            let _ = fs::remove_dir_all(&draft);
            let flags =
                ["clone", "--quiet", "--no-checkout", "--origin=origin", "--", &self.url].map(OsStr::new);
            Git::inherited().run_with_remote(&all, &[&flags[..], &[draft.as_os_str()]].concat())?;
            fs::rename(&draft, &self.clone).map_err(Error::at(&self.clone))?;
        }
        Ok(locked)
    }

    fn git(&self, args: &[&str]) -> Result<()> {
        Ok(Git::inherited().run_with_remote(&self.clone, args)?)
    }
}

fn with_retries<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    (1..=RETRIES).fold(attempt(), |outcome, failures| {
        outcome.or_else(|_| {
            thread::sleep(BACKOFF.delay(failures).into());
            attempt()
        })
    })
}

/// A task's worktree on this host, and its snapshots in the repository.
pub struct Mirror {
    remote: Remote,
    worktree: Worktree,
    id: TaskId,
    base: Commit,
    epoch: Epoch,
    pushed: Mutex<Option<Commit>>,
}

impl Mirror {
    pub fn new(url: &str, data_dir: &Path, state: &State, spec: &WorktreeSpec, epoch: Epoch) -> Result<Self> {
        Ok(Self {
            remote: Remote::new(url, data_dir)?,
            worktree: internal::worktree_for(state, &std::env::vars_os().collect())?,
            id: state.task.id.clone(),
            base: spec.base.parse()?,
            epoch,
            pushed: Mutex::default(),
        })
    }

    /// `last` is the last snapshot that the log has, and whether this host's worktree has gone on from it.
    pub fn catch_up(&self, last: Option<(&str, bool)>) -> Result<()> {
        let files: Option<Commit> = last.map(|(files, _)| files.parse()).transpose()?;
        self.pushed.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&files);
        if last.is_some_and(|(_, is_ours)| is_ours) && self.worktree.root().is_dir() {
            return Ok(());
        }
        with_retries(|| self.fetch(files.as_ref().unwrap_or(&self.base)))?;
        // What an earlier run on this host left running would write into the restored files.
        end_commands(&self.remote.data_dir, &self.id)?;
        self.worktree.remove()?;
        Ok(files.map_or(Ok(()), |files| self.worktree.restore(&files))?)
    }

    /// Fetches the last snapshot of a task that this one comes after. That task's branch has it.
    pub fn fetch_earlier(&self, snapshot: &str) -> Result<()> {
        let snapshot: Commit = snapshot.parse()?;
        with_retries(|| self.fetch(&snapshot))
    }

    fn fetch(&self, commit: &Commit) -> Result<()> {
        let _lock = self.remote.cloned()?;
        // The clone must have it, since the worktree's own snapshots are removed next.
        if !Checkout::find(&Git::inherited(), &self.remote.clone)?.has_commit(commit.as_str())? {
            let snapshots = format!("+{0}/*:{0}/*", self.refs());
            self.remote.git(&[
                "fetch",
                "--quiet",
                "origin",
                "+refs/heads/*:refs/remotes/origin/*",
                &snapshots,
            ])?;
        }
        self.worktree.require(commit)?;
        // Restoring a sandboxed task's files downloads nothing.
        if *commit != self.base && self.uses_lfs(commit) {
            self.worktree.run_with_remote(&["lfs", "fetch", "origin", commit.as_str()])?;
        }
        Ok(())
    }

    /// Whether git-lfs is set up on this host, and `commit` has files for it.
    fn uses_lfs(&self, commit: &Commit) -> bool {
        let holds = |query: &[&str]| self.worktree.run_with_remote(query).is_ok();
        holds(&["config", "filter.lfs.clean"])
            && holds(&["grep", "--quiet", "filter=lfs", commit.as_str(), "--", "*.gitattributes"])
    }

    /// Takes a snapshot, and sees that the repository has it. `None` while there is no worktree.
    pub fn push(&self) -> Result<Option<String>> {
        let commit = match self.worktree.snapshot() {
            Err(basis_tasks_repo::Error::WorktreeMissing(_)) => return Ok(None),
            snapshot => snapshot?.commit,
        };
        let mut pushed = self.pushed.lock().unwrap_or_else(PoisonError::into_inner);
        if pushed.as_ref() != Some(&commit) {
            // Hooks are off, so git-lfs's pre-push hook does not do this.
            if self.uses_lfs(&commit) {
                let upload = ["lfs", "push", "origin", commit.as_str()];
                with_retries(|| Ok(self.worktree.run_with_remote(&upload)?))?;
            }
            // Git knows no epochs. With a ref for each, a fenced agent cannot undo its successor's push.
            let own = format!("+{commit}:{}/{}.{}", self.refs(), self.epoch.round, self.epoch.attempt);
            let branch = format!("+{commit}:refs/heads/{}", self.worktree.branch());
            let push = ["push", "--quiet", "--no-recurse-submodules", "--", &self.remote.url, &own, &branch];
            with_retries(|| Ok(self.worktree.run_with_remote(&push)?))?;
        }
        Ok(Some(pushed.insert(commit).to_string()))
    }

    fn refs(&self) -> String {
        format!("refs/basis-tasks-fleet/{}", self.id)
    }
}
