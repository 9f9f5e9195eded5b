//! The recorder and the replay of `invocant-testing` as transports. They are joined here because
//! this is the only crate that knows both that one and `invocant-providers`.

use std::io;
use std::path::Path;

use bytes::Bytes;
use http::{Request, Response};
use invocant_core::{BoxFuture, ModelError};
use invocant_providers::{ResponseBody, Transport};
use invocant_testing::{Recorder, Replay};

/// Sends requests through another transport, and writes each exchange to a file for a
/// [`ReplayTransport`].
///
/// The file has the whole of each request's and response's body, so every prompt and message. It
/// has no request header, and a key that the server repeats is hidden. Writing blocks the thread,
/// which is fit for tests and not for a service.
#[derive(Clone, Debug)]
pub struct RecordingTransport<T> {
    transport: T,
    recorder: Recorder,
}

impl<T: Transport> RecordingTransport<T> {
    /// Starts an empty recording at `path`, in place of any earlier one.
    ///
    /// # Errors
    ///
    /// If the file or its directory cannot be made.
    pub fn create(transport: T, path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { transport, recorder: Recorder::create(path)? })
    }
}

impl<T: Transport> Transport for RecordingTransport<T> {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        Box::pin(async move {
            let response = self.recorder.record(request, |request| self.transport.send(request));
            Ok(response.await?.map(ResponseBody::from_stream))
        })
    }
}

/// Answers from a [`RecordingTransport`]'s file, with no network. A request that was not recorded
/// fails, and the error says where it differs.
#[derive(Clone, Debug)]
pub struct ReplayTransport(Replay);

impl ReplayTransport {
    /// Reads the whole recording at `path`.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or a line is not an exchange. The error names the line.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Replay::open(path).map(Self)
    }

    /// How many recorded exchanges have not been asked for.
    pub fn unused(&self) -> usize {
        self.0.unused()
    }
}

impl Transport for ReplayTransport {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        Box::pin(async move { Ok(self.0.answer(&request)?.map(ResponseBody::from_stream)) })
    }
}
