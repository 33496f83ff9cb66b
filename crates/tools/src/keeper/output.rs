//! Keeps a command's masked output, within the caps.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::MetadataExt,
};

use basis_tasks_core::{Exit, Finished, MAX_KEPT_BYTES, MAX_RESULT_BYTES, Span};

use crate::calls::{End, Excerpt, Folder};

/// Leaves room in the file for a note and the end of the output.
const MAX_HEAD_BYTES: u64 = (MAX_KEPT_BYTES - MAX_RESULT_BYTES - 128) as u64;

/// The result is made from memory, so that a full or vanished disk cannot spoil it.
pub struct Output {
    folder: Folder,
    file: File,
    stored: u64,
    write_error: Option<String>,
    excerpt: Excerpt,
    /// `None` if it is not wanted, or has grown past the cap.
    stdout: Option<Vec<u8>>,
}

impl Output {
    pub fn new(file: File, folder: Folder, wants_stdout: bool) -> Self {
        let stdout = wants_stdout.then(Vec::new);
        Self { folder, file, stored: 0, write_error: None, excerpt: Excerpt::default(), stdout }
    }

    pub fn push(&mut self, bytes: &[u8], is_stdout: bool) {
        self.excerpt.push(bytes);
        let room = MAX_HEAD_BYTES.saturating_sub(self.stored) as usize;
        self.store(&bytes[..room.min(bytes.len())]);
        if is_stdout {
            self.stdout.take_if(|stdout| stdout.len() + bytes.len() > MAX_KEPT_BYTES);
            self.stdout.iter_mut().for_each(|stdout| stdout.extend(bytes));
        }
    }

    /// After a failed write nothing more is stored, so the file has no hidden gap.
    fn store(&mut self, bytes: &[u8]) {
        if self.write_error.is_none() {
            self.write_error = self.file.write_all(bytes).err().map(|error| error.to_string());
            self.stored += bytes.len() as u64;
        }
    }

    /// The result so far, for the folder and for the agent. Later output still goes to the file.
    pub fn finish(&mut self, exit: Exit, duration_ms: Span) -> (End, Finished) {
        let unstored = self.excerpt.total - self.stored;
        let end = self.excerpt.end(unstored).to_vec();
        if unstored > end.len() as u64 {
            self.store(format!("\n[{} bytes are left out]\n", unstored - end.len() as u64).as_bytes());
        }
        self.store(&end);

        let stdout = self.stdout.take();
        let saved = stdout.as_ref().map(|stdout| fs::write(self.folder.stdout(), stdout));
        let end = End {
            exit: exit.clone(),
            duration_ms,
            printed: self.excerpt.total,
            stored: self.stored,
            is_cut: self.excerpt.is_cut(),
            has_stdout: matches!(saved, Some(Ok(()))),
            write_error: self.write_error.clone().or_else(|| Some(saved?.err()?.to_string())),
        };
        let output = self.excerpt.text(&self.folder.output());
        let stdout = stdout.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        (end, Finished { exit, output, stdout, duration_ms })
    }

    /// Whether the command's folder was deleted, as opposed to moved.
    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0) && !self.folder.0.exists()
    }
}
