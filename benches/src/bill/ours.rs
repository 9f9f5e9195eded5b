//! Invocant's ways of keeping a session, on its Chat Completions client and a SQLite file.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use invocant_core::{Agent, BoxFuture, Invocation, ModelError, Runtime, Tool, ToolError};
use invocant_middleware::{Summarize, Window};
use invocant_providers::{OpenAiChat, ResponseBody, Transport};
use invocant_sqlite::SqliteStore;
use invocant_tokio::TokioExecutor;
use tempfile::TempDir;

use super::{Client, LIMIT_TOKENS, Provider, Turn};
use crate::script::{Arguments, DESCRIPTION, SYSTEM_PROMPT, TOOLS, schema};
use crate::wire::{BASE_URL, KEY, MODEL};

/// What the application does about the length of a session, or about the time.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    /// No limit. Each call has the time in a note.
    Note,
    /// No limit. Each call has the time at the end of its system prompt.
    Appendix,
    /// A window that is trimmed to so many tokens.
    Trim(usize),
    /// Summaries.
    Summarize,
}

struct InMemory(Arc<Provider>);

impl Transport for InMemory {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'_, Result<Response<ResponseBody>, ModelError>> {
        let events = futures_util::stream::iter([Ok(self.0.answer(request.body()))]);
        let response = Response::builder().header("content-type", "text/event-stream");
        Box::pin(ready(Ok(response.body(ResponseBody::from_stream(events)).unwrap())))
    }
}

/// A session that keeps nothing between messages but a SQLite file.
pub struct Ours {
    provider: Arc<Provider>,
    way: Way,
    folder: TempDir,
}

impl Ours {
    /// A new session.
    pub fn new(provider: Arc<Provider>, way: Way) -> Self {
        Self { provider, way, folder: TempDir::new().unwrap() }
    }

    fn agent(&self, turn: &Turn) -> Agent {
        let model = || {
            let model = OpenAiChat::new(InMemory(self.provider.clone()), MODEL);
            model.api_key(KEY).base_url(BASE_URL).unwrap()
        };
        let result = turn.result.clone().unwrap_or_default();
        let run = move |_: Arguments| ready(Ok::<_, ToolError>(result.clone()));
        let tool = Tool::with_schema(TOOLS[0], DESCRIPTION, schema(), run);
        let agent = Agent::builder("shop", model()).system_prompt(SYSTEM_PROMPT).tool(tool);
        let agent = match self.way {
            Way::Note | Way::Appendix => agent,
            Way::Trim(tokens) => agent.middleware(Window::new(LIMIT_TOKENS).trim_to(tokens)),
            Way::Summarize => agent.middleware(Summarize::new(model(), LIMIT_TOKENS)),
        };
        agent.build().unwrap()
    }
}

impl Client for Ours {
    async fn restart_and_ask(&mut self, turn: &Turn) -> String {
        let store = SqliteStore::open(self.folder.path().join("sessions.db")).await.unwrap();
        let runtime = Runtime::builder().executor(TokioExecutor::current()).history(store);
        let runtime = runtime.agent(self.agent(turn)).build().unwrap();
        let call = Invocation::new("shop", turn.question.as_str()).session_id("ada");
        let call = match self.way {
            Way::Note => call.note(turn.time()),
            Way::Appendix => call.system_prompt_appendix(turn.time()),
            _ => call,
        };
        runtime.invoke(call).await.unwrap().text().to_owned()
    }
}
