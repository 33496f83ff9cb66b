//! One call of a program: building it, watching it run, and judging what it printed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde_json::Value;

use crate::process::Pid;
use crate::wait::poll;
use crate::{Terminal, Text};

/// A call that has not started yet. It sees only the environment that it is given.
#[must_use]
#[derive(Clone)]
pub struct Invocation {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: BTreeMap<String, OsString>,
    pub(crate) dir: PathBuf,
    pub(crate) input: Option<Vec<u8>>,
}

impl Invocation {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn args(self, args: &[&str]) -> Self {
        args.iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.dir = dir.as_ref().into();
        self
    }

    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    /// Runs the program from a shell that has run `setup`, such as `ulimit -f 8` or `umask 0`.
    pub fn after_shell(mut self, setup: &str) -> Self {
        let program = std::mem::replace(&mut self.program, "/bin/sh".into());
        self.args.splice(..0, ["-c".into(), format!("{setup}\nexec \"$0\" \"$@\"").into(), program.into()]);
        self
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env).current_dir(&self.dir);
        command
    }

    /// Expects success, and returns how long it took. For benchmarks: it neither polls nor gives up.
    #[track_caller]
    pub fn timed(self) -> std::time::Duration {
        let began = std::time::Instant::now();
        let output = self.command().stdin(Stdio::null()).output().expect("the program starts");
        assert!(output.status.success(), "{:?}: {}", self.args, String::from_utf8_lossy(&output.stderr));
        began.elapsed()
    }

    #[track_caller]
    pub fn start(self) -> Running {
        let mut command = self.command();
        command.stdin(if self.input.is_some() { Stdio::piped() } else { Stdio::null() });
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("the program starts");
        if let (Some(mut stdin), Some(input)) = (child.stdin.take(), self.input) {
            // A program may refuse its input without reading all of it.
            thread::spawn(move || stdin.write_all(&input).is_ok());
        }
        Running {
            call: format!("{:?}", self.args),
            stdout: Capture::of(child.stdout.take().expect("piped")),
            stderr: Capture::of(child.stderr.take().expect("piped")),
            child,
        }
    }

    /// Starts it at a pseudo-terminal.
    pub fn at_terminal(self) -> Terminal {
        Terminal::start(self)
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.start().finish()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        self.start().exits(code)
    }

    /// Expects success, and returns standard output without its closing newlines.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout.trim_end_matches('\n').to_owned()
    }

    /// Expects this exit code, and returns standard error.
    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        self.exits(code).stderr
    }

    /// Adds `--json`, expects success, and parses standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.arg("--json").ok();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("not JSON ({error}):\n{text}"))
    }
}

/// A call under way. Dropping it kills the process.
pub struct Running {
    call: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    pub fn pid(&self) -> Pid {
        self.child.id()
    }

    /// Standard output and then standard error, so far.
    pub fn printed(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    #[track_caller]
    pub fn until_prints(&self, part: &str) {
        poll(|| (self.printed().contains(part) || self.is_silent_for_good()).then_some(()));
        self.printed().assert_has(part);
    }

    /// Waits for the exit, and for the pipes to close: a daemon that kept one would hang `$(…)`.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let Some(status) = poll(|| self.child.try_wait().expect("it is our child")) else {
            panic!("{} does not end. It printed:\n{}", self.call, self.printed());
        };
        let closed = poll(|| self.is_silent_for_good().then_some(()));
        assert!(closed.is_some(), "{} left a process that holds its output open", self.call);
        let output = Output { code: status.code(), stdout: self.stdout.text(), stderr: self.stderr.text() };
        output.stderr.assert_lacks("panicked at");
        output
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let call = self.call.clone();
        let output = self.finish();
        assert_eq!(output.code, Some(code), "exit code of {call}, which printed:\n{}", output.both());
        output
    }

    fn is_silent_for_good(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn both(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

/// Everything that a stream has given so far.
pub(crate) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    pub(crate) reader: JoinHandle<()>,
}

impl Capture {
    pub(crate) fn of(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 16 * 1024];
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
