//! A vendor's server as a transport. It holds each request to that vendor's rules, answers with the
//! texts of the current turn, and keeps the bill.

use std::future::ready;
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use invocant_core::{BoxFuture, ModelError};
use invocant_providers::{ResponseBody, Transport};
use invocant_strict_mock::{Request, Said};
use serde_json::json;

use super::cache::{Cache, Rules};
use super::prompt::Prompt;
use crate::bill::Turn;
use crate::script::TOOLS;

#[derive(Clone)]
pub(super) struct Server(Arc<Mutex<State>>);

struct State {
    cache: Cache,
    /// The simulated time since the session began.
    now: Duration,
    turn: Turn,
    /// How many tool calls the next reply has.
    calls: usize,
    afresh_bytes: usize,
}

impl Server {
    pub(super) fn new(rules: Rules) -> Self {
        let (cache, now, turn) = (Cache::new(rules), Duration::ZERO, Turn::default());
        Self(Arc::new(Mutex::new(State { cache, now, turn, calls: 0, afresh_bytes: 0 })))
    }

    /// Lets `wait` pass. The model then makes so many tool calls at once, and gives the answer.
    pub(super) fn begin(&self, turn: &Turn, calls: usize, wait: Duration) {
        let mut state = self.0.lock().unwrap();
        (state.turn, state.calls, state.now) = (turn.clone(), calls, state.now + wait);
    }

    pub(super) fn afresh_bytes(&self) -> usize {
        self.0.lock().unwrap().afresh_bytes
    }
}

impl State {
    fn answer(&mut self, request: &Request) -> Said {
        let prompt = Prompt::of(request, self.cache.rules);
        self.afresh_bytes += prompt.bytes() - self.cache.serve(&prompt.blocks, self.now);
        let call = |index| {
            let id = format!("call{:03}{index:02}", self.turn.number);
            (id, TOOLS[0].to_owned(), json!({"id": index, "limit": 10}))
        };
        let calls = Vec::from_iter((0..mem::take(&mut self.calls)).map(call));
        let text = if calls.is_empty() { self.turn.answer.clone() } else { String::new() };
        // Gemini wants a signature with each call.
        let reasoning = invocant_strict_mock::answer(request).reasoning;
        Said { model: request.model.clone(), text, calls, reasoning }
    }
}

impl Transport for Server {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let request = Request::parse(&request.uri().to_string(), request.body()).unwrap();
        request.check().unwrap();
        let reply =
            self.0.lock().unwrap().answer(&request).render(request.protocol, request.streams);
        let body = ResponseBody::from_stream(futures_util::stream::iter([Ok(reply.into())]));
        Box::pin(ready(Ok(Response::new(body))))
    }
}
