//! What the two transports share, so that they behave alike.

use std::error::Error;
use std::io;
use std::iter::successors;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_core::Stream;
use http::uri::Scheme;
use http::{Response, Uri};
use http_body::Body;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use invocant_core::{ModelError, ModelErrorKind};

use super::{ResponseBody, ViaProxy};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Probes this often keep a NAT from forgetting a quiet connection, and find one that it has.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(15);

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

/// The proxy that reads a request to `to`. One that only tunnels it does not count.
pub(super) fn reading_proxy(proxies: &Matcher, to: &Uri) -> Option<Intercept> {
    proxies.intercept(to).filter(|_| to.scheme() == Some(&Scheme::HTTP))
}

pub(super) fn via(proxy: &Intercept) -> ViaProxy {
    let address = proxy.uri().authority().map_or("", |address| address.as_str());
    ViaProxy(address.rsplit('@').next().unwrap_or_default().to_owned())
}

pub(super) fn response<B>(
    mut response: Response<B>,
    via: Option<ViaProxy>,
) -> Response<ResponseBody>
where
    B: Body<Data = Bytes, Error: Error + Send + Sync> + Unpin + Send + 'static,
{
    if let Some(via) = via {
        response.extensions_mut().insert(via);
    }
    response.map(|body| ResponseBody::from_stream(Frames(body)))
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
