use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_core::Stream;
use invocant_core::ModelError;

/// The bytes of a response as they arrive: a stream, or one piece made from [`Bytes`].
pub struct ResponseBody(Source);

enum Source {
    Whole(Option<Bytes>),
    Pieces(Pin<Box<dyn Stream<Item = Result<Bytes, ModelError>> + Send>>),
}

impl ResponseBody {
    /// A body whose pieces may be cut anywhere. It is not read past its first error, which should
    /// be of kind `CutOff` if the connection broke.
    pub fn from_stream(
        pieces: impl Stream<Item = Result<Bytes, ModelError>> + Send + 'static,
    ) -> Self {
        Self(Source::Pieces(Box::pin(pieces)))
    }
}

impl From<Bytes> for ResponseBody {
    fn from(whole: Bytes) -> Self {
        Self(Source::Whole(Some(whole)))
    }
}

impl Stream for ResponseBody {
    type Item = Result<Bytes, ModelError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match &mut self.0 {
            Source::Whole(whole) => Poll::Ready(whole.take().map(Ok)),
            Source::Pieces(pieces) => pieces.as_mut().poll_next(cx),
        }
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
