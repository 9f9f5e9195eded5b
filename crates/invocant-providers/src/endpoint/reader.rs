//! Reads a response's body into a reply, and passes the pieces on as they come.

use std::borrow::Cow;
use std::future::poll_fn;
use std::mem;
use std::time::Duration;

use bytes::{Buf, Bytes};
use invocant_core::{ModelError, ModelErrorKind, ModelRequest, Reply};

use super::Endpoint;
use super::clock::Clock;
use crate::ResponseBody;
use crate::reply::{Decoder, Receipt, Sink};
use crate::wire::failure::{self, MAX_ERROR_BYTES};
use crate::wire::{Event, Result, too_large};

/// A connection is reused only if its body was read to the end, which follows the last event closely.
const WAIT_FOR_END: Duration = Duration::from_millis(100);
const READS_FOR_END: usize = 16;
/// The status says enough, so a slow error body is not worth the usual wait.
const WAIT_FOR_ERROR: Duration = Duration::from_secs(10);
/// How much is kept of a body that may turn out not to be a stream.
const SAMPLE_BYTES: usize = 2048;
const BYTE_ORDER_MARK: [u8; 3] = [0xef, 0xbb, 0xbf];

pub(super) struct Reader<'a> {
    pub(super) body: ResponseBody,
    pub(super) clock: Clock,
    pub(super) endpoint: &'a Endpoint,
    pub(super) request: &'a ModelRequest<'a>,
    pub(super) sink: &'a mut Sink,
    pub(super) receipt: &'a Receipt,
}

impl Reader<'_> {
    fn next(&mut self) -> impl Future<Output = Result<Option<Bytes>>> {
        poll_fn(|cx| self.clock.poll_body(cx, &mut self.body))
    }

    pub(super) async fn error_text(&mut self) -> String {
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
    pub(super) async fn reply(&mut self, decoder: Box<dyn Decoder>) -> Result<Reply> {
        let first = loop {
            let mut piece = self.next().await?.ok_or_else(|| cut_off("the reply is empty"))?;
            let is_padding =
                |byte: &&u8| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte);
            piece.advance(piece.iter().take_while(is_padding).count());
            if !piece.is_empty() {
                break piece;
            }
        };
        let reply = match first[0] {
            b'{' | b'[' => self.whole(decoder, first).await,
            _ => self.stream(decoder, first).await,
        };
        // What the server counted is spent, also if the reply is of no use.
        if let (Err(_), Some(usage)) = (&reply, self.sink.usage) {
            self.request.report_usage(usage);
        }
        reply
    }

    async fn whole(&mut self, mut decoder: Box<dyn Decoder>, first: Bytes) -> Result<Reply> {
        let limit = self.endpoint.limits.reply_bytes;
        let (mut body, mut next) = (Vec::new(), Ok(Some(first)));
        while let Ok(Some(piece)) = next {
            if body.len() + piece.len() > limit {
                return Err(too_large("the reply", limit, "max_reply_bytes"));
            }
            if !piece.trim_ascii_start().is_empty() {
                self.clock.saw_content();
            }
            body.extend_from_slice(&piece);
            next = self.next().await;
        }
        // JSON that is whole needs no clean end of the connection.
        decoder.whole(&as_text(&body), self.sink).map_err(|error| match next {
            Err(broken) if error.kind() == ModelErrorKind::CutOff => broken,
            _ => error,
        })?;
        drop(body);
        let reply = self.finish(decoder)?;
        self.request.stream_reasoning(reply.reasoning()).await;
        Ok(reply)
    }

    async fn stream(&mut self, mut decoder: Box<dyn Decoder>, first: Bytes) -> Result<Reply> {
        let mut framing = (self.endpoint.protocol.framing)(self.endpoint.limits.event_bytes);
        let (mut sample, mut reported) = (Some(Vec::new()), None);
        let mut next = Ok(Some(first));
        while let Ok(Some(piece)) = next {
            if let Some(sample) = &mut sample {
                sample.extend(piece.iter().take(SAMPLE_BYTES - sample.len()));
            }
            let mut rest = &piece[..];
            while let Some(event) = framing.next(&mut rest)? {
                sample = None;
                decode(&mut *decoder, &event, self.sink)?;
                // With no count yet, this says that the server is at work and will charge for it.
                let usage = self.sink.usage.unwrap_or_default();
                if reported.replace(usage) != Some(usage) {
                    self.request.report_usage(usage);
                }
                self.pass_on().await;
                if self.sink.has_ended {
                    let reply = self.finish(decoder)?;
                    self.read_to_end().await;
                    return Ok(reply);
                }
            }
            if let Some(sample) = &sample
                && sample.len() == SAMPLE_BYTES
                && !framing.could_start_with(sample)
            {
                return Err(failure::unexpected(&as_text(sample)));
            }
            drop(piece);
            if self.sink.take_advance() {
                self.clock.saw_content();
            }
            next = self.next().await;
        }

        // What cannot be read of a last, unfinished event was cut off, and is not an error itself.
        if let Some(event) = framing.last()
            && let Err(error) = decode(&mut *decoder, &event, self.sink)
            && !is_unreadable(&error)
        {
            return Err(error);
        }
        if decoder.is_complete() {
            return self.finish(decoder);
        }
        Err(match (next, sample) {
            (Err(broken), _) => broken,
            (_, Some(sample)) if !framing.could_start_with(&sample) => {
                failure::unexpected(&as_text(&sample))
            }
            _ => cut_off("the stream ended before the reply was complete"),
        })
    }

    /// Tells the listener and the loop what the last event added.
    async fn pass_on(&mut self) {
        let (request, sink) = (self.request, &mut *self.sink);
        if !sink.reasoning.is_empty() {
            request.stream_reasoning(&sink.reasoning).await;
            sink.reasoning.clear();
        }
        if !sink.text.is_empty() {
            request.stream_text(&sink.text).await;
            sink.text.clear();
        }
        if !sink.arguments.is_empty() {
            sink.arguments.pass_on(request).await;
        }
        for call in mem::take(&mut sink.provider_calls) {
            request.stream_provider_tool_call(&call).await;
        }
    }

    fn finish(&mut self, decoder: Box<dyn Decoder>) -> Result<Reply> {
        let draft = decoder.finish(self.sink)?;
        for what in &self.sink.left_out {
            self.request.report_left_out(what, "a reply keeps only text, reasoning and tool calls");
        }
        draft.check_answer(self.receipt)?;
        Ok(draft.into_reply(mem::take(self.sink), self.receipt, &self.endpoint.target.origin))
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

fn decode(decoder: &mut dyn Decoder, event: &Event<'_>, sink: &mut Sink) -> Result {
    let data = as_text(event.data);
    match event.name {
        b"error" => Err(failure::in_band(&data)),
        b"ping" | b"keepalive" | b"keep-alive" | b"heartbeat" => Ok(()),
        name => decoder.event(str::from_utf8(name).unwrap_or_default(), &data, sink),
    }
}

/// An `InvalidReply` that is worth a retry is the server's own verdict, which was read well.
fn is_unreadable(error: &ModelError) -> bool {
    error.kind() == ModelErrorKind::CutOff
        || (error.kind() == ModelErrorKind::InvalidReply && !error.is_retryable())
}

fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is several times faster than the lossy one.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn cut_off(message: &str) -> ModelError {
    ModelError::new(ModelErrorKind::CutOff, message)
}
