//! What only a server can do.

mod connecting;
mod erasing;
mod failover;
mod faults;
mod listening;
mod pooler;
mod proxy;
mod settings;

use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc;
use futures::executor::block_on;
use futures::future::join_all;
use invocant_core::store::{
    HistoryStore, ListSessions, MemoryScope, MemoryStore, Remember, Session, StoreErrorKind,
};
use invocant_core::{
    Agent, BoxFuture, CancellationToken, Message, Model, ModelError, ModelRequest, Reply,
};
use invocant_postgres::PostgresStore;
use invocant_store_tests::PATIENT;

use crate::support::{Database, on_smol, on_tokio, read, say, seed, texts, until};

const CONNECTIONS: &str = "SELECT state FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'invocant'";

/// Says that it was asked, and answers when the token is cancelled.
struct Slow(mpsc::UnboundedSender<()>, CancellationToken);

impl Model for Slow {
    fn reply<'a>(&'a self, request: ModelRequest<'a>) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            self.0.unbounded_send(()).unwrap();
            self.1.cancelled().await;
            Ok(Reply::text(request.messages().last().unwrap().text()))
        })
    }
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_thousand_calls_wait_on_a_model_over_a_pool_of_ten() {
    let test = async |setting: crate::support::Setting| {
        let database = Database::postgres();
        let store = PostgresStore::builder(&database.location).max_connections(10).timeout(PATIENT);
        let store = store.connect().await.unwrap();
        let ((asked, was_asked), answer) = (mpsc::unbounded(), CancellationToken::new());
        let agent = Agent::builder("a", Slow(asked, answer.clone()));
        let runtime = setting.runtime_with(agent, store.clone());
        let ids = Vec::from_iter((0..1000).map(|number| number.to_string()));
        let calls = Vec::from_iter(ids.iter().map(|id| runtime.invoke_async(say(id, id))));
        assert_eq!(was_asked.take(1000).count().await, 1000);

        let held = "SELECT count(*) FROM invocant_sessions WHERE holder IS NOT NULL";
        assert_eq!(database.sql(held), ["1000"]);
        assert!((1..=10).contains(&database.sql(CONNECTIONS).len()));
        until(|| database.sql(CONNECTIONS).iter().all(|state| state == "idle"));
        answer.cancel();
        for (id, output) in ids.iter().zip(join_all(calls).await) {
            assert_eq!(output.unwrap().text(), id);
            assert_eq!(texts(&read(&store, id).await), [id, id]);
        }
        until(|| database.sql(held) == ["0"]);
    };
    on_tokio(None, test);
    on_smol(None, test);
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn waiting_for_a_session_holds_no_connection() {
    block_on(async {
        let database = Database::postgres();
        let holder = database.open().await;
        let store = PostgresStore::builder(&database.location).max_connections(1).timeout(PATIENT);
        let store = store.connect().await.unwrap();
        let ids = Vec::from_iter((0..20).map(|number| number.to_string()));
        let holds = join_all(ids.iter().map(|id| holder.hold(Session::new(id)))).await;
        let mut waits = Box::pin(join_all(ids.iter().map(|id| store.hold(Session::new(id)))));
        assert!(futures::poll!(&mut waits).is_pending());
        seed(&store, "free", &[Message::user("stored")]).await;
        drop(holds);
        assert!(waits.await.iter().all(Result::is_ok));
    });
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn dropping_the_store_closes_its_connections() {
    let database = Database::postgres();
    let store = block_on(database.open());
    assert_eq!(database.sql(CONNECTIONS).len(), 1);
    drop(store);
    until(|| database.sql(CONNECTIONS).is_empty());
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn the_limits_are_as_stated() {
    block_on(async {
        let database = Database::postgres();
        let store: Arc<_> = database.open().await;
        // No two characters are the same, so that neither the id nor the terms shrink.
        let id: String = ('\u{4e00}'..).step_by(29).take(666).chain("ab".chars()).collect();
        let text: String = ('\u{4e00}'..='\u{9fff}').chain(('\u{ac00}'..).take(853)).collect();
        let (scope, text) = (MemoryScope::session(&id), text + "a");
        assert_eq!((id.len(), text.len()), (2000, 65_536));
        seed(&*store, &id, &[Message::user("stored")]).await;
        assert_eq!(store.list(ListSessions::new(9)).await.unwrap(), [&*id]);
        assert_eq!(store.remember(Remember::new(&scope, &text)).await.unwrap().text(), text);
        for (error, limit) in [
            (store.hold(Session::new(&(id + "c"))).await.err().unwrap(), "2000"),
            (store.remember(Remember::new(&scope, &(text + "b"))).await.unwrap_err(), "65536"),
        ] {
            assert_eq!(error.kind(), StoreErrorKind::InvalidInput);
            assert!(error.to_string().contains(limit), "{error}");
        }
    });
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn the_store_conforms_where_transactions_are_serializable() {
    let mut database = Database::postgres();
    database.location += "&options=-cdefault_transaction_isolation%3Dserializable";
    block_on(async { invocant_testing::check_store(&database.open().await).await.unwrap() });
}
