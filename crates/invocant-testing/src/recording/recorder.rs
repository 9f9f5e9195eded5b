use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use http::{Request, Response};
use invocant_core::{ModelError, ModelErrorKind};

use super::exchange::{Asked, Body, Exchange, VERSION};
use super::secrets::Secrets;

/// The response headers that a model reads. The others may name an account or set a cookie.
const KEPT_HEADERS: [&str; 9] = [
    "content-type",
    "date",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "x-amzn-errortype",
    "x-amzn-requestid",
    "x-request-id",
    "x-should-retry",
];

/// Writes HTTP exchanges to a file, one JSON object a line, for a [`Replay`](crate::Replay).
/// `invocant::testing::RecordingTransport` is this as a transport. Clones share the file.
///
/// The file has the whole of each request's and response's body, so every prompt and message. It
/// has no request header and no URL but the path's last part, and a key that the server repeats is
/// hidden. Writing blocks the thread, which is fit for tests and not for a service.
#[derive(Clone)]
pub struct Recorder(Arc<Output>);

struct Output {
    path: PathBuf,
    /// The file, until a write to it fails.
    file: Mutex<io::Result<File>>,
}

impl Output {
    fn file(&self) -> MutexGuard<'_, io::Result<File>> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Recorder {
    /// Starts an empty recording at `path`, in place of any earlier one.
    ///
    /// # Errors
    ///
    /// If the file or its directory cannot be made.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref().to_owned();
        let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
        let file = directory.and_then(|()| File::create(&path)).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot record to {}: {error}", path.display()))
        })?;
        Ok(Self(Arc::new(Output { path, file: Mutex::new(Ok(file)) })))
    }

    /// Sends `request` with `send`, and passes the response on as it arrives. The exchange is
    /// written when the body is dropped, with as much of it as was read.
    ///
    /// # Errors
    ///
    /// Those of `send`, which are not recorded. Also if an earlier exchange could not be written.
    pub async fn record<B, F>(
        &self,
        request: Request<Bytes>,
        send: impl FnOnce(Request<Bytes>) -> F,
    ) -> Result<Response<BoxStream<'static, B::Item>>, ModelError>
    where
        F: Future<Output = Result<Response<B>, ModelError>>,
        B: Stream<Item = Result<Bytes, ModelError>> + Send + Unpin + 'static,
    {
        if let Err(error) = &*self.0.file() {
            let message = format!("cannot record to {}: {error}", self.0.path.display());
            return Err(ModelError::new(ModelErrorKind::Other, message));
        }
        let secrets = Secrets::of(&request);
        let asked = Asked::of(&request, &secrets);
        let response = send(request).await?;
        let headers = BTreeMap::from_iter(KEPT_HEADERS.into_iter().filter_map(|name| {
            let value = secrets.hide(response.headers().get(name)?.as_bytes());
            Some((name.to_owned(), String::from_utf8(value).ok()?))
        }));
        let (status, body) = (response.status().as_u16(), Body::new(Vec::new()));
        let exchange =
            Exchange { version: VERSION, asked, status, headers, body, is_cut_off: false };
        let output = self.0.clone();
        Ok(response
            .map(|body| Copied { body, read: Vec::new(), exchange, secrets, output }.boxed()))
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(&self.0.path).finish()
    }
}

/// A response's body that keeps a copy of what is read from it.
struct Copied<B> {
    body: B,
    read: Vec<u8>,
    exchange: Exchange,
    secrets: Secrets,
    output: Arc<Output>,
}

impl<B: Stream<Item = Result<Bytes, ModelError>> + Unpin> Stream for Copied<B> {
    type Item = B::Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let piece = ready!(Pin::new(&mut self.body).poll_next(cx));
        match &piece {
            Some(Ok(bytes)) => self.read.extend_from_slice(bytes),
            Some(Err(_)) => self.exchange.is_cut_off = true,
            None => {}
        }
        Poll::Ready(piece)
    }
}

impl<B> Drop for Copied<B> {
    fn drop(&mut self) {
        self.exchange.body = Body::new(self.secrets.hide(&mem::take(&mut self.read)));
        let line = serde_json::to_string(&self.exchange).map_err(io::Error::from);
        let mut file = self.output.file();
        if let Ok(open) = &mut *file
            && let Err(error) = line.and_then(|line| open.write_all((line + "\n").as_bytes()))
        {
            *file = Err(error);
        }
    }
}
