//! One request and its reply.

use std::borrow::Cow;
use std::future::poll_fn;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{Method, Request};
use invocant_core::{ModelError, ModelErrorKind, ModelRequest, Reply};

use super::Endpoint;
use super::clock::Clock;
use super::report::Head;
use crate::ResponseBody;
use crate::wire::failure::{self, MAX_ERROR_BYTES};
use crate::wire::sse::{Event, Parser};
use crate::wire::write::Body;
use crate::wire::{Decoder, Result, Sink, too_large};

/// A connection is reused only if its body was read to the end, which follows the last event closely.
const WAIT_FOR_END: Duration = Duration::from_millis(100);
const READS_FOR_END: usize = 16;
/// The status says enough, so a slow error body is not worth the usual wait.
const WAIT_FOR_ERROR: Duration = Duration::from_secs(10);
/// How much is kept of a body that may turn out not to be a stream.
const SAMPLE_BYTES: usize = 2048;
const BYTE_ORDER_MARK: [u8; 3] = [0xef, 0xbb, 0xbf];

impl Endpoint {
    pub(crate) async fn exchange<D: Decoder>(
        &self,
        request: ModelRequest<'_>,
        encode: fn(&Self, &ModelRequest<'_>, &mut Body<'_>),
    ) -> Result<Reply> {
        let credential = self.credential()?;
        let mut sent = {
            let mut body = Body::new(&request, &self.extras);
            body.field("model", |out| _ = out.string(&self.model));
            encode(self, &request, &mut body);
            let mut outgoing = Request::new(Bytes::from(body.finish()));
            *outgoing.method_mut() = Method::POST;
            *outgoing.uri_mut() = self.uri.clone();
            *outgoing.headers_mut() = self.headers.clone();
            if let Some(credential) = &credential {
                outgoing.headers_mut().insert(&self.key_header, credential.clone());
            }
            self.transport.send(outgoing)
        };
        let mut clock = Clock::new(self);
        let (head, body) = Head::split(
            poll_fn(|cx| {
                let polled = sent.as_mut().poll(cx);
                clock.watch(cx, polled)
            })
            .await??,
        );
        drop(sent);

        let mut reader = Reader { body, clock, endpoint: self };
        let reply = match head.status.is_success() {
            true => reader.reply(&request, D::new(self.max_output_tokens)).await,
            false => Err(head.refusal(&reader.error_text().await)),
        };
        reply.map_err(|error| head.complete(error, self, credential.as_ref()))
    }
}

struct Reader<'a> {
    body: ResponseBody,
    clock: Clock,
    endpoint: &'a Endpoint,
}

impl Reader<'_> {
    fn next(&mut self) -> impl Future<Output = Result<Option<Bytes>>> {
        poll_fn(|cx| self.clock.poll_body(cx, &mut self.body))
    }

    async fn error_text(&mut self) -> String {
        self.clock.shorten(WAIT_FOR_ERROR);
        let mut text = Vec::new();
        while text.len() < MAX_ERROR_BYTES
            && let Ok(Some(piece)) = self.next().await
        {
            text.extend_from_slice(&piece[..piece.len().min(MAX_ERROR_BYTES)]);
        }
        as_text(&text).into_owned()
    }

    /// Goes by the body's first character. Servers mislabel bodies, and ignore `stream`.
    async fn reply<D: Decoder>(&mut self, request: &ModelRequest<'_>, decoder: D) -> Result<Reply> {
        let first = loop {
            let mut piece = self.next().await?.ok_or_else(|| cut_off("the reply is empty"))?;
            let is_padding =
                |byte: &&u8| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte);
            piece.advance(piece.iter().take_while(is_padding).count());
            if !piece.is_empty() {
                break piece;
            }
        };
        match first[0] {
            b'{' | b'[' => self.whole(request, decoder, first).await,
            _ => self.stream(request, decoder, first).await,
        }
    }

    async fn whole<D: Decoder>(
        &mut self,
        request: &ModelRequest<'_>,
        mut decoder: D,
        first: Bytes,
    ) -> Result<Reply> {
        let limits = self.endpoint.limits;
        let (mut body, mut next) = (Vec::new(), Ok(Some(first)));
        while let Ok(Some(piece)) = next {
            if body.len() + piece.len() > limits.reply_bytes {
                return Err(too_large("the reply", limits.reply_bytes, "max_reply_bytes"));
            }
            if !piece.trim_ascii_start().is_empty() {
                self.clock.saw_content();
            }
            body.extend_from_slice(&piece);
            next = self.next().await;
        }
        // JSON that is whole needs no clean end of the connection.
        decoder.whole(&as_text(&body), &mut Sink::new(limits)).map_err(|error| match next {
            Err(broken) if error.kind() == ModelErrorKind::CutOff => broken,
            _ => error,
        })?;
        drop(body);
        let reply = decoder.finish(&self.endpoint.origin)?;
        request.stream_reasoning(reply.reasoning()).await;
        Ok(reply)
    }

    async fn stream<D: Decoder>(
        &mut self,
        request: &ModelRequest<'_>,
        mut decoder: D,
        first: Bytes,
    ) -> Result<Reply> {
        let limits = self.endpoint.limits;
        let (mut parser, mut sink) = (Parser::new(limits.event_bytes), Sink::new(limits));
        let mut sample = Some(Vec::new());
        let mut next = Ok(Some(first));
        while let Ok(Some(piece)) = next {
            let mut rest = &piece[..];
            while let Some(event) = parser.next(&mut rest)? {
                sample = None;
                decode(&mut decoder, &event, &mut sink)?;
                if !sink.reasoning.is_empty() {
                    request.stream_reasoning(&sink.reasoning).await;
                    sink.reasoning.clear();
                }
                if !sink.text.is_empty() {
                    request.stream_text(&sink.text).await;
                    sink.text.clear();
                }
                if sink.has_ended {
                    let reply = decoder.finish(&self.endpoint.origin)?;
                    self.read_to_end().await;
                    return Ok(reply);
                }
            }
            if let Some(sample) = &mut sample {
                sample.extend(piece.iter().take(SAMPLE_BYTES - sample.len()));
                if sample.len() == SAMPLE_BYTES && !looks_like_stream(sample) {
                    return Err(failure::unexpected(&as_text(sample)));
                }
            }
            drop(piece);
            if sink.take_advance() {
                self.clock.saw_content();
            }
            next = self.next().await;
        }

        // What cannot be read of a last, unfinished event was cut off, and is not an error itself.
        if let Some(event) = parser.last()
            && let Err(error) = decode(&mut decoder, &event, &mut sink)
            && !matches!(error.kind(), ModelErrorKind::CutOff | ModelErrorKind::InvalidReply)
        {
            return Err(error);
        }
        if decoder.is_complete() {
            return decoder.finish(&self.endpoint.origin);
        }
        Err(match (next, sample) {
            (Err(broken), _) => broken,
            (_, Some(sample)) if !looks_like_stream(&sample) => {
                failure::unexpected(&as_text(&sample))
            }
            _ => cut_off("the stream ended before the reply was complete"),
        })
    }

    async fn read_to_end(&mut self) {
        self.clock.shorten(WAIT_FOR_END);
        for _ in 0..READS_FOR_END {
            if !matches!(self.next().await, Ok(Some(_))) {
                break;
            }
        }
    }
}

#[inline]
fn decode(decoder: &mut impl Decoder, event: &Event<'_>, sink: &mut Sink) -> Result {
    let data = as_text(event.data);
    match event.name {
        b"" => decoder.event("", &data, sink),
        b"error" => Err(failure::in_band(&data)),
        b"ping" | b"keepalive" | b"keep-alive" | b"heartbeat" => Ok(()),
        name => decoder.event(str::from_utf8(name).unwrap_or_default(), &data, sink),
    }
}

/// Whether a body starts as an event stream does, as far as it goes.
fn looks_like_stream(start: &[u8]) -> bool {
    let starts: [&[u8]; 6] = [b":", b"data:", b"event:", b"id:", b"retry:", b"error:"];
    starts.iter().any(|field| start.starts_with(field) || field.starts_with(start))
}

#[inline]
fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is several times faster than the lossy one.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn cut_off(message: &str) -> ModelError {
    ModelError::new(ModelErrorKind::CutOff, message)
}
