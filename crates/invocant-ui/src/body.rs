//! A response's body, and the server-sent events in it.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_core::Stream;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response};
use serde_json::Value;

/// The body of a response, as a stream of bytes: in axum, `response.map(Body::from_stream)`.
///
/// Dropping it leaves the call running, so that its reader can come back.
pub struct Body(Pin<Box<dyn Stream<Item = Bytes> + Send>>);

impl Body {
    pub(crate) fn new(pieces: impl Stream<Item = Bytes> + Send + 'static) -> Self {
        Self(Box::pin(pieces.fuse()))
    }

    pub(crate) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self::new(stream::iter(Some(bytes.into()).filter(|bytes| !bytes.is_empty())))
    }

    pub(crate) fn into_response(self, content_type: &'static str) -> Response<Self> {
        let mut response = Response::new(self);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        // A conversation is private, and a proxy that compresses a stream holds it back.
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store, no-transform"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}

impl Stream for Body {
    type Item = Result<Bytes, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.as_mut().poll_next(cx).map(|piece| piece.map(Ok))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// Server-sent events that are ready to go.
#[derive(Default)]
pub(crate) struct Frames(pub(crate) String);

impl Frames {
    /// Adds an event. JSON text has no line break, so nothing in it can start another.
    pub(crate) fn push(&mut self, event: Value) {
        self.0.extend(["data: ", &without_nulls(event).to_string(), "\n\n"]);
    }
}

/// Both clients refuse `null` where a member is optional.
pub(crate) fn without_nulls(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}
