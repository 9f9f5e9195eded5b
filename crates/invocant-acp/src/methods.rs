//! The protocol's methods, and the sessions that are open.

use std::collections::HashMap;
use std::future::ready;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::{Either, join_all, select};
use invocant_core::store::{self, FindSessions, HistoryStore, SessionInfo, SessionStatus};
use invocant_core::{BoxFuture, CancellationToken, Conversation, Message, spawn_blocking};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::editor::{Editor, lock};
use crate::refused::LastTurn;
use crate::rpc::{self, Error};
use crate::session::Session;
use crate::settings::{AcpSession, Settings};
use crate::transcript::Transcript;
use crate::turn::Turn;
use crate::{content, mcp};

const MAX_SESSIONS: usize = 1024;

pub(crate) struct Methods {
    settings: Settings,
    pub(crate) editor: Editor,
    sessions: Mutex<HashMap<Arc<str>, Arc<Session>>>,
}

/// What `session/new`, `session/load` and `session/resume` have in common.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Open {
    cwd: PathBuf,
    mcp_servers: Option<Vec<Value>>,
}

impl Methods {
    pub(crate) fn new(settings: Settings, editor: Editor) -> Self {
        Self { settings, editor, sessions: Mutex::default() }
    }

    /// What depends on the order of the editor's messages is done before this returns.
    pub(crate) fn call(
        &self,
        method: &str,
        params: Value,
        token: CancellationToken,
    ) -> BoxFuture<'_, Result<Value, Error>> {
        let is_stored = self.settings.runtime.history().is_some();
        let started = match method {
            "initialize" => Ok(ready(Ok(self.initialize(&params))).boxed()),
            "session/new" => Ok(until_cancelled(self.create(params), token).boxed()),
            "session/load" | "session/resume" if is_stored => {
                let replays = method == "session/load";
                Ok(until_cancelled(self.load(params, replays), token).boxed())
            }
            "session/prompt" => self.prompt(params, token),
            "session/close" => self.session(&params).map(|session| {
                lock(&self.sessions).remove(session.about.id());
                session.cancel();
                async move { session.close().map(|()| Ok(json!({}))).await }.boxed()
            }),
            _ => Err(Error::unknown_method(method)),
        };
        started.unwrap_or_else(|error| ready(Err(error)).boxed())
    }

    pub(crate) fn cancel(&self, params: &Value) {
        if let Ok(session) = self.session(params) {
            session.cancel();
        }
    }

    pub(crate) async fn close_all(&self) {
        let sessions = std::mem::take(&mut *lock(&self.sessions));
        join_all(sessions.values().map(|session| session.close())).await;
    }

    fn initialize(&self, params: &Value) -> Value {
        self.editor.set_capabilities(&params["clientCapabilities"]);
        let is_stored = self.settings.runtime.history().is_some();
        json!({
            "protocolVersion": 1,
            "agentCapabilities": {
                "loadSession": is_stored,
                "promptCapabilities": {"image": true, "audio": true, "embeddedContext": true},
                "mcpCapabilities": {"http": cfg!(feature = "mcp"), "sse": false},
                "sessionCapabilities": {"close": {}, "resume": is_stored.then(|| json!({}))},
            },
            "agentInfo": {"name": "invocant", "version": env!("CARGO_PKG_VERSION")},
            "authMethods": [],
        })
    }

    fn session(&self, params: &Value) -> Result<Arc<Session>, Error> {
        let id = session_id(params)?;
        lock(&self.sessions).get(id).cloned().ok_or_else(|| Error::unknown_session(id))
    }

    async fn create(&self, params: Value) -> Result<Value, Error> {
        let random = || RandomState::new().hash_one(SystemTime::now());
        let id = format!("acp-{:016x}{:016x}", random(), random());
        let open = read_open(params)?;
        check_directory(open.cwd.clone()).await?;
        self.open(&id, open, Conversation::new()).await?;
        Ok(json!({"sessionId": id}))
    }

    async fn load(&self, params: Value, replays: bool) -> Result<Value, Error> {
        let id = session_id(&params)?.to_owned();
        let open = read_open(params)?;
        let earlier = lock(&self.sessions).remove(&*id);
        if let Some(earlier) = &earlier {
            earlier.close().await;
        }
        let history = self.settings.runtime.history().ok_or_else(|| Error::unknown_session(&id))?;
        // This is asked first, so that a call which ends meanwhile is read with its results.
        let is_running = replays && is_running(history, &id).await;
        let conversation = history.read(store::Session::new(&id)).await.map_err(Error::failed)?;
        // A store knows nothing of a session before its first prompt.
        if conversation.messages().is_empty() && earlier.is_none() {
            return Err(Error::unknown_session(&id));
        }
        if replays {
            let mut transcript = Transcript::new(&open.cwd);
            for message in without_refused_turn(history, &id, &conversation).await? {
                self.editor.update(&id, transcript.replay(message)).await;
            }
            let last = match is_running {
                true => transcript.leave_open(&conversation.pending()),
                false => transcript.end(),
            };
            self.editor.update(&id, last).await;
        }
        self.open(&id, open, conversation).await?;
        Ok(json!({}))
    }

    async fn open(&self, id: &str, open: Open, conversation: Conversation) -> Result<(), Error> {
        let about = AcpSession { id: id.into(), cwd: open.cwd.into() };
        let can_ask = self.editor.can_ask("form") || self.editor.can_ask("url");
        let servers =
            mcp::connect(open.mcp_servers.unwrap_or_default(), about.cwd(), can_ask).await;
        let session = Arc::new(Session::new(about, conversation, servers));
        let replaced = {
            let mut sessions = lock(&self.sessions);
            if sessions.len() >= MAX_SESSIONS {
                let why =
                    format!("{MAX_SESSIONS} sessions are open, which is the limit: close one");
                return Err(Error::failed(why));
            }
            sessions.insert(session.about.id.clone(), session)
        };
        // The editor has loaded it twice at once.
        if let Some(replaced) = replaced {
            replaced.close().await;
        }
        Ok(())
    }

    fn prompt(
        &self,
        mut params: Value,
        token: CancellationToken,
    ) -> Result<BoxFuture<'_, Result<Value, Error>>, Error> {
        let session = self.session(&params)?;
        let blocks = params.get_mut("prompt").map(Value::take).unwrap_or_default();
        let message = content::of_prompt(blocks, session.about.cwd())?;
        session.add_prompt(&token);
        Ok(Box::pin(async move {
            let (settings, editor) = (&self.settings, &self.editor);
            Turn { settings, editor, session: &session, token }.run(message).await
        }))
    }
}

fn session_id(params: &Value) -> Result<&str, Error> {
    params["sessionId"].as_str().ok_or_else(|| Error::invalid("the request has no sessionId"))
}

fn read_open(params: Value) -> Result<Open, Error> {
    let open: Open = rpc::parse("the request", params)?;
    match open.cwd.is_absolute() {
        true => Ok(open),
        false => Err(Error::invalid("the session's cwd must be an absolute path")),
    }
}

async fn check_directory(cwd: PathBuf) -> Result<(), Error> {
    let name = cwd.display().to_string();
    let why = match spawn_blocking(move || cwd.metadata()).await.map_err(Error::failed)? {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => "it is not a directory".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::invalid(format!("the session's cwd {name:.1000} cannot be used: {why}")))
}

/// Whether a live process runs a call in the session. A store that cannot tell counts as a no.
async fn is_running(history: &dyn HistoryStore, id: &str) -> bool {
    let runs = |it: &SessionInfo| it.status() == SessionStatus::Running && !it.is_abandoned();
    let found = history.find(FindSessions::one(store::Session::new(id))).await;
    found.is_ok_and(|found| found.iter().any(runs))
}

/// A refused turn stays in the store until the next prompt replaces it.
async fn without_refused_turn<'a>(
    history: &dyn HistoryStore,
    id: &str,
    conversation: &'a Conversation,
) -> Result<&'a [Message], Error> {
    let (messages, last) = (conversation.messages(), conversation.last_call().map(|it| it.id()));
    let end = match LastTurn::read(history, id).await.map_err(Error::failed)? {
        LastTurn::Refused(turn) if Some(turn.call) == last => {
            messages.iter().rposition(Message::is_from_user)
        }
        _ => None,
    };
    Ok(&messages[..end.unwrap_or(messages.len())])
}

async fn until_cancelled(
    work: impl Future<Output = Result<Value, Error>>,
    token: CancellationToken,
) -> Result<Value, Error> {
    match select(pin!(work), token.cancelled()).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right(_) => Err(Error::cancelled()),
    }
}
