//! The files of a data dir that are not the store's.

use std::path::{Path, PathBuf};

use basis_tasks_store::{FileStore, Paths};

/// The folder of a data dir that holds a worktree for each task that has one.
pub(crate) const WORKTREES: &str = "worktrees";

/// Locked by the supervisor. It holds its process, and is emptied when it leaves in good order.
pub(crate) fn supervisor_lock(data_dir: &Path) -> PathBuf {
    data_dir.join("supervisor.lock")
}

/// A FIFO that takes the ids of tasks to look at, one a line.
pub(crate) fn supervisor_fifo(data_dir: &Path) -> PathBuf {
    data_dir.join("supervisor.bell")
}

pub(crate) fn diagnostics(data_dir: &Path) -> PathBuf {
    data_dir.join("diagnostics.log")
}

pub(crate) fn trace_file(task: &Paths) -> PathBuf {
    task.folder.join("trace.txt")
}

pub(crate) fn summary_file(task: &Paths) -> PathBuf {
    task.folder.join("summary")
}

/// The `TMPDIR` of sandboxed tools.
pub(crate) fn private_tmp(task: &Paths) -> PathBuf {
    task.folder.join("tmp")
}

/// Copies of the files that a model replaced unread. A sandboxed task can reach them too.
pub(crate) fn backups(task: &Paths) -> PathBuf {
    private_tmp(task).join("replaced")
}

/// Where a fleet's tasks keep what stays on one machine, apart from the machine's own tasks.
pub fn local_files(data_dir: &Path) -> FileStore {
    FileStore::new(data_dir.join("fleet"))
}
