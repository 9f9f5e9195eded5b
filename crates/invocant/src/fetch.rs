//! The `fetch` of `invocant-wasm` as a transport. It is joined here because this is the only crate
//! that knows both that one and `invocant-providers`.

use std::io;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Request, Response};
use invocant_core::{BoxFuture, ModelError, ModelErrorKind};
use invocant_providers::{ResponseBody, Transport};

/// Sends requests by the `fetch` of a browser or a worker, and streams their responses. Cancelling
/// a call aborts its request.
///
/// Connections, proxies and TLS are the host's. It works only on `wasm32-unknown-unknown`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FetchTransport;

impl FetchTransport {
    /// The transport of the current page or worker.
    pub fn new() -> Self {
        Self
    }
}

impl Transport for FetchTransport {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        Box::pin(async {
            let response = invocant_wasm::fetch(request).await.map_err(model_error)?;
            Ok(response.map(|body| ResponseBody::from_stream(body.map_err(model_error))))
        })
    }
}

fn model_error(error: io::Error) -> ModelError {
    let kind = match error.kind() {
        io::ErrorKind::NotConnected => ModelErrorKind::Network,
        io::ErrorKind::ConnectionAborted => ModelErrorKind::CutOff,
        _ => ModelErrorKind::InvalidRequest,
    };
    ModelError::new(kind, error.to_string())
}
