//! The log as bytes. `docs/log-format.md` describes them.

mod line;
mod lines;
mod salvage;
mod tail;

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use basis_tasks_core::Record;
pub use line::{decode, encode, parse, verify};
use lines::Lines;

use crate::{
    DiskFile, Error, Flaw, Position, Result, Source, Visit,
    api::{expect_first_records, expect_seq},
    error::IoResult,
};

/// A whole log, which is synced before anyone sees it.
pub fn encode_all(records: &[Record]) -> Result<Vec<u8>> {
    expect_first_records(records)?;
    let mut lines = Vec::new();
    for record in records {
        encode(record, 0, &mut lines)?;
    }
    Ok(lines)
}

/// Writes a whole log in parts, to a file that is synced before anyone sees it.
pub fn write_all(log: &Log<impl DiskFile>, source: &Source<'_>) -> Result<()> {
    const PART_BYTES: usize = 256 << 10;
    let (mut lines, mut offset, mut last, mut failure) = (Vec::new(), 0, 0, None);
    let mut flush = |lines: &mut Vec<u8>| {
        log.file.write_at(lines, offset).doing("write to", &log.path)?;
        offset += lines.len() as u64;
        lines.clear();
        Ok(())
    };
    let mut add = |record: Record| {
        last += 1;
        expect_seq(last, &record)?;
        encode(&record, 0, &mut lines)?;
        if lines.len() >= PART_BYTES { flush(&mut lines) } else { Ok(()) }
    };
    source(&mut |record| {
        failure = failure.take().or_else(|| add(record).err());
        if failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    match failure {
        Some(error) => Err(error),
        None if last == 0 => expect_first_records(&[]),
        None => flush(&mut lines),
    }
}

/// An open log.
pub struct Log<F> {
    pub file: F,
    pub path: PathBuf,
}

impl<F: DiskFile> Log<F> {
    pub fn new(file: F, path: &Path) -> Self {
        Self { file, path: path.to_owned() }
    }

    pub fn length(&self) -> Result<u64> {
        Ok(self.file.stat().doing("read", &self.path)?.length)
    }

    /// Whether the record before `position` is still the one that was there.
    pub fn holds(&self, position: Position) -> Result<bool> {
        if position == Position::START {
            return Ok(true);
        }
        let expected = line::ending(position.check);
        let Some(offset) = position.offset.checked_sub(expected.len() as u64) else { return Ok(false) };
        let mut found = vec![0; expected.len()];
        self.file.read_at(&mut found, offset).doing("read", &self.path)?;
        Ok(found == expected.as_bytes())
    }

    /// Shows `visit` the records after `from`, up to the end or a torn tail.
    pub fn read(&self, from: Position, visit: &mut Visit<'_>) -> Result<Position> {
        self.read_within(from, u64::MAX, visit)
    }

    /// The same, but it stops before a record that ends past `limit`, unless that is the log's first.
    pub fn read_within(&self, from: Position, limit: u64, visit: &mut Visit<'_>) -> Result<Position> {
        let (mut position, mut doubted) = (from, None);
        loop {
            if !self.holds(position)? {
                return Err(Error::Rewritten(self.path.clone()));
            }
            let Some(flaw) = self.read_sound(&mut position, limit, visit).doing("read", &self.path)? else {
                return Ok(position);
            };
            // A new owner may have replaced a torn tail under us, so only a flaw that stays counts.
            if doubted.replace(position) == Some(position) {
                return Err(Error::Unreadable { file: self.path.clone(), line: position.seq + 1, flaw });
            }
        }
    }

    fn read_sound(
        &self,
        position: &mut Position,
        limit: u64,
        visit: &mut Visit<'_>,
    ) -> std::io::Result<Option<Flaw>> {
        let mut lines = Lines::new(&self.file, position.offset)?;
        while let Some(text) = lines.next()? {
            let (seq, length) = (position.seq + 1, text.len() as u64);
            if seq > 1 && position.offset + length > limit {
                break;
            }
            let Some(check) = line::verify(text) else {
                // The first record was synced before the task existed.
                let is_torn = seq > 1 && tail::is_torn(&self.file, *position)?;
                return Ok(
                    (!is_torn).then(|| Flaw::Damaged("the line does not match its checksum".to_owned()))
                );
            };
            let record = match self.file.decode(text) {
                Ok(record) if record.seq == seq => record,
                Ok(record) => {
                    let cause = format!("record {} stands where record {seq} belongs", record.seq);
                    return Ok(Some(Flaw::Damaged(cause)));
                }
                Err(flaw) => return Ok(Some(flaw)),
            };
            *position = Position { seq, offset: position.offset + length, check };
            if visit(record).is_break() {
                break;
            }
        }
        Ok((position.seq == 0).then(|| Flaw::Damaged("it has no records".to_owned())))
    }
}
