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
use tower_service::Service;

use super::network::CONNECT_TIMEOUT;

/// How long one address of a host gets while there is another to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(4);

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

#[derive(Clone)]
pub(super) struct Connector {
    pub(super) tls: TlsConnector,
    pub(super) proxies: Arc<Matcher>,
}

impl Connector {
    async fn connect(&self, to: Uri) -> io::Result<Link> {
        let Some(proxy) = self.proxies.intercept(&to) else {
            return Ok(Link::new(self.dial(&to).await?, false));
        };
        if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            return Err(io::Error::other("the proxy is a SOCKS one, and only HTTP ones work"));
        }
        let link = Link::new(self.dial(proxy.uri()).await?, true);
        if !is_secure(&to) {
            return Ok(link);
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), Dialled(Some(link)));
        if let Some(password) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(password.clone());
        }
        let link = tunnel.call(to.clone()).await.map_err(io::Error::other)?;
        Ok(Link::new(self.secure(&to, link.io.into_inner()).await?, false))
    }

    async fn dial(&self, to: &Uri) -> io::Result<Box<dyn Socket>> {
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
        if is_secure(to) { self.secure(to, Box::new(socket)).await } else { Ok(Box::new(socket)) }
    }

    async fn secure(&self, to: &Uri, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        let name = ServerName::try_from(host(to).to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.tls.connect(name, socket).await?))
    }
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
}

impl Link {
    fn new(socket: Box<dyn Socket>, is_to_proxy: bool) -> Self {
        Self { io: FuturesIo::new(socket), is_to_proxy }
    }
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_to_proxy)
    }
}

impl Read for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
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
