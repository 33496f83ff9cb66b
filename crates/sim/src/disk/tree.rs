//! Names, folders and open files. A change of name lasts only once a folder that it touches is synced.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::Path,
    time::Duration,
};

use basis_tasks_store::{FileKind, Lock, Stat};

use crate::{Tally, chance::Chance, machine::Pid};

pub type Inode = usize;
type Entries = BTreeMap<OsString, Inode>;
type Place = (Inode, OsString);

pub struct Node {
    pub kind: FileKind,
    pub content: Content,
    pub changed: Duration,
    entries: Entries,
    durable_entries: Entries,
}

/// A creation, a rename or a removal. It reaches the disk whole or not at all.
struct Move {
    node: Inode,
    from: Option<Place>,
    to: Option<Place>,
}

pub struct Handle {
    pub owner: Pid,
    pub node: Inode,
    pub is_writing: bool,
    pub lock: Option<Lock>,
}

pub struct FileSystem {
    pub nodes: Vec<Node>,
    pub handles: BTreeMap<u64, Handle>,
    /// The steady time until which there is no room.
    pub full_until: Duration,
    opened: u64,
    unsynced: Vec<Move>,
}

impl Node {
    fn new(kind: FileKind, changed: Duration) -> Self {
        let (content, entries, durable_entries) = Default::default();
        Self { kind, content, changed, entries, durable_entries }
    }
}

impl Move {
    fn places(&self) -> impl Iterator<Item = &Place> {
        self.from.iter().chain(&self.to)
    }

    fn needs(&self, earlier: &Self) -> bool {
        self.node == earlier.node || self.places().any(|place| earlier.places().any(|other| other == place))
    }

    fn apply(&self, nodes: &mut [Node], entries: fn(&mut Node) -> &mut Entries) {
        if let Some((folder, name)) = &self.from {
            entries(&mut nodes[*folder]).remove(name);
        }
        if let Some((folder, name)) = &self.to {
            entries(&mut nodes[*folder]).insert(name.clone(), self.node);
        }
    }
}

impl FileSystem {
    pub fn new() -> Self {
        let nodes = vec![Node::new(FileKind::Folder, Duration::ZERO)];
        Self { nodes, handles: BTreeMap::new(), full_until: Duration::ZERO, opened: 0, unsynced: Vec::new() }
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        let names = path.as_os_str().as_bytes().split(|byte| *byte == b'/');
        let mut names = names.filter(|name| !name.is_empty()).map(OsStr::from_bytes);
        let found = names.try_fold(0, |folder: Inode, name| self.nodes[folder].entries.get(name).copied());
        found.ok_or(ErrorKind::NotFound.into())
    }

    fn place(&self, path: &Path) -> io::Result<Place> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::AlreadyExists)?;
        Ok((self.find(folder)?, name.to_owned()))
    }

    pub fn stat(&self, node: Inode) -> Stat {
        let Node { kind, content, changed, .. } = &self.nodes[node];
        let length = content.cached.len() as u64;
        Stat { kind: *kind, length, identity: node as u64, modified: *changed, changed: *changed }
    }

    pub fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        Ok(self.nodes[self.find(folder)?].entries.keys().rev().cloned().collect())
    }

    /// The names and bytes of a folder's files.
    pub fn files_in(&self, folder: &Path) -> impl Iterator<Item = (&OsString, &[u8])> {
        let entries = self.find(folder).into_iter().flat_map(|folder| &self.nodes[folder].entries);
        entries.map(|(name, node)| (name, &*self.nodes[*node].content.cached))
    }

    pub fn make(&mut self, path: &Path, kind: FileKind, now: Duration) -> io::Result<Inode> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let (node, to) = (self.nodes.len(), Some(self.place(path)?));
        self.nodes.push(Node::new(kind, now));
        self.make_move(Move { node, from: None, to });
        Ok(node)
    }

    pub fn rename(&mut self, from: &Path, to: &Path, may_replace: bool) -> io::Result<()> {
        let node = self.find(from)?;
        match self.find(to) {
            Ok(_) if !may_replace => return Err(ErrorKind::AlreadyExists.into()),
            Ok(old) if !self.nodes[old].entries.is_empty() => return Err(ErrorKind::DirectoryNotEmpty.into()),
            _ => self.make_move(Move { node, from: Some(self.place(from)?), to: Some(self.place(to)?) }),
        }
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.make_move(Move { node: self.find(path)?, from: Some(self.place(path)?), to: None });
        Ok(())
    }

    fn make_move(&mut self, change: Move) {
        change.apply(&mut self.nodes, |node| &mut node.entries);
        self.unsynced.push(change);
    }

    pub fn sync_folder(&mut self, folder: &Path) -> io::Result<()> {
        let folder = self.find(folder)?;
        self.save(|change| change.places().any(|(touched, _)| *touched == folder));
        Ok(())
    }

    /// Makes one file durable with its path, as the kernel may at any time.
    pub fn write_back(&mut self, path: &Path) {
        if let Ok(node) = self.find(path) {
            self.nodes[node].content.sync();
            path.ancestors().skip(1).take(2).for_each(|folder| _ = self.sync_folder(folder));
        }
    }

    /// Makes the chosen moves durable, with the earlier ones that they build on.
    fn save(&mut self, mut is_chosen: impl FnMut(&Move) -> bool) {
        let mut saved: Vec<Move> = Vec::new();
        for index in (0..self.unsynced.len()).rev() {
            let change = &self.unsynced[index];
            if is_chosen(change) || saved.iter().any(|later| later.needs(change)) {
                saved.push(self.unsynced.remove(index));
            }
        }
        saved.iter().rev().for_each(|change| change.apply(&mut self.nodes, |node| &mut node.durable_entries));
    }

    pub fn lose_power(&mut self, chance: &mut Chance, tally: &mut Tally) {
        let survives = chance.pick(&[0, 2, 4]);
        self.save(|_| chance.one_in(survives));
        self.unsynced.drain(..).for_each(|_| tally.add("disk: name undone"));
        for node in &mut self.nodes {
            if node.entries != node.durable_entries {
                node.entries.clone_from(&node.durable_entries);
            }
            if node.content.lose_power(chance) {
                tally.add("disk: data lost");
            }
        }
    }

    pub fn open(&mut self, owner: Pid, node: Inode, is_writing: bool) -> u64 {
        self.opened += 1;
        self.handles.insert(self.opened, Handle { owner, node, is_writing, lock: None });
        self.opened
    }

    /// As `flock` does, it lets go of the handle's own lock first.
    pub fn try_lock(&mut self, handle: u64, node: Inode, wanted: Lock) -> bool {
        self.handles.entry(handle).and_modify(|handle| handle.lock = None);
        let mut held =
            self.handles.values().filter(|other| other.node == node).filter_map(|other| other.lock);
        let is_free = held.all(|held| (held, wanted) == (Lock::Shared, Lock::Shared));
        self.handles.entry(handle).and_modify(|handle| handle.lock = is_free.then_some(wanted));
        is_free
    }

    pub fn is_locked(&self, path: &Path) -> bool {
        self.find(path).is_ok_and(|node| self.handles.values().any(|it| it.node == node && it.lock.is_some()))
    }

    pub fn close_all(&mut self, owner: Pid) {
        self.handles.retain(|_, handle| handle.owner != owner);
    }
}

const SECTOR: usize = 512;

#[derive(Default)]
pub struct Content {
    pub cached: Vec<u8>,
    durable: Vec<u8>,
    /// What was written since the last sync, in order.
    dirty: Vec<Range<usize>>,
}

impl Content {
    pub fn write(&mut self, bytes: &[u8], offset: usize) {
        let range = offset..offset + bytes.len();
        self.cached.resize(self.cached.len().max(range.end), 0);
        self.cached[range.clone()].copy_from_slice(bytes);
        self.dirty.push(range);
    }

    pub fn truncate(&mut self, length: usize) {
        self.dirty.push(length..self.cached.len().max(length));
        self.cached.resize(length, 0);
    }

    pub fn sync(&mut self) {
        self.durable.resize(self.cached.len(), 0);
        // The cache is written by whole sectors.
        for range in std::mem::take(&mut self.dirty) {
            self.save(range.start / SECTOR * SECTOR..range.end.next_multiple_of(SECTOR));
        }
    }

    /// Some of the unsynced bytes reach the disk, and the rest never will. The cache still shows them.
    pub fn sync_in_part(&mut self, chance: &mut Chance) {
        let dirty = std::mem::take(&mut self.dirty);
        let (old, new) = (self.durable.len(), self.cached.len());
        let between = chance.number(old.min(new) as u64..=new as u64) as usize;
        self.durable.resize(chance.pick(&[old, new, new, between]), 0);
        let Some(start) = dirty.iter().map(|range| range.start).min() else { return };
        let keeps_all = chance.one_in(3);
        for sector in (start / SECTOR * SECTOR..self.durable.len().min(new)).step_by(SECTOR) {
            // Each sector is as it was after any one of the writes, or before them all.
            let writes = if keeps_all || chance.one_in(2) { dirty.len() } else { chance.index(dirty.len()) };
            for range in &dirty[..writes] {
                self.save(range.start.max(sector)..range.end.min(sector + SECTOR));
            }
        }
    }

    fn save(&mut self, range: Range<usize>) {
        let range = range.start..range.end.min(self.cached.len()).min(self.durable.len());
        if !range.is_empty() {
            self.durable[range.clone()].copy_from_slice(&self.cached[range]);
        }
    }

    pub fn forget_cache(&mut self, offset: usize) {
        if self.dirty.is_empty() && self.cached.len() == self.durable.len() && offset < self.cached.len() {
            self.cached[offset..].copy_from_slice(&self.durable[offset..]);
        }
    }

    /// Tells whether anything was lost.
    pub fn lose_power(&mut self, chance: &mut Chance) -> bool {
        if !self.dirty.is_empty() {
            self.sync_in_part(chance);
        }
        let has_lost = self.cached != self.durable;
        self.cached.clone_from(&self.durable);
        has_lost
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_power_cut_loses_tears_or_zeroes_what_was_not_synced_and_nothing_else() {
        let mut outcomes = BTreeSet::new();
        for seed in 0..200 {
            let mut content = Content::default();
            content.write(&[1; 700], 0);
            content.sync();
            content.write(&[2; 2000], 700);
            content.lose_power(&mut Chance::new(seed));

            let (synced, rest) = content.cached.split_at(700);
            assert_eq!(synced, [1; 700]);
            outcomes.insert(match rest.len() {
                0 => "lost",
                _ if rest.contains(&0) => "zeroed",
                2000 => "kept",
                _ => "torn",
            });
        }
        assert_eq!(outcomes, ["kept", "lost", "torn", "zeroed"].into());
    }
}
