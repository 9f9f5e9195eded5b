use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use futures::executor::block_on;
use futures::future::join_all;
use invocant_core::Message;
use invocant_core::store::{StoreError, StoreErrorKind};
use invocant_postgres::{PostgresStore, PostgresStoreBuilder};
use invocant_store_tests::PATIENT;

use super::proxy;
use crate::support::{Database, postgres_sql, postgres_url, read, seed};

pub(super) fn connect(builder: PostgresStoreBuilder) -> Result<PostgresStore, StoreError> {
    block_on(builder.timeout(PATIENT).connect())
}

#[track_caller]
pub(super) fn assert_refused(url: &str, kind: StoreErrorKind, words: &str) {
    let builder = PostgresStore::builder(url);
    let error = connect(builder.clone()).unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(!format!("{error} {error:?} {builder:?}").contains("hunter2"), "{error:?}");
}

#[test]
fn a_bad_url_is_refused_without_showing_its_password() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = closed.local_addr().unwrap();
    for (url, words) in [
        ("host=SERVER password=hunter2", "must start with postgres://"),
        ("postgres://u:a@hunter2@SERVER/d", "%40"),
        ("postgres://SERVER/d?password=a@hunter2", "%40"),
        ("postgres://u:hunter2@SERVER0000/d", "port"),
        ("postgres://u:hunter2@SERVER/d?sslcert=a", "unknown option `sslcert`"),
        ("postgres://u:hunter2@SERVER/d?sslmode=verify", "sslmode is not known"),
        ("postgres://u:hunter2@SERVER/d?sslmode=verify-ca", "name your own root"),
        ("postgres://u:hunter2@SERVER/d?sslmode=require&sslrootcert=system", "use verify-full"),
        ("postgres://u:hunter2@SERVER/d?sslrootcert=no%20file", "no file cannot be read"),
        ("postgres://u:hunter2@SERVER/d?sslrootcert=Cargo.toml", "holds no certificate"),
    ] {
        assert_refused(
            &url.replace("SERVER", &server.to_string()),
            StoreErrorKind::InvalidInput,
            words,
        );
    }
    let empty = PostgresStore::builder(format!("postgres://{server}")).max_connections(0);
    assert!(connect(empty).unwrap_err().to_string().starts_with("max_connections is 0"));
}

#[test]
fn a_server_that_hangs_up_is_named() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap();
    std::thread::spawn(move || drop(listener.accept()));
    let url = format!("postgres://u:hunter2@{server}/d");
    assert_refused(&url, StoreErrorKind::Unavailable, &format!("PostgreSQL at {server}"));
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn a_wrong_password_is_named_and_not_shown() {
    let url = format!("postgres://invocant:hunter2@{}", postgres_url().split_once('@').unwrap().1);
    assert_refused(&url, StoreErrorKind::Unavailable, "password authentication failed");
}

#[test]
#[ignore = "needs the server and certificates of .ci/postgres"]
fn sslmode_means_what_it_does_in_libpq() {
    let database = Database::postgres();
    let (base, query) = database.location.split_once('?').unwrap();
    let root = query.split_once("sslrootcert=").unwrap().1;
    let stranger = root.replace("root.crt", "stranger.crt");
    // The same server, under a name that its certificate does not have.
    let misnamed = base.replace("127.0.0.1", "db.invalid") + "?hostaddr=127.0.0.1&";
    let named = format!("{base}?");
    let is_encrypted = |name: &str| {
        let ssl = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)";
        database.sql(&format!("{ssl} WHERE application_name = '{name}'")) == ["t"]
    };
    let cases = [
        (&named, "sslmode=disable".to_owned(), Ok(false)),
        (&named, String::new(), Ok(true)),
        (&misnamed, "sslmode=require".to_owned(), Ok(true)),
        (&misnamed, format!("sslmode=verify-ca&sslrootcert={root}"), Ok(true)),
        (
            &named,
            format!("sslmode=verify-full&sslrootcert={root}&channel_binding=require"),
            Ok(true),
        ),
        (&misnamed, format!("sslmode=verify-full&sslrootcert={root}"), Err("not valid for name")),
        (&misnamed, format!("sslrootcert={root}"), Err("not valid for name")),
        (&named, "sslmode=verify-full".to_owned(), Err("UnknownIssuer")),
        (&named, format!("sslmode=verify-ca&sslrootcert={stranger}"), Err("UnknownIssuer")),
        (&named, format!("sslmode=require&sslrootcert={stranger}"), Err("UnknownIssuer")),
    ];
    for (index, (base, query, expected)) in cases.into_iter().enumerate() {
        let url = format!("{base}application_name=case{index}&{query}");
        match expected {
            Ok(encrypted) => {
                let _store = connect(PostgresStore::builder(url)).unwrap();
                assert_eq!(is_encrypted(&format!("case{index}")), encrypted, "{query}");
            }
            Err(words) => assert_refused(&url, StoreErrorKind::Unavailable, words),
        }
    }
    let trusting = |path| PostgresStore::builder(base).root_certificates(fs::read(path).unwrap());
    connect(trusting(root)).unwrap();
    assert!(connect(trusting(&stranger)).unwrap_err().to_string().contains("UnknownIssuer"));

    let (plain, faults) = proxy::start(&database);
    faults.refuses_tls.store(true, SeqCst);
    connect(PostgresStore::builder(&plain)).unwrap();
    for query in ["sslmode=require", "sslmode=verify-full", &format!("sslrootcert={root}")] {
        assert_refused(
            &format!("{plain}?{query}"),
            StoreErrorKind::Unavailable,
            "does not support TLS",
        );
    }
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn another_programs_tables_are_left_untouched() {
    let database = Database::postgres();
    for (name, sql) in [
        ("invocant_messages", "CREATE TABLE invocant_messages (x int)"),
        ("invocant_schema", "CREATE TABLE invocant_schema AS SELECT 1 AS version"),
    ] {
        database.sql(sql);
        assert_refused(&database.location, StoreErrorKind::Incompatible, name);
        assert_eq!(
            database.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"),
            [name]
        );
        database.sql(&format!("DROP TABLE {name}"));
    }
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn an_encoding_that_cannot_hold_every_text_is_refused() {
    let database = Database::postgres_with("ENCODING 'LATIN1' LOCALE 'C'");
    assert_refused(&database.location, StoreErrorKind::Incompatible, "LATIN1");
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn many_stores_create_the_tables_at_once_in_the_schema_that_the_url_names() {
    let database = Database::postgres();
    for schema in ["one", "two", "three"] {
        database.sql(&format!("CREATE SCHEMA {schema}"));
        let url = format!("{}&options=-csearch_path%3D{schema}", database.location);
        block_on(async {
            let connect = |_| PostgresStore::builder(&url).timeout(PATIENT).connect();
            let stores =
                Vec::from_iter(join_all((0..8).map(connect)).await.into_iter().map(Result::unwrap));
            assert_eq!(read(&stores[0], "s").await, []);
            seed(&stores[1], "s", &[Message::user(schema)]).await;
        });
        assert_eq!(database.sql(&format!("TABLE {schema}.invocant_schema")), ["3"]);
    }
}

#[test]
#[ignore = "needs POSTGRES_URL: run .ci/postgres"]
fn tables_that_exist_need_no_right_to_create() {
    let database = Database::postgres();
    drop(block_on(database.open()));
    let role = format!("limited_{}", std::process::id());
    database.sql(&format!(
        "CREATE ROLE {role}; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}"
    ));
    let url = format!("{}&options=-crole%3D{role}", database.location);
    let store = connect(PostgresStore::builder(url)).unwrap();
    block_on(invocant_testing::check_store(&store)).unwrap();
    drop(database);
    postgres_sql(&postgres_url(), &format!("DROP ROLE {role}"));
}
