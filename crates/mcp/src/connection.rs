//! One live connection to a server, and its process, which ends with ours however ours ends.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use basis_tasks_core::{MAX_KEPT_BYTES, repair_json_line};
use basis_tasks_http::Network;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    RoleClient, ServiceError,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use crate::config::{Endpoint, Env};

pub(crate) type Client = RunningService<RoleClient, ClientConfig>;

pub(crate) struct Connection {
    client: Client,
    process: Option<Process>,
}

pub(crate) enum Failure {
    /// The server answered with an error, and lives.
    Refused(String),
    /// No answer came. The text completes "the server …".
    Broken(String),
}

impl Connection {
    /// An error completes "the server …".
    pub async fn open(
        endpoint: &Endpoint,
        env: &Env,
        workdir: &Path,
        confine: Option<&Confine>,
    ) -> Result<Self, String> {
        let open_by = |lifecycle| Self::open_by(lifecycle, endpoint, env, workdir, confine);
        // The handshake comes first, because older servers hang or die on any other first message.
        let refusal = match open_by(ClientLifecycleMode::Initialize).await {
            Ok(connection) => return Ok(connection),
            Err(Failure::Broken(cause)) => return Err(cause),
            Err(Failure::Refused(cause)) => cause,
        };
        let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        open_by(discover).await.map_err(|_| refusal)
    }

    async fn open_by(
        lifecycle: ClientLifecycleMode,
        endpoint: &Endpoint,
        env: &Env,
        workdir: &Path,
        confine: Option<&Confine>,
    ) -> Result<Self, Failure> {
        let us = Implementation::new("basis-tasks", env!("CARGO_PKG_VERSION"));
        let us = ClientConfig::new(ClientCapabilities::default(), us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        match endpoint {
            Endpoint::Program { command, args, env: own_env, cwd } => {
                let mut program = Command::new(command);
                program.args(args).env_clear().envs(env).envs(own_env);
                program.current_dir(cwd.as_ref().map_or(workdir.into(), |cwd| workdir.join(cwd)));
                let (process, pipes) = Process::start(program, env, confine)
                    .map_err(|error| Failure::Broken(format!("cannot be started as `{command}`: {error}")))?;
                match us.serve_with_lifecycle(pipes, lifecycle).await {
                    Ok(client) => Ok(Self { client, process: Some(process) }),
                    Err(ClientInitializeError::JsonRpcError(error)) => {
                        Err(Failure::Refused(format!("refused the connection: {}", error.message)))
                    }
                    Err(_) => {
                        Err(Failure::Broken(format!("did not complete the handshake{}", process.end().await)))
                    }
                }
            }
            Endpoint::Http { url, headers } => {
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                let transport =
                    StreamableHttpClientTransport::with_client(http_client(url, headers, env)?, config);
                match us.serve_with_lifecycle(transport, lifecycle).await {
                    Ok(client) => Ok(Self { client, process: None }),
                    Err(error) => Err(Failure::Refused(format!("cannot be reached: {}", causes(&error)))),
                }
            }
        }
    }

    pub fn is_closed(&mut self) -> bool {
        self.client.is_transport_closed() || self.process.as_mut().is_some_and(Process::has_exited)
    }

    pub async fn ask<T>(
        &mut self,
        limit: Duration,
        request: impl AsyncFnOnce(&Client) -> Result<T, ServiceError>,
    ) -> Result<T, Failure> {
        let death = async {
            match &mut self.process {
                Some(process) => process.exited().await,
                None => std::future::pending().await,
            }
        };
        let answer = tokio::select! {
            biased;
            answer = timeout(limit, request(&self.client)) => answer,
            () = death => Ok(Err(ServiceError::TransportClosed)),
        };
        match answer {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(ServiceError::McpError(error))) => Err(Failure::Refused(error.message.into())),
            Ok(Err(ServiceError::TransportClosed)) => Err(Failure::Broken("went away".into())),
            Ok(Err(error)) => Err(Failure::Broken(format!("failed: {}", causes(&error)))),
            Err(_) => Err(Failure::Broken(no_answer(limit))),
        }
    }

    /// Tells what is known of how the server's process ended, to follow a sentence.
    pub async fn close(mut self) -> String {
        // A server that does not take its leave is ended all the same.
        let _ = self.client.close_with_timeout(Duration::from_secs(1)).await;
        match self.process {
            Some(process) => process.end().await,
            None => String::new(),
        }
    }
}

pub(crate) fn no_answer(limit: Duration) -> String {
    format!("gave no answer in {}", basis_tasks_core::Span::from(limit))
}

fn http_client(
    url: &reqwest::Url,
    headers: &BTreeMap<String, String>,
    env: &Env,
) -> Result<reqwest::Client, Failure> {
    let headers = headers.iter().map(|(name, value)| {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        header.ok_or_else(|| Failure::Broken(format!("has a header that cannot be sent: {name}")))
    });
    // Headers often hold a token, which a redirect must not carry to another host.
    let redirects = reqwest::redirect::Policy::custom(|attempt| match attempt.previous() {
        [first] if first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    });
    let mut network = Network::new(env);
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        network = network.without_proxies();
    }
    let client =
        network.client_for(url).map_err(|error| Failure::Broken(format!("cannot be reached: {error}")))?;
    let client = client.default_headers(headers.collect::<Result<_, _>>()?);
    let client = client.redirect(redirects).pool_max_idle_per_host(0).build();
    client.map_err(|error| Failure::Broken(format!("cannot be reached: {}", causes(&error))))
}

/// The innermost cause: the outer ones name Rust types, and URLs that may hold a token.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    use rmcp::transport::streamable_http_client::StreamableHttpError;
    let mut cause = match error.downcast_ref() {
        Some(ClientInitializeError::TransportError { error, .. }) => error,
        _ => error,
    };
    loop {
        cause = match (cause.downcast_ref::<StreamableHttpError<reqwest::Error>>(), cause.source()) {
            (Some(StreamableHttpError::Client(inner)), _) => inner,
            (_, Some(inner)) => inner,
            (_, None) => return cause.to_string(),
        };
    }
}

/// Leads the server's process group, and ends it once the pipe from us closes. Unlike a
/// parent-death signal this is portable, and reaches a server that `npx` or a script started.
const WATCHDOG: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 1; kill -KILL 0";
const MAX_LINE_BYTES: u64 = 4 * MAX_KEPT_BYTES as u64;
const LAST_WORDS_BYTES: usize = 1024;
const LEAVING: Duration = Duration::from_millis(500);

/// Makes a command start in a sandbox.
pub type Confine = Box<dyn Fn(&mut std::process::Command) -> io::Result<()> + Send + Sync>;

pub(crate) struct Process {
    server: Child,
    watchdog: Child,
    stderr: Arc<Mutex<Vec<u8>>>,
}

impl Process {
    pub fn start(
        mut server: Command,
        env: &Env,
        confine: Option<&Confine>,
    ) -> io::Result<(Self, (DuplexStream, ChildStdin))> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).env_clear().envs(env).process_group(0).kill_on_drop(true);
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
        let process = Self { server, watchdog, stderr: Arc::default() };
        let (Some(stdout), Some(stdin), Some(stderr)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        tokio::spawn(keep_the_end(stderr, process.stderr.clone()));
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

    /// Gives the server a moment to leave, ends it, and tells what is known of its end.
    pub async fn end(mut self) -> String {
        let mut cause = match timeout(LEAVING, self.server.wait()).await {
            Ok(Ok(status)) => format!(" ({status})"),
            _ => String::new(),
        };
        let stderr = self.stderr.lock().unwrap_or_else(PoisonError::into_inner);
        if !stderr.trim_ascii().is_empty() {
            cause += &format!(". Its last output: {}", String::from_utf8_lossy(stderr.trim_ascii()));
        }
        cause
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog is never waited for before this, so its id still names the group.
        if let Some(group) = group_of(&self.watchdog) {
            let _ = kill_process_group(group, Signal::KILL);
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
