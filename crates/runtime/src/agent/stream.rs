//! The reply that is streaming in, for viewers only. Nothing depends on it, so its errors are ignored.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    pin::pin,
    time::Duration,
};

use basis_tasks_core::Seq;

/// Less than viewers leave between looks. A reply that is whole sooner costs no file.
const HOLD_BACK: Duration = Duration::from_millis(20);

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

    /// Runs `ask`, and shows the text that it passes on.
    pub async fn show<T>(self, ask: impl AsyncFnOnce(&mut dyn FnMut(&str)) -> T) -> T {
        let (stream, held) = (RefCell::new(self), RefCell::new(Some(String::new())));
        let mut on_text = |text: &str| match &mut *held.borrow_mut() {
            Some(held) => held.push_str(text),
            None => stream.borrow_mut().add(text),
        };
        let mut asking = pin!(ask(&mut on_text));
        if let Ok(reply) = tokio::time::timeout(HOLD_BACK, &mut asking).await {
            return reply;
        }
        if let Some(text) = held.take().filter(|text| !text.is_empty()) {
            stream.borrow_mut().add(&text);
        }
        asking.await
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
        // A killed agent may have left one, too.
        let _ = fs::remove_file(self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn text_is_held_back_at_first_and_then_shown_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("live");
        let shown = Stream::new(&path, 7).show(async |on_text| {
            on_text("early");
            assert!(!path.exists());
            while !path.exists() {
                tokio::task::yield_now().await;
            }
            on_text(", late");
            fs::read_to_string(&path).unwrap()
        });
        assert_eq!(shown.await, "7\nearly, late");
        assert!(!path.exists());
    }
}
