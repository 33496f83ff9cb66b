//! One live connection to a server.

use std::{path::Path, time::Duration};

use rmcp::{
    RoleClient, ServiceError,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
};
use tokio::{process::Command, time::timeout};

use crate::{
    config::{Endpoint, Env},
    http,
    process::{Confine, Process},
};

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
                program.args(args).env_clear().envs(env);
                for (name, value) in own_env {
                    match value {
                        Some(value) => program.env(name, value),
                        None => program.env_remove(name),
                    };
                }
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
                let transport = http::transport(url, headers, env)
                    .map_err(|cause| Failure::Broken(format!("cannot be reached: {cause}")))?;
                match us.serve_with_lifecycle(transport, lifecycle).await {
                    Ok(client) => Ok(Self { client, process: None }),
                    Err(error) => Err(Failure::Refused(format!("cannot be reached: {}", causes(&error)))),
                }
            }
        }
    }

    /// How the server wants its tools used.
    pub fn instructions(&self) -> Option<String> {
        self.client.peer_info()?.instructions.clone().filter(|text| !text.trim().is_empty())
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

/// The innermost cause: the outer ones name Rust types, and URLs that may hold a token.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    use rmcp::transport::streamable_http_client::StreamableHttpError;
    let mut cause = match error.downcast_ref() {
        Some(ClientInitializeError::TransportError { error, .. }) => error,
        _ => error,
    };
    if let Some(ServiceError::TransportSend(error)) = error.downcast_ref() {
        cause = error;
    }
    loop {
        cause = match (cause.downcast_ref::<StreamableHttpError<reqwest::Error>>(), cause.source()) {
            (Some(StreamableHttpError::Client(inner)), _) => inner,
            (Some(StreamableHttpError::AuthRequired(_)), _) => {
                return "HTTP 401; OAuth is not supported, so give it a token in `headers`".into();
            }
            (_, Some(inner)) => inner,
            (_, None) => return cause.to_string(),
        };
    }
}
