//! The handlers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use futures_channel::oneshot;
use http::{HeaderValue, Response, StatusCode};
use invocant_core::executor::Job;
use invocant_core::message::Document;
use invocant_core::session::{Posting, SessionErrorKind, SessionHandle};
use invocant_core::store::StoreErrorKind;
use invocant_core::{AgentRef, Content, Invocation, Runtime};
use serde_json::json;

use crate::ag_ui::Start;
use crate::backend::{Backend, checked};
use crate::body::{Body, without_nulls};
use crate::command::{Command, Kind, is_stored};
use crate::cursor::Encoder;
use crate::error::Error;
use crate::launch::{Launch, Place};
use crate::reader::{Reader, Source};
use crate::request::{ChatRequest, Intent, Protocol, Trigger, checked_id};
use crate::turn::{Thread, Turn};
use crate::{ag_ui, ai_sdk, attachment, files};

/// The most that may wait in a session's inbox after a steering message.
const MAX_STEERED_BYTES: usize = 1 << 20;
/// How many earlier turns a client of AG-UI is sent when it is new to a conversation.
const SNAPSHOT_TURNS: usize = 50;
/// The pauses in milliseconds between a stop's looks for a message that has not been saved yet.
const LOOKS_FOR_MESSAGE: [u64; 9] = [25, 75, 150, 250, 500, 1000, 1000, 1000, 1000];

/// Serves a runtime's conversations to front ends. Any replica can serve any request.
///
/// Each method takes the id of a session, and does not ask whose it is: check that first. The
/// futures can be dropped at any point.
#[derive(Clone)]
pub struct Chats {
    backend: Backend,
    running: Arc<AtomicUsize>,
    max_running: usize,
    allows_url: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Chats {
    /// Serves the agents of `runtime`, with the history in its store.
    ///
    /// # Errors
    ///
    /// If the runtime has no executor, or no history store that can list, page and edit sessions
    /// and has an inbox.
    pub fn new(runtime: Runtime) -> Result<Self, Error> {
        if runtime.executor().is_none() || runtime.history().is_none() {
            let message =
                "Chats needs a runtime with RuntimeBuilder::executor and RuntimeBuilder::history.";
            return Err(Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message));
        }
        if runtime.history().is_some_and(|store| {
            store.abilities().chats().is_none() || store.abilities().inbox().is_none()
        }) {
            let message = "Chats needs a store that can page sessions and has an inbox: implement \
                           ChatStore and Inbox for it, and name them in HistoryStore::abilities.";
            return Err(Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message));
        }
        let backend = Backend { runtime, on_error: Arc::new(|_| {}), file_urls: None };
        Ok(Self {
            backend,
            running: Arc::default(),
            max_running: 10_000,
            allows_url: Arc::new(|_| false),
        })
    }

    /// How many calls this and its clones may run or keep waiting. One more gets the status 429.
    /// 10,000 by default.
    #[must_use]
    pub fn max_running(self, calls: usize) -> Self {
        Self { max_running: calls, ..self }
    }

    /// Lets a message name a file by a URL that `allows` accepts, beside the session's own files.
    /// By default a file must be sent as data, since the model's server fetches whatever it is told.
    #[must_use]
    pub fn allow_urls(self, allows: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { allows_url: Arc::new(allows), ..self }
    }

    /// Says where your route for [`file`](Self::file) is. `url` gets a session's id and a file's, and the
    /// path of its URL must end with the latter. Clients then get that URL in place of a file's bytes.
    ///
    /// Without this, clients get the bytes, but AG-UI's events only name the file.
    #[must_use]
    pub fn file_urls(mut self, url: impl Fn(&str, &str) -> String + Send + Sync + 'static) -> Self {
        self.backend.file_urls = Some(Arc::new(url));
        self
    }

    /// Calls `callback` with each [`InvokeError`](invocant_core::InvokeError),
    /// [`SessionError`](invocant_core::session::SessionError) or
    /// [`StoreError`](invocant_core::store::StoreError) whose cause a client is not told.
    #[must_use]
    pub fn on_error(
        mut self,
        callback: impl Fn(&(dyn std::error::Error + 'static)) + Send + Sync + 'static,
    ) -> Self {
        self.backend.on_error = Arc::new(callback);
        self
    }

    /// What [`send`](Self::send) would do with the request, for a handler that limits, bills or forbids
    /// some kinds. In AG-UI only the store can tell a message from an edit. If the conversation then
    /// changes so that the request would do something else, `send` gives the status 409.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub async fn intent(&self, request: &mut ChatRequest, session: &str) -> Result<Intent, Error> {
        let intent = self.translate(request, session).await?.intent();
        Ok(*request.intent.insert(intent))
    }

    /// Does what a client has posted, and streams the turn: sends a message, edits one, regenerates
    /// a reply, or answers what waits. A request that is posted twice is obeyed once.
    ///
    /// It returns once the store has the command. The call runs as a task, so it goes on if its reader
    /// leaves or this future is dropped. `configure` adds your options to the invocation, such as
    /// extensions, a timeout and a budget. It is called once for each new message.
    ///
    /// A new message reads the last turn, and the log from its last cut. An edit or a regenerate reads all
    /// of it.
    ///
    /// # Errors
    ///
    /// With 400 for a file's URL that is not allowed, 403 for an answer that its sender
    /// [may not give](ChatRequest::answered_by), 409 if the request does not fit the stored conversation,
    /// 422 if a guardrail refuses it, 429 at the limit, and 503 if the store fails or the runtime is
    /// shutting down. What fails later is told in the stream.
    pub async fn send(
        &self,
        mut request: ChatRequest,
        session: &str,
        agent: impl Into<AgentRef>,
        configure: impl Fn(Invocation) -> Invocation,
    ) -> Result<Response<Body>, Error> {
        let (agent, mut command) = (agent.into(), self.translate(&mut request, session).await?);
        let intent = command.intent();
        if intent == Intent::Watch {
            let turn_id = request.message().map(|_| command.turn_id.as_str());
            let source = Source::of(&self.backend, session, turn_id).await?;
            return self.stream(request, session, source, false).await;
        }
        if request.intent.is_some_and(|told| told != intent) {
            return Err(Error::stale());
        }
        let is_new_turn = matches!(intent, Intent::Send | Intent::Edit);
        if is_new_turn && !request.message().is_none_or(|message| self.allows_files(message)) {
            return Err(Error::invalid("A file must be sent as data, and not as this URL."));
        }
        let place = Place::take(&self.running, self.max_running)?;
        let earlier = self.earlier_messages(&request, &mut command, session).await?;
        let start = move |command: Command| {
            let invocation = configure(command.invocation(agent.clone())?).session_id(session);
            Some((command, self.backend.runtime.invoke_stream(invocation.partial_events(true))))
        };
        let earlier = earlier.into_iter().filter_map(&start).collect();
        let (command, call) = start(command).ok_or_else(Error::stale)?;
        let (backend, seen) = (self.backend.clone(), request.client.said.clone());
        let launch = Launch { backend, session: session.to_owned(), seen, place };
        let (respond, source) = oneshot::channel();
        self.backend.executor().spawn(Job::new(launch.run(earlier, command, call, respond)));
        let source = source.await.map_err(|_| Error::interrupted())??;
        self.stream(request, session, source, is_new_turn).await
    }

    /// Streams the session's last turn from its start, for a reader that has lost its connection or
    /// a page that has been reloaded. It starts no call. AG-UI's events repeat `chat_id`.
    ///
    /// It follows the call from replica to replica. The AI SDK gets the status 204 if the call has ended
    /// or waits for an answer, and [`history`](Self::history) then has all that there is.
    ///
    /// # Errors
    ///
    /// With 503 if the store fails.
    pub async fn resume_stream(
        &self,
        protocol: Protocol,
        session: &str,
        chat_id: &str,
    ) -> Result<Response<Body>, Error> {
        let request = ChatRequest::new(protocol, chat_id.to_owned(), Trigger::Watch)?;
        let source = Source::of(&self.backend, session, None).await?;
        if protocol == Protocol::AiSdk && source.watch.is_none() {
            let mut response = Body::whole(String::new()).into_response("text/event-stream");
            *response.status_mut() = StatusCode::NO_CONTENT;
            return Ok(response);
        }
        self.stream(request, session, source, false).await
    }

    /// The whole conversation as a JSON array of the client's messages. Notes, summaries and providers'
    /// opaque data are left out. A turn's first message has its `ending` and its `usage` as `metadata`.
    ///
    /// The store keeps only the kind of a failure, so a busy model's `ending` has the kind `model` here.
    ///
    /// # Errors
    ///
    /// With 503 if the store fails.
    pub async fn history(
        &self,
        protocol: Protocol,
        session: &str,
    ) -> Result<Response<Body>, Error> {
        let messages = protocol.history(&self.page(session, usize::MAX, None, None).await?.0);
        Ok(Body::whole(messages.to_string()).into_response("application/json"))
    }

    /// The newest `turns` of the [`history`](Self::history), as `{"messages": [..], "before": N}`. Pass
    /// that `before` for the page before this one. The oldest page has none.
    ///
    /// # Errors
    ///
    /// With 503 if the store fails.
    pub async fn history_page(
        &self,
        protocol: Protocol,
        session: &str,
        turns: usize,
        before: Option<u64>,
    ) -> Result<Response<Body>, Error> {
        let (turns, before) = self.page(session, turns.max(1), before, None).await?;
        let page = without_nulls(json!({ "messages": protocol.history(&turns), "before": before }));
        Ok(Body::whole(page.to_string()).into_response("application/json"))
    }

    /// [Stops](invocant_core::session::SessionHandle::cancel) the session's call, wherever it runs, and says
    /// whether one was under way.
    ///
    /// # Errors
    ///
    /// With 503 if the store fails.
    pub async fn cancel(&self, session: &str) -> Result<bool, Error> {
        self.stop(&self.backend.runtime.session(checked(session)?.id())).await
    }

    /// As [`cancel`](Self::cancel), but only for the turn that this message opens, so that a tab which is
    /// behind cannot stop a later one.
    ///
    /// A stop can overtake its message. So if the session has no such message, this waits up to five
    /// seconds for it.
    ///
    /// # Errors
    ///
    /// With 400 if no message can have that id, and 503 if the store fails.
    pub async fn cancel_turn(&self, session: &str, message_id: &str) -> Result<bool, Error> {
        let id = checked_id("message", message_id.to_owned())?;
        let turn = self.backend.runtime.session(session).for_call(&id);
        let mut pauses = LOOKS_FOR_MESSAGE.into_iter();
        loop {
            // In this order, or a message that is saved between the two would seem to have its answer.
            let was_stored = is_stored(&self.backend, session, &id).await?;
            let has_stopped = self.stop(&turn).await?;
            match pauses.next().filter(|_| !was_stored && !has_stopped) {
                Some(pause) => self.backend.executor().sleep(Duration::from_millis(pause)).await,
                None => return Ok(has_stopped),
            }
        }
    }

    async fn stop(&self, call: &SessionHandle) -> Result<bool, Error> {
        match call.cancel().await {
            Err(error) if error.kind() == SessionErrorKind::NoCall => Ok(false),
            cancelled => cancelled.map_err(|error| self.backend.hide_session(error)),
        }
    }

    /// [Steers](invocant_core::session::SessionHandle::steer) the session's call, wherever it runs. Its
    /// readers see the message when it enters, or else one gets it back in a notice at the end.
    ///
    /// # Errors
    ///
    /// With 400 for a blank message, 409 if no call is under way, 422 if a guardrail refuses it, 429 if
    /// more than 1 MiB would wait for the call, and 503 if the store fails.
    pub async fn steer(&self, session: &str, message: &str) -> Result<(), Error> {
        self.post(session, message, self.backend.runtime.session(session).steer(message)).await
    }

    /// As [`steer`](Self::steer), for a client that posts again when it gets no response. A repeat
    /// with the same `id` adds nothing, and succeeds also after the call has ended.
    ///
    /// # Errors
    ///
    /// As for `steer`.
    pub async fn steer_once(&self, session: &str, id: &str, message: &str) -> Result<(), Error> {
        let steering = self.backend.runtime.session(session).steer(message).key(id);
        self.post(session, message, steering).await
    }

    async fn post(&self, session: &str, message: &str, steering: Posting) -> Result<(), Error> {
        if let Some(inbox) = self.backend.store().abilities().inbox() {
            let waiting = inbox
                .read_items(checked(session)?)
                .await
                .map_err(|error| self.backend.hide(&error))?;
            if waiting.items().iter().map(|(_, item)| item.len()).sum::<usize>() + message.len()
                > MAX_STEERED_BYTES
            {
                return Err(Error::full());
            }
        }
        steering.await.map_err(|error| self.backend.hide_session(error))
    }

    /// Stores a file with the session, and answers `{"url": .., "mediaType": ..}`, which a message can
    /// then name it by. `media_type` is the client's word, and counts only where the bytes do not say.
    ///
    /// # Errors
    ///
    /// With 400 if it is empty or has more than 100 MiB, and 503 if the store fails or keeps no files.
    pub async fn upload(
        &self,
        session: &str,
        media_type: &str,
        bytes: &[u8],
    ) -> Result<Response<Body>, Error> {
        let file = attachment::of_bytes(media_type, bytes)?;
        let stored = self.backend.store().upload(checked(session)?, &file).await;
        stored.map_err(|error| match error.kind() {
            StoreErrorKind::InvalidInput => Error::invalid("The file is too large."),
            _ => self.backend.hide(&error),
        })?;
        let named = json!({ "url": files::url(&self.backend, session, file.id()), "mediaType": file.media_type() });
        Ok(Body::whole(named.to_string()).into_response("application/json"))
    }

    /// The session's file with this id, served so that a browser runs nothing from it. Only common
    /// pictures, sounds and videos keep their type. Any text is plain text, and the rest is a download.
    ///
    /// # Errors
    ///
    /// With 404 if this session has no such file, and 503 if the store fails.
    pub async fn file(&self, session: &str, id: &str) -> Result<Response<Body>, Error> {
        files::serve(&self.backend, session, id).await
    }

    async fn translate(&self, request: &mut ChatRequest, session: &str) -> Result<Command, Error> {
        for (_, message) in &mut request.messages {
            files::resolve(&self.backend, session, message).await?;
        }
        Command::of(request, &self.backend, session).await
    }

    /// The commands for the new messages that come before the one that `last` sends.
    async fn earlier_messages(
        &self,
        request: &ChatRequest,
        last: &mut Command,
        session: &str,
    ) -> Result<Vec<Command>, Error> {
        let mut earlier = Vec::new();
        for (id, message) in request.messages.iter().rev().skip(1) {
            if last.intent() != Intent::Send || is_stored(&self.backend, session, id).await? {
                break;
            } else if self.allows_files(message) && *id != last.turn_id {
                let (kind, turn_id) = (Kind::Send(message.clone()), id.clone());
                let (request_id, answers) = (format!("{} {id}", last.request_id), Vec::new());
                earlier.insert(0, Command { kind, turn_id, request_id, answers, ..*last });
            }
        }
        // Any of them may be the first that a guardrail lets in, so none can bring the denials.
        if let Some(call) =
            last.last_call.filter(|_| !earlier.is_empty() && !last.answers.is_empty())
        {
            self.stop(&self.backend.runtime.session(session).for_call(call)).await?;
            last.answers.clear();
        }
        Ok(earlier)
    }

    /// Some turns, and the position to read before for more.
    async fn page(
        &self,
        session: &str,
        count: usize,
        before: Option<u64>,
        stream: Option<Protocol>,
    ) -> Result<(Vec<Turn>, Option<u64>), Error> {
        let (thread, has_more) =
            self.backend.read(session, count, before.unwrap_or(u64::MAX)).await?;
        let mut thread = match before {
            None => self.backend.complete(session, thread).await?,
            Some(_) => Thread::with_turns(thread.turns),
        };
        thread.rest();
        for turn in &mut thread.turns {
            files::link(&self.backend, session, turn, stream).await?;
        }
        let before = thread.turns.first().filter(|_| has_more).map(|turn| turn.opening.position);
        Ok((thread.turns, before))
    }

    fn allows_files(&self, message: &Content) -> bool {
        // No provider fetches a recording.
        let names_audio =
            |it: &Document| it.url().is_some() && it.media_type().starts_with("audio/");
        attachment::urls(message).all(|url| (self.allows_url)(url))
            && !message.documents().iter().any(names_audio)
    }

    async fn stream(
        &self,
        ChatRequest { protocol, chat_id, messages, trigger, client, .. }: ChatRequest,
        session: &str,
        mut source: Source,
        is_new_turn: bool,
    ) -> Result<Response<Body>, Error> {
        if let Some(turn) = source.thread.turns.last_mut() {
            files::link(&self.backend, session, turn, Some(protocol)).await?;
        }
        let turn = source.thread.turns.last();
        let has_turn =
            turn.is_some_and(|turn| turn.said().any(|said| client.said.contains(&said.id)));
        let encoder: Box<dyn Encoder> = match protocol {
            Protocol::AiSdk => {
                let continued = client.reply.filter(|_| messages.is_empty());
                Box::new(ai_sdk::Stream::new(continued.map_or(0, |(_, items)| items)))
            }
            Protocol::AgUi => {
                let start = match turn.map(|turn| turn.opening.position) {
                    _ if is_new_turn => Start::NewTurn,
                    _ if has_turn || client.said.is_empty() && trigger != Trigger::Watch => {
                        Start::AsPosted
                    }
                    before => Start::After(
                        self.page(session, SNAPSHOT_TURNS, before.or(Some(0)), Some(protocol))
                            .await?
                            .0,
                    ),
                };
                Box::new(ag_ui::Stream::new(chat_id, client, start))
            }
        };
        let mut response = Reader::body(self.backend.clone(), session, protocol, source, encoder)
            .into_response("text/event-stream");
        let headers = response.headers_mut();
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        if protocol == Protocol::AiSdk {
            headers.insert("x-vercel-ai-ui-message-stream", HeaderValue::from_static("v1"));
        }
        Ok(response)
    }
}

impl fmt::Debug for Chats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chats").field("max_running", &self.max_running).finish_non_exhaustive()
    }
}
