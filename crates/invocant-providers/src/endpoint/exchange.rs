//! One request and its reply.

use bytes::Bytes;
use http::{HeaderValue, Method, Request};
use invocant_core::{ModelError, ModelErrorKind, ModelRequest, Reply};

use super::Endpoint;
use super::clock::Clock;
use super::head::Head;
use super::key::Key;
use super::reader::Reader;
use super::retreat;
use crate::prompt::{Carried, LeftOut, Prompt};
use crate::reply::memo::Refused;
use crate::reply::{Decoder, Receipt, Sink};
use crate::transport::NewConnection;
use crate::wire::Result;

/// A request that is ready to be sent.
struct Encoded {
    body: Bytes,
    streams: bool,
    decoder: Box<dyn Decoder>,
    receipt: Receipt,
}

impl Endpoint {
    pub(super) async fn exchange(&self, request: ModelRequest<'_>) -> Result<Reply> {
        self.check_key()?;
        let refused = request.resend_note::<Refused>().copied().unwrap_or_default();
        let (encoded, carried) = self.encode(&request, refused)?;
        let mut sink = Sink::new(self.limits);
        self.send(&request, encoded, &mut sink).await.map_err(|error| {
            match retreat::after(&error, refused, carried) {
                Some(refused) if sink.is_empty() => error.with_resend(refused),
                _ => error,
            }
        })
    }

    /// A vendor would only refuse a request with no key, unless one is among the user's own headers.
    fn check_key(&self) -> Result {
        match &self.key {
            Key::Unset { variable, url }
                if *url == self.address.base()
                    && !self.headers.values().any(HeaderValue::is_sensitive) =>
            {
                let why = format!(
                    "there is no API key for {}: set {variable}, or call api_key",
                    self.address.host()
                );
                Err(ModelError::new(ModelErrorKind::Authentication, why))
            }
            _ => Ok(()),
        }
    }

    fn encode(&self, request: &ModelRequest<'_>, refused: Refused) -> Result<(Encoded, Carried)> {
        let mut left_out = LeftOut::default();
        let prompt = Prompt::new(&self.target, request, refused, &mut left_out)?;
        for (what, why) in &left_out.0 {
            request.report_left_out(what, why);
        }
        let body = (self.protocol.encode)(&prompt).finish().into();
        let decoder = (self.protocol.decoder)(&prompt);
        Ok((
            Encoded { body, streams: prompt.streams, decoder, receipt: prompt.receipt },
            prompt.carried,
        ))
    }

    async fn send(
        &self,
        request: &ModelRequest<'_>,
        encoded: Encoded,
        sink: &mut Sink,
    ) -> Result<Reply> {
        let unusable = |why: crate::SetupError| {
            ModelError::new(ModelErrorKind::InvalidRequest, why.to_string())
        };
        let mut outgoing = Request::new(encoded.body);
        *outgoing.method_mut() = Method::POST;
        let is_usual = encoded.streams == self.target.streams;
        let uri = if is_usual { self.uri.clone() } else { self.uri_for(encoded.streams) };
        *outgoing.uri_mut() = uri.map_err(unusable)?;
        *outgoing.headers_mut() = self.headers.clone();
        if let Some(wish) = request.resend_note::<NewConnection>() {
            outgoing.extensions_mut().insert(*wish);
        }
        let secrets = self.authorize(&mut outgoing).await?;

        let mut clock = Clock::new(self, encoded.streams);
        let (head, body) = Head::split(clock.wait(self.transport.send(outgoing)).await??);
        let mut reader =
            Reader { body, clock, endpoint: self, request, sink, receipt: &encoded.receipt };
        let reply = match head.status.is_success() {
            true => reader.reply(encoded.decoder).await,
            false => Err(head.refusal(&reader.error_text().await)),
        };
        reply.map_err(|error| self.key.confine(head.complete(error, self, &secrets)))
    }

    /// A user's function that hangs is given as long as a silent server is.
    async fn authorize(&self, outgoing: &mut Request<Bytes>) -> Result<Vec<HeaderValue>> {
        let header = self.key_header();
        let authorized = Box::pin(self.key.authorize(outgoing, &header, self.region.as_deref()));
        Clock::new(self, self.target.streams).wait(authorized).await.map_err(|_| {
            let why = "the credentials were not fetched within idle_timeout or content_timeout";
            ModelError::new(ModelErrorKind::Timeout, why).without_fallback()
        })?
    }
}
