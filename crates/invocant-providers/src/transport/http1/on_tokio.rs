use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_io::{AsyncRead, AsyncWrite};
use http::{Request, Response, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use invocant_core::{BoxFuture, ModelError, ModelErrorKind};
use tokio::io::{AsyncRead as _, AsyncWrite as _, ReadBuf};
use tokio::net::TcpStream;
use tower_service::Service;

use super::connector::{CONNECT_TIMEOUT, Dial, prepare};
use super::link::Socket;
use super::options::TransportOptions;
use super::pool::Pool;
#[cfg(feature = "reqwest-0-13")]
use super::users_client::UsersClient;
use crate::SetupError;
use crate::transport::{ResponseBody, Transport};

/// HTTP/1.1 and TLS on tokio, with a pool of connections that its clones share.
///
/// It can be made anywhere, but calls must run inside a tokio runtime that has its I/O and time
/// drivers, as `#[tokio::main]` does. Outside a runtime a request fails and says so.
#[derive(Clone)]
pub struct TokioTransport(Sender);

#[derive(Clone)]
enum Sender {
    Own(Arc<Pool>),
    #[cfg(feature = "reqwest-0-13")]
    Users(Arc<UsersClient>),
}

impl TokioTransport {
    /// A transport with the default [`TransportOptions`].
    ///
    /// # Errors
    ///
    /// If the system has no root certificates. They are read here, so make one and clone it.
    pub fn new() -> Result<Self, SetupError> {
        Self::with_options(&TransportOptions::new())
    }

    /// A transport with your own root certificates, proxy or pool size.
    ///
    /// # Errors
    ///
    /// If there is no root certificate, or one of yours is not valid.
    pub fn with_options(options: &TransportOptions) -> Result<Self, SetupError> {
        Ok(Self(Sender::Own(Arc::new(pool(options)?))))
    }

    /// A transport on a reqwest client with your settings. It follows no redirect, whatever they
    /// say, since that could pass a key on. A dead connection in its pool costs a request one of its
    /// retries.
    ///
    /// A request in plain HTTP to loopback does not use the client if the proxy variables name a
    /// proxy for it. It goes directly.
    ///
    /// # Errors
    ///
    /// If reqwest cannot build the client.
    #[cfg(feature = "reqwest-0-13")]
    pub fn from_client_builder(builder: reqwest::ClientBuilder) -> Result<Self, SetupError> {
        let client = UsersClient::new(builder, || pool(&TransportOptions::new()))?;
        Ok(Self(Sender::Users(Arc::new(client))))
    }
}

fn pool(options: &TransportOptions) -> Result<Pool, SetupError> {
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new());
    Pool::new(options, builder, Tokio)
}

impl Transport for TokioTransport {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        Box::pin(async move {
            if tokio::runtime::Handle::try_current().is_err() {
                return Err(ModelError::new(
                    ModelErrorKind::Other,
                    "TokioTransport was used outside a tokio runtime: run the call on tokio, or \
                     use SmolTransport, which works anywhere",
                ));
            }
            match &self.0 {
                Sender::Own(pool) => pool.send(request).await,
                #[cfg(feature = "reqwest-0-13")]
                Sender::Users(client) => client.send(request).await,
            }
        })
    }
}

impl fmt::Debug for TokioTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokioTransport").finish_non_exhaustive()
    }
}

struct Tokio;

impl Dial for Tokio {
    fn tcp<'a>(&'a self, to: &'a Uri) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        // It is shared out among the host's addresses, so that a silent one does not take it all.
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Box::pin(async move {
            let socket = connector.call(to.clone()).await.map_err(io::Error::other)?.into_inner();
            prepare((&socket).into())?;
            Ok(Box::new(Compatible(socket)) as _)
        })
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }
}

/// tokio's socket with the traits that TLS is written for. tokio-util's adapter has no vectored
/// write, and would send a request's head and body in two packets.
struct Compatible(TcpStream);

impl AsyncRead for Compatible {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        Pin::new(&mut self.0).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len())
    }
}

impl AsyncWrite for Compatible {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
