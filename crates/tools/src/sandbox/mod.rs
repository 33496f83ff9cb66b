//! Limits on the files that a task's tools may use.

mod git;

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use basis_tasks_sys::{self as sys, Grants};
pub use git::git_write_dirs;
use serde::{Deserialize, Serialize};

/// Tools may read everything but `hidden`, and write only `writable`, `tmpdir` and `/dev/null`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    /// These may lie inside `hidden`, but not around it.
    pub writable: Vec<PathBuf>,
    /// The data dir.
    pub hidden: PathBuf,
    pub readable_within_hidden: Vec<PathBuf>,
    /// The commands' `TMPDIR`. It is made when first needed.
    pub tmpdir: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SandboxError {
    #[error("the sandbox cannot be enforced: {0}; it needs Linux 6.2 or later with Landlock on")]
    Unenforceable(io::Error),
    #[error(
        "the sandbox cannot hide the data dir {hidden} inside the writable folder {writable}; \
         work in another folder, or move the data dir with --data-dir"
    )]
    HoldsHidden { writable: PathBuf, hidden: PathBuf },
    #[error("the sandbox cannot make its temporary folder {path}: {cause}")]
    Tmpdir { path: PathBuf, cause: io::Error },
}

impl Sandbox {
    /// Refuses a sandbox that cannot be enforced here. It changes nothing.
    pub fn check(&self) -> Result<(), SandboxError> {
        confined(&self.grants()?, || ())
    }

    /// Runs `start`, whose child processes stay in the sandbox. They may also read `script`.
    pub(crate) fn for_command<T: Send>(
        &self,
        script: Option<PathBuf>,
        start: impl FnOnce() -> T + Send,
    ) -> Result<T, SandboxError> {
        self.make_tmpdir()?;
        let mut grants = self.grants()?;
        grants.read.extend(script);
        // Landlock lets a child look into the thread that started it, and our memory holds the key.
        sys::shield_memory(true).map_err(SandboxError::Unenforceable)?;
        let started = confined(&grants, start);
        let _ = sys::shield_memory(false);
        started
    }

    /// Runs a file tool in the sandbox.
    pub(crate) fn for_files<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, SandboxError> {
        self.make_tmpdir()?;
        let mut grants = self.grants()?;
        // To a thread of the agent, `/proc/self` is the agent, which has the key.
        grants.read.retain(|path| !path.starts_with("/proc"));
        confined(&grants, work)
    }

    fn make_tmpdir(&self) -> Result<(), SandboxError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.tmpdir);
        made.map_err(|cause| SandboxError::Tmpdir { path: self.tmpdir.clone(), cause })
    }

    fn grants(&self) -> Result<Grants, SandboxError> {
        let hidden = real(&self.hidden);
        let writable = || self.writable.iter().chain([&self.tmpdir]);
        let roots: Vec<PathBuf> = writable().map(|path| real(path)).collect();
        let resolve = |path: &PathBuf| (!has_link_within(path, &roots)).then(|| real(path));

        let mut read_and_write: Vec<PathBuf> = writable().filter_map(resolve).collect();
        if let Some(writable) = read_and_write.iter().find(|path| hidden.starts_with(path)) {
            return Err(SandboxError::HoldsHidden { writable: writable.clone(), hidden });
        }
        read_and_write.push("/dev/null".into());
        let mut read = all_but(&hidden);
        read.extend(self.readable_within_hidden.iter().filter_map(resolve));
        Ok(Grants { read, read_and_write })
    }
}

fn confined<T: Send>(grants: &Grants, work: impl FnOnce() -> T + Send) -> Result<T, SandboxError> {
    sys::confined(grants, work).map_err(SandboxError::Unenforceable)
}

/// Landlock can only allow, so a folder is hidden by allowing all that lies beside the way to it.
fn all_but(hidden: &Path) -> Vec<PathBuf> {
    let entries = hidden.ancestors().skip(1).flat_map(fs::read_dir).flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| !hidden.starts_with(path)).collect()
}

/// Whether `path` leads through a link that a sandboxed command could have made.
fn has_link_within(path: &Path, roots: &[PathBuf]) -> bool {
    let mut holders = path.ancestors().filter(|step| step.is_symlink()).filter_map(Path::parent).map(real);
    holders.any(|holder| roots.iter().any(|root| holder.starts_with(root)))
}

/// `path` with its links resolved, as far as it exists.
fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real(parent).join(name),
        _ => path.to_owned(),
    })
}
