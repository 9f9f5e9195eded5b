//! A transport that answers from memory, and holds every request to its vendor's rules.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{future, stream};
use http::{Request, Response};
use invocant_core::executor::sleep;
use invocant_core::{BoxFuture, ModelError, ModelErrorKind};
use invocant_providers::{ResponseBody, Transport};
use invocant_strict_mock::{self as strict, Said};
use serde_json::Value;

use super::Protocol;

#[derive(Clone)]
pub(crate) enum Step {
    Send(Bytes),
    Wait(Duration),
    Break,
    Hang,
    /// Sends this for ever, with a wait before each time.
    Repeat(Bytes, Duration),
}

impl Step {
    pub(crate) fn send(bytes: impl AsRef<[u8]>) -> Self {
        Self::Send(Bytes::copy_from_slice(bytes.as_ref()))
    }
}

#[derive(Clone)]
pub(crate) struct Canned {
    /// With none, the headers never come.
    status: Option<u16>,
    headers: Vec<(&'static str, String)>,
    steps: VecDeque<Step>,
}

impl Canned {
    pub(crate) fn steps(steps: impl IntoIterator<Item = Step>) -> Self {
        Self { status: Some(200), headers: Vec::new(), steps: steps.into_iter().collect() }
    }

    pub(crate) fn ok(body: impl AsRef<[u8]>) -> Self {
        Self::steps([Step::send(body)])
    }

    /// `body` in pieces of the sizes that `size` gives.
    pub(crate) fn cut(body: impl AsRef<[u8]>, mut size: impl FnMut() -> usize) -> Self {
        let mut rest = Bytes::copy_from_slice(body.as_ref());
        let piece = || (!rest.is_empty()).then(|| rest.split_to(size().clamp(1, rest.len())));
        Self::steps(std::iter::from_fn(piece).map(Step::Send))
    }

    pub(crate) fn silent() -> Self {
        Self { status: None, ..Self::steps([]) }
    }

    pub(crate) fn status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    pub(crate) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }
}

#[derive(Clone)]
pub(crate) struct Mock {
    protocol: Protocol,
    /// Whether the strict mock's model answers once the canned replies are used up.
    is_scripted: bool,
    replies: Arc<Mutex<VecDeque<Canned>>>,
    requests: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Mock {
    pub(crate) fn new(
        protocol: impl Into<Protocol>,
        replies: impl IntoIterator<Item = Canned>,
    ) -> Self {
        let replies = Arc::new(Mutex::new(replies.into_iter().collect()));
        Self { protocol: protocol.into(), is_scripted: false, replies, requests: Arc::default() }
    }

    pub(crate) fn scripted(protocol: Protocol) -> Self {
        Self { is_scripted: true, ..Self::new(protocol, []) }
    }

    pub(crate) fn push(&self, reply: Canned) {
        self.replies.lock().unwrap().push_back(reply);
    }

    pub(crate) fn parsed(&self) -> Vec<strict::Request> {
        self.requests().iter().map(parse).collect()
    }

    pub(crate) fn requests(&self) -> Vec<Request<Bytes>> {
        self.requests.lock().unwrap().clone()
    }

    pub(crate) fn bodies(&self) -> Vec<Value> {
        self.parsed().into_iter().map(|request| request.body).collect()
    }
}

fn parse(request: &Request<Bytes>) -> strict::Request {
    strict::Request::parse(&request.uri().to_string(), request.body()).unwrap()
}

impl Transport for Mock {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let parsed = parse(&request);
        assert_eq!(parsed.protocol, self.protocol);
        // A 400 would not do: the client may get over that, and the test would then pass.
        if let Err(rule) = parsed.check() {
            panic!(
                "{:?} would refuse this request, which breaks `{rule}`: {:.4000}",
                self.protocol, parsed.body
            );
        }
        self.requests.lock().unwrap().push(request);
        let canned = self.replies.lock().unwrap().pop_front();
        let canned = canned.unwrap_or_else(|| {
            let done = || Said { text: "Done.".into(), ..Said::default() };
            let said = if self.is_scripted { strict::answer(&parsed) } else { done() };
            Canned::ok(said.render(self.protocol, parsed.streams))
        });
        let Some(status) = canned.status else { return Box::pin(future::pending()) };
        let body = stream::unfold(canned.steps, |mut steps| async move {
            let piece = loop {
                match steps.pop_front()? {
                    Step::Send(bytes) => break Ok(bytes),
                    Step::Wait(time) => sleep(time).await,
                    Step::Break => break Err(ModelError::new(ModelErrorKind::CutOff, "reset")),
                    Step::Hang => future::pending().await,
                    Step::Repeat(bytes, time) => {
                        if !time.is_zero() {
                            sleep(time).await;
                        }
                        steps.push_front(Step::Repeat(bytes.clone(), time));
                        break Ok(bytes);
                    }
                }
            };
            Some((piece, steps))
        });
        let head = Response::builder().status(status);
        let head =
            canned.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        Box::pin(future::ok(head.body(ResponseBody::from_stream(body)).unwrap()))
    }
}
