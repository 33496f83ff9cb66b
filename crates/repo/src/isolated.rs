//! The repository of its own that a sandboxed task gets, as the folder `.git` of its worktree.
//!
//! It reads the person's objects and settings, so the task needs to write nothing of theirs. Each snapshot
//! copies their refs in and the task's commits out. We never run git in it: we read and replace its files,
//! on a thread that can reach nothing but the worktree.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::confinement::within;
use crate::files::{
    copy_file, ensure_link, files_below, is_folder, link_files, make_folder, read_text, remove_entry,
    remove_folder, replace,
};
use crate::refs::{self, Refs};
use crate::store::quoted;
use crate::worktree::{CHECKOUT_MARKER, Open};
use crate::worktree::{forget_unfinished_operation, head_before_rebase};
use crate::{Commit, Error, Result, Worktree};

/// What git reads from the person's repository beside objects and settings.
const LINKED: [&str; 4] = ["git-crypt", "info/attributes", "info/exclude", "shallow"];

/// The note that lists the person's refs as they were last copied.
const COPIED_REFS: &str = "copied-refs";

impl Open<'_> {
    /// Runs `work` on the folder in which the task's own git commands keep `HEAD` and the index.
    pub fn in_git_dir<T: Send>(&self, work: impl FnOnce(&Path) -> Result<T> + Send) -> Result<T> {
        let Worktree { root, store, .. } = self.worktree;
        if store.is_isolated() { within(&[root], || work(&root.join(".git"))) } else { work(&self.records) }
    }

    /// Gives a sandboxed task its own repository, and gives it another if it has deleted that.
    pub fn isolate_if_sandboxed(&self) -> Result<()> {
        let Worktree { root, store, hidden, repository, .. } = self.worktree;
        if hidden.is_none() && !store.is_isolated() {
            return Ok(());
        }
        let git_dir = root.join(".git");
        if !is_folder(&git_dir) {
            let draft = self.draft_repository()?;
            remove_entry(&git_dir)?;
            remove_entry(&store.note(COPIED_REFS))?;
            fs::rename(draft, &git_dir).map_err(Error::io(&git_dir))?;
        }
        if store.is_isolated() {
            return Ok(());
        }
        forget_unfinished_operation(&self.records)?;
        remove_entry(&self.records.join("index"))?;
        let head = ["symbolic-ref", "HEAD", &self.worktree.branch_ref()];
        self.worktree.git.call(repository, &[], &head).env("GIT_DIR", &self.records).run()?;
        replace(&store.note("isolated"), "")
    }

    /// It goes on from the state of the linked worktree, so that a sandbox can be added to a task at any time.
    fn draft_repository(&self) -> Result<PathBuf> {
        let Worktree { repository, store, .. } = self.worktree;
        let (branch, draft) = (self.worktree.branch_ref(), store.empty_folder("draft")?);
        let tip = self.worktree.ref_value(&branch)?;
        for name in files_below(&self.records) {
            copy_file(&self.records.join(&name), &draft.join(&name))?;
        }
        for name in [CHECKOUT_MARKER, "commondir", "config.worktree", "gitdir", "reftable", "refs"] {
            remove_entry(&draft.join(name))?;
        }
        ["hooks", "info", "refs"].iter().try_for_each(|name| make_folder(&draft.join(name)))?;
        LINKED.iter().try_for_each(|name| ensure_link(&repository.join(name), &draft.join(name)))?;
        replace(&draft.join("objects/info/alternates"), format!("{}/objects\n", repository.display()))?;
        // With reftable, the file only has a placeholder.
        if self.records.join("reftable").exists() {
            replace(&draft.join("HEAD"), format!("ref: {branch}\n"))?;
        }
        if let Some(tip) = &tip {
            replace(&draft.join(&branch), format!("{tip}\n"))?;
        }
        let format = self.worktree.without_snapshots(&["rev-parse", "--show-object-format"]).line()?;
        let [hooks, shared, own] =
            [repository.join("hooks"), repository.join("config"), self.records.join("config.worktree")]
                .map(|path| quoted(&path));
        let format = match format.as_str() {
            "sha1" => "repositoryFormatVersion = 0".to_owned(),
            other => format!("repositoryFormatVersion = 1\n[extensions]\nobjectFormat = {other}"),
        };
        let hooks_are_set = self.call(&["config", "--show-scope", "--get-all", "core.hooksPath"]).line()?;
        let is_default = hooks_are_set.lines().all(|line| line.starts_with("command"));
        let hooks = if is_default { format!("hooksPath = {hooks}\n") } else { String::new() };
        let config = format!(
            "[include]\npath = {shared}\npath = {own}\n[core]\nbare = false\n{hooks}{format}\n\
             [gc]\nauto = 0\n[maintenance]\nauto = false\n"
        );
        replace(&draft.join("config"), config).map(|()| draft)
    }

    /// Copies the person's refs in, and the task's commits out. Returns the task's `HEAD`, if it has one.
    /// `known` is the `HEAD` of the last snapshot. What cannot be copied is added to `left_out`.
    pub fn exchange(&self, known: Option<&Commit>, left_out: &mut Vec<String>) -> Result<Option<Commit>> {
        let (mut theirs, branch) = (self.persons_refs()?, self.worktree.branch_ref());
        let published = theirs.remove(&branch);
        if let Err(error) = self.copy_refs_in(&theirs) {
            left_out.push(format!("the worktree's copy of your branches is out of date: {error}"));
        }
        let (mut own, rebased) =
            self.in_git_dir(|folder| Ok((refs::read(folder), head_before_rebase(folder))))?;
        let head = rebased.or_else(|| own.remove("HEAD"));
        let new_tip = own.remove(&branch).filter(|tip| Some(tip) != published.as_ref());
        let mut new = Vec::from_iter(head.iter().filter(|head| Some(*head) != known).chain(&new_tip));
        new.dedup();
        if let Err(error) = self.copy_commits_out(&new) {
            left_out.push(format!("the task's latest commits cannot be read: {error}"));
            return Ok(None);
        }
        new_tip.map(|tip| self.worktree.set_ref(&branch, &tip, &self.lock)).transpose()?;
        Ok(head)
    }

    pub fn refresh_refs(&self) -> Result<()> {
        let mut theirs = self.persons_refs()?;
        theirs.remove(&self.worktree.branch_ref());
        self.copy_refs_in(&theirs)
    }

    fn persons_refs(&self) -> Result<Refs> {
        let format = "--format=%(objectname) %(refname)";
        let listing = ["for-each-ref", format, "refs/heads", "refs/remotes", "refs/tags"];
        Ok(refs::parse(&self.worktree.without_snapshots(&listing).line()?))
    }

    /// They become packed refs, so that any ref which the task writes takes precedence.
    fn copy_refs_in(&self, theirs: &Refs) -> Result<()> {
        let note = self.worktree.store.note(COPIED_REFS);
        let (earlier, now) = (read_text(&note).unwrap_or_default(), refs::format(theirs));
        if earlier == now {
            return Ok(());
        }
        // Both lists are noted first, so that after a crash neither is taken for the task's own.
        let noted = format!("{earlier}\n{now}");
        replace(&note, &noted)?;
        let copies: HashSet<&str> = noted.lines().collect();
        self.in_git_dir(|folder| {
            // `git gc` moves the task's own refs here too.
            let mut own = refs::packed(folder);
            own.retain(|name, id| !copies.contains(format!("{id} {name}").as_str()));
            replace(
                &folder.join("packed-refs"),
                refs::format(&theirs.clone().into_iter().chain(own).collect()),
            )
        })?;
        replace(&note, now)
    }

    fn copy_commits_out(&self, commits: &[&Commit]) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let Worktree { root, store, repository, .. } = self.worktree;
        let (git_dir, incoming) = (root.join(".git"), store.empty_folder("incoming")?);
        // Git then finds plain files, with no link and no list of other object folders to follow.
        within(&[root, &incoming], || {
            ["objects", "lfs/objects"].iter().try_for_each(|folder| {
                let mut names = files_below(&git_dir.join(folder));
                names.retain(|name| !name.starts_with("info"));
                make_folder(&incoming.join(folder))?;
                link_files(&git_dir.join(folder), &incoming.join(folder), &names)
            })
        })?;
        for name in files_below(&incoming.join("lfs/objects")) {
            if !repository.join("lfs/objects").join(&name).exists() {
                // This stores its input under the hash of its contents.
                let clean = self.worktree.without_snapshots(&["lfs", "clean"]);
                clean.reading(&incoming.join("lfs/objects").join(name))?.run()?;
            }
        }
        for commit in commits {
            self.worktree.publish_from(&incoming.join("objects"), commit)?;
        }
        remove_folder(&incoming)
    }

    /// Fails if a branch or the stash of the task's own repository has commits that would go with it.
    pub fn require_published_refs(&self) -> Result<()> {
        if !self.worktree.store.is_isolated() {
            return Ok(());
        }
        let (own, theirs) = (self.in_git_dir(|folder| Ok(refs::read(folder)))?, self.persons_refs()?);
        for (name, id) in own.iter().filter(|(name, _)| refs::holds_work(name)) {
            if theirs.get(name) == Some(id) || own.get("HEAD") == Some(id) {
                continue;
            }
            let only_here = ["rev-list", "-n1", id.as_str(), "--not", "--branches", "--remotes", "--tags"];
            if !self.worktree.without_snapshots(&only_here).line().is_ok_and(|found| found.is_empty()) {
                return Err(Error::UnpublishedRef(name.escape_debug().to_string()));
            }
        }
        Ok(())
    }
}

/// Under version 0.1, a sandboxed task could write its worktree's record in the person's repository.
pub(crate) fn reset_record(records: &Path) -> Result<()> {
    ["config.worktree", "info"].iter().try_for_each(|name| remove_entry(&records.join(name)))?;
    replace(&records.join("commondir"), "../..\n")
}
