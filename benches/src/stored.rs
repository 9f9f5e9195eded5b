//! One more call to a session that is long already.

use std::future::ready;
use std::sync::Arc;

use invocant_core::store::{AppendLog, HistoryStore, InMemoryStore, ReadLog, Session};
use invocant_core::{Agent, BoxFuture, Invocation, InvokeOutput};
use invocant_core::{Model, ModelError, ModelRequest, Reply, Runtime};
use invocant_middleware::Window;
use invocant_sqlite::SqliteStore;
use invocant_tokio::TokioExecutor;
use tempfile::TempDir;

use crate::bill::{LIMIT_TOKENS, Talk};
use crate::{Case, Workload, current_thread};

/// So many calls are two whole rounds from one cut to the next, wherever they start.
pub const CALLS: usize = 14;
/// The lengths of history that are compared, in messages.
pub const LENGTHS: [usize; 2] = [500, 5000];
/// The most that a call should cost after the longer history, over its cost after the shorter.
pub const TARGET: f64 = 1.2;

const SESSION: &str = "ada";

/// The workloads, which take long to set up. Each is named as `sqlite-500` is.
pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (store, is_sqlite) in [("memory", false), ("sqlite", true)] {
        for messages in LENGTHS {
            let prepare = move || LongSession::new(is_sqlite, messages);
            cases.push(Case::new("invocant", &format!("{store}-{messages}"), prepare));
        }
    }
    cases
}

pub(crate) struct Answers(pub(crate) String);

impl Model for Answers {
    fn reply<'a>(&'a self, _: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(ready(Ok(Reply::text(self.0.as_str()))))
    }
}

/// A dialogue in a window that is trimmed to half. Each call has a new runtime.
struct LongSession {
    store: Arc<dyn HistoryStore>,
    agent: Agent,
    question: String,
    messages: usize,
    tokio: tokio::runtime::Runtime,
    folder: TempDir,
}

impl LongSession {
    /// The history is made in memory, which is faster, and then copied.
    fn new(is_sqlite: bool, messages: usize) -> Self {
        let turn = Talk::Dialogue.turn(0);
        let window = Window::new(LIMIT_TOKENS);
        let mut this = Self {
            store: Arc::new(InMemoryStore::new()),
            agent: Agent::builder("shop", Answers(turn.answer)).middleware(window).build().unwrap(),
            question: turn.question,
            messages: 0,
            tokio: current_thread(),
            folder: TempDir::new().unwrap(),
        };
        this.run(messages / 2);
        if is_sqlite {
            this.store = Arc::new(this.tokio.block_on(this.copy_to_sqlite()));
        }
        this
    }

    async fn copy_to_sqlite(&self) -> SqliteStore {
        let session = Session::new(SESSION);
        let log = self.store.read_log(ReadLog::new(session)).await.unwrap();
        let store = SqliteStore::open(self.folder.path().join("sessions.db")).await.unwrap();
        let hold = store.hold(session).await.unwrap();
        hold.append_log(AppendLog::new(0, log.entries())).await.unwrap();
        hold.release().await;
        store
    }

    fn call(&mut self) -> InvokeOutput {
        self.messages += 2;
        self.tokio.block_on(async {
            let runtime = Runtime::builder().executor(TokioExecutor::current());
            let runtime = runtime.history(self.store.clone());
            let runtime = runtime.agent(self.agent.clone()).build().unwrap();
            let call = Invocation::new("shop", self.question.as_str()).session_id(SESSION);
            runtime.invoke(call).await.unwrap()
        })
    }
}

impl Workload for LongSession {
    fn run(&mut self, times: usize) {
        (0..times).for_each(|_| drop(self.call()));
    }

    fn check(&mut self) {
        let loaded = self.call().conversation().messages().len();
        assert!(loaded < self.messages);
        let rest = ReadLog::new(Session::new(SESSION)).with_from_last_cut(true);
        let stored = self.tokio.block_on(self.store.read_log(rest)).unwrap().version();
        assert_eq!(stored, self.messages as u64);
    }
}
