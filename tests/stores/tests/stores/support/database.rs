use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fs, process, thread};

use invocant_store_tests::{PATIENT, Store, open};
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::Value;
use tokio_postgres::{NoTls, SimpleQueryMessage};

/// A new database with no tables, which is deleted with this value.
pub(crate) struct Database {
    pub(crate) location: String,
    kind: Kind,
}

enum Kind {
    Sqlite { _folder: tempfile::TempDir },
    Postgres { name: String },
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let location = folder.path().join("sessions.db").to_str().unwrap().to_owned();
        Self { location, kind: Kind::Sqlite { _folder: folder } }
    }

    pub(crate) fn postgres() -> Self {
        Self::postgres_with("")
    }

    pub(crate) fn postgres_with(options: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}_{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let url = postgres_url();
        postgres_sql(&url, &format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
        let (base, query) = url.split_once('?').unwrap_or((&url, ""));
        let location = format!("{}/{name}?{query}", base.rsplit_once('/').unwrap().0);
        Self { location, kind: Kind::Postgres { name } }
    }

    /// The same database with no TLS or SCRAM, which would take up most of a short process's life.
    pub(crate) fn with_quick_login(mut self) -> Self {
        if let Some((base, _)) = self.location.split_once('?') {
            self.location = format!("{base}?sslmode=disable");
        }
        self
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        matches!(self.kind, Kind::Sqlite { .. })
    }

    /// The lease outlasts any test, so one that needs it to run out hangs and does not pass.
    pub(crate) async fn open(&self) -> Arc<dyn Store> {
        open(&self.location, Duration::from_secs(86_400)).await.unwrap()
    }

    /// Runs the statements of this kind of database, and gives the first column of their rows.
    pub(crate) fn either(&self, sqlite: &str, postgres: &str) -> Vec<String> {
        self.sql(if self.is_sqlite() { sqlite } else { postgres })
    }

    pub(crate) fn sql(&self, sql: &str) -> Vec<String> {
        if !self.is_sqlite() {
            return postgres_sql(&self.location, sql);
        }
        let connection = rusqlite::Connection::open(&self.location).unwrap();
        connection.busy_timeout(PATIENT).unwrap();
        let (mut statements, mut column) = (rusqlite::Batch::new(&connection, sql), Vec::new());
        while let Some(mut statement) = statements.next().unwrap() {
            let rows = statement.query_map([], |row| row.get(0)).unwrap();
            column.extend(rows.map(|value| match value.unwrap() {
                Value::Text(text) => text,
                Value::Integer(number) => number.to_string(),
                other => format!("{other:?}"),
            }));
        }
        column
    }

    /// Keeps every store from writing to a SQLite file, until the connection is dropped.
    pub(crate) fn lock(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(&self.location).unwrap();
        connection.busy_timeout(PATIENT).unwrap();
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        connection
    }

    /// Whether somebody keeps a SQLite file locked for a second.
    pub(crate) fn is_locked(&self) -> bool {
        let connection = rusqlite::Connection::open(&self.location).unwrap();
        connection.busy_timeout(Duration::from_secs(1)).unwrap();
        connection.execute_batch("BEGIN IMMEDIATE").is_err()
    }

    /// Fills this new database with the fixture of a stored format.
    pub(crate) fn load_fixture(&self, version: u32) {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
        if self.is_sqlite() {
            let file = fs::read(format!("{folder}/sqlite-v{version}.db")).unwrap();
            fs::write(&self.location, file).unwrap();
        } else {
            self.sql(&fs::read_to_string(format!("{folder}/postgres-v{version}.sql")).unwrap());
        }
    }

    pub(crate) fn number(&self, sqlite: &str, postgres: &str) -> i64 {
        self.either(sqlite, postgres)[0].parse().unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let (Kind::Postgres { name }, false) = (&self.kind, thread::panicking()) {
            postgres_sql(&postgres_url(), &format!("DROP DATABASE {name} WITH (FORCE)"));
        }
    }
}

pub(crate) fn postgres_url() -> String {
    env::var("POSTGRES_URL").expect("POSTGRES_URL is not set: run .ci/postgres")
}

pub(crate) fn postgres_sql(url: &str, sql: &str) -> Vec<String> {
    let run = async {
        let (client, connection) =
            tokio_postgres::connect(url.split('?').next().unwrap(), NoTls).await.unwrap();
        tokio::spawn(connection);
        let messages = client.simple_query(sql).await.unwrap();
        Vec::from_iter(messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("NULL").to_owned()),
            _ => None,
        }))
    };
    let tokio = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    thread::scope(|scope| scope.spawn(|| tokio().block_on(run)).join().unwrap())
}
