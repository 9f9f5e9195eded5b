//! A stream of server-sent events, with each message passed through [`wire`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::Response;
use rmcp::model::RequestId;
use sse_stream::{Sse, SseStream};

use crate::link::Link;
use crate::wire::{self, MAX_MESSAGE_BYTES};

pub(super) type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

/// `request` is the one that this stream answers, which fails if an event is over the limit.
pub(super) fn read(response: Response, request: Option<RequestId>, link: Arc<Link>) -> Events {
    let since_event = Arc::new(AtomicUsize::new(0));
    let counter = since_event.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
        if counter.fetch_add(chunk.len(), Relaxed) + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("an event is over the limit of 16 MiB"));
        }
        Ok(chunk)
    });
    let events = SseStream::from_bytes_stream(bytes).map(move |event| {
        let (event, message) = match (event, &request) {
            (Ok(mut event), _) => {
                since_event.store(0, Relaxed);
                let message = event.data.take().and_then(|it| wire::read(it.as_bytes(), &link));
                (event, message)
            }
            (Err(_), Some(request)) if since_event.load(Relaxed) > MAX_MESSAGE_BYTES => {
                (Sse::default(), Some(wire::too_large(request.clone())))
            }
            (Err(error), _) => return Err(error),
        };
        Ok(Sse { data: message.and_then(|it| serde_json::to_string(&it).ok()), ..event })
    });
    events.boxed()
}
