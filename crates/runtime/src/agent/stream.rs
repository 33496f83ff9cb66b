//! The reply that is streaming in, for viewers only. Nothing depends on it, so its errors are ignored.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use basis_tasks_core::Seq;

/// A line with the log's position at the request, then the text so far. The file goes with the request.
pub(crate) struct Stream<'a> {
    path: &'a Path,
    asked_at: Seq,
    file: Option<File>,
}

impl<'a> Stream<'a> {
    pub fn new(path: &'a Path, asked_at: Seq) -> Self {
        Self { path, asked_at, file: None }
    }

    pub fn add(&mut self, text: &str) {
        let _ = match &mut self.file {
            Some(file) => file.write_all(text.as_bytes()),
            none => (File::options().write(true).create(true).truncate(true).mode(0o600).open(self.path))
                .and_then(|file| {
                    none.insert(file).write_all(format!("{}\n{text}", self.asked_at).as_bytes())
                }),
        };
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = fs::remove_file(self.path);
        }
    }
}
