use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use http::{Request, Response, Uri};
use hyper_util::client::legacy::Client;
use invocant_core::executor::{Executor, Job};
use invocant_core::{BoxFuture, ModelError};
use smol::net::TcpStream;
use smol_hyper::rt::SmolTimer;

use super::connector::{CONNECT_TIMEOUT, Dial, host, is_secure, prepare, within};
use super::link::Socket;
use super::options::TransportOptions;
use super::pool::Pool;
use crate::SetupError;
use crate::transport::{ResponseBody, Transport};

/// How long one address of a host gets while there is another to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(4);

/// HTTP/1.1 and TLS on smol's reactor, with a pool of connections that its clones share.
///
/// It starts no tokio runtime, and serves calls on any executor or on none. Each connection is a
/// task that sees no call's context.
#[derive(Clone)]
pub struct SmolTransport(Arc<Pool>);

impl SmolTransport {
    /// A transport with the default [`TransportOptions`], on smol's global executor.
    ///
    /// # Errors
    ///
    /// If the system has no root certificates. They are read here, so make one and clone it.
    pub fn new() -> Result<Self, SetupError> {
        Self::with_options(&TransportOptions::new())
    }

    /// A transport with your own root certificates, proxy or pool size, on smol's global executor.
    ///
    /// # Errors
    ///
    /// If there is no root certificate, or one of yours is not valid.
    pub fn with_options(options: &TransportOptions) -> Result<Self, SetupError> {
        Self::with_executor(options, Global)
    }

    /// A transport whose connections run on `executor`. Giving it the one that runs the calls saves
    /// a switch of threads for each piece of a reply.
    ///
    /// # Errors
    ///
    /// As for [`with_options`](Self::with_options).
    pub fn with_executor(
        options: &TransportOptions,
        executor: impl Executor,
    ) -> Result<Self, SetupError> {
        let mut builder = Client::builder(Spawner(Arc::new(executor)));
        builder.pool_timer(SmolTimer::new());
        Ok(Self(Arc::new(Pool::new(options, builder, Smol)?)))
    }
}

impl Transport for SmolTransport {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        Box::pin(self.0.send(request))
    }
}

impl fmt::Debug for SmolTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SmolTransport").finish_non_exhaustive()
    }
}

struct Smol;

impl Dial for Smol {
    fn tcp<'a>(&'a self, to: &'a Uri) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let port = to.port_u16().unwrap_or(if is_secure(to) { 443 } else { 80 });
            let addresses = smol::net::resolve((host(to), port)).await?;
            let mut outcome = Err(io::Error::other("the host has no address"));
            for (index, address) in addresses.iter().enumerate() {
                let is_last = index + 1 == addresses.len();
                let limit = if is_last { CONNECT_TIMEOUT } else { ADDRESS_TIMEOUT };
                outcome = within(self.sleep(limit), TcpStream::connect(*address)).await;
                if outcome.is_ok() {
                    break;
                }
            }
            let socket = outcome?;
            prepare((&socket).into())?;
            Ok(Box::new(socket) as _)
        })
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(async move { _ = smol::Timer::after(duration).await })
    }
}

struct Global;

impl Executor for Global {
    fn spawn(&self, job: Job) {
        smol::spawn(job).detach();
    }
}

#[derive(Clone)]
struct Spawner(Arc<dyn Executor>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, future: F) {
        self.0.spawn(Job::new(future));
    }
}
