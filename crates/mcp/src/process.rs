//! A server's process, which ends with ours however ours ends.

use std::{
    io,
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use basis_tasks_core::{MAX_KEPT_BYTES, repair_json_line};
use futures_util::future::join;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    task::JoinHandle,
    time::timeout,
};

use crate::config::Env;

/// Leads the server's process group, and ends it once the pipe from us closes. Unlike a
/// parent-death signal this is portable, and reaches a server that `npx` or a script started.
const WATCHDOG: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 2; kill -KILL 0";
const MAX_LINE_BYTES: u64 = 4 * MAX_KEPT_BYTES as u64;
const LAST_WORDS_BYTES: usize = 1024;
const LEAVING: Duration = Duration::from_millis(500);
/// From SIGTERM to SIGKILL, as in [`WATCHDOG`].
const TERM_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes a command start in a sandbox.
pub type Confine = Box<dyn Fn(&mut std::process::Command) -> io::Result<()> + Send + Sync>;

/// Dropping it leaves the server to the watchdog.
pub(crate) struct Process {
    server: Child,
    watchdog: Child,
    stderr: Arc<Mutex<Vec<u8>>>,
    /// Ends when the server and all its children have closed their standard error.
    stderr_reader: JoinHandle<()>,
}

impl Process {
    pub fn start(
        mut server: Command,
        env: &Env,
        confine: Option<&Confine>,
    ) -> io::Result<(Self, (DuplexStream, ChildStdin))> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).env_clear().envs(env).process_group(0);
        if let Some(confine) = confine {
            // The watchdog too, since it finds `sleep` on the task's `PATH`.
            confine(watchdog.current_dir("/").as_std_mut())?;
            confine(server.as_std_mut())?;
        }
        let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group = group_of(&watchdog).ok_or(io::ErrorKind::BrokenPipe)?;
        server.process_group(group.as_raw_pid());
        let mut server =
            server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let pipes = (server.stdout.take(), server.stdin.take(), server.stderr.take());
        let (Some(stdout), Some(stdin), Some(stderr)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let kept = Arc::default();
        let stderr_reader = tokio::spawn(keep_the_end(stderr, Arc::clone(&kept)));
        let process = Self { server, watchdog, stderr: kept, stderr_reader };
        let (repaired, messages) = duplex(64 << 10);
        tokio::spawn(repair_lines(stdout, repaired));
        Ok((process, (messages, stdin)))
    }

    /// A child of the server may hold its pipes open, so their end is no sign of its own.
    pub async fn exited(&mut self) {
        // A process that cannot be waited for is gone too.
        let _ = self.server.wait().await;
        // What it wrote last is still on its way.
        tokio::time::sleep(LEAVING).await;
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.server.try_wait(), Ok(None))
    }

    /// Gives the server a moment to leave, sends SIGTERM and then SIGKILL, and tells what is known of its end.
    pub async fn end(mut self) -> String {
        let mut cause = match timeout(LEAVING, self.server.wait()).await {
            Ok(Ok(status)) => format!(" ({status})"),
            _ => String::new(),
        };
        self.signal(Signal::TERM);
        // A launcher such as `npx` exits at once, while its child still cleans up.
        let _ = timeout(TERM_TIMEOUT, join(self.server.wait(), &mut self.stderr_reader)).await;
        self.signal(Signal::KILL);
        let stderr = self.stderr.lock().unwrap_or_else(PoisonError::into_inner);
        if !stderr.trim_ascii().is_empty() {
            cause += &format!(". Its last output: {}", String::from_utf8_lossy(stderr.trim_ascii()));
        }
        cause
    }

    fn signal(&self, signal: Signal) {
        // The watchdog is never waited for, so its id still names the group.
        if let Some(group) = group_of(&self.watchdog) {
            let _ = kill_process_group(group, signal);
        }
    }
}

fn group_of(leader: &Child) -> Option<Pid> {
    Pid::from_raw(leader.id()?.try_into().ok()?)
}

/// A line without end closes the connection.
async fn repair_lines(stdout: ChildStdout, mut repaired: DuplexStream) -> io::Result<()> {
    let mut stdout = BufReader::new(stdout);
    loop {
        let mut line = Vec::new();
        match (&mut stdout).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? as u64 {
            0 | MAX_LINE_BYTES => return Ok(()),
            _ => repaired.write_all((repair_json_line(&line) + "\n").as_bytes()).await?,
        }
    }
}

async fn keep_the_end(mut stderr: ChildStderr, kept: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(&buffer[..length]);
        let excess = kept.len().saturating_sub(LAST_WORDS_BYTES);
        kept.drain(..excess);
    }
}
