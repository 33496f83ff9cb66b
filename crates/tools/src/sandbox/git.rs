//! Where a git commit writes.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

/// What a commit in a linked worktree changes in the main repository. Hooks and settings are not among it.
const SHARED: [&str; 6] = ["objects", "refs", "logs", "reftable", "lfs", "rr-cache"];

/// The folders that `git commit` in `workdir` writes to; none outside a repository.
pub fn git_write_dirs(workdir: &Path) -> Vec<PathBuf> {
    find(workdir).unwrap_or_default()
}

fn find(workdir: &Path) -> Option<Vec<PathBuf>> {
    let workdir = workdir.canonicalize().ok()?;
    let dot_git = workdir.ancestors().map(|folder| folder.join(".git")).find(|path| path.exists())?;
    if dot_git.is_dir() {
        return Some(vec![dot_git]);
    }
    // A sandboxed command can rewrite this file, so the folder that it names must point back here.
    let root = dot_git.parent()?;
    let git_dir = named_in(&dot_git, "gitdir:", root)?;
    if named_in(&git_dir.join("config"), "worktree =", &git_dir).is_some_and(|submodule| submodule == root) {
        return Some(vec![git_dir]);
    }
    let common = named_in(&git_dir.join("commondir"), "", &git_dir)?;
    let is_linked = git_dir.parent()? == common.join("worktrees")
        && named_in(&git_dir.join("gitdir"), "", &git_dir)? == dot_git;
    is_linked.then(|| SHARED.iter().map(|name| common.join(name)).chain([git_dir]).collect())
}

/// The path on the first line of `file` that starts with `label`.
fn named_in(file: &Path, label: &str, base: &Path) -> Option<PathBuf> {
    fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    let mut text = String::new();
    File::open(file).ok()?.take(1 << 20).read_to_string(&mut text).ok()?;
    let path = text.lines().find_map(|line| line.trim().strip_prefix(label))?;
    base.join(path.trim()).canonicalize().ok()
}
