//! The same long work at the top level and in a child: what it stores, and what a resume costs.

use std::future::ready;
use std::sync::Arc;

use invocant_core::store::{AppendLog, HistoryStore, InMemoryStore, Log, ReadLog, Session};
use invocant_core::{Agent, Answer, BoxFuture, Invocation, InvokeErrorKind, Pending, Runtime};
use invocant_core::{Model, ModelError, ModelRequest, Reply, Tool, ToolError, Usage};
use invocant_sqlite::SqliteStore;
use invocant_tokio::TokioExecutor;
use tempfile::TempDir;

use crate::{Case, Workload, current_thread};

/// The numbers of steps that are compared. A step is a reply that calls a tool, and that tool's result.
pub const STEPS: [usize; 2] = [30, 300];
/// The size of each result in the workloads of [`cases`].
pub const RESULT_BYTES: usize = 1000;
/// The most that a child's work should store, over the same work at the top level.
pub const TARGET: f64 = 1.2;

const SESSION: &str = "ada";

/// Work that takes so many steps, and then waits for an approval of the next.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Whether a child does it.
    pub is_in_child: bool,
    /// How many steps have their result.
    pub steps: usize,
    /// The size of each result.
    pub result_bytes: usize,
    /// Whether each of those steps has suspended for an approval too.
    pub always_asks: bool,
}

impl Work {
    /// The size of all the session's entries, as a database stores them.
    pub fn stored_bytes(self) -> usize {
        Waiting::new(self).log().entries().iter().map(|entry| entry.encode().len()).sum()
    }
}

/// The workloads, each of which resumes a call from SQLite for one step. They are named as
/// `child-300` and `top-300` are.
pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (place, is_in_child) in [("top", false), ("child", true)] {
        for steps in STEPS {
            let work = Work { is_in_child, steps, result_bytes: RESULT_BYTES, always_asks: false };
            let prepare = move || Waiting::new(work).on_sqlite();
            cases.push(Case::new("invocant", &format!("{place}-{steps}"), prepare));
        }
    }
    cases
}

/// Calls the tool that its function names for the number of steps so far.
struct Calls<F>(F);

impl<F: Fn(usize) -> &'static str + Send + Sync + 'static> Model for Calls<F> {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let step = request.messages().len() / 2;
        let reply = Reply::tool_call(self.0(step), &format!(r#"{{"input":"Step {step}."}}"#));
        Box::pin(ready(Ok(reply.with_usage(Usage::new(1000, 20)))))
    }
}

fn agent(work: Work) -> Agent {
    let tool = |name| {
        let run =
            move |_: serde_json::Value| ready(Ok::<_, ToolError>("x".repeat(work.result_bytes)));
        Tool::new(name, "Gives a text", run)
    };
    let model =
        Calls(move |step| if work.always_asks || step >= work.steps { "ask" } else { "get" });
    let worker = Agent::builder("worker", model).tools([tool("get"), tool("ask").needs_approval()]);
    let worker = worker.max_turns(10_000).build().unwrap();
    match work.is_in_child {
        true => Agent::builder("lead", Calls(|_| "worker")).tool(worker.as_tool()).build().unwrap(),
        false => worker,
    }
}

/// A suspended call. Each invocation has a new runtime.
struct Waiting {
    store: Arc<dyn HistoryStore>,
    agent: Agent,
    request: Option<Pending>,
    steps: usize,
    tokio: tokio::runtime::Runtime,
    folder: TempDir,
}

impl Waiting {
    fn new(work: Work) -> Self {
        let mut this = Self {
            store: Arc::new(InMemoryStore::new()),
            agent: agent(work),
            request: None,
            steps: if work.always_asks { 0 } else { work.steps },
            tokio: current_thread(),
            folder: TempDir::new().unwrap(),
        };
        this.invoke(Invocation::new(&this.agent, "Go."));
        this.run(work.steps - this.steps);
        this
    }

    /// The log is made in memory, which is faster, and then copied.
    fn on_sqlite(mut self) -> Self {
        let log = self.log();
        self.store = self.tokio.block_on(async {
            let store = SqliteStore::open(self.folder.path().join("sessions.db")).await.unwrap();
            let hold = store.hold(Session::new(SESSION)).await.unwrap();
            hold.append_log(AppendLog::new(0, log.entries())).await.unwrap();
            hold.release().await;
            Arc::new(store)
        });
        self
    }

    fn log(&self) -> Log {
        self.tokio.block_on(self.store.read_log(ReadLog::new(Session::new(SESSION)))).unwrap()
    }

    fn invoke(&mut self, invocation: Invocation) {
        let error = self.tokio.block_on(async {
            let runtime = Runtime::builder().executor(TokioExecutor::current());
            let runtime = runtime.history(self.store.clone()).build().unwrap();
            runtime.invoke(invocation.session_id(SESSION)).await.unwrap_err()
        });
        assert_eq!(error.kind(), InvokeErrorKind::Suspended, "{error}");
        self.request = error.pending().first().cloned();
    }
}

impl Workload for Waiting {
    fn run(&mut self, times: usize) {
        for _ in 0..times {
            let request = self.request.take().unwrap();
            self.invoke(Invocation::resume(&self.agent).answer(request.id(), Answer::approve()));
            self.steps += 1;
        }
    }

    fn check(&mut self) {
        self.run(1);
        let top = self.log().into_conversation();
        let children = top.children();
        let messages = children.first().map_or(&top, |child| child.conversation()).messages();
        assert_eq!(messages.iter().filter(|it| it.text().starts_with('x')).count(), self.steps);
    }
}
