//! Opens connections: TCP, a proxy's tunnel, TLS.

use std::future::{Ready, poll_fn, ready};
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_rustls::TlsConnector;
use http::Uri;
use http::uri::Scheme;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use invocant_core::BoxFuture;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tower_service::Service;

use super::link::{Link, Socket};
use super::proxies::Proxies;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Probes this often keep a NAT from forgetting a quiet connection, and find one that it has.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// What tokio or smol contributes to a connection.
pub(super) trait Dial: Send + Sync + 'static {
    /// A TCP socket to the host of `to`, which has been through [`prepare`].
    fn tcp<'a>(&'a self, to: &'a Uri) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;
}

#[derive(Clone)]
pub(super) struct Connector {
    pub(super) dial: Arc<dyn Dial>,
    pub(super) tls: TlsConnector,
    pub(super) proxies: Arc<Proxies>,
}

impl Connector {
    async fn connect(&self, to: Uri) -> io::Result<Link> {
        let Some(proxy) = self.proxies.intercept(&to) else {
            return Ok(Link::new(self.open(&to).await?, false));
        };
        if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            return Err(io::Error::other("the proxy is a SOCKS one, and only HTTP ones work"));
        }
        let link = Link::new(self.open(proxy.uri()).await?, true);
        if !is_secure(&to) {
            return Ok(link);
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), Dialled(Some(link)));
        if let Some(password) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(password.clone());
        }
        let link = tunnel.call(to.clone()).await.map_err(io::Error::other)?;
        Ok(Link::new(self.secure(&to, link.into_socket()).await?, false))
    }

    async fn open(&self, to: &Uri) -> io::Result<Box<dyn Socket>> {
        let socket = self.dial.tcp(to).await?;
        if is_secure(to) { self.secure(to, socket).await } else { Ok(socket) }
    }

    async fn secure(&self, to: &Uri, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        let name = ServerName::try_from(host(to).to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.tls.connect(name, socket).await?))
    }
}

/// Has the system send at once, and end a connection whose other side has gone without a word.
/// Where it cannot do the second, the request's own timeouts still end it.
pub(super) fn prepare(socket: SockRef<'_>) -> io::Result<()> {
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
    #[cfg(any(target_os = "linux", target_os = "macos", target_os = "windows"))]
    let keepalive = keepalive.with_interval(KEEPALIVE);
    _ = socket.set_tcp_keepalive(&keepalive);
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_user_timeout(Some(2 * KEEPALIVE));
    socket.set_tcp_nodelay(true)
}

pub(super) fn is_secure(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

pub(super) fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(super) async fn within<T>(
    mut timer: BoxFuture<'static, ()>,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let mut work = pin!(work);
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Pending => timer.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into())),
        done => done,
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
        let this = self.clone();
        Box::pin(async move { within(this.dial.sleep(CONNECT_TIMEOUT), this.connect(to)).await })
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
