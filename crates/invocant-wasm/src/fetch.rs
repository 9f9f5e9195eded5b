//! HTTP by the host's `fetch`.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_core::Stream;
use futures_util::stream::try_unfold;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use js_sys::{Array, Promise, Uint8Array};
use send_wrapper::SendWrapper;
use wasm_bindgen::prelude::{JsCast, JsValue, wasm_bindgen};
use wasm_bindgen_futures::JsFuture;
use web_sys::{
    AbortController, Headers, ReadableStreamDefaultReader, ReadableStreamReadResult, RequestInit,
    RequestRedirect, ResponseType,
};

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = fetch, catch)]
    fn host_fetch(url: &str, options: &RequestInit) -> Result<Promise, JsValue>;
}

/// Sends `request` once, and gives the response when its headers are in, whatever its status.
///
/// Dropping the future or the body aborts the request. A redirect is never followed, since it would
/// pass the key on.
///
/// # Errors
///
/// Of kind `NotConnected` if the host could not reach the server, or its CORS rules refuse this page: a
/// browser does not say which. In a browser a redirect is an error too, since it cannot be read.
pub fn fetch(
    request: Request<Bytes>,
) -> impl Future<
    Output = Result<Response<impl Stream<Item = Result<Bytes, io::Error>> + Send>, io::Error>,
> + Send {
    SendWrapper::new(async move {
        let uri = request.uri();
        let refused = |_| {
            let message = "the host's fetch refused the request's method or one of its headers";
            io::Error::new(ErrorKind::InvalidInput, message)
        };
        let abort = AbortOnDrop(AbortController::new().map_err(refused)?);
        let options = options(&request, &abort.0).map_err(refused)?;
        let sent = async { JsFuture::from(host_fetch(&uri.to_string(), &options)?).await };
        let response: web_sys::Response =
            sent.await.map(JsCast::unchecked_into).map_err(|error| {
                let (host, why) = (uri.host().unwrap_or_default(), describe(&error, uri));
                let message =
                    format!("{host} cannot be reached, or its CORS rules refuse us: {why}");
                io::Error::new(ErrorKind::NotConnected, message)
            })?;
        Ok(head(&response)?.map(|()| FetchBody::new(&response, uri.clone(), abort)))
    })
}

struct AbortOnDrop(AbortController);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn options(request: &Request<Bytes>, abort: &AbortController) -> Result<RequestInit, JsValue> {
    let headers = Headers::new()?;
    for (name, value) in request.headers() {
        // `fetch` takes each byte of a value as one character.
        let value = String::from_iter(value.as_bytes().iter().copied().map(char::from));
        headers.append(name.as_str(), &value)?;
    }
    let options = RequestInit::new();
    options.set_method(request.method().as_str());
    options.set_headers(&headers);
    options.set_redirect(RequestRedirect::Manual);
    options.set_signal(Some(&abort.signal()));
    if !request.body().is_empty() {
        options.set_body(&Uint8Array::from(&request.body()[..]));
    }
    Ok(options)
}

fn head(response: &web_sys::Response) -> Result<Response<()>, io::Error> {
    let mut head = Response::new(());
    *head.status_mut() = StatusCode::from_u16(response.status()).map_err(|_| {
        let message = match response.type_() {
            ResponseType::Opaqueredirect => {
                "the server sent a redirect, which is not followed: give base_url the final address"
            }
            _ => "the host's fetch gave a response with no status",
        };
        io::Error::new(ErrorKind::InvalidInput, message)
    })?;
    for entry in Array::from(&response.headers()).iter() {
        let text =
            |index| entry.unchecked_ref::<Array>().get(index).as_string().unwrap_or_default();
        if let (Ok(name), Ok(value)) =
            (HeaderName::try_from(text(0)), HeaderValue::try_from(text(1)))
            && head.headers_mut().try_append(name, value).is_err()
        {
            break;
        }
    }
    Ok(head)
}

/// The host's words, without the URL's path and query, where a gateway may have its key.
fn describe(error: &JsValue, uri: &Uri) -> String {
    let message = error.dyn_ref::<js_sys::Error>().and_then(|error| error.message().as_string());
    let message = message.unwrap_or_else(|| "the host gave no reason".to_owned());
    let host = uri.host().unwrap_or_default();
    let words = message.split(' ').map(|word| if word.contains("://") { host } else { word });
    Vec::from_iter(words).join(" ")
}

type Pieces = Pin<Box<dyn Stream<Item = Result<Bytes, io::Error>>>>;

/// The bytes of a [`fetch`]'s response as they arrive. Dropping it aborts the request.
struct FetchBody {
    pieces: SendWrapper<Pieces>,
    _abort: SendWrapper<AbortOnDrop>,
}

impl FetchBody {
    fn new(response: &web_sys::Response, uri: Uri, abort: AbortOnDrop) -> Self {
        let reader = response.body().map(|body| body.get_reader().unchecked_into());
        let pieces = try_unfold((reader, uri), |(reader, uri)| async move {
            let piece = read(reader.as_ref()).await.map_err(|error| {
                let message = format!("the connection broke: {}", describe(&error, &uri));
                io::Error::new(ErrorKind::ConnectionAborted, message)
            })?;
            Ok(piece.map(|piece| (piece, (reader, uri))))
        });
        Self { pieces: SendWrapper::new(Box::pin(pieces)), _abort: SendWrapper::new(abort) }
    }
}

async fn read(reader: Option<&ReadableStreamDefaultReader>) -> Result<Option<Bytes>, JsValue> {
    let Some(reader) = reader else { return Ok(None) };
    let result: ReadableStreamReadResult = JsFuture::from(reader.read()).await?.unchecked_into();
    let piece = || result.get_value().unchecked_into::<Uint8Array>().to_vec().into();
    Ok((result.get_done() != Some(true)).then(piece))
}

impl Stream for FetchBody {
    type Item = Result<Bytes, io::Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.pieces.as_mut().poll_next(cx)
    }
}
