use std::io;
use std::path::{Path, PathBuf};

use crate::confinement::within;
use crate::files::replace;
use crate::git::{self, Call};
use crate::{Commit, Error, Git, Identity, Result, Worktree};

/// A person's own working tree.
#[derive(Clone)]
pub struct Checkout {
    git: Git,
    root: PathBuf,
    repository: PathBuf,
}

impl Checkout {
    /// The checkout that holds `folder`.
    pub fn find(git: &Git, folder: &Path) -> Result<Self> {
        let ask = |what| match git.call(folder, &[], &["rev-parse", "--path-format=absolute", what]).bytes() {
            Ok(line) => Ok(git::path(line.strip_suffix(b"\n").unwrap_or(&line)).to_owned()),
            Err(Error::Failed { detail, .. }) => {
                Err(Error::NotARepository { folder: folder.to_owned(), detail })
            }
            Err(error) => Err(error),
        };
        Ok(Self { git: git.clone(), root: ask("--show-toplevel")?, repository: ask("--git-common-dir")? })
    }

    /// The top folder of the working tree.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The `.git` folder that all worktrees of the repository share.
    pub fn repository(&self) -> &Path {
        &self.repository
    }

    pub fn head(&self) -> Result<Commit> {
        let head = self.call(&["rev-parse", "--quiet", "--verify", "HEAD^{commit}"]).optional_line()?;
        head.ok_or_else(|| Error::NoCommit(self.root.clone()))?.parse()
    }

    /// Whether `name` is a branch, a tag or another name of a commit.
    pub fn has_commit(&self, name: &str) -> Result<bool> {
        Ok(self.commit(name)?.is_some())
    }

    /// The commit that has this name, if any.
    pub fn commit(&self, name: &str) -> Result<Option<Commit>> {
        let commit = format!("{name}^{{commit}}");
        let id =
            self.call(&["rev-parse", "--quiet", "--verify", "--end-of-options", &commit]).optional_line()?;
        // For `^NAME`, git prints what is no id.
        Ok(id.and_then(|id| id.parse().ok()))
    }

    /// The current branch, if there is one.
    pub fn branch(&self) -> Result<Option<String>> {
        let name = self.call(&["symbolic-ref", "--quiet", "HEAD"]).optional_line()?;
        Ok(name.and_then(|name| name.strip_prefix("refs/heads/").map(str::to_owned)))
    }

    /// The author that git would use here, with built-in values for what is not set.
    pub fn identity(&self) -> Result<Identity> {
        let lookup = |variable, key| -> Result<Option<String>> {
            let value = match self.git.variable(variable) {
                Some(value) => Some(value.to_owned()),
                None => self.call(&["config", "--get", key]).optional_line()?,
            };
            Ok(value.filter(|value| value.chars().any(char::is_alphanumeric)))
        };
        let built_in = Identity::default();
        Ok(Identity {
            name: lookup("GIT_AUTHOR_NAME", "user.name")?.unwrap_or(built_in.name),
            email: lookup("GIT_AUTHOR_EMAIL", "user.email")?.unwrap_or(built_in.email),
        })
    }

    /// The files that are changed, staged or new, from the top folder.
    pub fn uncommitted(&self) -> Result<Vec<PathBuf>> {
        // Git would run in each nested repository, with settings that a task may have written.
        let status = self.call(&git::STATUS).arg("--ignore-submodules=dirty").bytes()?;
        Ok(git::fields(&status)
            .filter_map(|entry| entry.get(3..))
            .map(|name| git::path(name).to_owned())
            .collect())
    }

    pub(crate) fn call(&self, args: &[&str]) -> Call {
        self.git.call(&self.root, &[], args)
    }
}

impl Worktree {
    /// Copies those of `names` that are files in `checkout`, and that the worktree does not have.
    ///
    /// It follows no link, since a repository could aim one at any of the person's files.
    pub fn copy_ignored(&self, checkout: &Path, names: &[PathBuf]) -> Result<()> {
        for name in names {
            let (from, to) = (checkout.join(name), self.root.join(name));
            let is_plain_file = from.canonicalize().is_ok_and(|real| real == from && real.is_file());
            if !is_plain_file || to.symlink_metadata().is_ok() {
                continue;
            }
            let check = self.open()?.call(&["check-ignore", "--quiet", "--"]).arg(Path::new(".").join(name));
            if !check.verdict()?.status.success() {
                let cause =
                    "git does not ignore it, so a copy would be committed; list it in .git/info/exclude";
                return Err(Error::io(&from)(io::Error::other(cause)));
            }
            let content = std::fs::read(&from).map_err(Error::io(&from))?;
            let permissions = from.metadata().map_err(Error::io(&from))?.permissions();
            let copy = || {
                replace(&to, &content)?;
                std::fs::set_permissions(&to, permissions).map_err(Error::io(&to))
            };
            if self.store.is_isolated() { within(&[&self.root], copy) } else { copy() }?;
        }
        Ok(())
    }
}
