//! A saved state, so that a long log loads in the time of a short one. It is a cache: one that is
//! missing, damaged, from another build or from another log is passed over.

use basis_tasks_core::{BUILD, State};

use super::{Folder, data_dir::replace};
use crate::{
    Disk, DiskFile, Position,
    log::{self, Log},
};

pub const FILE: &str = "snapshot";
/// The one before, since a viewer wants to begin some way before the end of the log.
pub const PREVIOUS: &str = "snapshot.old";
/// A log replays this much in about a millisecond.
pub const MIN_GROWTH: u64 = 256 << 10;

pub struct Saved {
    pub state: State,
    pub position: Position,
    pub bytes: u64,
}

/// The length of log at which the next snapshot pays. Snapshots then never cost more writing than the log.
pub fn next_due(offset: u64, last_bytes: u64) -> u64 {
    offset + MIN_GROWTH.max(last_bytes)
}

pub fn read<D: Disk>(folder: &Folder<D>, log: &Log<D::File>) -> Option<Saved> {
    read_within(folder, log, u64::MAX)
}

/// The newest that reaches no further into the log than `limit`.
pub fn read_within<D: Disk>(folder: &Folder<D>, log: &Log<D::File>, limit: u64) -> Option<Saved> {
    // So short a log has none.
    log.length().ok().filter(|length| *length > MIN_GROWTH)?;
    let mut all = [FILE, PREVIOUS].into_iter().filter_map(|name| read_file(folder, log, name));
    all.find(|saved| saved.position.offset <= limit)
}

fn read_file<D: Disk>(folder: &Folder<D>, log: &Log<D::File>, name: &str) -> Option<Saved> {
    let bytes = folder.data.read(&folder.join(name)).ok()?;
    let (json, stated) = bytes.split_last_chunk()?;
    if *stated != checksum(json) {
        return None;
    }
    let (position, state): (Position, State) = log::parse(json).ok()?;
    let fits = state.seq == position.seq && log.holds(position).ok()?;
    fits.then_some(Saved { state, position, bytes: bytes.len() as u64 })
}

/// Returns its size, written or not. The log must be synced up to `position`; the snapshot need not be.
pub fn write(folder: &Folder<impl Disk>, state: &State, position: Position) -> u64 {
    let Ok(mut bytes) = serde_json::to_vec(&(position, state)) else { return 0 };
    bytes.extend(checksum(&bytes));
    let (draft, path) = (folder.join("snapshot.new"), folder.join(FILE));
    // The first has none before it. Until the new one is in place, readers find this one.
    let _ = folder.disk().rename(&path, &folder.join(PREVIOUS));
    if let Err(error) = replace(folder.disk(), &draft, &path, Disk::rename, |file| file.write_at(&bytes, 0)) {
        tracing::warn!(%error, "no snapshot was saved");
    }
    bytes.len() as u64
}

/// It covers the build too, since another may lay the state out, or work it out, differently.
fn checksum(json: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(BUILD.as_bytes());
    hasher.update(json);
    hasher.finalize().to_le_bytes()
}
