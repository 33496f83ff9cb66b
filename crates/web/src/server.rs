//! The listening socket, and the limits on its connections.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, http::StatusCode, middleware};
use basis_tasks_runtime::Tasks;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{ApiError, App, HostName, TokenFile, api, auth, pages};

const MAX_CONNECTIONS: usize = 400;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// It also ends a connection that is idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A server that listens, and does not answer until it is [run](Self::run).
pub struct Server {
    listener: std::net::TcpListener,
}

impl Server {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until the process ends. `program` is how a suggested command begins.
    pub fn run(self, tasks: Tasks, program: &str, allowed_hosts: Vec<HostName>) -> io::Result<Infallible> {
        let token = TokenFile::of(tasks.data_dir());
        let access = auth::Access { token, listens_on: self.address()?.ip(), allowed_hosts };
        let router = Router::new()
            .merge(api::router())
            .merge(pages::router())
            .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is nothing at this path"))
            .method_not_allowed_fallback(async || {
                ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method")
            })
            .with_state(App::new(tasks, program))
            .layer(middleware::from_fn_with_state(Arc::new(access), auth::guard));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { Ok(accept(TcpListener::from_std(self.listener)?, router).await) })
    }
}

async fn accept(listener: TcpListener, router: Router) -> Infallible {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        // What fails here passes: a client that left, or a lack of descriptors.
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        // Past the limit, the connection is closed at once.
        if let Ok(slot) = slots.clone().try_acquire_owned() {
            let router = router.clone();
            tokio::spawn(async move {
                serve(stream, router).await;
                drop(slot);
            });
        }
    }
}

/// An error here concerns one client, which has gone or does not speak HTTP.
async fn serve(mut stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    // Frees the slot of a client that has stopped reading, or has lost its network.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(Duration::from_secs(60)));
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router))
        .await;
    // Closing with input unread resets the connection, and the client would never see why it was refused.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
