//! Where background processes say what they did: one bounded file in the data dir.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use tracing::level_filters::LevelFilter;

/// `error`, `warn`, `info` (the default), `debug` or `trace`.
pub(crate) const LEVEL_VARIABLE: &str = "BASIS_TASKS_LOG";
/// At this size the file replaces the one before it, so the two hold twice this at most.
const MAX_BYTES: u64 = 1 << 20;

pub(crate) fn start(data_dir: &Path) {
    let level =
        std::env::var(LEVEL_VARIABLE).ok().and_then(|name| name.parse().ok()).unwrap_or(LevelFilter::INFO);
    let path = crate::layout::diagnostics(data_dir);
    let subscriber =
        tracing_subscriber::fmt().with_ansi(false).with_max_level(level).log_internal_errors(false);
    if subscriber.with_writer(move || BoundedFile(path.clone())).try_init().is_ok() {
        let default_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            tracing::error!(%panic);
            default_hook(panic);
        }));
    }
}

/// Opened for each line, since any process may have moved it aside.
struct BoundedFile(PathBuf);

impl Write for BoundedFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut file = File::options().append(true).create(true).mode(0o600).open(&self.0)?;
        file.write_all(line)?;
        if file.metadata()?.len() >= MAX_BYTES {
            fs::rename(&self.0, self.0.with_extension("old.log"))?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_files_of_bounded_size_hold_the_latest_lines() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = BoundedFile(folder.path().join("diagnostics.log"));
        for _ in 0..50 {
            file.write_all(&[b'x'; 100_000]).unwrap();
        }

        let sizes: Vec<_> =
            fs::read_dir(&folder).unwrap().map(|it| it.unwrap().metadata().unwrap().len()).collect();
        assert!(sizes.len() == 2 && sizes.iter().all(|size| *size < MAX_BYTES + 100_000), "{sizes:?}");
    }
}
