//! The folder that anyone may drop a file into.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use basis_tasks_core::MAX_MESSAGE_BYTES;

use super::{
    Folder,
    folder::{INBOX, STAGING},
    staging::{self, ATOMIC_LISTING, Stamper},
};
use crate::{
    Accepted, Audience, Disk, DiskFile, FileKind, MAX_BATCH, Open, Result, Stat, Waiting, Writers, dropped,
    error::IoResult,
};

/// Where no lease tells of writers, a file counts as finished once it has not changed for this long.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// From this many files on, one sync of the file system is quicker than one for each.
const FLOOD: usize = 128;

struct Candidate {
    name: OsString,
    path: PathBuf,
    stat: Stat,
}

impl Candidate {
    /// Oldest first, ties by name.
    fn rank(&self) -> (Duration, &OsString) {
        (self.stat.modified, &self.name)
    }
}

pub enum Readiness<F> {
    /// With the open file, if it is one whose content we will want.
    Ready(Option<F>),
    /// No writer is known, but it changed a moment ago.
    Settling,
    Writing,
}

/// How much of a listing, as it was then, is known to be on the disk.
#[derive(PartialEq)]
enum Synced {
    Nothing,
    Names,
    Everything,
}

pub fn accept(folder: &Folder<impl Disk>) -> Result<Accepted> {
    let inbox = folder.subfolder(INBOX)?;
    let (found, newcomers) = complete_listing(folder)?;
    let mut accepted = Accepted { moved: 0, unsettled: newcomers };
    if found.is_empty() {
        return Ok(accepted);
    }
    folder.sync_name()?;
    let staging = folder.subfolder(STAGING)?;
    let mut stamper = Stamper::after(&staging::receipts(folder)?);
    let is_flood = found.len() >= FLOOD && folder.disk().sync_everything(&inbox);
    let mut synced = if is_flood { Synced::Everything } else { Synced::Nothing };
    let mut failure = None;
    for batch in found.chunks(MAX_BATCH) {
        let before = accepted.moved;
        for file in batch {
            match stage(folder.disk(), file, &mut synced, &inbox, &staging, &mut stamper).if_found() {
                Ok(Some(true)) => accepted.moved += 1,
                Ok(Some(false)) => accepted.unsettled += 1,
                // Another process took it.
                Ok(None) => {}
                // One bad file must not hold up the rest.
                Err(cause) => failure = failure.or(Some((cause, &file.path))),
            }
        }
        if accepted.moved > before {
            folder.notify(Audience::Holder);
        }
    }
    if accepted.moved > 0 {
        folder.data.sync_folder(&staging)?;
        folder.data.sync_folder(&inbox)?;
    }
    match failure {
        Some((cause, path)) if accepted.moved == 0 => Err(cause).doing("accept", path),
        Some(_) => Ok(Accepted { unsettled: accepted.unsettled + 1, ..accepted }),
        None => Ok(accepted),
    }
}

/// Says whether the file was ready.
fn stage(
    disk: &impl Disk,
    file: &Candidate,
    synced: &mut Synced,
    inbox: &Path,
    staging: &Path,
    stamper: &mut Stamper,
) -> io::Result<bool> {
    let Readiness::Ready(opened) = readiness(disk, file)? else { return Ok(false) };
    // Its writer had no need to sync it or its name, but from the rename on we answer for it.
    if let Some(opened) = opened
        && !(*synced == Synced::Everything && opened.stat()? == file.stat)
    {
        opened.sync()?;
    }
    if *synced == Synced::Nothing {
        disk.sync_folder(inbox)?;
        *synced = Synced::Names;
    }
    // Stamped only now, after all earlier files have left, whoever took them.
    let receipt = stamper.dropped(disk, &file.name.to_string_lossy());
    disk.rename(&file.path, &staging.join(receipt.as_str()))?;
    Ok(true)
}

fn readiness<D: Disk>(disk: &D, file: &Candidate) -> io::Result<Readiness<D::File>> {
    if file.stat.kind != FileKind::File {
        return Ok(Readiness::Ready(None));
    }
    let opened = match disk.open(&file.path, Open::Foreign) {
        Ok(opened) => Some(opened),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
        // Someone holds a lease to write it.
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Readiness::Writing),
        Err(error) => return Err(error),
    };
    let writers = opened.as_ref().map_or(Writers::CannotTell, DiskFile::writers);
    let stat = opened.as_ref().map_or(Ok(file.stat), DiskFile::stat)?;
    Ok(match writers {
        Writers::Some => Readiness::Writing,
        _ if stat.length == 0 => Readiness::Writing,
        Writers::CannotTell if disk.now().abs_diff(stat.changed) < QUIET_TIME => Readiness::Settling,
        _ => Readiness::Ready(opened.filter(|_| stat.length <= MAX_MESSAGE_BYTES as u64)),
    })
}

pub fn has_file<D: Disk>(folder: &Folder<D>, counts: fn(Readiness<D::File>) -> bool) -> Result<bool> {
    for name in folder.data.list(&folder.join(INBOX))? {
        let Some(file) = candidate(folder, name)? else { continue };
        let readiness = readiness(folder.disk(), &file).if_found().doing("open", &file.path)?;
        if readiness.is_some_and(counts) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Mail moves from the inbox to staging, so reading them in that order misses none.
pub fn peek(folder: &Folder<impl Disk>) -> Result<Vec<Waiting>> {
    let mut unaccepted = Vec::new();
    for file in listing(folder)? {
        let mail = staging::read_dropped(folder.disk(), &file.path, &file.name.to_string_lossy());
        if let Some(mail) = mail.if_found().doing("read", &file.path)?.flatten() {
            unaccepted.push((file, mail));
        }
    }
    let (mut waiting, mut staged_files) = (Vec::new(), BTreeSet::new());
    for receipt in staging::in_order(folder)? {
        if !unaccepted.is_empty() {
            let stat = folder.data.stat(&staging::path(folder, &receipt))?;
            staged_files.extend(stat.map(|stat| (stat.identity, stat.modified)));
        }
        if let Some(mail) = staging::read(folder, &receipt)? {
            waiting.push(Waiting { receipt: Some(receipt), mail });
        }
    }
    unaccepted.retain(|(file, _)| !staged_files.contains(&(file.stat.identity, file.stat.modified)));
    waiting.extend(unaccepted.into_iter().map(|(_, mail)| Waiting { receipt: None, mail }));
    Ok(waiting)
}

/// A listing with no file missing before its last, and how many have come since.
fn complete_listing(folder: &Folder<impl Disk>) -> Result<(Vec<Candidate>, usize)> {
    let first = listing(folder)?;
    let Some(last) = first.last().filter(|_| first.len() > ATOMIC_LISTING) else { return Ok((first, 0)) };
    let mut second = listing(folder)?;
    let newcomers = second.split_off(second.partition_point(|file| file.rank() <= last.rank())).len();
    Ok((second, newcomers))
}

fn listing(folder: &Folder<impl Disk>) -> Result<Vec<Candidate>> {
    let names = folder.data.list(&folder.join(INBOX))?;
    let found = names.into_iter().filter_map(|name| candidate(folder, name).transpose());
    let mut found = found.collect::<Result<Vec<_>>>()?;
    found.sort_unstable_by(|left, right| left.rank().cmp(&right.rank()));
    Ok(found)
}

/// `None` for a draft, an empty file, and one that has gone.
fn candidate(folder: &Folder<impl Disk>, name: OsString) -> Result<Option<Candidate>> {
    if dropped::is_draft(&name) {
        return Ok(None);
    }
    let path = folder.join(INBOX).join(&name);
    let stat = folder.data.stat(&path)?.filter(|stat| stat.kind != FileKind::File || stat.length > 0);
    Ok(stat.map(|stat| Candidate { name, path, stat }))
}
