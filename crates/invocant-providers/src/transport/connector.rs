//! Opens the connections of the smol transport: TCP, a proxy's tunnel, TLS.

use std::future::{Ready, ready};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_rustls::TlsConnector;
use http::Uri;
use http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::proxy::matcher::Matcher;
use invocant_core::BoxFuture;
use rustls::pki_types::ServerName;
use smol::io::{AsyncRead, AsyncWrite};
use smol::net::TcpStream;
use smol_hyper::rt::FuturesIo;
use socket2::{SockRef, TcpKeepalive};
use tower_service::Service;

use super::network::{CONNECT_TIMEOUT, KEEPALIVE};
use super::reuse::Ends;

/// How long one address of a host gets while there is another to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(4);

/// hyper reads on without a pause while a server floods it with `100 Continue`. Giving way after this
/// many reads lets the timeout fire, and the executor's other tasks run.
const READS_PER_YIELD: u8 = 8;

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

#[derive(Clone)]
pub(super) struct Connector {
    pub(super) tls: TlsConnector,
    pub(super) proxies: Arc<Matcher>,
}

impl Connector {
    async fn connect(&self, to: Uri) -> io::Result<Link> {
        let Some(proxy) = self.proxies.intercept(&to) else { return self.dial(&to).await };
        if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            return Err(io::Error::other("the proxy is a SOCKS one, and only HTTP ones work"));
        }
        let link = Link { is_to_proxy: true, ..self.dial(proxy.uri()).await? };
        if !is_secure(&to) {
            return Ok(link);
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), Dialled(Some(link)));
        if let Some(password) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(password.clone());
        }
        let link = tunnel.call(to.clone()).await.map_err(io::Error::other)?;
        self.secure(&to, link).await
    }

    async fn dial(&self, to: &Uri) -> io::Result<Link> {
        let port = to.port_u16().unwrap_or(if is_secure(to) { 443 } else { 80 });
        let addresses = smol::net::resolve((host(to), port)).await?;
        let mut outcome = Err(io::Error::other("the host has no address"));
        for (index, address) in addresses.iter().enumerate() {
            let limit = if index + 1 < addresses.len() { ADDRESS_TIMEOUT } else { CONNECT_TIMEOUT };
            outcome = within(limit, TcpStream::connect(*address)).await;
            if outcome.is_ok() {
                break;
            }
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        watch_for_silence(&socket);
        let ends = Ends { local: socket.local_addr()?, remote: socket.peer_addr()? };
        let link = Link::new(Box::new(socket), ends);
        if is_secure(to) { self.secure(to, link).await } else { Ok(link) }
    }

    async fn secure(&self, to: &Uri, link: Link) -> io::Result<Link> {
        let name = ServerName::try_from(host(to).to_owned()).map_err(io::Error::other)?;
        Ok(Link::new(Box::new(self.tls.connect(name, link.io.into_inner()).await?), link.ends))
    }
}

/// Has the system end a connection whose other side has gone without a word, as reqwest does. Where
/// it cannot, the request's own timeouts still do.
fn watch_for_silence(socket: &TcpStream) {
    let (socket, keepalive) = (SockRef::from(socket), TcpKeepalive::new().with_time(KEEPALIVE));
    #[cfg(any(target_os = "linux", target_os = "macos", target_os = "windows"))]
    let keepalive = keepalive.with_interval(KEEPALIVE);
    _ = socket.set_tcp_keepalive(&keepalive);
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_user_timeout(Some(2 * KEEPALIVE));
}

fn is_secure(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    smol::future::or(work, async {
        smol::Timer::after(limit).await;
        Err(io::ErrorKind::TimedOut.into())
    })
    .await
}

impl Service<Uri> for Connector {
    type Response = Link;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Link>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, to: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move { within(CONNECT_TIMEOUT, connector.connect(to)).await })
    }
}

/// Hands [`Tunnel`] a link that is open already.
struct Dialled(Option<Link>);

impl Service<Uri> for Dialled {
    type Response = Link;
    type Error = io::Error;
    type Future = Ready<io::Result<Link>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(self.0.take().ok_or_else(|| io::ErrorKind::NotConnected.into()))
    }
}

pub(super) struct Link {
    io: FuturesIo<Box<dyn Socket>>,
    /// Whether requests are read by a proxy, which needs their whole URL.
    is_to_proxy: bool,
    ends: Ends,
    reads_without_wait: u8,
}

impl Link {
    fn new(socket: Box<dyn Socket>, ends: Ends) -> Self {
        Self { io: FuturesIo::new(socket), is_to_proxy: false, ends, reads_without_wait: 0 }
    }
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_to_proxy).extra(self.ends)
    }
}

impl Read for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = if self.reads_without_wait == READS_PER_YIELD {
            cx.waker().wake_by_ref();
            Poll::Pending
        } else {
            Pin::new(&mut self.io).poll_read(cx, buffer)
        };
        self.reads_without_wait = if polled.is_ready() { self.reads_without_wait + 1 } else { 0 };
        polled
    }
}

impl Write for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    // Without this hyper copies each request's body behind its headers, and keeps that buffer.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
