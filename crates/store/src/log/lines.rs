//! Reads a file line by line, in memory that only the longest line bounds.

use std::io;

use crate::DiskFile;

const CHUNK_BYTES: u64 = 128 << 10;

/// It stops at the length that the file had at first, so a busy writer cannot keep a reader for ever.
pub struct Lines<'a, F> {
    file: &'a F,
    unread: std::ops::Range<u64>,
    buffer: Vec<u8>,
    /// Where in the buffer the next line starts.
    start: usize,
}

impl<'a, F: DiskFile> Lines<'a, F> {
    pub fn new(file: &'a F, offset: u64) -> io::Result<Self> {
        Ok(Self { file, unread: offset..file.stat()?.length, buffer: Vec::new(), start: 0 })
    }

    /// The next line with its newline, which only the last may lack.
    pub fn next(&mut self) -> io::Result<Option<&mut [u8]>> {
        let mut searched = 0;
        let length = loop {
            let rest = &self.buffer[self.start..];
            if let Some(index) = memchr::memchr(b'\n', &rest[searched..]) {
                break searched + index + 1;
            }
            searched = rest.len();
            if !self.fill()? {
                break searched;
            }
        };
        self.start += length;
        Ok((length > 0).then(|| &mut self.buffer[self.start - length..self.start]))
    }

    fn fill(&mut self) -> io::Result<bool> {
        if self.unread.is_empty() {
            return Ok(false);
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        let (kept, wanted) = (self.buffer.len(), CHUNK_BYTES.min(self.unread.end - self.unread.start));
        self.buffer.resize(kept + wanted as usize, 0);
        let count = self.file.read_at(&mut self.buffer[kept..], self.unread.start)?;
        self.buffer.truncate(kept + count);
        self.unread.start += count as u64;
        Ok(count > 0)
    }
}
