//! The store's [`Disk`], on a file system that promises no more than POSIX does.

mod tree;

use std::{
    ffi::OsString,
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use basis_tasks_core::Record;
use basis_tasks_store::{
    Audience, Disk, DiskFile, FileKind, Flaw, Lock, Open, Stat, Subscription, Writers, parts,
};
pub use tree::{FileSystem, Inode};

use crate::{
    machine::{Machine, Role},
    process::{Process, borrow},
};

pub struct File {
    process: Process,
    handle: u64,
    node: Inode,
}

impl Process {
    /// Fails now and then, and always if it needs room on a full disk.
    fn risk(&self, machine: &mut Machine, needs_room: bool, situation: &'static str) -> io::Result<()> {
        if matches!(machine.living[&self.pid].role, Role::Driver | Role::Foreign) {
            return Ok(());
        }
        let is_full = needs_room && machine.injects_faults && machine.steady < machine.files.full_until;
        if !is_full && !machine.fault(machine.scenario.rates.disk_error) {
            return Ok(());
        }
        machine.tally.add(situation);
        machine.say(self.pid, format_args!("DISK ERROR"));
        machine.ledger.met_disk_error.insert(self.pid);
        Err(if is_full { ErrorKind::StorageFull } else { ErrorKind::Other }.into())
    }

    fn make(&self, path: &Path, kind: FileKind) -> io::Result<Inode> {
        let mut machine = self.act(format_args!("make {}", path.display()))?;
        self.risk(&mut machine, true, "disk: failed write")?;
        machine.ledger.makers.insert(path.to_owned(), self.pid);
        let now = machine.wall();
        machine.files.make(path, kind, now)
    }

    fn move_name(&self, from: &Path, to: &Path, may_replace: bool) -> io::Result<()> {
        let mut machine = self.act(format_args!("rename {} to {}", from.display(), to.display()))?;
        let node = machine.files.find(from)?;
        self.risk(&mut machine, false, "disk: failed write")?;
        // After a jump of the clock a live draft looks abandoned, and is swept away. Its maker may then fail.
        if from.parent().is_some_and(|folder| folder.ends_with("scratch"))
            && machine.wall().saturating_sub(machine.files.stat(node).changed) > Duration::from_secs(3600)
            && let Some(&maker) = machine.ledger.makers.get(from)
        {
            machine.ledger.met_disk_error.insert(maker);
        }
        machine.files.rename(from, to, may_replace)
    }
}

impl Disk for Process {
    type File = File;

    fn open(&self, path: &Path, mode: Open) -> io::Result<File> {
        let found = self.look()?.files.find(path);
        let node = match found {
            Err(_) if matches!(mode, Open::Create | Open::Replace) => match self.make(path, FileKind::File) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.here()?.files.find(path)?,
                made => made?,
            },
            found => found?,
        };
        let handle = self.here()?.files.open(self.pid, node, !matches!(mode, Open::Read | Open::Foreign));
        let file = File { process: self.clone(), handle, node };
        if mode == Open::Replace && self.here()?.files.stat(node).length > 0 {
            file.truncate(0)?;
        }
        Ok(file)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let machine = self.look()?;
        Ok(machine.files.stat(machine.files.find(path)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        self.look()?.files.list(folder)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        self.make(path, FileKind::Folder).map(drop)
    }

    fn make_private(&self, folder: &Path) -> io::Result<()> {
        self.stat(folder).map(drop)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let mut machine = self.act(format_args!("sync {}", folder.display()))?;
        self.risk(&mut machine, false, "disk: failed sync")?;
        machine.files.sync_folder(folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.move_name(from, to, true)
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.move_name(from, to, false)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.act(format_args!("remove {}", path.display()))?;
        self.risk(&mut machine, false, "disk: failed write")?;
        machine.files.remove(path)
    }

    fn remove_tree(&self, folder: &Path) -> io::Result<()> {
        self.remove_file(folder)
    }

    fn now(&self) -> Duration {
        self.here().map_or(Duration::ZERO, |machine| machine.wall())
    }

    fn random(&self) -> u64 {
        self.here().map_or(0, |mut machine| machine.chance.number(0..=u64::MAX))
    }

    fn sleep(&self, time: Duration) {
        let _ = self.pause((time + Duration::from_millis(1)).into());
    }

    fn listen(&self, _: &Path, _: Audience) -> io::Result<Subscription> {
        Err(io::Error::new(ErrorKind::Unsupported, "a simulated process is notified through its slot"))
    }

    fn notify(&self, subscriptions: &Path, audience: Audience) {
        let task = subscriptions.parent().and_then(|task| task.file_name()?.to_str()?.parse().ok());
        if let (Audience::Holder, Some(task)) = (audience, task)
            && let Ok(mut machine) = self.act(format_args!("notify"))
        {
            machine.notify(&Role::Agent(task));
        }
    }
}

impl DiskFile for File {
    fn stat(&self) -> io::Result<Stat> {
        Ok(self.process.look()?.files.stat(self.node))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let machine = self.process.look()?;
        let rest = machine.files.nodes[self.node].content.cached.get(offset as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let start = &bytes[..bytes.len().min(700)];
        let text = std::fmt::from_fn(|f| write!(f, "{}", String::from_utf8_lossy(start).replace('\0', "")));
        let mut machine = self.process.act(format_args!("write file {} at {offset}: {text}", self.node))?;
        let grows = offset + bytes.len() as u64 > machine.files.stat(self.node).length;
        let outcome = self.process.risk(&mut machine, grows, "disk: failed write");
        // SIGKILL can end a long write between two pages.
        let is_cut = outcome.is_ok() && bytes.len() > 4096 && machine.fault(20);
        let is_cut =
            is_cut && !matches!(machine.living[&self.process.pid].role, Role::Driver | Role::Foreign);
        let count =
            if outcome.is_err() || is_cut { machine.chance.index(bytes.len() + 1) } else { bytes.len() };
        machine.add_to_fingerprint(&bytes[..count]);
        let now = machine.wall();
        let node = &mut machine.files.nodes[self.node];
        node.content.write(&bytes[..count], offset as usize);
        node.changed = now;
        if is_cut {
            machine.kill(self.process.pid);
        }
        outcome
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        let mut machine = self.process.act(format_args!("truncate file {} to {length}", self.node))?;
        self.process.risk(&mut machine, false, "disk: failed write")?;
        machine.files.nodes[self.node].content.truncate(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.process.act(format_args!("sync file {}", self.node))?;
        let outcome = self.process.risk(&mut machine, false, "disk: failed sync");
        let Machine { files, chance, ledger, .. } = &mut *machine;
        ledger.unsaved.extend(outcome.is_err().then_some(self.node));
        match outcome {
            Ok(()) => files.nodes[self.node].content.sync(),
            Err(_) => files.nodes[self.node].content.sync_in_part(chance),
        }
        outcome
    }

    fn forget_cache(&self, offset: u64) {
        if let Ok(mut machine) = self.process.look() {
            machine.files.nodes[self.node].content.forget_cache(offset as usize);
        }
    }

    /// Parsing would take two thirds of a run, since each crash has the same lines read again.
    fn decode(&self, line: &mut [u8]) -> Result<Record, Flaw> {
        let decoded = &mut borrow(&self.process.machine).decoded;
        if let Some(record) = decoded.get(line) {
            return Ok(record.clone());
        }
        let bytes = line.to_vec();
        parts::decode(line).inspect(|record| drop(decoded.insert(bytes, record.clone())))
    }

    fn try_lock(&mut self, lock: Lock) -> io::Result<bool> {
        Ok(self.process.look()?.files.try_lock(self.handle, self.node, lock))
    }

    fn writers(&self) -> Writers {
        match self.process.look() {
            Ok(machine) if machine.scenario.has_leases => {
                let mut handles = machine.files.handles.values();
                let is_open = handles.any(|handle| handle.node == self.node && handle.is_writing);
                if is_open { Writers::Some } else { Writers::None }
            }
            _ => Writers::CannotTell,
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if let Ok(mut machine) = self.process.look() {
            machine.files.handles.remove(&self.handle);
        }
    }
}
