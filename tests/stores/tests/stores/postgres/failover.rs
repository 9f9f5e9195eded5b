//! URLs with several hosts, and servers that are set up to lose commits.

use std::env;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::executor::block_on;
use invocant_core::Message;
use invocant_core::store::inbox::{Inbox, Post, RemoveItems};
use invocant_core::store::{
    Forget, Fork, HistoryStore, MemoryScope, MemoryStore, Remember, Session, SetMetadata,
    StoreErrorKind,
};
use invocant_postgres::PostgresStore;

use super::connecting::{assert_refused, connect};
use super::proxy;
use crate::support::{Database, read, seed, until};

/// The host and port of a URL.
fn host(url: &str) -> &str {
    url.split_once('@').unwrap().1.split('/').next().unwrap()
}

fn with_first_host(first: &str, url: &str) -> String {
    url.replacen('@', &format!("@{first},"), 1)
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_silent_host_is_passed_over_at_the_start_and_later() {
    let database = Database::postgres();
    let [(first, first_faults), (second, second_faults)] =
        [(); 2].map(|()| proxy::start(&database));
    let url = with_first_host(host(&first), &second) + "?sslmode=disable";
    first_faults.is_silent.store(true, SeqCst);
    let store = PostgresStore::builder(url).timeout(Duration::from_secs(6));
    let store = block_on(store.connect()).unwrap();
    block_on(seed(&store, "s", &[Message::user("stored")]));
    first_faults.is_silent.store(false, SeqCst);
    second_faults.is_silent.store(true, SeqCst);
    until(|| block_on(store.read(Session::new("s"))).is_ok());
    assert_eq!(block_on(read(&store, "s")).len(), 1);
}

#[test]
#[ignore = "needs PGBOUNCER_URL: run .ci/postgres"]
fn a_host_that_allows_no_writes_is_passed_over() {
    let database = Database::postgres().with_quick_login();
    let name = database.sql("SELECT current_database()").remove(0);
    let pooler = env::var("PGBOUNCER_URL").unwrap();
    // The pooler keeps a connection from before the change, so only it still allows writes.
    let writable = format!("{pooler}/{name}?sslmode=disable");
    drop(connect(PostgresStore::builder(&writable)).unwrap());
    database.sql(&format!("ALTER DATABASE {name} SET default_transaction_read_only = on"));
    let both = with_first_host(host(&database.location), &writable);
    for (session, query) in [("a", ""), ("b", "&target_session_attrs=primary")] {
        let store = connect(PostgresStore::builder(format!("{both}{query}")).max_connections(1));
        let store = store.unwrap();
        block_on(seed(&store, session, &[Message::user("stored")]));
    }
    let only = format!("{}&target_session_attrs=primary", database.location);
    assert_refused(&only, StoreErrorKind::Unavailable, "does not allow writes");
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn each_write_waits_for_the_disk_whatever_the_server_is_set_to() {
    for (setting, expected) in [("off", "on"), ("remote_apply", "remote_apply")] {
        let database = Database::postgres().with_quick_login();
        let url = format!("{}&options=-csynchronous_commit%3D{setting}", database.location);
        let store = connect(PostgresStore::builder(url)).unwrap();
        // A deferred trigger runs as its transaction commits.
        database.sql(
            "CREATE TABLE commits (setting text);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO commits VALUES (current_setting('synchronous_commit'));
                 RETURN NULL;
             END $$",
        );
        for table in ["invocant_sessions", "invocant_memories"] {
            database.sql(&format!(
                "CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON {table}
                 INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()"
            ));
        }
        block_on(async {
            let ([session, copy], scope) = (["s", "copy"].map(Session::new), MemoryScope::key("k"));
            seed(&store, "s", &[Message::user("q")]).await;
            store.post(Post::new(session, "item")).await.unwrap();
            let item = [store.read_items(session).await.unwrap().pulse().last_item()];
            store.remove_items(RemoveItems::new(session, &item)).await.unwrap();
            let title = "title".into();
            store.set_metadata(SetMetadata::new(session, &title)).await.unwrap();
            store.set_metadata(SetMetadata::new(copy, &title).or_create()).await.unwrap();
            store.fork(Fork::new(session, copy)).await.unwrap();
            store.undo(session).await.unwrap();
            store.delete(session).await.unwrap();
            store.remember(Remember::new(&scope, "fact")).await.unwrap();
            store.forget(Forget::all(&scope)).await.unwrap();
        });
        assert_eq!(database.sql("TABLE commits"), [expected; 12]);
    }
}
