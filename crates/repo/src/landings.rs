//! Notes on work that has landed where git's history does not show it, as after a squash or signing.
//!
//! A worktree that starts from another's work shares that work. Whichever of them lands it leaves a note with
//! the others, so each one's notes are complete, and outlive the removal of the rest.

use std::{collections::BTreeSet, fs};

use crate::{
    Commit, Result, Work, Worktree,
    files::{read_text, replace},
    git::Lock,
    store::Store,
};

/// `work` went into `landed`. It counts only once a branch has `landed`, so it is written first.
pub(crate) struct Landing {
    pub work: Commit,
    pub landed: Commit,
    /// The name of the worktree whose work it was. `None` for the worktree that has the note.
    pub source: Option<String>,
}

/// Work of the worktree named `source`, which another has started from.
pub(crate) struct Inherited {
    pub work: Commit,
    pub source: String,
}

impl Store {
    /// Newest first. Git may have dropped a landed commit that no branch got.
    pub fn landings(&self) -> Vec<Landing> {
        let parse = |line: &str| {
            let mut words = line.split(' ');
            let (work, landed) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            Some(Landing { work, landed, source: words.next().map(str::to_owned) })
        };
        self.text("merges").lines().filter_map(parse).collect()
    }

    pub fn add_landing(&self, work: &Commit, landed: &Commit, source: Option<&str>) -> Result<()> {
        let source = source.map(|name| format!(" {name}")).unwrap_or_default();
        replace(&self.folder().join("merges"), format!("{work} {landed}{source}\n{}", self.text("merges")))
    }

    pub fn inherited(&self) -> Vec<Inherited> {
        let parse = |line: &str| {
            let (work, source) = line.split_once(' ')?;
            Some(Inherited { work: work.parse().ok()?, source: source.to_owned() })
        };
        self.text("inherited").lines().filter_map(parse).collect()
    }

    pub fn set_inherited(&self, all: &[Inherited]) -> Result<()> {
        let lines: BTreeSet<_> = all.iter().map(|it| format!("{} {}\n", it.work, it.source)).collect();
        replace(&self.folder().join("inherited"), String::from_iter(lines))
    }

    /// Takes over what `other` knows of the landings of the work that it has inherited.
    pub fn copy_inherited_landings(&self, other: &Self) -> Result<()> {
        let mut landings = other.landings().into_iter().rev().filter(|it| it.source.is_some());
        landings.try_for_each(|it| self.add_landing(&it.work, &it.landed, it.source.as_deref()))
    }

    fn text(&self, name: &str) -> String {
        read_text(&self.folder().join(name)).unwrap_or_default()
    }
}

impl Worktree {
    /// Tells the worktrees that share any of `work` that it goes into `landed`.
    pub(crate) fn note_shared_landing(&self, work: &Work, landed: &Commit, _repository: &Lock) -> Result<()> {
        let mut own = self.store.inherited();
        // A rebase or a reset may have dropped it.
        own.retain(|it| self.is_ancestor(&it.work, &work.tip).unwrap_or(false));
        for Inherited { work, source } in &own {
            let store = Store::beside(&self.root.with_file_name(source));
            let has_landed =
                store.landings().iter().any(|it| it.source.is_none() && self.has(landed, &it.landed));
            if store.folder().is_dir() && !has_landed {
                store.add_landing(work, landed, None)?;
            }
        }
        let neighbours = self.root.parent().and_then(|folder| fs::read_dir(folder).ok());
        let stores = neighbours.into_iter().flatten().flatten().filter_map(|entry| Store::at(entry.path()));
        for store in stores.filter(|store| store.folder() != self.store.folder()) {
            for theirs in store.inherited() {
                let is_same = |it: &Inherited| {
                    it.source == theirs.source
                        && self.have_same_files(&it.work, &theirs.work).unwrap_or(false)
                };
                if theirs.source == self.name || own.iter().any(is_same) {
                    store.add_landing(&theirs.work, landed, Some(&theirs.source))?;
                }
            }
        }
        Ok(())
    }

    /// The newest landing from each source that `ours` has.
    pub(crate) fn landings_in(&self, ours: &Commit) -> Vec<Landing> {
        let mut sources = BTreeSet::new();
        let mut landings = self.store.landings();
        landings.retain(|it| {
            !sources.contains(&it.source) && self.has(ours, &it.landed) && sources.insert(it.source.clone())
        });
        landings
    }

    /// Both commits, with the work that has landed as further parents, so that git takes it for their base.
    pub(crate) fn with_earlier_merge(&self, ours: &Commit, theirs: &Commit) -> Result<[Commit; 2]> {
        let mut landings = self.landings_in(ours);
        landings.retain(|it| !self.has(theirs, &it.landed));
        if landings.is_empty() {
            return Ok([ours.clone(), theirs.clone()]);
        }
        let join = |side: &Commit| {
            let parents: Vec<_> = [side].into_iter().chain(landings.iter().map(|it| &it.work)).collect();
            self.commit_tree(&side.tree(), &parents, "Earlier merge")
        };
        Ok([join(ours)?, join(theirs)?])
    }

    /// False too for a commit that git has dropped.
    pub(crate) fn has(&self, tip: &Commit, commit: &Commit) -> bool {
        self.is_ancestor(commit, tip).unwrap_or(false)
    }
}
