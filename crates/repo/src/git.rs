//! Runs the `git` program so that hooks, settings and `GIT_*` variables cannot change the outcome.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    fs::File,
    io::Write,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    str::FromStr,
    sync::Arc,
};

use basis_tasks_sys::Grants;

use crate::{Error, Result, confinement::confined};

/// The oldest git that has all the commands used here.
const MIN_VERSION: (u32, u32) = (2, 38);

/// The variables that would point a command at other files, or change the meaning of its arguments or
/// output. A hook or an alias passes many of them on. All others are the user's to set.
const DROPPED_VARIABLES: [&str; 20] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_ATTR_SOURCE",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIFF_OPTS",
    "GIT_DIR",
    "GIT_EXTERNAL_DIFF",
    "GIT_GLOB_PATHSPECS",
    "GIT_GRAFT_FILE",
    "GIT_ICASE_PATHSPECS",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NAMESPACE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// The rest of the configuration stays in force: ignore rules, filters and trusted folders are the user's to set.
const SETTINGS: [&str; 9] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.safecrlf=false",
    "core.fsync=committed",
    "core.fsyncMethod=batch",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "worktree.useRelativePaths=false",
];

/// Lists each changed or new file as `XY path`.
pub(crate) const STATUS: [&str; 5] = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"];

/// The `git` program, as found and configured in one environment.
#[derive(Clone)]
pub struct Git {
    environment: Arc<[(OsString, OsString)]>,
}

impl Git {
    pub fn new(environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        Self {
            environment: environment.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        }
    }

    /// Git in this process's environment.
    pub fn inherited() -> Self {
        Self::new(std::env::vars_os())
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().rfind(|(key, _)| key == name)?.1.to_str()
    }

    /// Fails if git is missing or too old.
    pub fn check_version(&self) -> Result<()> {
        let line = self.call(Path::new("/"), &[], &["version"]).line()?;
        let found = line.trim_start_matches("git version ");
        let mut numbers = found.split('.').map_while(|number| number.parse().ok());
        match numbers.next().zip(numbers.next()) {
            Some(version) if version < MIN_VERSION => Err(Error::OldGit(found.to_owned())),
            _ => Ok(()),
        }
    }

    /// Runs a command of a clone that may reach a server, such as `fetch`. It gives up on a silent server.
    pub fn run_with_remote(&self, folder: &Path, args: &[impl AsRef<OsStr>]) -> Result<()> {
        self.remote_call(folder, args).run()
    }

    pub(crate) fn remote_call(&self, folder: &Path, args: &[impl AsRef<OsStr>]) -> Call {
        self.command(folder, &["http.lowSpeedLimit=1", "http.lowSpeedTime=60"], args)
    }

    /// A call of git in `folder`, with `settings` on top of the usual ones.
    pub(crate) fn call(&self, folder: &Path, settings: &[&str], args: &[&str]) -> Call {
        let mut call = self.command(folder, settings, args);
        // In a group of its own, git finishes its step when Ctrl+C or a kill ends its caller.
        call.command.process_group(0);
        call
    }

    fn command(&self, folder: &Path, settings: &[&str], args: &[impl AsRef<OsStr>]) -> Call {
        let mut command = Command::new("git");
        let is_dropped = |name: &OsStr| DROPPED_VARIABLES.iter().any(|dropped| name == *dropped);
        let kept = self.environment.iter().filter(|(name, _)| !is_dropped(name));
        command.env_clear().envs(kept.cloned()).envs([
            ("LC_ALL", "C"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_TERMINAL_PROMPT", "0"),
        ]);
        command.arg("-C").arg(folder);
        for setting in SETTINGS.iter().chain(settings) {
            command.args(["-c", setting]);
        }
        command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let verb = args.first().map(|verb| verb.as_ref().display().to_string()).unwrap_or_default();
        Call { command, verb, input: None, grants: None }
    }
}

/// A kernel lock on a folder.
pub(crate) struct Lock(File);

impl Lock {
    /// Waits without a bound: the holder is a live process in the middle of one git operation.
    pub fn on(folder: &Path) -> Result<Self> {
        let file = File::open(folder).map_err(Error::io(folder))?;
        file.lock().map_err(Error::io(folder))?;
        Ok(Self(file))
    }
}

/// One run of git, not yet started.
pub(crate) struct Call {
    command: Command,
    verb: String,
    input: Option<Vec<u8>>,
    grants: Option<Grants>,
}

impl Call {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = Some(input.into());
        self
    }

    pub fn reading(mut self, file: &Path) -> Result<Self> {
        self.command.stdin(File::open(file).map_err(Error::io(file))?);
        Ok(self)
    }

    pub fn writing(mut self, file: &Path) -> Result<Self> {
        self.command.stdout(File::create(file).map_err(Error::io(file))?);
        Ok(self)
    }

    /// Limits the files that git, and whatever it starts, can use.
    pub fn confined_to(mut self, grants: Grants) -> Self {
        self.grants = Some(grants);
        self
    }

    /// Git gets the lock as its unused standard input, so that a git which outlives us still holds it.
    pub fn holding(mut self, lock: &Lock) -> Self {
        if let Ok(copy) = lock.0.try_clone() {
            self.command.stdin(copy);
        }
        self
    }

    /// The output of a call that answers with its exit status: 0, or 1.
    pub fn verdict(self) -> Result<Output> {
        self.finish(|code| matches!(code, 0 | 1))
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        Ok(self.finish(|code| code == 0)?.stdout)
    }

    pub fn run(self) -> Result<()> {
        self.bytes().map(drop)
    }

    pub fn line(self) -> Result<String> {
        Ok(text(&self.bytes()?))
    }

    /// The line that git prints, or `None` when it answers "no such thing".
    pub fn optional_line(self) -> Result<Option<String>> {
        let output = self.verdict()?;
        Ok(output.status.success().then(|| text(&output.stdout)))
    }

    pub fn commit(self) -> Result<Commit> {
        self.line()?.parse()
    }

    fn finish(mut self, expected: impl Fn(i32) -> bool) -> Result<Output> {
        if self.input.is_some() {
            self.command.stdin(Stdio::piped());
        }
        let started = match &self.grants {
            Some(grants) => confined(grants, || self.command.spawn())?,
            None => self.command.spawn(),
        };
        let mut child = started.map_err(Error::NoGit)?;
        let output = std::thread::scope(|scope| {
            if let (Some(mut pipe), Some(input)) = (child.stdin.take(), &self.input) {
                // A git that stops reading says why in its exit status.
                scope.spawn(move || pipe.write_all(input));
            }
            child.wait_with_output().map_err(Error::NoGit)
        })?;
        if output.status.code().is_some_and(expected) {
            return Ok(output);
        }
        let detail = if output.stderr.is_empty() { output.status.to_string() } else { text(&output.stderr) };
        Err(Error::Failed { verb: self.verb, detail })
    }
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end().to_owned()
}

/// The fields of output that was asked for with `-z`.
pub(crate) fn fields(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

/// `paths` as input for a command that has `-z`.
pub(crate) fn joined<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| path.as_os_str().as_bytes().iter().chain(&[0])).copied().collect()
}

pub(crate) fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The full id of a commit. It is hexadecimal, so git never takes it for an option.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Commit(String);

impl Commit {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The revision that names this commit's files.
    pub(crate) fn tree(&self) -> String {
        format!("{self}^{{tree}}")
    }

    /// The revision that names the `HEAD` on which this snapshot was taken.
    pub(crate) fn first_parent(&self) -> String {
        format!("{self}^1")
    }
}

impl FromStr for Commit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Ok(Self(text.to_owned()))
        } else {
            Err(Error::UnknownCommit(text.to_owned()))
        }
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The author of commits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub name: String,
    pub email: String,
}

impl Identity {
    /// The variables that make git use this identity, whatever its configuration says.
    pub fn variables(&self) -> [(&'static str, &str); 4] {
        [
            ("GIT_AUTHOR_NAME", &self.name),
            ("GIT_AUTHOR_EMAIL", &self.email),
            ("GIT_COMMITTER_NAME", &self.name),
            ("GIT_COMMITTER_EMAIL", &self.email),
        ]
    }
}

impl Default for Identity {
    /// The built-in identity, for a machine on which none is set.
    fn default() -> Self {
        Self { name: "basis-tasks".into(), email: "basis-tasks@localhost".into() }
    }
}

/// Gives a call of `commit-tree` the author and the message of `commit`, which a call from `git` can read.
pub(crate) fn as_copy_of(mut call: Call, commit: &Commit, git: impl Fn(&[&str]) -> Call) -> Result<Call> {
    let log = ["log", "-1", "--no-show-signature", "--no-mailmap", "--date=raw", commit.as_str()];
    let facts = git(&log).arg("--format=format:%an%x00%ae%x00%ad%x00%B").bytes()?;
    let mut facts = facts.splitn(4, |byte| *byte == 0);
    for (name, value) in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"].iter().zip(&mut facts) {
        call = call.env(name, path(value));
    }
    Ok(call.input(facts.next().unwrap_or_default()))
}
