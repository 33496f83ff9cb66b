//! The folder beside a worktree that holds its snapshots, and how objects get in and out of it.
//!
//! The store borrows the objects of the commits that snapshots were taken on from the person's repository,
//! where one ref keeps them from `git gc`. It has its own copy of all else, and is never pruned.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::files::{
    ensure_link, files_below, link_files, make_folder, read_text, remove_entry, remove_folder, replace,
};
use crate::git::{Call, Lock};
use crate::worktree::Open;
use crate::{Commit, Result, Worktree};

const EXTENSION: &str = "snapshots";

#[derive(Clone)]
pub(crate) struct Store(PathBuf);

impl Store {
    pub fn beside(root: &Path) -> Self {
        Self(root.with_added_extension(EXTENSION))
    }

    /// `None` if the folder is no store.
    pub fn at(folder: PathBuf) -> Option<Self> {
        folder.extension().is_some_and(|it| it == EXTENSION).then_some(Self(folder))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn objects(&self) -> PathBuf {
        self.0.join("objects")
    }

    /// Git's indexes and temporary files. Beside the objects, it is all that a confined git may write here.
    pub fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    /// A file about the worktree's present folder, which goes when that is made anew.
    pub fn note(&self, name: &str) -> PathBuf {
        self.0.join("notes").join(name)
    }

    /// Whether the worktree has a repository of its own.
    pub fn is_isolated(&self) -> bool {
        self.note("isolated").exists()
    }

    pub fn prepare(&self, repository: &Path) -> Result<()> {
        make_folder(&self.objects())?;
        make_folder(&self.scratch())?;
        ensure_link(repository, &self.0.join("repository"))
    }

    pub fn forget_folder(&self) -> Result<()> {
        remove_folder(&self.0.join("notes"))?;
        remove_folder(&self.scratch())
    }

    /// An empty folder, whatever an earlier use has left in it.
    pub fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        remove_folder(&folder)?;
        make_folder(&folder).map(|()| folder)
    }

    /// Has `call` write its objects here, and read them from here or `repository`.
    pub fn add_to(&self, call: Call, repository: &Path) -> Call {
        if self.objects().is_dir() { with_objects(call, &self.objects(), repository) } else { call }
    }

    pub fn set_newest(&self, snapshot: &Commit) -> Result<()> {
        replace(&self.0.join("newest"), snapshot.as_str())
    }

    fn newest(&self) -> Option<Commit> {
        read_text(&self.0.join("newest"))?.parse().ok()
    }
}

pub(crate) fn with_objects(call: Call, objects: &Path, repository: &Path) -> Call {
    let borrowed = quoted(&repository.join("objects"));
    call.env("GIT_OBJECT_DIRECTORY", objects).env("GIT_ALTERNATE_OBJECT_DIRECTORIES", borrowed)
}

/// A path as git's settings and its lists of object folders take it.
pub(crate) fn quoted(path: &Path) -> String {
    let escaped = path.display().to_string().replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    format!("\"{escaped}\"")
}

impl Worktree {
    /// The repository whose objects and settings git needs to read in the worktree at `root`, once that is made.
    pub fn repository_of(root: &Path) -> Option<PathBuf> {
        Store::beside(root).folder().join("repository").read_link().ok()
    }

    /// The snapshot that has all the others among its ancestors.
    pub fn newest_snapshot(&self) -> Result<Option<Commit>> {
        self.store.newest().map_or_else(|| self.ref_value(&self.old_snapshots_ref()), |it| Ok(Some(it)))
    }

    /// Starts this worktree's snapshots with those of `origin`, so that they outlive it.
    /// It does nothing once there are any.
    pub fn inherit_snapshots(&self, origin: &Self) -> Result<()> {
        let lock = Lock::on(&self.repository)?;
        let (None, Some(newest)) = (self.store.newest(), origin.newest_snapshot()?) else { return Ok(()) };
        self.store.prepare(&self.repository)?;
        let objects = origin.store.objects();
        link_files(&objects, &self.store.objects(), &files_below(&objects))?;
        for name in [Self::heads_ref, Self::old_snapshots_ref] {
            if let Some(commit) = origin.ref_value(&name(origin))? {
                self.set_ref(&name(self), &commit, &lock)?;
            }
        }
        self.store.set_inherited(&origin.store.inherited())?;
        self.store.copy_inherited_landings(&origin.store)?;
        self.store.set_newest(&newest)
    }

    /// Copies `commit` and all that it needs into the person's repository, where no ref holds it yet.
    ///
    /// A snapshot needs every snapshot before it. To publish only its files, commit its tree on its first parent.
    pub fn publish(&self, commit: &Commit) -> Result<()> {
        if !self.store.objects().is_dir() {
            return Ok(());
        }
        self.publish_from(&self.store.objects(), commit)
    }

    /// Git names each object that it unpacks by its contents, so `objects` need not be trusted.
    pub(crate) fn publish_from(&self, objects: &Path, commit: &Commit) -> Result<()> {
        let listing = ["rev-list", "--objects", "--no-object-names", "--missing=allow-promisor"];
        let tip = format!("{commit}^{{commit}}");
        let unreferenced = [&listing[..], &[&tip, "--not", "--all"]].concat();
        let source = |args: &[&str]| with_objects(self.without_snapshots(args), objects, &self.repository);
        let ids = source(&unreferenced).bytes()?;
        if ids.is_empty() {
            return Ok(());
        }
        self.copy_objects(source(&PACK).input(ids), self.without_snapshots(&UNPACK))?;
        self.without_snapshots(&unreferenced).arg("--quiet").run()
    }

    fn copy_objects(&self, pack: Call, unpack: Call) -> Result<()> {
        let _lock = Lock::on(self.store.folder())?;
        let file = self.store.folder().join("transfer.pack");
        remove_entry(&file)?;
        pack.writing(&file)?.run()?;
        unpack.reading(&file)?.run()?;
        remove_entry(&file)
    }

    /// Runs a command, such as `push`, that may send snapshots to a server.
    pub fn run_with_remote(&self, args: &[impl AsRef<OsStr>]) -> Result<()> {
        self.store.add_to(self.git.remote_call(&self.repository, args), &self.repository).run()
    }

    pub(crate) fn ref_value(&self, name: &str) -> Result<Option<Commit>> {
        self.resolve(name)?.map(|id| id.parse()).transpose()
    }

    /// Keeps every commit that a snapshot was taken on.
    ///
    /// Not `refs/` and the branch's name: git would take that for the branch wherever a person names it.
    pub(crate) fn heads_ref(&self) -> String {
        format!("refs/basis-tasks/heads/{}", self.name)
    }

    /// Keeps the snapshots that version 0.1 made, which are in the person's repository.
    pub(crate) fn old_snapshots_ref(&self) -> String {
        format!("refs/basis-tasks/snapshots/{}", self.name)
    }
}

const PACK: [&str; 4] = ["pack-objects", "--quiet", "--stdout", "--window=0"];
const UNPACK: [&str; 2] = ["unpack-objects", "-q"];

impl Open<'_> {
    /// Keeps `head` in the person's repository, even after the branch has been reset or rebased.
    pub fn keep_head(&self, head: &Commit) -> Result<()> {
        let (worktree, name) = (self.worktree, self.worktree.heads_ref());
        let tip = match worktree.ref_value(&name)? {
            Some(kept) if worktree.is_ancestor(head, &kept)? => return Ok(()),
            Some(kept) if !worktree.is_ancestor(&kept, head)? => {
                let join = ["commit-tree", "--no-gpg-sign", "-m", "Keep the commits of earlier checkpoints"];
                let rest = [&head.tree(), "-p", head.as_str(), "-p", kept.as_str()];
                worktree.without_snapshots(&[&join[..], &rest].concat()).commit()?
            }
            _ => head.clone(),
        };
        worktree.set_ref(&name, &tip, &self.lock)
    }

    /// Git does not write an object that the person's repository has, even one that `git gc` is free to drop,
    /// as after `git add` or `git stash`. This copies those that `tree` needs beyond `head`.
    pub fn copy_borrowed_objects(&self, head: &Commit, tree: &str) -> Result<()> {
        let (worktree, objects) = (self.worktree, self.worktree.store.objects());
        let listing = ["diff-tree", "-r", "-t", "--no-renames", "--diff-filter=d", head.as_str(), tree];
        let listing = worktree.in_repository(&listing).line()?;
        // A line is `:MODE MODE ID ID STATUS PATH`, and a submodule's commit is not ours to copy.
        let new_ids = listing.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, mode, _, id, ..] if mode != "160000" => Some(id),
            _ => None,
        });
        let is_loose =
            |id: &str| id.split_at_checked(2).is_some_and(|(a, b)| objects.join(a).join(b).exists());
        let top = (!listing.is_empty()).then_some(tree);
        let borrowed: String =
            new_ids.chain(top).filter(|id| !is_loose(id)).flat_map(|id| [id, "\n"]).collect();
        if borrowed.is_empty() {
            return Ok(());
        }
        let unpack = worktree.without_snapshots(&UNPACK).env("GIT_OBJECT_DIRECTORY", &objects);
        worktree.copy_objects(worktree.in_repository(&PACK).input(borrowed), unpack)
    }
}
