//! Reads the files that `--protect` names. It asks git nothing, since a task can make git say anything.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use basis_tasks_core::{
    Digest, Event, State,
    protect::{self, Fingerprint, Fingerprints, Glob, Globs, Scan},
};
use basis_tasks_tools::Sandbox;
use rustix::fs::OFlags;

/// What one scan may do. Each matching file is an entry in a record of the log.
#[derive(Clone, Copy)]
struct Allowance {
    entries: u64,
    files: u64,
    bytes: u64,
}

const LIMITS: Allowance = Allowance { entries: 2_000_000, files: 50_000, bytes: 4 << 30 };

/// Off the agent's thread, since a large tree takes seconds.
pub(super) async fn scan(state: &State, sandbox: Option<Sandbox>, data_dir: &Path) -> Event {
    let (patterns, workdir) = (state.settings.protect.clone(), state.settings.workdir.clone());
    let data_dir = data_dir.canonicalize().unwrap_or_else(|_| data_dir.to_owned());
    let work = move || {
        let globs = Globs::new(&patterns, &workdir);
        let scan = || Scanner { globs: &globs, workdir: &workdir, data_dir: &data_dir, left: LIMITS }.all();
        match &sandbox {
            Some(sandbox) => sandbox.for_files(scan).map_err(|error| error.to_string())?,
            None => scan(),
        }
    };
    let scan = tokio::task::spawn_blocking(work).await;
    protect::scanned(state, scan.unwrap_or_else(|panic| Err(panic.to_string())))
}

struct Scanner<'a> {
    globs: &'a Globs<'a>,
    workdir: &'a Path,
    /// It changes all the time, and may lie in the working directory.
    data_dir: &'a Path,
    left: Allowance,
}

impl Scanner<'_> {
    fn all(mut self) -> Result<Scan, String> {
        let globs = self.globs;
        let one = |(pattern, glob): &(&str, Glob)| match self.one(glob) {
            Ok(files) => Ok((pattern.to_string(), files.into())),
            Err(cause) => Err(format!("--protect '{pattern}' {cause}")),
        };
        globs.included.iter().map(one).collect()
    }

    /// Links are followed on the way to the glob's base, and not below it.
    fn one(&mut self, glob: &Glob) -> Result<Fingerprints, String> {
        let (base, mut files) = (glob.base(self.workdir), Fingerprints::new());
        for link in
            base.ancestors().take_while(|it| !self.workdir.starts_with(it)).filter(|it| it.is_symlink())
        {
            self.add(link, &mut files)?;
        }
        let mut folders = Vec::new();
        if base.is_dir() {
            folders.push(base);
        } else if base.exists() {
            self.add(&base, &mut files)?;
        }
        while let Some(folder) = folders.pop() {
            let Ok(entries) = fs::read_dir(&folder).and_then(|entries| self.list(entries)) else {
                files.insert(self.name(&folder), Fingerprint::Other);
                continue;
            };
            if self.left.entries == 0 {
                return Err(format!("has over {} files and folders to look through", LIMITS.entries));
            }
            for (path, is_folder) in entries {
                if path == self.data_dir || self.globs.excludes(&path) {
                    continue;
                }
                if is_folder && glob.reaches_into(self.workdir, &path) {
                    folders.push(path);
                } else if !is_folder && glob.matches(self.workdir, &path) {
                    self.add(&path, &mut files)?;
                }
            }
        }
        Ok(files)
    }

    fn list(&mut self, entries: fs::ReadDir) -> io::Result<Vec<(PathBuf, bool)>> {
        let read =
            |entry: io::Result<fs::DirEntry>| entry.and_then(|it| Ok((it.path(), it.file_type()?.is_dir())));
        let found = entries.take(self.left.entries as usize).map(read).collect::<io::Result<Vec<_>>>()?;
        self.left.entries -= found.len() as u64;
        Ok(found)
    }

    fn add(&mut self, path: &Path, files: &mut Fingerprints) -> Result<(), String> {
        let too_many = || format!("matches over {} files", LIMITS.files);
        self.left.files = self.left.files.checked_sub(1).ok_or_else(too_many)?;
        let content = match open_regular(path) {
            Some((file, found)) => {
                let too_large = || format!("matches over {} GiB", LIMITS.bytes >> 30);
                self.left.bytes = self.left.bytes.checked_sub(found.len()).ok_or_else(too_large)?;
                let digest = Digest::of_reader(io::Read::take(file, found.len())).ok();
                digest.map(|digest| (digest, found.permissions().mode() & 0o7777))
            }
            None => None,
        };
        let fingerprint = match (fs::read_link(path), content) {
            (Ok(target), content) => Fingerprint::Link(text(&target), content.map(|(digest, _)| digest)),
            (_, Some((digest, mode))) => Fingerprint::File(digest, mode),
            (_, None) => Fingerprint::Other,
        };
        files.insert(self.name(path), fingerprint);
        Ok(())
    }

    /// From the working directory, so that it holds in a fork and after a move.
    fn name(&self, path: &Path) -> String {
        let relative = self.workdir.ancestors().enumerate().find_map(|(up, folder)| {
            Some(Path::new(&"../".repeat(up)).join(path.strip_prefix(folder).ok()?))
        });
        text(relative.as_deref().unwrap_or(path))
    }
}

/// It does not wait for a pipe that has just taken the file's place.
fn open_regular(path: &Path) -> Option<(File, Metadata)> {
    fs::metadata(path).ok().filter(Metadata::is_file)?;
    let file =
        File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path).ok()?;
    let found = file.metadata().ok().filter(Metadata::is_file)?;
    Some((file, found))
}

/// Two names that are not UTF-8 stay apart.
fn text(path: &Path) -> String {
    path.to_str().map_or_else(|| path.as_os_str().as_bytes().escape_ascii().to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_ends_the_scan_with_its_cause() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b", "c"] {
            fs::write(folder.path().join(name), "12345").unwrap();
        }
        let (patterns, workdir) = (["**".to_owned()], folder.path());
        let globs = Globs::new(&patterns, workdir);
        let scan = |left| Scanner { globs: &globs, workdir, data_dir: "/none".as_ref(), left }.all();

        assert_eq!(scan(Allowance { entries: 4, files: 3, bytes: 15 }).unwrap()["**"].len(), 3);
        assert!(scan(Allowance { entries: 2, ..LIMITS }).unwrap_err().contains("to look through"));
        assert!(scan(Allowance { files: 2, ..LIMITS }).unwrap_err().contains("50000 files"));
        assert!(scan(Allowance { bytes: 14, ..LIMITS }).unwrap_err().contains("GiB"));
    }
}
