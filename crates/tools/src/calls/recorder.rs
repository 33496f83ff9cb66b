//! The keeper's side of a command's folder: it marks the start, then stores the output and the end.

use std::io::{self, Write};

use basis_tasks_core::{Exit, Finished, MAX_KEPT_BYTES, MAX_RESULT_BYTES, Span};

use super::{CallDisk, Checksum, End, Entry, Excerpt, Folder, Identity, Start, line};

/// Leaves room in the file for a note and the end of the output.
const MAX_HEAD_BYTES: u64 = (MAX_KEPT_BYTES - MAX_RESULT_BYTES - 128) as u64;

/// Records one command. The result is made from memory, so that a full or vanished disk cannot spoil it.
pub struct Recorder<D: CallDisk> {
    disk: D,
    folder: Folder,
    /// Locked until the end is recorded.
    state: Option<D::File>,
    /// Locked for as long as any process of the command lives.
    pub(crate) output: D::File,
    stored: u64,
    stored_crc: crc32fast::Hasher,
    write_error: Option<String>,
    excerpt: Excerpt,
    /// `None` if it is not wanted, or has grown past the cap.
    stdout: Option<Vec<u8>>,
    /// Standard output is wanted, and has grown past the cap.
    pub(crate) has_overflowed: bool,
}

/// Standard output that did not fit on the disk. Its file stays locked while the keeper tries again.
pub struct Unsaved<D: CallDisk> {
    disk: D,
    folder: Folder,
    bytes: Vec<u8>,
    _lock: D::File,
}

impl<D: CallDisk> Recorder<D> {
    /// Marks the command as started. After an error it must not be run.
    pub fn claim(disk: D, start: &Start, keeper: Identity, boot: Option<String>) -> io::Result<Self> {
        let (mut state, output) = (disk.lock(&start.spare.state_file())?, disk.lock(&start.spare.output())?);
        state.write_all(&line(&Entry::Keeper { process: keeper, boot })?)?;
        if start.job.is_background {
            state.write_all(&line(&Entry::Background)?)?;
        }
        // This fails if a later agent has revoked the spare, or if the command has a folder already.
        disk.move_folder(&start.spare.0, &start.folder.0)?;
        Ok(Self {
            disk,
            folder: start.folder.clone(),
            state: Some(state),
            output,
            stored: 0,
            stored_crc: crc32fast::Hasher::new(),
            write_error: None,
            excerpt: Excerpt::default(),
            stdout: start.job.wants_stdout.then(Vec::new),
            has_overflowed: false,
        })
    }

    pub fn note_shell(&mut self, shell: Identity) {
        self.record(&Entry::Shell(shell));
    }

    /// If this fails, the agent still gets its report, and a later one calls the outcome unknown.
    fn record(&mut self, entry: &Entry) {
        if let Some(state) = &mut self.state {
            let _ = line(entry).and_then(|line| state.write_all(&line));
        }
    }

    /// Adds masked output.
    pub fn push(&mut self, bytes: &[u8], is_stdout: bool) {
        self.excerpt.push(bytes);
        let room = MAX_HEAD_BYTES.saturating_sub(self.stored) as usize;
        self.store(&bytes[..room.min(bytes.len())]);
        if is_stdout {
            self.has_overflowed |=
                self.stdout.take_if(|stdout| stdout.len() + bytes.len() > MAX_KEPT_BYTES).is_some();
            self.stdout.iter_mut().for_each(|stdout| stdout.extend(bytes));
        }
    }

    /// After a failed write nothing more is stored, so the file has no hidden gap.
    fn store(&mut self, bytes: &[u8]) {
        if self.write_error.is_none() {
            self.write_error = self.output.write_all(bytes).err().map(|error| error.to_string());
            self.stored += bytes.len() as u64;
            self.stored_crc.update(bytes);
        }
    }

    /// Records the end, and returns the result for the agent. Later output still goes to the file.
    pub fn finish(&mut self, exit: Exit, duration_ms: Span) -> (Finished, Option<Unsaved<D>>) {
        let unstored = self.excerpt.total - self.stored;
        let end = self.excerpt.end(unstored).to_vec();
        if unstored > end.len() as u64 {
            self.store(format!("\n[{} bytes are left out]\n", unstored - end.len() as u64).as_bytes());
        }
        self.store(&end);

        let stdout = self.stdout.take();
        let saved = stdout.as_ref().map(|stdout| self.disk.write(&self.folder.stdout(), stdout));
        let end = End {
            exit: exit.clone(),
            duration_ms,
            printed: self.excerpt.total,
            stored: self.stored,
            stored_crc: Some(self.stored_crc.clone().finalize()),
            is_cut: self.excerpt.is_cut(),
            has_stdout: matches!(saved, Some(Ok(()))),
            stdout: stdout.as_deref().map(Checksum::of),
            write_error: self.write_error.clone().or_else(|| Some(saved?.err()?.to_string())),
        };
        let text = stdout.as_ref().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        // Only a success has an answer. The lock comes before the end, which a reader looks for first.
        let unsaved = stdout.filter(|_| !end.has_stdout && exit == Exit::Code(0)).and_then(|bytes| {
            let _lock = self.disk.lock(&self.folder.stdout()).ok()?;
            Some(Unsaved { disk: self.disk.clone(), folder: self.folder.clone(), bytes, _lock })
        });
        self.record(&Entry::End(end));
        self.state = None;
        let output = self.excerpt.text(&self.folder.output());
        (Finished { exit, output, stdout: text, duration_ms }, unsaved)
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }
}

impl<D: CallDisk> Unsaved<D> {
    /// Tries to save it again. True once it is saved, or its folder is gone and nobody needs it.
    pub fn retry(&self) -> bool {
        let path = self.folder.stdout();
        if matches!(self.disk.length(&path), Ok(None)) {
            return true;
        }
        // A part is of no use, and would take the room that the log needs.
        self.disk.write(&path, &self.bytes).inspect_err(|_| _ = self.disk.write(&path, b"")).is_ok()
    }
}
