//! Which message ids a log has used, at a cost that does not grow with it.
//!
//! A table on disk covers the log up to some position, and the rest is read from the log. The table is
//! a cache: at any sign of damage the whole log is read in its place.

mod table;

use std::{collections::BTreeMap, ops::ControlFlow};

use basis_tasks_core::{Digest, MessageId, Record};
use table::Table;

use super::{Folder, data_dir::replace};
use crate::{Disk, DiskFile, Open, Position, Result, log::Log};

pub const FILE: &str = "ids";

/// From the hash of an id to the hash of its text.
type Entries = BTreeMap<u128, u128>;

pub struct Ids<F> {
    table: Option<Table<F>>,
    /// What the log has after the table's position.
    recent: Entries,
}

impl<F: DiskFile> Ids<F> {
    pub fn load<D: Disk<File = F>>(folder: &Folder<D>, log: &Log<F>, mode: Open) -> Result<Self> {
        let table = folder.disk().open(&folder.join(FILE), mode).and_then(Table::open).ok();
        Self::after(table.filter(|table| log.holds(table.covers).unwrap_or(false)), log)
    }

    fn after(table: Option<Table<F>>, log: &Log<F>) -> Result<Self> {
        let from = table.as_ref().map_or(Position::START, |table| table.covers);
        let mut ids = Self { table, recent: Entries::new() };
        log.read(from, &mut |record| {
            ids.note(&record);
            ControlFlow::Continue(())
        })?;
        Ok(ids)
    }

    pub fn note(&mut self, record: &Record) {
        if let Some((id, text)) = record.event.takes_id() {
            self.recent.insert(key(id), text.bits());
        }
    }

    pub fn get(&mut self, log: &Log<F>, id: &MessageId) -> Result<Option<Digest>> {
        let key = key(id);
        let found = match (self.recent.get(&key), &self.table) {
            (None, Some(table)) => table.get(key),
            (text, _) => Ok(text.copied()),
        };
        match found {
            Ok(text) => Ok(text.map(Digest::from_bits)),
            Err(error) => {
                tracing::warn!(%error, "the index of ids is passed over");
                *self = Self::after(None, log)?;
                self.get(log, id)
            }
        }
    }

    /// Moves the recent ids to the table. The log must be synced up to `end`, its last record.
    pub fn save<D: Disk<File = F>>(&mut self, folder: &Folder<D>, log: &Log<F>, end: Position) -> Result<()> {
        let mut all = Vec::new();
        if let Some(table) = &mut self.table {
            if table.add(&self.recent, end).is_ok_and(|fitted| fitted) {
                self.recent.clear();
                return Ok(());
            }
            match table.entries() {
                Ok(entries) => all = entries,
                Err(_) => *self = Self::after(None, log)?,
            }
        }
        all.retain(|(key, _)| !self.recent.contains_key(key));
        all.extend(self.recent.iter().map(|(key, text)| (*key, *text)));
        let build = |file| Table::build(file, all, end, folder.disk().random());
        match replace(folder.disk(), &folder.join("ids.new"), &folder.join(FILE), D::rename, build) {
            Ok(table) => *self = Self { table: Some(table), recent: Entries::new() },
            Err(error) => tracing::warn!(%error, "no index of ids was saved"),
        }
        Ok(())
    }
}

fn key(id: &MessageId) -> u128 {
    Digest::of(id.as_str()).bits()
}
