//! What the holder of a task's lock does with its files.

use std::{cell::Cell, collections::BTreeMap, io::ErrorKind, path::PathBuf};

use basis_tasks_core::{Digest, Event, Mail, MessageId, PendingReply, Receipt, Record, Seq, State};

use super::{
    Folder, Ids, data_dir,
    folder::{INBOX, OUTBOX, STAGING},
    high_water, snapshot, staging,
};
use crate::{
    Audience, Disk, DiskFile, Error, Journal, MAX_BATCH, Open, Position, Result, Salvage,
    api::expect_seq,
    error::IoResult,
    log::{self, Log},
    replay::replay,
};

pub struct FileJournal<D: Disk> {
    folder: Folder<D>,
    /// `None` only while it is dropped.
    lock: Option<D::File>,
    /// `None` until the log is loaded.
    writer: Option<Writer<D::File>>,
    /// The write or sync that failed.
    poison: Option<String>,
    /// Mail that was just discarded. Freeing a file's blocks can take milliseconds, which a message that
    /// has woken the task should not wait for; while the file is open, that is put off.
    discarded: Option<D::File>,
}

struct Writer<F> {
    log: Log<F>,
    end: Position,
    synced: Position,
    /// The open file's inode.
    identity: u64,
    /// The high-water mark to write after the next sync.
    next_mark: Option<Seq>,
    snapshot_due: u64,
    /// Read when first needed.
    ids: Option<Ids<F>>,
    /// For mail that was logged and is not yet discarded: whether it was turned down.
    turned_down: BTreeMap<Receipt, bool>,
}

impl<D: Disk> FileJournal<D> {
    pub fn new(folder: Folder<D>, lock: D::File) -> Self {
        Self { folder, lock: Some(lock), writer: None, poison: None, discarded: None }
    }

    fn writer(&mut self) -> Result<(&mut Writer<D::File>, &Folder<D>)> {
        self.expect_unpoisoned()?;
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => Writer::open(&self.folder)?.0,
        };
        Ok((self.writer.insert(writer), &self.folder))
    }

    fn expect_unpoisoned(&self) -> Result<()> {
        self.poison.clone().map_or(Ok(()), |cause| Err(Error::Poisoned(cause)))
    }

    fn poisoned_by<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.poison = Some(error.to_string()))
    }

    /// Judges a leftover again, since the record that did so may be from before a snapshot.
    fn was_turned_down(&mut self, receipt: &Receipt) -> Result<bool> {
        if let Some(known) = self.writer()?.0.turned_down.remove(receipt) {
            return Ok(known);
        }
        Ok(match staging::read(&self.folder, receipt)? {
            Some(Mail::Message { message, keyed: true }) => {
                self.taken(&message.id)? != Some(Digest::of(&*message.text))
            }
            Some(Mail::Message { .. } | Mail::Control(_)) => false,
            Some(Mail::Rejected { .. }) => true,
            None => self.folder.data.stat(&staging::path(&self.folder, receipt))?.is_some(),
        })
    }
}

impl<F: DiskFile> Writer<F> {
    fn open<D: Disk<File = F>>(folder: &Folder<D>) -> Result<(Self, State)> {
        let log = folder.open_log(Open::Update)?;
        let saved = snapshot::read(folder, &log);
        let (offset, bytes) = saved.as_ref().map_or((0, 0), |saved| (saved.position.offset, saved.bytes));
        // The last owner may have died before a sync, or after one that failed. In that case the cache
        // shows records that no sync will save.
        log.file.sync().doing("sync", &log.path)?;
        log.file.forget_cache(offset);
        folder.sync_name()?;
        let saved = saved.map(|saved| (saved.state, saved.position));
        let snapshot_due = Cell::new(snapshot::next_due(offset, bytes));
        let (state, end) = replay(&log.path, saved, |from, visit| {
            // A rewind makes the snapshot useless, so a new one is due as if there were none.
            if from == Position::START {
                snapshot_due.set(snapshot::next_due(0, 0));
            }
            log.read(from, visit)
        })?;
        high_water::check(folder, &log, &state, end)?;
        let identity = log.file.stat().doing("read", &log.path)?.identity;
        let torn = log.length()?.saturating_sub(end.offset);
        if torn > 0 {
            tracing::warn!(bytes = torn, after = end.seq, "dropping a torn end of the log");
            log.file.truncate(end.offset).and_then(|()| log.file.sync()).doing("shorten", &log.path)?;
        }
        let snapshot_due = snapshot_due.get();
        let turned_down = BTreeMap::new();
        Ok((
            Self { log, end, synced: end, identity, next_mark: None, snapshot_due, ids: None, turned_down },
            state,
        ))
    }

    fn append(&mut self, record: &Record) -> Result<()> {
        let mut line = Vec::with_capacity(512);
        let check = log::encode(record, self.end.seq - self.synced.seq, &mut line)?;
        self.log.file.write_at(&line, self.end.offset).doing("write to", &self.log.path)?;
        self.end = Position { seq: record.seq, offset: self.end.offset + line.len() as u64, check };
        if high_water::raises_mark(&record.event) {
            self.next_mark = Some(record.seq);
        }
        if let Some(ids) = &mut self.ids {
            ids.note(record);
        }
        if let Some(receipt) = &record.receipt {
            let turned_down = matches!(record.event, Event::Rejected { .. } | Event::Refused { .. })
                && (staging::dropped_name(receipt).is_some() || record.event.takes_id().is_some());
            self.turned_down.insert(receipt.clone(), turned_down);
        }
        Ok(())
    }

    fn sync<D: Disk<File = F>>(&mut self, folder: &Folder<D>) -> Result<()> {
        if self.synced != self.end {
            self.expect_in_place(folder)?;
            self.log.file.sync().doing("sync", &self.log.path).inspect_err(|_| {
                // Readers should not see what the disk may not have. The next owner makes sure.
                let _ = self.log.file.truncate(self.synced.offset);
            })?;
            self.synced = self.end;
        }
        Ok(())
    }

    /// Records that go to a replaced or shortened file are lost, so nothing may be done on their strength.
    fn expect_in_place<D: Disk<File = F>>(&self, folder: &Folder<D>) -> Result<()> {
        let is_ours = match folder.data.stat(&self.log.path)? {
            Some(found) => found.identity == self.identity && self.log.holds(self.synced)?,
            // The whole folder was moved or removed, and took the file with it.
            None => !folder.exists()?,
        };
        let cause = "another program has replaced, shortened or removed it";
        if is_ours { Ok(()) } else { Err(std::io::Error::other(cause)).doing("write to", &self.log.path) }
    }

    fn ids<D: Disk<File = F>>(&mut self, folder: &Folder<D>) -> Result<(&mut Ids<F>, &Log<F>)> {
        let ids = match self.ids.take() {
            Some(ids) => ids,
            None => Ids::load(folder, &self.log, Open::Update)?,
        };
        Ok((self.ids.insert(ids), &self.log))
    }
}

impl<D: Disk> Journal for FileJournal<D> {
    fn load(&mut self) -> Result<State> {
        self.expect_unpoisoned()?;
        self.writer = None;
        let (writer, state) = Writer::open(&self.folder)?;
        self.writer = Some(writer);
        self.snapshot(&state)?;
        Ok(state)
    }

    fn append(&mut self, record: &Record) -> Result<()> {
        let (writer, _) = self.writer()?;
        expect_seq(writer.end.seq + 1, record)?;
        let result = writer.append(record);
        self.poisoned_by(result)
    }

    fn sync(&mut self) -> Result<()> {
        let (writer, folder) = self.writer()?;
        let result = writer.sync(folder).map(|()| writer.next_mark.take());
        if let (Some(seq), Some(lock)) = (self.poisoned_by(result)?, &self.lock) {
            high_water::write(lock, seq);
        }
        Ok(())
    }

    fn announce(&mut self) {
        self.folder.notify(Audience::Viewers);
    }

    fn staged(&mut self) -> Result<Vec<Receipt>> {
        let mut batch = staging::in_order(&self.folder)?;
        batch.truncate(MAX_BATCH);
        // If a power cut undid a rename that the log knows of, the file would be accepted twice.
        if !batch.is_empty() {
            self.folder.data.sync_folder(&self.folder.join(STAGING))?;
        }
        if batch.iter().any(|receipt| staging::dropped_name(receipt).is_some()) {
            self.folder.data.sync_folder(&self.folder.subfolder(INBOX)?)?;
        }
        Ok(batch)
    }

    fn open(&mut self, receipt: &Receipt) -> Result<Option<Mail>> {
        let mail = staging::read(&self.folder, receipt)?;
        if mail.is_none() {
            staging::give_back(&self.folder, receipt)?;
        }
        Ok(mail)
    }

    fn discard(&mut self, receipts: &[Receipt]) -> Result<()> {
        if receipts.is_empty() {
            return Ok(());
        }
        self.sync()?;
        for receipt in receipts {
            if self.was_turned_down(receipt)? {
                staging::reject(&self.folder, receipt)?;
            } else {
                let path = staging::path(&self.folder, receipt);
                self.discarded = self.folder.disk().open(&path, Open::Foreign).ok();
                self.folder.disk().remove_file(&path).if_found().doing("remove", &path)?;
            }
        }
        Ok(())
    }

    fn taken(&mut self, message: &MessageId) -> Result<Option<Digest>> {
        let (writer, folder) = self.writer()?;
        let (ids, log) = writer.ids(folder)?;
        ids.get(log, message)
    }

    fn write_reply(&mut self, pending_reply: &PendingReply) -> Result<()> {
        self.sync()?;
        let (data, outbox) = (&self.folder.data, self.folder.subfolder(OUTBOX)?);
        let (draft, path) = (data.draft()?, outbox.join(pending_reply.file_name()));
        match data_dir::put(&data.disk, &draft, &path, D::rename_new, pending_reply.content().as_bytes()) {
            // Its writer may have died before it synced the folder.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => data.sync_folder(&outbox),
            result => result.doing("write", &path),
        }
    }

    fn snapshot(&mut self, state: &State) -> Result<()> {
        let (writer, _) = self.writer()?;
        if writer.end.offset <= writer.snapshot_due || state.seq != writer.end.seq {
            return Ok(());
        }
        self.sync()?;
        let (writer, folder) = self.writer()?;
        let end = writer.end;
        if let Err(error) = writer.ids(folder).and_then(|(ids, log)| ids.save(folder, log, end)) {
            tracing::warn!(%error, "no index of ids was saved");
        }
        writer.snapshot_due = snapshot::next_due(end.offset, snapshot::write(folder, state, end));
        Ok(())
    }

    fn salvage(&mut self) -> Result<Salvage> {
        let log = self.folder.open_log(Open::Read)?;
        let mut salvage = log.salvage()?;
        let mut end = high_water::read(&self.folder).unwrap_or(0);
        if let Ok((state, _)) = replay(&log.path, None, |from, visit| log.read(from, visit)) {
            end = high_water::missing_record(&self.folder, &state)?.map_or(end, |(seq, _)| seq);
        }
        let last = salvage.records.keys().next_back().copied().unwrap_or(0);
        salvage.lost_at_end = salvage.lost_at_end.max(end.saturating_sub(last));
        Ok(salvage)
    }

    fn rewrite(&mut self, records: &[Record]) -> Result<PathBuf> {
        self.writer = None;
        self.folder.rewrite_log(records)
    }
}

impl<D: Disk> Drop for FileJournal<D> {
    fn drop(&mut self) {
        // Freed first, so that those who are notified find it free.
        self.lock = None;
        self.announce();
    }
}
