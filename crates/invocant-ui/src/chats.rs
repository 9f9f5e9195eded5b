//! The handlers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::{Response, StatusCode};
use invocant_core::executor::Job;
use invocant_core::{AgentRef, Content, Invocation, InvokeStatus, QueueErrorKind, Runtime};

use crate::attachment;
use crate::body::Body;
use crate::error::Error;
use crate::plan::{self, Call, Command, Plan};
use crate::protocol::Entry;
use crate::reader::Reader;
use crate::request::{ChatRequest, Intent, Protocol};
use crate::run::{Admission, Backend, Feed, Run, Runs};
use crate::turn::{Stored, View};

const MAX_STEERED_BYTES: usize = 1 << 20;

/// Serves a runtime's conversations to front ends. Clones share their running calls.
///
/// Each method takes the id of a session, and does not ask whose it is: check that first. The
/// futures can be dropped at any point.
#[derive(Clone)]
pub struct Chats {
    backend: Backend,
    runs: Runs,
    max_running: usize,
    allows_url: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Chats {
    /// Serves the agents of `runtime`, with the history in its store.
    ///
    /// # Errors
    ///
    /// If the runtime has no executor, or no history store that can list, page and edit sessions.
    pub fn new(runtime: Runtime) -> Result<Self, Error> {
        if runtime.executor().is_none() || runtime.history().is_none() {
            let message =
                "Chats needs a runtime with RuntimeBuilder::executor and RuntimeBuilder::history.";
            return Err(Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message));
        }
        if runtime.history().is_some_and(|store| store.abilities().chats().is_none()) {
            let message = "Chats needs a store that can list, page and edit sessions: implement \
                           ChatStore for it, and name that in HistoryStore::abilities.";
            return Err(Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message));
        }
        let backend = Backend { runtime, on_error: Arc::new(|_| {}) };
        Ok(Self {
            backend,
            runs: Runs::default(),
            max_running: 10_000,
            allows_url: Arc::new(|_| false),
        })
    }

    /// How many calls may run or wait at once. One more gets the status 429. 10,000 by default.
    #[must_use]
    pub fn max_running(self, calls: usize) -> Self {
        Self { max_running: calls, ..self }
    }

    /// Lets a message name a file by a URL that `allows` accepts, such as one of your own uploads.
    /// By default a file must be sent as data, since the model's server fetches whatever it is told.
    #[must_use]
    pub fn allow_urls(self, allows: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { allows_url: Arc::new(allows), ..self }
    }

    /// Calls `callback` with each [`InvokeError`](invocant_core::InvokeError) or
    /// [`StoreError`](invocant_core::store::StoreError) whose cause a client is not told.
    #[must_use]
    pub fn on_error(
        mut self,
        callback: impl Fn(&(dyn std::error::Error + 'static)) + Send + Sync + 'static,
    ) -> Self {
        self.backend.on_error = Arc::new(callback);
        self
    }

    /// Does what a client has posted, and streams the turn: sends a message, edits one, regenerates
    /// a reply, or answers what waits. A message that is posted twice is answered once.
    ///
    /// `configure` adds your options to the invocation, such as extensions, a timeout and a budget.
    /// The call runs as a task, so it goes on if its reader leaves. A new message then stops it.
    /// Regenerating a turn that has no answer goes on from its tools' results.
    ///
    /// # Errors
    ///
    /// With 400 for a file's URL that is not allowed, 409 if the request does not fit the stored
    /// conversation, 429 at the limit, and 503 if the store fails or the runtime is shutting down.
    /// What fails later is told in the stream.
    pub async fn send(
        &self,
        mut request: ChatRequest,
        session: &str,
        agent: impl Into<AgentRef>,
        configure: impl FnOnce(Invocation) -> Invocation,
    ) -> Result<Response<Body>, Error> {
        // The plan has to see all that the call which is given up saves, so that ends first.
        if let Some(run) = self.runs.of(session).pop()
            && request.gives_up() == Some(&run.turn_id)
            && request.message.iter().all(|(_, message)| self.allows_files(message))
            && !self.backend.runtime.is_shutting_down()
        {
            run.control.cancel();
            run.feed.ended().await;
        }
        // The runs are taken first: one that ends between the two is then in the store.
        let runs = self.runs.of(session);
        let stored = self.read(session).await?;
        let running = Vec::from_iter(runs.iter().map(|run| run.turn_id.as_str()));
        let Call { command, view, entry } = match plan::plan(&mut request, stored, &running)? {
            Plan::Join(stored) => return Ok(self.join(request, session, runs.first(), *stored)),
            Plan::Call(call) => *call,
        };
        if command.message().is_some_and(|message| !self.allows_files(message)) {
            return Err(Error::invalid("A file must be sent as data, and not as this URL."));
        }
        let (is_edit, erases) = (command.is_edit(), matches!(command, Command::EraseAndSend(_)));
        let takes_back = is_edit || matches!(command, Command::Regenerate(_));
        let may_repeat = !is_edit && entry != Entry::Continue;
        if let Some(first) = runs.iter().find(|run| may_repeat && run.turn_id == view.turn.id) {
            return Ok(self.reader(request, &first.feed, Entry::Join, None));
        }

        let invocation = configure(command.into_invocation(agent.into(), &view.turn.id));
        // The call does nothing until it is polled, but one that the runtime refuses says so at once.
        let call =
            self.backend.runtime.invoke_stream(invocation.session_id(session).partial_events(true));
        if call.status() == InvokeStatus::Failed {
            return Err(call
                .output()
                .await
                .map_or_else(|error| self.hide(&error), |_| Error::stale()));
        }
        let run = Run::new(call.control(), view, takes_back);
        let (registration, others) =
            match self.runs.admit(session, run, may_repeat, self.max_running)? {
                Admission::New(registration, others) => (registration, others),
                Admission::Repeat(first) => {
                    return Ok(self.reader(request, &first.feed, Entry::Join, None));
                }
            };
        let response = self.reader(request, &registration.run.feed, entry, None);
        // A client's "stop" button only closes its connection, which looks the same as a network
        // failure. So a call that nobody reads is cancelled only when a new message arrives.
        let is_superseded = |run: &&Arc<Run>| is_edit || (entry == Entry::Start && run.is_unread());
        others.iter().filter(is_superseded).for_each(|run| run.supersede());
        let (backend, session) = (self.backend.clone(), session.to_owned());
        self.backend.executor().spawn(Job::new(async move {
            // Erasing would fail their last saves. A command just waits its turn for the session.
            for run in others.iter().filter(|_| erases) {
                run.feed.ended().await;
            }
            if erases
                && call.status() == InvokeStatus::Running
                && let Err(error) = plan::erase(&backend, &session, &registration.run.turn_id).await
            {
                return registration.fail(error);
            }
            registration.drive(call, backend).await;
        }));
        Ok(response)
    }

    /// Streams the session's last turn from its start, for a reader that has lost its connection or
    /// a page that has been reloaded. It starts no call. AG-UI's events repeat `chat_id`.
    ///
    /// A call in this process is shown as it streams, and one elsewhere as it saves its steps. The
    /// stream ends with an error if that call was abandoned. For a session with no messages
    /// the AI SDK gets the status 204.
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
        let request = ChatRequest::new(protocol, chat_id.to_owned(), Intent::Watch)?;
        if let Some(run) = self.runs.of(session).first() {
            return Ok(self.reader(request, &run.feed, Entry::Join, None));
        }
        let stored = self.read(session).await?;
        let runs = self.runs.of(session);
        if protocol == Protocol::AiSdk && stored.turns.is_empty() && runs.is_empty() {
            let mut response = Response::new(Body::whole(String::new()));
            *response.status_mut() = StatusCode::NO_CONTENT;
            return Ok(response);
        }
        Ok(self.join(request, session, runs.first(), stored))
    }

    /// The stored conversation as a JSON array of the client's messages, with the same ids as they
    /// had when they streamed. Notes, summaries and providers' opaque data are left out. If a turn
    /// did not end with a whole answer, its message has `metadata.ending`.
    ///
    /// # Errors
    ///
    /// With 503 if the store fails.
    pub async fn history(
        &self,
        protocol: Protocol,
        session: &str,
    ) -> Result<Response<Body>, Error> {
        let messages = protocol.history(&self.read(session).await?.into_turns());
        Ok(Body::whole(messages.to_string()).into_response("application/json"))
    }

    /// Cancels the session's calls in this process, and says whether there were any.
    pub fn cancel(&self, session: &str) -> bool {
        let runs = self.runs.of(session);
        runs.iter().for_each(|run| run.control.cancel());
        !runs.is_empty()
    }

    /// [Steers](invocant_core::InvokeControl::steer) the session's call in this process. Its readers
    /// see the message when it enters, or else get it back in a notice at the end.
    ///
    /// # Errors
    ///
    /// With 400 for a blank message, 409 if no call runs here, and 429 once a call has been steered
    /// with 1 MiB or has 1,024 messages waiting.
    pub fn steer(&self, session: &str, message: &str) -> Result<(), Error> {
        let ended = || {
            Error::new(
                StatusCode::CONFLICT,
                "ended",
                "The answer has ended. Send this as a new message.",
            )
        };
        let full = || {
            Error::new(
                StatusCode::TOO_MANY_REQUESTS,
                "busy",
                "This answer can take no more. Wait for its end.",
            )
        };
        let runs = self.runs.of(session);
        let run = runs
            .iter()
            .find(|run| run.control.status() == InvokeStatus::Running)
            .ok_or_else(ended)?;
        let add =
            |bytes: usize| Some(bytes + message.len()).filter(|sum| *sum <= MAX_STEERED_BYTES);
        run.steered_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
            .map_err(|_| full())?;
        run.control.steer(message).map_err(|error| match error.kind() {
            QueueErrorKind::Closed => ended(),
            QueueErrorKind::Full => full(),
            _ => Error::invalid("The message is blank."),
        })
    }

    async fn read(&self, session: &str) -> Result<Stored, Error> {
        // These mean "no session" to the runtime, so nothing would be kept.
        if matches!(session, "" | "unknown") {
            return Err(Error::invalid("That is not the name of a conversation."));
        }
        self.backend.read(session).await
    }

    fn allows_files(&self, message: &Content) -> bool {
        attachment::urls(message).all(|url| (self.allows_url)(url))
    }

    fn hide(&self, error: &invocant_core::InvokeError) -> Error {
        (self.backend.on_error)(error);
        Error::of_call(error)
    }

    /// Shows the last turn: that of `run`, or else the stored one.
    fn join(
        &self,
        request: ChatRequest,
        session: &str,
        run: Option<&Arc<Run>>,
        stored: Stored,
    ) -> Response<Body> {
        match run {
            Some(run) => self.reader(request, &run.feed, Entry::Join, None),
            None => self.reader(request, &Feed::new(View::of(stored)), Entry::Join, Some(session)),
        }
    }

    fn reader(
        &self,
        request: ChatRequest,
        feed: &Arc<Feed>,
        entry: Entry,
        follows: Option<&str>,
    ) -> Response<Body> {
        let ChatRequest { protocol, chat_id, client, .. } = request;
        let reader = Reader::new(
            self.backend.clone(),
            feed.clone(),
            protocol.encoder(chat_id, client, entry),
        );
        follows.into_iter().fold(reader, Reader::following).into_response(protocol)
    }
}

impl fmt::Debug for Chats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chats").field("max_running", &self.max_running).finish_non_exhaustive()
    }
}
