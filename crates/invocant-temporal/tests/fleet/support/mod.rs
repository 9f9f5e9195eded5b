//! One test's server, store and workers.

mod agent;
mod notes;
mod server;
mod worker;

use std::env;
use std::path::Path;
use std::time::{Duration, Instant};

pub use agent::{Setup, runtime};
use invocant::store::{HistoryStore, PostgresStore, Session};
use invocant::{InvokeStatus, Message, Pending};
use invocant_temporal::{Call, CallHandle, Client, Error, ErrorKind, Outcome};
pub use notes::Notes;
use serde_json::Value;
pub use server::{Server, connect};
use tempfile::TempDir;
use temporalio_client::{UntypedWorkflow, WorkflowExecutionInfo, WorkflowHandle};
pub use worker::{Process, otel};

pub const QUEUE: &str = "invocant";

pub struct Fleet {
    pub server: Server,
    pub client: Client,
    pub notes: Notes,
    pub setup: Setup,
    pub store: PostgresStore,
    _folder: TempDir,
}

impl Fleet {
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    /// `configure` can change the server before it starts.
    pub async fn with(configure: impl FnOnce(&mut Server)) -> Self {
        let folder = TempDir::new().unwrap();
        let mut server = Server::new(folder.path());
        configure(&mut server);
        server.start().await;
        let setup = Setup::new(&server.address, folder.path());
        Self {
            client: Client::connect(&server.address, QUEUE).await.unwrap(),
            notes: Notes::new(folder.path()),
            store: setup.store().await,
            server,
            setup,
            _folder: folder,
        }
    }

    /// A worker in a process of its own, which is killed when this is dropped.
    pub fn worker(&self) -> Process {
        Process::start(&self.setup)
    }

    pub async fn start(&self, session: &str, plan: Value) -> CallHandle {
        self.client.start(call(session, plan)).await.unwrap()
    }

    pub async fn messages(&self, session: &str) -> Vec<Message> {
        let conversation = self.store.read(Session::new(session)).await.unwrap();
        invocant::testing::check_conversation(&conversation).unwrap();
        conversation.into_messages()
    }

    pub async fn results(&self, session: &str) -> Vec<String> {
        let messages = self.messages(session).await;
        let results = messages.iter().filter_map(Message::as_tool_result);
        results.map(|result| result.content().text().to_owned()).collect()
    }

    pub async fn said(&self, session: &str) -> Vec<String> {
        let messages = self.messages(session).await;
        let said = messages.iter().filter(|message| matches!(message, Message::User { .. }));
        said.map(|message| message.text().to_owned()).collect()
    }

    /// Each of the workflow's runs, the last first: its history as JSON, and its size in Temporal.
    pub async fn runs(&self, id: &str) -> Vec<(Value, i64)> {
        let (client, mut runs, mut run) = (connect(&self.server.address).await, Vec::new(), None);
        loop {
            let info = WorkflowExecutionInfo::builder().namespace("default").workflow_id(id);
            let handle: WorkflowHandle<_, UntypedWorkflow> =
                WorkflowHandle::new(client.clone(), info.maybe_run_id(run).build());
            let json = handle.fetch_history(Default::default()).to_json().await.unwrap();
            let history: Value = serde_json::from_slice(&json).unwrap();
            let described = handle.describe(Default::default()).await.unwrap().raw_description;
            let started =
                &history["events"][0]["attributes"]["WorkflowExecutionStartedEventAttributes"];
            let before = started["continued_execution_run_id"].as_str().unwrap();
            run = Some(before.to_owned()).filter(|run| !run.is_empty());
            runs.push((history, described.workflow_execution_info.unwrap().history_size_bytes));
            if run.is_none() {
                return runs;
            }
        }
    }

    /// Checks that the workflow's first run replays. `RECORD_HISTORIES=1` keeps it as a new fixture.
    pub async fn record(&self, name: &str, id: &str) {
        let json = serde_json::to_string(&self.runs(id).await.pop().unwrap().0).unwrap();
        crate::histories::replay(json.as_bytes()).await.unwrap();
        let file = Path::new("tests/fixtures").join(name).with_extension("json");
        if env::var_os("RECORD_HISTORIES").is_some() && !file.exists() {
            std::fs::write(file, json + "\n").unwrap();
        }
    }
}

/// A call whose message is a plan for the test agent. Its dead worker is noticed soon.
pub fn call(session: &str, plan: Value) -> Call {
    Call::new("agent", session, plan.to_string()).heartbeat_timeout(Duration::from_secs(5))
}

/// Asks until `check` gives something. The other processes have no way to wake this one.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(300), "{what} never happened");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn first_pending(call: &CallHandle) -> Pending {
    eventually("a request", async || call.pending().await.ok()?.into_iter().next()).await
}

/// The call's result, with a limit so that a stuck call fails its test.
async fn result(call: &CallHandle) -> Result<Outcome, Error> {
    tokio::time::timeout(Duration::from_secs(900), call.result()).await.expect("the call is stuck")
}

/// The outcome of a call that must have an answer.
pub async fn end(call: &CallHandle) -> Outcome {
    result(call).await.unwrap()
}

/// The outcome in the error of a call that must have none.
pub async fn unanswered(call: &CallHandle) -> Outcome {
    let error = result(call).await.unwrap_err();
    let outcome = error.outcome().unwrap_or_else(|| panic!("{error}"));
    let is_cancelled = outcome.status() == InvokeStatus::Cancelled;
    assert_eq!(error.kind(), if is_cancelled { ErrorKind::Cancelled } else { ErrorKind::Failed });
    assert_eq!(Some(&*error.to_string()), outcome.error());
    outcome.clone()
}
