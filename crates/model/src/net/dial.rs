//! Opens a byte stream to a server: TCP, then a proxy's tunnel, then TLS.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use basis_tasks_core::{Fault, FaultClass, Span};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::proxy::{Proxies, Proxy};
use super::tls::Tls;
use crate::address::Origin;
use crate::env::Env;
use crate::faults::fault;

/// How long one address family has to itself, in case the network silently drops it.
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(super) type Stream = Box<dyn Io>;

pub(super) struct Dialer {
    proxies: Proxies,
    tls: Tls,
}

impl Dialer {
    pub(super) fn new(env: &Env) -> Self {
        Self { proxies: Proxies::new(env), tls: Tls::new(env) }
    }

    /// Also returns the proxy, if the stream ends there and requests must be addressed to it.
    pub(super) async fn dial(
        &mut self,
        origin: &Origin,
        patience: Span,
    ) -> Result<(Stream, Option<Proxy>), Fault> {
        let proxy = self.proxies.for_origin(origin)?;
        let opened = timeout(patience.into(), self.open(origin, proxy.as_ref())).await;
        match opened.unwrap_or_else(|_| Err(unreachable(format!("no answer within {patience}")))) {
            Ok(stream) => Ok((stream, proxy.filter(|_| !origin.is_tls))),
            Err(fault) => {
                let way =
                    proxy.map(|proxy| format!(" through the proxy {} ({})", proxy.origin, proxy.variable));
                let cause = format!("cannot connect to {origin}{}: {}", way.unwrap_or_default(), fault.cause);
                Err(Fault { cause, ..fault })
            }
        }
    }

    async fn open(&mut self, origin: &Origin, proxy: Option<&Proxy>) -> Result<Stream, Fault> {
        let first_hop = proxy.map_or(origin, |proxy| &proxy.origin);
        let mut stream: Stream = Box::new(connect(first_hop).await.map_err(unreachable)?);
        if first_hop.is_tls {
            stream = self.tls.secure(stream, first_hop).await?;
        }
        if let Some(proxy) = proxy.filter(|_| origin.is_tls) {
            proxy.tunnel(&mut stream, origin).await?;
            stream = self.tls.secure(stream, origin).await?;
        }
        Ok(stream)
    }
}

pub(super) fn unreachable(cause: impl ToString) -> Fault {
    fault(FaultClass::Unreachable, cause.to_string())
}

/// Only a real host name costs a thread for the resolver.
async fn connect(origin: &Origin) -> io::Result<TcpStream> {
    let addresses: Vec<SocketAddr> = match (origin.bare_host(), origin.port) {
        ("localhost", port) => vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()],
        host_and_port => lookup_host(host_and_port).await?.collect(),
    };
    let prefers_v4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    let (preferred, others): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|it| it.is_ipv4() == prefers_v4);
    let mut first = pin!(TcpStream::connect(&preferred[..]));
    let late_second = async {
        sleep(HEAD_START).await;
        TcpStream::connect(&others[..]).await
    };
    let stream = tokio::select! {
        result = &mut first => match result {
            Ok(stream) => stream,
            Err(error) => TcpStream::connect(&others[..]).await.map_err(|_| error)?,
        },
        Ok(stream) = late_second, if !others.is_empty() => stream,
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}
