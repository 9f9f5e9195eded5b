//! Turns an HTTP client's errors and bodies into a transport's.

use std::error::Error;
use std::io;
use std::iter::successors;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_core::Stream;
use http::Uri;
use http_body::Body;
use invocant_core::{ModelError, ModelErrorKind};

use crate::transport::ResponseBody;

/// `io::Error::source` skips the error that it wraps, which is where TLS puts its own.
pub(super) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// The error for a request that got no response. It names the host alone: a query may hold a key.
pub(super) fn no_response(to: &Uri, error: impl Error + Send + Sync + 'static) -> ModelError {
    let is_certificate = causes(&error)
        .any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))));
    let advice = if is_certificate {
        "If you trust its issuer, add that with TransportOptions::add_root_certificates"
    } else if causes(&error).filter_map(|cause| cause.downcast_ref()).any(is_out_of_descriptors) {
        "Raise `ulimit -n`, or keep the requests at once below it with a ConcurrencyLimit"
    } else {
        "Check the base URL and the proxy, and that the server is up"
    };
    let host = to.authority().map_or("the server", |host| host.as_str());
    let message = format!("no response from {host}: {}. {advice}", root_cause(&error));
    ModelError::new(ModelErrorKind::Network, message)
        .with_retryable(!is_certificate)
        .with_source(error)
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    // `EMFILE`, which has this number on every Unix and no `ErrorKind` of its own.
    cfg!(unix) && error.raw_os_error() == Some(24)
}

pub(super) fn body<B>(body: B) -> ResponseBody
where
    B: Body<Data = Bytes, Error: Error + Send + Sync> + Unpin + Send + 'static,
{
    ResponseBody::from_stream(Frames(body))
}

struct Frames<B>(B);

impl<B> Stream for Frames<B>
where
    B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin,
{
    type Item = Result<Bytes, ModelError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(cx));
        Poll::Ready(frame.map(|frame| match frame {
            Ok(frame) => Ok(frame.into_data().unwrap_or_default()),
            Err(error) => {
                let message = format!("the connection broke in mid-reply: {}", root_cause(&error));
                Err(ModelError::new(ModelErrorKind::CutOff, message).with_source(error))
            }
        }))
    }
}
