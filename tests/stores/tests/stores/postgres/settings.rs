//! URLs as hosts hand them out, passwords that change, and the rights that an upgrade needs.

use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use invocant_core::Message;
use invocant_core::store::{HistoryStore, ListSessions, Session, StoreErrorKind};
use invocant_postgres::PostgresStore;

use super::connecting::{assert_refused, connect};
use crate::support::{Database, postgres_sql, postgres_url, read, seed};

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_url_that_was_made_for_another_client_connects() {
    let database = Database::postgres();
    for end in [
        "&pgbouncer=true&connection_limit=1",
        "&gssencmode=disable&client_encoding=UTF8&keepalives_count=3",
        "\r\n",
        "&schema=named%20here\n",
    ] {
        connect(PostgresStore::builder(format!(" {}{end}", database.location))).unwrap();
    }
    assert_eq!(database.sql(r#"TABLE "named here".invocant_schema"#), ["3"]);
    let encrypted = format!("{}&gssencmode=require", database.location);
    assert_refused(&encrypted, StoreErrorKind::InvalidInput, "GSSAPI");
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_schemas_name_is_only_text() {
    let database = Database::postgres();
    for name in ["Tenant", "tenant", "a\"; DROP $$ 'SCHEMA.\n%s"] {
        let store = connect(PostgresStore::builder(&database.location).schema(name)).unwrap();
        block_on(seed(&store, "s", &[Message::user(name)]));
        assert_eq!(block_on(read(&store, "s")), [Message::user(name)]);
    }
    assert_eq!(database.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), ["0"]);
    for name in ["", "a\0", &"long".repeat(16)] {
        let error = connect(PostgresStore::builder(&database.location).schema(name)).unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::InvalidInput, "{error}");
    }
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn each_new_connection_asks_for_the_password() {
    let (database, role) = (Database::postgres(), format!("rotating_{}", std::process::id()));
    database.sql(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'first'; GRANT CREATE ON SCHEMA public TO {role}"
    ));
    let url = format!("postgres://{role}@{}", database.location.split_once('@').unwrap().1);
    let vault = Arc::new(Mutex::new(Some(Ok("first"))));
    let secrets = vault.clone();
    let store = connect(PostgresStore::builder(url).fetch_password(move || {
        let password = *secrets.lock().unwrap();
        async move { password.expect("a bug in the function").map(str::to_owned) }
    }))
    .unwrap();
    database.sql(&format!(
        "ALTER ROLE {role} PASSWORD 'second';
         SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = '{role}'"
    ));
    for (password, words) in [
        (Some(Ok("first")), "password authentication failed"),
        (Some(Err("the vault is sealed")), "fetch_password failed: the vault is sealed"),
        (None, "fetch_password failed: it panicked"),
    ] {
        *vault.lock().unwrap() = password;
        let error = block_on(store.read(Session::new("s"))).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    *vault.lock().unwrap() = Some(Ok("second"));
    block_on(seed(&store, "s", &[Message::user("stored")]));
    drop(database);
    postgres_sql(&postgres_url(), &format!("DROP ROLE {role}"));
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn the_owner_upgrades_and_other_roles_keep_their_rights() {
    let database = Database::postgres();
    let [owner, app] = ["owner", "app"].map(|name| format!("{name}_{}", std::process::id()));
    database.load_fixture(1);
    database.sql(&format!(
        "CREATE ROLE {owner}; CREATE ROLE {app}; GRANT CREATE ON SCHEMA public TO {owner};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {app}"
    ));
    for table in ["schema", "sessions", "messages", "memories"] {
        database.sql(&format!("ALTER TABLE invocant_{table} OWNER TO {owner}"));
    }
    let url = |role: &str| format!("{}&options=-crole%3D{role}", database.location);
    assert_refused(&url(&app), StoreErrorKind::Unavailable, "connect once as their owner");
    assert_eq!(database.sql("TABLE invocant_schema"), ["1"]);

    connect(PostgresStore::builder(url(&owner))).unwrap();
    let store = connect(PostgresStore::builder(url(&app))).unwrap();
    assert_eq!(block_on(read(&store, "alice")).len(), 9);
    for id in block_on(store.list(ListSessions::new(9))).unwrap() {
        block_on(store.delete(Session::new(&id))).unwrap();
    }
    block_on(invocant_testing::check_history_store(&store)).unwrap();
    drop(database);
    postgres_sql(&postgres_url(), &format!("DROP ROLE {owner}, {app}"));
}
