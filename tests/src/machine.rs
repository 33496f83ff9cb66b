//! A user's machine in a temporary folder.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::process::{self, Pid, Signal};
use crate::{HeldCommand, Invocation, Model, Protocol, Task, binary};

pub const API_KEY: &str = "sk-test-Zq81vTm4Lw07xKd5Rb29";

/// A home, a working directory, a data dir and a scripted model, with an environment that ties them
/// together and holds nothing else. Dropping it ends every process that was started on it.
pub struct Machine {
    pub model: Model,
    pub home: PathBuf,
    pub work: PathBuf,
    pub data: PathBuf,
    /// The `basis-tasks` that this machine runs.
    pub program: PathBuf,
    env: BTreeMap<String, OsString>,
    _folder: TempDir,
}

impl Default for Machine {
    fn default() -> Self {
        Self::new()
    }
}

impl Machine {
    pub fn new() -> Self {
        Self::speaking(Protocol::Chat)
    }

    pub fn speaking(protocol: Protocol) -> Self {
        let mut machine = Self::without_provider();
        machine.set_env("BASIS_TASKS_PROVIDER", protocol.provider());
        machine.set_env("BASIS_TASKS_BASE_URL", machine.model.url());
        machine.set_env("BASIS_TASKS_MODEL", "scripted");
        machine.set_env("BASIS_TASKS_API_KEY", API_KEY);
        machine
    }

    /// The model listens, but no setting names it.
    pub fn without_provider() -> Self {
        let folder = tempfile::Builder::new().prefix("basis-tasks-test-").rand_bytes(10).tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let (work, data) = (home.join("work"), home.join("data"));
        fs::create_dir(&work).unwrap();
        let env = BTreeMap::from([
            ("PATH".into(), env::var_os("PATH").expect("PATH is set")),
            ("HOME".into(), home.clone().into()),
            ("XDG_CONFIG_HOME".into(), home.join("config").into()),
            ("BASIS_TASKS_DATA_DIR".into(), data.clone().into()),
        ]);
        Self { model: Model::start(), program: binary().into(), home, work, data, env, _folder: folder }
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.into(), value.as_ref().into());
    }

    pub fn unset_env(&mut self, name: &str) {
        self.env.remove(name);
    }

    /// `basis-tasks ARGS`, in the working directory.
    pub fn cli(&self, args: &[&str]) -> Invocation {
        self.command(&self.program).args(args)
    }

    /// Any other program, which then also ends with the machine.
    pub fn command(&self, program: impl AsRef<Path>) -> Invocation {
        let (env, dir) = (self.env.clone(), self.work.clone());
        Invocation { program: program.as_ref().into(), args: Vec::new(), env, dir, input: None }
    }

    #[track_caller]
    pub fn spawn(&self, prompt: &str) -> Task<'_> {
        self.spawn_with(prompt, &[])
    }

    #[track_caller]
    pub fn spawn_with(&self, prompt: &str, flags: &[&str]) -> Task<'_> {
        self.task(self.cli(&["spawn", prompt]).args(flags).ok())
    }

    /// A task that has answered its prompt, `hello`, and whose agent has left.
    #[track_caller]
    pub fn idle_task(&self) -> Task<'_> {
        let task = self.spawn("hello");
        task.wait();
        task.until_no_agent();
        task
    }

    pub fn task(&self, id: impl Into<String>) -> Task<'_> {
        Task { machine: self, id: id.into() }
    }

    /// A shell command that runs until the test releases it.
    pub fn held_command(&self, name: &str) -> HeldCommand {
        HeldCommand::new(self, name)
    }

    /// Writes a file, and its folders, at a path that is absolute or in the working directory.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn write_config(&self, content: impl AsRef<[u8]>) -> PathBuf {
        self.write(self.home.join("config/basis-tasks/config.toml"), content)
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.work.join(path);
        String::from_utf8_lossy(&fs::read(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))).into()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.work.join(path).exists()
    }

    /// Every regular file in the data dir.
    pub fn data_files(&self) -> Vec<PathBuf> {
        let (mut files, mut folders) = (Vec::new(), vec![self.data.clone()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                    Ok(kind) if kind.is_file() => files.push(entry.path()),
                    _ => {}
                }
            }
        }
        files
    }

    /// What was started on this machine and still runs. No other process knows its random home.
    pub fn processes(&self) -> Vec<Pid> {
        process::marked_with(&self.home)
    }

    /// Stops all its processes, and gives them.
    pub fn freeze(&self) -> Vec<Pid> {
        let mut frozen = Vec::new();
        // A process in the middle of `exec` shows no environment, so one empty look proves little.
        let mut empty_looks = 0;
        while empty_looks < 2 {
            let found: Vec<_> = self.processes().into_iter().filter(|pid| !frozen.contains(pid)).collect();
            empty_looks = if found.is_empty() { empty_looks + 1 } else { 0 };
            found.iter().for_each(|&pid| process::signal(pid, Signal::STOP));
            frozen.extend(found);
        }
        frozen
    }

    /// Ends every process as a power cut would: none lives to see another die.
    pub fn kill_everything(&self) {
        let mut frozen = self.freeze();
        // Children first: the kernel wakes a stopped process group whose parent dies.
        frozen.sort_by_cached_key(|&pid| {
            std::cmp::Reverse(std::iter::successors(Some(pid), |&pid| process::parent(pid)).count())
        });
        frozen.iter().for_each(|&pid| process::signal(pid, Signal::KILL));
        frozen.into_iter().for_each(process::until_gone);
    }

    fn print_logs(&self) {
        let is_log = |path: &&PathBuf| path.extension().is_some_and(|kind| kind == "jsonl" || kind == "log");
        for path in self.data_files().iter().filter(is_log).take(4) {
            let text = self.read(path);
            let lines: Vec<_> = text.lines().collect();
            eprintln!("--- the end of {}", path.display());
            lines[lines.len().saturating_sub(12)..].iter().for_each(|line| eprintln!("{line:.240}"));
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kill_everything();
        if thread::panicking() {
            self.print_logs();
        }
    }
}
