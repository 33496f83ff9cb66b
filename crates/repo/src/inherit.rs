//! Starting a worktree from the work of others, and taking that work out of its history once it has landed.

use crate::{
    Checkout, Commit, Result, Work, Worktree,
    git::{self, Lock},
    landings::Inherited,
};

/// Another worktree's work, to start from.
pub struct Source {
    pub worktree: Worktree,
    pub work: Work,
    /// For the commit of what it has left uncommitted.
    pub message: String,
}

/// The commit for a worktree to start from.
#[derive(Debug)]
pub struct Start {
    pub commit: Commit,
    /// The files in which the sources conflict. The commit has them as `git merge` would leave them.
    pub conflicts: Vec<String>,
}

impl Worktree {
    /// Merges `sources` into one commit, for [`Self::create`].
    ///
    /// `base` is merged in as well if `keeps_base`. It also stands for any source whose work it has already.
    pub fn combine(
        &self,
        checkout: &Checkout,
        base: &Commit,
        keeps_base: bool,
        sources: &[Source],
    ) -> Result<Start> {
        // No source lands between the copy of its notes and the record that this worktree shares its work.
        let lock = Lock::on(&self.repository)?;
        self.store.prepare(&self.repository)?;
        let (mut tips, mut inherited) = (Vec::from_iter(keeps_base.then(|| base.clone())), Vec::new());
        for source in sources {
            if source.is_in(base) {
                tips.push(base.clone());
                continue;
            }
            let work = self.take_over(source)?;
            tips.push(work.clone());
            inherited.extend(source.worktree.store.inherited());
            inherited.push(Inherited { work, source: source.worktree.name.clone() });
        }
        self.store.set_inherited(&inherited)?;
        let mut start = Start { commit: tips.first().unwrap_or(base).clone(), conflicts: Vec::new() };
        for (at, tip) in tips.iter().enumerate().skip(1) {
            if self.is_ancestor(&start.commit, tip)? {
                start.commit = tip.clone();
            } else if !tips[..at].contains(tip) && !self.is_ancestor(tip, &start.commit)? {
                let [one, other] = self.with_shared_work(&start.commit, tip, &inherited)?;
                let (tree, conflicts) = self.merge_trees(checkout, &one, &other)?;
                start.conflicts.extend(conflicts.into_iter().flatten());
                start.commit =
                    self.commit_tree(&tree, &[&start.commit, tip], "Merge the work of earlier tasks")?;
            }
        }
        start.conflicts.sort();
        start.conflicts.dedup();
        self.publish(&start.commit)?;
        self.set_ref(&self.heads_ref(), &start.commit, &lock)?;
        Ok(start)
    }

    /// Publishes the source's work as a commit, and copies what is known of its landings.
    fn take_over(&self, Source { worktree: source, work, message }: &Source) -> Result<Commit> {
        let tip = if work.tip == work.head {
            work.head.clone()
        } else {
            source.commit_tree(&work.tip.tree(), &[&work.head], message)?
        };
        source.publish(&tip)?;
        self.store.copy_inherited_landings(&source.store)?;
        for landing in source.store.landings().iter().rev().filter(|it| it.source.is_none()) {
            let work = if source.have_same_files(&landing.work, &tip)? { &tip } else { &landing.work };
            source.publish(work)?;
            self.store.add_landing(work, &landing.landed, Some(&source.name))?;
        }
        Ok(tip)
    }

    /// As [`Self::with_earlier_merge`], and also for one task's work that each side has in a commit of its own.
    fn with_shared_work(&self, ours: &Commit, theirs: &Commit, all: &[Inherited]) -> Result<[Commit; 2]> {
        let [one, mut other] = self.with_earlier_merge(ours, theirs)?;
        for own in all.iter().filter(|it| self.has(ours, &it.work) && !self.has(theirs, &it.work)) {
            let is_copy = |it: &Inherited| {
                it.source == own.source
                    && self.has(theirs, &it.work)
                    && self.have_same_files(&it.work, &own.work).unwrap_or(false)
            };
            if all.iter().any(is_copy) {
                other = self.commit_tree(&other.tree(), &[&other, &own.work], "Shared work")?;
            }
        }
        Ok([one, other])
    }

    /// The names of the worktrees that this one started from, and whose work `ours` lacks.
    pub fn unlanded_sources(&self, ours: &Commit) -> Vec<String> {
        let landed: Vec<_> = self.landings_in(ours).into_iter().filter_map(|it| it.source).collect();
        let mut inherited = self.store.inherited();
        inherited.retain(|it| !landed.contains(&it.source) && !self.has(ours, &it.work));
        let mut names: Vec<_> = inherited.into_iter().map(|it| it.source).collect();
        names.sort();
        names.dedup();
        names
    }

    /// The commits that the history of `head` must lose, since `ours` has their work in other commits.
    pub(crate) fn superseded(&self, ours: &Commit, head: &Commit) -> Vec<Commit> {
        let (landings, mut inherited) = (self.landings_in(ours), self.store.inherited());
        inherited.retain(|it| {
            let has_landed = |landing: &crate::landings::Landing| {
                landing.source.as_ref().is_none_or(|source| *source == it.source)
                    && self.have_same_files(&landing.work, &it.work).unwrap_or(false)
                    || self.has(&landing.work, &it.work)
            };
            self.has(head, &it.work) && !self.has(ours, &it.work) && landings.iter().any(has_landed)
        });
        if inherited.is_empty() {
            return Vec::new();
        }
        inherited.into_iter().map(|it| it.work).chain(landings.into_iter().map(|it| it.work)).collect()
    }

    /// Copies `commits` onto `onto`, as `git rebase` would. One that conflicts or changes nothing is left out.
    pub(crate) fn replay(&self, checkout: &Checkout, commits: &[Commit], onto: &Commit) -> Result<Commit> {
        let mut tip = onto.clone();
        for commit in commits {
            let Some(parent) = self.ref_value(&commit.first_parent())? else { continue };
            // As a child of the commit's parent, the tip has that for their base.
            let side = self.commit_tree(&tip.tree(), &[&parent], "Replay")?;
            let (tree, conflicts) = self.merge_trees(checkout, &side, commit)?;
            if conflicts.is_none() && self.resolve(&tip.tree())?.as_ref() != Some(&tree) {
                let copy = self.in_repository(&["commit-tree", "--no-gpg-sign", &tree, "-p", tip.as_str()]);
                tip = git::as_copy_of(copy, commit, |args| self.in_repository(args))?.commit()?;
            }
        }
        self.publish(&tip).map(|()| tip)
    }
}

impl Source {
    fn is_in(&self, commit: &Commit) -> bool {
        let Self { worktree, work, .. } = self;
        let is_this_work = |landed: &Commit| worktree.have_same_files(landed, &work.tip).unwrap_or(false);
        worktree.has(commit, &work.tip)
            || worktree.landings_in(commit).iter().any(|it| it.source.is_none() && is_this_work(&it.work))
    }
}
