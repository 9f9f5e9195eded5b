//! Opening a file: finding out whose it is before anything is written to it, and bringing
//! it to the current format.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use invocant_core::store::StoreErrorKind;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, ffi};

use crate::error::{Error, Result};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Invc");
/// Each step leads from one format to the next. A new file takes them all, as an old one did.
const STEPS: [&str; 3] =
    [include_str!("format-1.sql"), include_str!("format-2.sql"), include_str!("format-3.sql")];
const VERSION: i32 = STEPS.len() as i32;
const PAGE_BYTES: u64 = 4096;

/// The connection that writes, to a file that is of the current format.
pub(crate) fn writer(path: &Path, timeout: Duration) -> Result<Connection> {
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

/// A further connection to a file that [`writer`] has opened.
pub(crate) fn reader(path: &Path, timeout: Duration) -> Result<Connection> {
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(timeout)?;
    connection.pragma_update(None, "query_only", true)?;
    Ok(connection)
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
        match version(&connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?) {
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
    // Closing a connection normally copies the write-ahead log into the database. That is turned
    // off while the format is checked, so that a file which is refused stays unchanged.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has("-wal"))?;
    let found = version(&connection)?;
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    if connection.is_readonly(rusqlite::MAIN_DB)? {
        let cause = "the file is read-only: allow this user to write to it";
        return Err(Error::new(StoreErrorKind::Unavailable, cause));
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216",
    )?;
    if found < VERSION {
        upgrade(&mut connection)?;
    }
    connection.pragma_update(None, "foreign_keys", true)?;
    Ok(connection)
}

/// Takes the missing steps in one transaction, so that a kill leaves the file in one format or the
/// other. Of several processes, those that get the lock later find nothing left to do.
fn upgrade(connection: &mut Connection) -> Result {
    // A table that is made anew must not take the rows that refer to it along when it is dropped.
    connection.pragma_update(None, "foreign_keys", false)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for step in &STEPS[version(&transaction)? as usize..] {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", VERSION)?;
    Ok(transaction.commit()?)
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_millis(10))?;
    connection.set_prepared_statement_cache_capacity(128);
    Ok(connection)
}

/// The database's format, or 0 if it is empty. A newer one, or another program's, is an error.
fn version(connection: &Connection) -> Result<i32> {
    let marks: (i32, i32, bool) = connection.query_row(
        "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match marks {
        (0, 0, false) => Ok(0),
        (APPLICATION_ID, version @ 1..=VERSION, _) => Ok(version),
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
