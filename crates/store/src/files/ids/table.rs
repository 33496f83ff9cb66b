//! A hash table in a file: a header page, then a page for each bucket.
//!
//! Each page has a checksum over its content, its place and the table's salt, so a page that is torn,
//! zeroed, cut off or from another table never passes for an empty one.

use std::io;

use super::Entries;
use crate::{DiskFile, Position};

const PAGE_BYTES: usize = 2048;
/// A checksum and a count.
const PAGE_HEAD_BYTES: usize = 8;
const ENTRY_BYTES: usize = 32;
const PAGE_ENTRIES: usize = (PAGE_BYTES - PAGE_HEAD_BYTES) / ENTRY_BYTES;

type Entry = (u128, u128);

pub struct Table<F> {
    file: F,
    salt: u64,
    buckets: u64,
    /// Every id that the log has before this is in the table.
    pub covers: Position,
}

impl<F: DiskFile> Table<F> {
    pub fn open(file: F) -> io::Result<Self> {
        let mut table = Self { file, salt: 0, buckets: 0, covers: Position::START };
        let [(salt, buckets), (seq, offset), (check, _)] = table.read(0)?[..] else { return Err(damaged()) };
        table.covers = Position { seq: seq as u64, offset: offset as u64, check: check as u32 };
        (table.salt, table.buckets) = (salt as u64, buckets as u64);
        if table.buckets == 0 { Err(damaged()) } else { Ok(table) }
    }

    /// It starts a quarter full, so it is rebuilt each time its ids have about tripled.
    pub fn build(file: F, mut entries: Vec<Entry>, covers: Position, salt: u64) -> io::Result<Self> {
        let buckets = (entries.len() * 4 / PAGE_ENTRIES + 1) as u64;
        let table = Self { file, salt, buckets, covers };
        entries.sort_unstable_by_key(|(key, _)| table.page_of(*key));
        let mut rest = &entries[..];
        for page in 1..=buckets {
            let (bucket, later) = rest.split_at(rest.partition_point(|(key, _)| table.page_of(*key) == page));
            table.write(page, bucket)?;
            rest = later;
        }
        table.write_header(covers)?;
        Ok(table)
    }

    pub fn get(&self, key: u128) -> io::Result<Option<u128>> {
        Ok(self.read(self.page_of(key))?.into_iter().find(|entry| entry.0 == key).map(|(_, text)| text))
    }

    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut all = Vec::new();
        for page in 1..=self.buckets {
            all.extend(self.read(page)?);
        }
        Ok(all)
    }

    /// Says whether they all fitted. If not, some may be in, and the table covers what it did before.
    pub fn add(&mut self, entries: &Entries, covers: Position) -> io::Result<bool> {
        for (&key, &text) in entries {
            let page = self.page_of(key);
            let mut bucket = self.read(page)?;
            bucket.retain(|entry| entry.0 != key);
            bucket.push((key, text));
            if bucket.len() > PAGE_ENTRIES {
                return Ok(false);
            }
            self.write(page, &bucket)?;
        }
        // An old page has a good checksum, so the header must not get to the disk before the pages.
        if !entries.is_empty() {
            self.file.sync()?;
        }
        self.write_header(covers)?;
        self.covers = covers;
        Ok(true)
    }

    fn page_of(&self, key: u128) -> u64 {
        1 + (key % u128::from(self.buckets)) as u64
    }

    fn write_header(&self, covers: Position) -> io::Result<()> {
        let fields = [(self.salt, self.buckets), (covers.seq, covers.offset), (covers.check.into(), 0)];
        self.write(0, &fields.map(|(left, right)| (left.into(), right.into())))
    }

    fn write(&self, page: u64, entries: &[Entry]) -> io::Result<()> {
        if entries.len() > PAGE_ENTRIES {
            return Err(io::Error::other("too many ids share a bucket"));
        }
        let mut bytes = [0; PAGE_BYTES];
        bytes[4] = entries.len() as u8;
        let numbers = entries.iter().flat_map(|(key, text)| [key, text]);
        for (slot, number) in bytes[PAGE_HEAD_BYTES..].as_chunks_mut().0.iter_mut().zip(numbers) {
            *slot = number.to_le_bytes();
        }
        let checksum = self.checksum(page, &bytes);
        bytes[..4].copy_from_slice(&checksum);
        self.file.write_at(&bytes, page * PAGE_BYTES as u64)
    }

    fn read(&self, page: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = [0; PAGE_BYTES];
        self.file.read_at(&mut bytes, page * PAGE_BYTES as u64)?;
        if bytes[..4] != self.checksum(page, &bytes) {
            return Err(damaged());
        }
        let (numbers, _) = bytes[PAGE_HEAD_BYTES..].as_chunks::<16>();
        let entries = numbers.as_chunks().0.iter().take(bytes[4].into());
        Ok(entries.map(|[key, text]| (u128::from_le_bytes(*key), u128::from_le_bytes(*text))).collect())
    }

    fn checksum(&self, page: u64, bytes: &[u8; PAGE_BYTES]) -> [u8; 4] {
        // The header is where the salt is learnt from.
        let salt = if page == 0 { 0 } else { self.salt };
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&salt.to_le_bytes());
        hasher.update(&page.to_le_bytes());
        hasher.update(&bytes[4..]);
        hasher.finalize().to_le_bytes()
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a page does not match its checksum")
}
