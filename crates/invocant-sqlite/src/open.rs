//! Opening a file: finding out whose it is before anything is written to it.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use invocant_core::store::StoreErrorKind;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, ffi};

use crate::error::{Error, Result};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Invc");
const VERSION: i32 = 1;
const PAGE_BYTES: u64 = 4096;

pub(crate) fn open(path: &Path, timeout: Duration) -> Result<Connection> {
    // An absolute path is never taken for a `file:` URI or a temporary database.
    let path = std::path::absolute(path).ok().filter(|_| path != ":memory:").ok_or_else(|| {
        let cause = "that is not the path of a file: for a store without one, use InMemoryStore";
        Error::new(StoreErrorKind::InvalidInput, cause)
    })?;
    let deadline = Instant::now() + timeout;
    loop {
        // SQLite does not wait for a lock while it changes to WAL, so the waiting is done here.
        match attempt(&path) {
            Err(error) if error.is_busy() && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

fn attempt(path: &Path) -> Result<Connection> {
    // The file is never read from here: closing it would drop this process's SQLite locks on it.
    let bytes = fs::metadata(path).map_or(0, |file| file.len());
    // SQLite takes a file of one byte for an empty one, and overwrites it.
    if bytes == 1 {
        return Err(foreign());
    }
    let real_path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let has = |suffix: &str| {
        let mut name = real_path.clone().into_os_string();
        name.push(suffix);
        Path::new(&name).exists()
    };
    // Reading through a writable connection would roll a journal back. Ours has a journal only
    // while it is a single page.
    if bytes > PAGE_BYTES && has("-journal") {
        match is_empty(&connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?) {
            Err(Error::Sqlite(rusqlite::Error::SqliteFailure(error, _)))
                if error.extended_code.get() == ffi::SQLITE_READONLY_ROLLBACK =>
            {
                return Err(foreign());
            }
            result => result?,
        };
    }
    let mut connection =
        connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
    // Closing a file that is refused must not move its log into it.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has("-wal"))?;
    let was_empty = is_empty(&connection)?;
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    if connection.is_readonly(rusqlite::MAIN_DB)? {
        let cause = "the file is read-only: allow this user to write to it";
        return Err(Error::new(StoreErrorKind::Unavailable, cause));
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216",
    )?;
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    connection.set_prepared_statement_cache_capacity(32);
    if was_empty {
        let transaction = connection.transaction()?;
        if is_empty(&transaction)? {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", VERSION)?;
        }
        transaction.commit()?;
    }
    Ok(connection)
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_millis(10))?;
    Ok(connection)
}

/// Whether the database is empty. One that is neither empty nor of this version is an error.
fn is_empty(connection: &Connection) -> Result<bool> {
    let marks: (i32, i32, bool) = connection.query_row(
        "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match marks {
        (0, 0, false) => Ok(true),
        (APPLICATION_ID, VERSION, _) => Ok(false),
        (APPLICATION_ID, version, _) if version > VERSION => Err(Error::new(
            StoreErrorKind::Incompatible,
            format!(
                "the database has schema version {version}, and this release of Invocant reads \
                 version {VERSION}: upgrade Invocant"
            ),
        )),
        _ => Err(foreign()),
    }
}

fn foreign() -> Error {
    Error::new(StoreErrorKind::Incompatible, "the file is another program's: choose another path")
}
