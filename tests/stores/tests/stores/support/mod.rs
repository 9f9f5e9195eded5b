mod database;
mod spy;
mod worker;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use database::{Database, postgres_sql, postgres_url};
use invocant_core::executor::Executor;
use invocant_core::store::{AppendLog, HistoryStore, InMemoryStore, Session};
use invocant_core::{AgentBuilder, Invocation, Message, Runtime};
use invocant_smol::SmolExecutor;
use invocant_store_tests::{PATIENT, Store};
use invocant_tokio::TokioExecutor;
pub(crate) use spy::Spy;
pub(crate) use worker::Worker;

/// Runs each `async fn(Setting)` with every store, on tokio and on smol.
macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::support::{Database, on_smol, on_tokio};

            #[test]
            fn in_memory() {
                on_tokio(None, super::$test);
                on_smol(None, super::$test);
            }

            #[test]
            fn sqlite() {
                on_tokio(Some(Database::sqlite()), super::$test);
                on_smol(Some(Database::sqlite()), super::$test);
            }

            #[test]
            #[ignore = "needs POSTGRES_URL: run .ci/postgres"]
            fn postgres() {
                on_tokio(Some(Database::postgres()), super::$test);
                on_smol(Some(Database::postgres()), super::$test);
            }
        }
    )+};
}

/// Runs each `async fn(Setting)` with the in-memory store, on tokio and on smol.
macro_rules! on_both_executors {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn tokio() {
                crate::support::on_tokio(None, super::$test);
            }

            #[test]
            fn smol() {
                crate::support::on_smol(None, super::$test);
            }
        }
    )+};
}

/// Runs each `async fn(&Database)` on both databases, with no executor.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use futures::executor::block_on;

            use crate::support::Database;

            #[test]
            fn sqlite() {
                block_on(super::$test(&Database::sqlite()));
            }

            #[test]
            #[ignore = "needs POSTGRES_URL: run .ci/postgres"]
            fn postgres() {
                block_on(super::$test(&Database::postgres().with_quick_login()));
            }
        }
    )+};
}

pub(crate) struct Setting {
    pub(crate) store: Arc<dyn Store>,
    executor: Arc<dyn Executor>,
}

impl Setting {
    async fn new(database: Option<&Database>, executor: impl Executor) -> Self {
        let store = match database {
            Some(database) => database.open().await,
            None => Arc::new(InMemoryStore::new()),
        };
        Self { store, executor: Arc::new(executor) }
    }

    pub(crate) fn runtime(&self, agent: AgentBuilder) -> Runtime {
        self.runtime_with(agent, self.store.clone())
    }

    pub(crate) fn runtime_with(&self, agent: AgentBuilder, store: impl HistoryStore) -> Runtime {
        let runtime = Runtime::builder().executor(self.executor.clone()).history(store);
        runtime.agent(agent.build().unwrap()).build().unwrap()
    }
}

pub(crate) fn on_tokio(database: Option<Database>, test: impl AsyncFnOnce(Setting)) {
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build();
    let setting = async { Setting::new(database.as_ref(), TokioExecutor::current()).await };
    tokio.unwrap().block_on(async { test(setting.await).await });
}

pub(crate) fn on_smol(database: Option<Database>, test: impl AsyncFnOnce(Setting)) {
    smol::block_on(async {
        test(Setting::new(database.as_ref(), SmolExecutor::global()).await).await
    });
}

pub(crate) fn say(session: &str, message: &str) -> Invocation {
    Invocation::new("a", message).session_id(session)
}

pub(crate) async fn done() -> String {
    "done".to_owned()
}

pub(crate) async fn read(store: &dyn HistoryStore, session: &str) -> Vec<Message> {
    store.read(Session::new(session)).await.unwrap().into_messages()
}

/// Starts a session with `messages`.
pub(crate) async fn seed(store: &dyn HistoryStore, session: &str, messages: &[Message]) {
    let hold = store.hold(Session::new(session)).await.unwrap();
    let entries = Vec::from_iter(messages.iter().cloned().map(Into::into));
    hold.append_log(AppendLog::new(0, &entries)).await.unwrap();
    hold.release().await;
}

pub(crate) fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(Message::text).collect()
}

/// Checks that `messages` are whole exchanges of the test agent, and gives their questions.
#[track_caller]
pub(crate) fn whole_exchanges(messages: &[Message]) -> Vec<&str> {
    invocant_testing::check_conversation(&messages.to_vec().into()).unwrap();
    let texts = texts(messages);
    for exchange in texts.chunks(4) {
        assert_eq!(exchange, [exchange[0], "", "done", exchange[0]]);
    }
    texts.into_iter().step_by(4).collect()
}

/// Seeded, so that every run aims at the same moments.
pub(crate) fn random(state: &mut u64, below: u64) -> u64 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*state >> 33) % below
}

/// Waits for a state that only a database can tell of.
#[track_caller]
pub(crate) fn until(mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENT, "the state never came");
        std::thread::sleep(Duration::from_millis(5));
    }
}
