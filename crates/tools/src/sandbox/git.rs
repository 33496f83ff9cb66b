//! Where a git commit writes, and what of a repository stays read-only in spite of that.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use basis_tasks_sys::Draft;

use super::{Sandbox, plan::real};

/// What a commit in a linked worktree changes in the main repository, beside its branch.
const SHARED: [&str; 4] = ["objects", "reftable", "lfs", "rr-cache"];

/// Where branches and their logs are, and the part of each that holds those of tasks.
const BRANCHES: [(&str, &str); 2] = [("refs", "heads/basis-tasks"), ("logs", "refs/heads/basis-tasks")];

/// What in a git folder names a program to run, or leads to other settings. A commit changes none of it.
const SETTINGS: [&str; 8] =
    ["commondir", "config", "config.worktree", "gitdir", "hooks", "info", "modules", "worktrees"];

/// Git would obey these if a command made them, and only what exists can be read-only. They change nothing.
const PLACEHOLDERS: [(&str, &str); 3] = [("commondir", "./\n"), ("config", ""), ("config.worktree", "")];

/// The repository that git finds from a working directory.
struct Repository {
    /// The file or folder named `.git`.
    dot_git: PathBuf,
    git_dir: PathBuf,
    /// The main repository of a linked worktree.
    common: Option<PathBuf>,
}

/// The folders that `git commit` in `workdir` writes to; none outside a repository.
pub fn git_write_dirs(workdir: &Path) -> Vec<PathBuf> {
    let Some(Repository { git_dir, common, .. }) = find(workdir) else { return Vec::new() };
    let Some(common) = common else { return vec![git_dir] };
    let branches = BRANCHES.map(|(all, _)| all);
    SHARED.iter().chain(&branches).map(|name| common.join(name)).chain([git_dir]).collect()
}

impl Sandbox {
    /// Keeps tools from changing the hooks and settings of the repository at `workdir`, and from a task's
    /// worktree the user's branches.
    ///
    /// One that was made after `spawned`, outside the data dir, is taken to be the task's own to set up.
    pub fn protect_git(&mut self, workdir: &Path, spawned: Option<SystemTime>) {
        let Some(Repository { dot_git, git_dir, common }) = find(workdir) else { return };
        let made = fs::metadata(&git_dir).and_then(|folder| folder.created()).ok();
        let is_own = made.zip(spawned).is_some_and(|(made, spawned)| made > spawned);
        if is_own && common.is_none() && !workdir.starts_with(&self.hidden) {
            return;
        }
        // A sandboxed child may work in the worktree of a parent that has no sandbox.
        if let Some(common) = common.as_ref().filter(|_| dot_git.starts_with(real(&self.hidden))) {
            for (all, of_tasks) in BRANCHES {
                let granted = self.writable.iter_mut().filter(|folder| **folder == common.join(all));
                granted.for_each(|folder| folder.push(of_tasks));
            }
        }
        for folder in [git_dir].into_iter().chain(common) {
            // A link that a command has made must not lead us to write where the command cannot.
            let is_writable = folder
                .canonicalize()
                .is_ok_and(|real| self.writable.iter().any(|root| real.starts_with(root)));
            if is_writable {
                make_placeholders(&folder);
            }
            self.read_only.extend(SETTINGS.map(|name| folder.join(name)));
        }
        self.read_only.extend(dot_git.is_file().then_some(dot_git));
    }
}

/// What we cannot make, a command cannot make either.
fn make_placeholders(git_dir: &Path) {
    let _ = fs::create_dir(git_dir.join("hooks"));
    for (name, contents) in PLACEHOLDERS.into_iter().filter(|(name, _)| !git_dir.join(name).exists()) {
        // Git refuses a repository whose `commondir` is empty, so the file appears whole.
        let draft = git_dir.join(format!("{name}.{}", std::process::id()));
        let _ = Draft::create(&draft, 0o666).and_then(|mut draft| {
            draft.file.write_all(contents.as_bytes())?;
            draft.file.sync_all()?;
            draft.rename_to(&git_dir.join(name))
        });
    }
}

fn find(workdir: &Path) -> Option<Repository> {
    let workdir = workdir.canonicalize().ok()?;
    let dot_git = workdir.ancestors().map(|folder| folder.join(".git")).find(|path| path.exists())?;
    if dot_git.is_dir() {
        return Some(Repository { git_dir: dot_git.clone(), dot_git, common: None });
    }
    // A sandboxed command may have written this file, so the folder that it names must point back here.
    let root = dot_git.parent()?;
    let git_dir = named_in(&dot_git, "gitdir:", root)?;
    if named_in(&git_dir.join("config"), "worktree =", &git_dir).is_some_and(|submodule| submodule == root) {
        return Some(Repository { dot_git, git_dir, common: None });
    }
    let common = named_in(&git_dir.join("commondir"), "", &git_dir)?;
    let is_linked = git_dir.parent()? == common.join("worktrees")
        && named_in(&git_dir.join("gitdir"), "", &git_dir)? == dot_git;
    is_linked.then_some(Repository { dot_git, git_dir, common: Some(common) })
}

/// The path on the first line of `file` that starts with `label`.
fn named_in(file: &Path, label: &str, base: &Path) -> Option<PathBuf> {
    fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    let mut text = String::new();
    File::open(file).ok()?.take(1 << 20).read_to_string(&mut text).ok()?;
    let path = text.lines().find_map(|line| line.trim().strip_prefix(label))?;
    base.join(path.trim()).canonicalize().ok()
}
