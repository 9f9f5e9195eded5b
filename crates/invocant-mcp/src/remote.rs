//! Requests to a server that has answered the handshake. All of it runs on the server's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use invocant_core::ToolError;
use rmcp::model::{
    ClientRequest, ElicitRequestParams, ErrorCode, InputRequest, InputRequests, InputResponses,
    ListToolsRequest, PaginatedRequestParams, ServerResult, Tool,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{ErrorData, Peer, RoleClient, ServiceError};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

use crate::error::{McpError, McpErrorKind};
use crate::link::{Link, ProgressSender, lock};
use crate::question::{Asker, Question, Rounds};
use crate::wire;

const MAX_TOOLS: usize = 4096;
const MAX_PAGES: usize = 1024;
/// How often a server may ask for input in one request. Asking only to be polled does not count.
const MAX_INPUT_ROUNDS: usize = 16;
/// The error of 2025-11-25 that lists the pages which the user has to visit first.
const NEEDS_VISIT: ErrorCode = ErrorCode(-32_042);

/// Why a request has no result, told apart by what the server may have done.
pub(crate) enum Failure {
    /// The server did not act on it.
    NotRun(McpError),
    /// The server answered with an error.
    Refused(ErrorData),
    /// The server will act on it once the user has visited these pages.
    NeedsVisit(Vec<Question>),
    TooLarge,
    /// The server may have acted on it.
    Lost(McpError),
}

impl Failure {
    pub(crate) fn unexpected() -> Self {
        Self::Lost(McpError::unusable("it is not the kind of result that was asked for"))
    }

    /// The failure as the application reads it.
    pub(crate) fn into_error(self) -> McpError {
        match self {
            Self::NotRun(error) | Self::Lost(error) => error,
            Self::TooLarge => McpError::too_large(),
            Self::NeedsVisit(pages) => McpError::new(McpErrorKind::Unauthorized, visit(&pages)),
            Self::Refused(error) => {
                McpError::new(McpErrorKind::Protocol, format!("it answered: {}", error.message))
            }
        }
    }

    /// The failure as a model reads it.
    pub(crate) fn into_tool_error(self, link: &Link) -> ToolError {
        let for_model = match &self {
            Self::Refused(error) => return ToolError::message(link.redact(&error.message)),
            Self::NeedsVisit(pages) => &format!("not run: {}", link.redact(&visit(pages))),
            Self::TooLarge => "the result is too large: ask for less",
            Self::NotRun(error) => match error.kind() {
                McpErrorKind::Closed => "not run: the tool's server is gone",
                McpErrorKind::Unauthorized => "not run: there is no access to the tool's server",
                _ => "not run: the tool's server is not available",
            },
            Self::Lost(error) => match error.kind() {
                McpErrorKind::Timeout => "the tool timed out, and may have taken effect",
                _ => "the tool's server failed, and the call may have taken effect",
            },
        };
        ToolError::message(for_model.to_owned()).with_source(link.report(&self.into_error()))
    }
}

fn visit(pages: &[Question]) -> String {
    let pages =
        pages.iter().map(|it| format!("{} ({:.200})", it.url.as_deref().unwrap_or(""), it.message));
    format!("the user must first open {}", Vec::from_iter(pages).join(" and "))
}

/// One caller's use of a session.
pub(crate) struct Remote {
    pub(crate) peer: Peer<RoleClient>,
    pub(crate) link: Arc<Link>,
    pub(crate) progress: Option<ProgressSender>,
    pub(crate) asker: Option<Asker>,
    /// Set once a request has gone out, so that a timeout before that can say "not run".
    pub(crate) has_sent: Arc<AtomicBool>,
}

impl Remote {
    pub(crate) fn new(peer: Peer<RoleClient>, link: Arc<Link>) -> Self {
        Self { peer, link, progress: None, asker: None, has_sent: Arc::default() }
    }

    /// Whether the server has the lifecycle of 2026-07-28, with no `initialize`.
    pub(crate) fn is_modern(&self) -> bool {
        self.peer.peer_info().is_some_and(|info| !info.protocol_version.has_initialize())
    }

    /// Sends a request, and again for as long as the server answers `input_required`. `request` gets
    /// our answers to what the server asked, and the state that it wants back.
    pub(crate) async fn finish(
        &self,
        request: impl Fn(Option<InputResponses>, Option<String>) -> ClientRequest,
    ) -> Result<ServerResult, Failure> {
        self.go_on(&mut Rounds::default(), request).await?.ok_or_else(Failure::unexpected)
    }

    /// As `finish`, from where `rounds` has got to. It gives `None` if the user has to be asked.
    pub(crate) async fn go_on(
        &self,
        rounds: &mut Rounds,
        request: impl Fn(Option<InputResponses>, Option<String>) -> ClientRequest,
    ) -> Result<Option<ServerResult>, Failure> {
        let can_ask = self.asker.as_ref().is_some_and(Asker::can_ask);
        let mut pause = Duration::from_millis(25);
        while rounds.open.is_empty() {
            // The server may have acted in an earlier round.
            let has_begun = rounds.answers.is_some() || rounds.state.is_some();
            self.has_sent.fetch_or(has_begun, Relaxed);
            let required = match self
                .send(request(rounds.answers.clone(), rounds.state.clone()))
                .await
            {
                Ok(ServerResult::InputRequiredResult(required)) => required,
                Err(Failure::NeedsVisit(pages)) if can_ask && rounds.count < MAX_INPUT_ROUNDS => {
                    rounds.count += 1;
                    rounds.open.extend(pages.into_iter().map(|page| (None, page)));
                    continue;
                }
                Err(Failure::NotRun(error)) if has_begun => return Err(Failure::Lost(error)),
                result => return result.map(Some),
            };
            (rounds.answers, rounds.state) = (None, required.request_state);
            match required.input_requests.filter(|asked| !asked.is_empty()) {
                Some(asked) => self.sort(asked, rounds, can_ask)?,
                None if rounds.state.is_none() => return Err(Failure::unexpected()),
                // The server is still at work. The caller's timeout ends this.
                None => {
                    pause = (pause * 2).min(Duration::from_secs(1));
                    sleep(pause).await;
                }
            }
        }
        Ok(None)
    }

    /// Leaves open what is for the user, and answers the rest. A server should ask only for what we
    /// have declared, and one that asks anyway can often go on without it.
    fn sort(
        &self,
        asked: InputRequests,
        rounds: &mut Rounds,
        can_ask: bool,
    ) -> Result<(), Failure> {
        rounds.count += 1;
        if rounds.count > MAX_INPUT_ROUNDS || asked.len() > MAX_INPUT_ROUNDS {
            return Err(needs("input from the user, and has asked for too much of it"));
        }
        for (key, request) in asked {
            let answer = match request {
                InputRequest::Elicitation(request) => {
                    match Question::new(&self.link.label, request.params).filter(|_| can_ask) {
                        Some(question) => {
                            rounds.open.push_back((Some(key), question));
                            continue;
                        }
                        None => json!({"action": "decline"}),
                    }
                }
                InputRequest::ListRoots(_) => json!({"roots": []}),
                _ => return Err(needs("to use a model, which this client does not lend")),
            };
            rounds.answers.get_or_insert_default().insert(key, answer);
        }
        Ok(())
    }

    /// Dropping the future sends the server `notifications/cancelled`.
    async fn send(&self, request: ClientRequest) -> Result<ServerResult, Failure> {
        let place = self.link.places.clone().acquire_owned().await.ok();
        if self.link.stopping.is_cancelled() || self.peer.is_transport_closed() {
            return Err(Failure::NotRun(McpError::stopped()));
        }
        let handle = self.peer.send_cancellable_request(request, PeerRequestOptions::no_options());
        let handle = handle.await.map_err(|_| Failure::NotRun(McpError::stopped()))?;
        self.has_sent.store(true, Relaxed);
        // The runtime has one thread, so nothing was read between the sending and this.
        if let Some(progress) = &self.progress {
            lock(&self.link.progress).insert(handle.progress_token.clone(), progress.clone());
        }
        if let Some(asker) = &self.asker {
            lock(&self.link.askers).insert(handle.id.clone(), asker.clone());
        }
        let mut in_flight = InFlight { handle: Some(handle), place, link: &self.link };
        in_flight.answer().await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: ServiceError) -> Failure {
        match error {
            ServiceError::McpError(error) => match error.code {
                wire::TOO_LARGE => Failure::TooLarge,
                wire::UNREADABLE => Failure::Lost(McpError::unusable(error.message)),
                ErrorCode::INTERNAL_ERROR if is_from_lost_session(&error) => {
                    Failure::Lost(McpError::cut_off())
                }
                NEEDS_VISIT => {
                    self.pages_in(&error).map_or(Failure::Refused(error), Failure::NeedsVisit)
                }
                _ => Failure::Refused(error),
            },
            ServiceError::TransportSend(error) => match McpError::of_transport(&error) {
                error if error.kind() == McpErrorKind::Unauthorized => Failure::NotRun(error),
                error => Failure::Lost(error),
            },
            ServiceError::TransportClosed => Failure::Lost(McpError::cut_off()),
            error => Failure::Lost(McpError::unusable(error)),
        }
    }

    fn pages_in(&self, error: &ErrorData) -> Option<Vec<Question>> {
        let listed = error.data.as_ref()?["elicitations"].as_array()?.iter().take(MAX_INPUT_ROUNDS);
        let asked = listed.filter_map(|it| ElicitRequestParams::deserialize(it).ok());
        let questions = asked.filter_map(|it| Question::new(&self.link.label, it));
        Some(Vec::from_iter(questions.filter(|it| it.url.is_some()))).filter(|it| !it.is_empty())
    }

    /// All pages of a list. A server that does not know the method has an empty one.
    pub(crate) async fn list<T: PartialEq>(
        &self,
        limit: usize,
        request: impl Fn(PaginatedRequestParams) -> ClientRequest,
        mut page: impl FnMut(ServerResult) -> Option<(Vec<T>, Option<String>)>,
    ) -> Result<Vec<T>, Failure> {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        for _ in 0..MAX_PAGES {
            // An empty cursor is as good as any, but some servers mean the end by it. When they are
            // given it, they refuse it or start again.
            let may_be_past_end = cursor.as_deref() == Some("");
            let sent = self.send(request(PaginatedRequestParams::default().with_cursor(cursor)));
            let (more, next) = match sent.await {
                Err(Failure::Refused(error))
                    if may_be_past_end || error.code == ErrorCode::METHOD_NOT_FOUND =>
                {
                    return Ok(items);
                }
                result => page(result?).ok_or_else(Failure::unexpected)?,
            };
            let is_repeat = || match more.first() {
                Some(first) => items.contains(first),
                None => next.as_deref() == Some(""),
            };
            if may_be_past_end && is_repeat() {
                return Ok(items);
            }
            items.extend(more);
            cursor = next;
            match cursor {
                _ if items.len() > limit => break,
                Some(_) => {}
                None => return Ok(items),
            }
        }
        let why = format!("its list is over the limit of {limit} items or {MAX_PAGES} pages");
        Err(Failure::Lost(McpError::new(McpErrorKind::Protocol, why)))
    }

    /// The tools, and the shortest `ttlMs` of their pages.
    pub(crate) async fn list_tools(&self) -> Result<(Vec<Tool>, Option<u64>), Failure> {
        let (request, mut ttl_ms) = (|page| ListToolsRequest::with_param(page).into(), None);
        let listed = self.list(MAX_TOOLS, request, |result| {
            let ServerResult::ListToolsResult(page) = result else { return None };
            ttl_ms = ttl_ms.into_iter().chain(page.ttl_ms).min();
            Some((page.tools, page.next_cursor))
        });
        let has_tools = self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        match listed.await {
            Err(Failure::Refused(_)) if !has_tools => Ok((Vec::new(), None)),
            listed => Ok((listed?, ttl_ms)),
        }
    }
}

fn needs(what: &str) -> Failure {
    Failure::Refused(ErrorData::invalid_request(format!("not finished: it needs {what}"), None))
}

/// rmcp fails the requests of a session that ended with these words, as if the server had.
fn is_from_lost_session(error: &ErrorData) -> bool {
    ["Session expired (HTTP 404)", "streamable HTTP session was re-initialized"]
        .iter()
        .any(|start| error.message.starts_with(start))
}

struct InFlight<'a> {
    /// `None` once the answer has come.
    handle: Option<RequestHandle<RoleClient>>,
    place: Option<OwnedSemaphorePermit>,
    link: &'a Link,
}

impl InFlight<'_> {
    async fn answer(&mut self) -> Result<ServerResult, ServiceError> {
        let handle = self.handle.as_mut().ok_or(ServiceError::TransportClosed)?;
        let answer = (&mut handle.rx).await;
        self.forget();
        answer.unwrap_or(Err(ServiceError::TransportClosed))
    }

    fn forget(&mut self) -> Option<RequestHandle<RoleClient>> {
        let handle = self.handle.take()?;
        lock(&self.link.progress).remove(&handle.progress_token);
        lock(&self.link.askers).remove(&handle.id);
        Some(handle)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.handle.as_ref().inspect(|handle| self.link.note_cancelled(&handle.id));
        let (Some(handle), Ok(thread)) = (self.forget(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        // The place is kept until the cancellation is out. Otherwise requests would pile up
        // without limit before a server that has stopped reading.
        let place = self.place.take();
        thread.spawn(async move {
            drop(handle.cancel(None).await);
            drop(place);
        });
    }
}
