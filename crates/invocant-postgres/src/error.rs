use std::error::Error as _;
use std::{io, iter};

use invocant_core::store::{StoreError, StoreErrorKind};
use tokio_postgres::error::SqlState;

pub(crate) type Result<T = (), E = StoreError> = std::result::Result<T, E>;

/// Leaves room for a scope's prefix in an entry of a B-tree, which holds 2,704 bytes.
const MAX_KEY_BYTES: usize = 2000;

pub(crate) fn invalid(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::InvalidInput, message)
}

pub(crate) fn unavailable(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, message)
}

pub(crate) fn conflict(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Conflict, message)
}

pub(crate) fn stopped<E>(_: E) -> StoreError {
    unavailable("the PostgreSQL store's thread has stopped: connect again")
}

/// A row that holds something that this crate never writes.
pub(crate) fn damaged_row(error: tokio_postgres::Error) -> StoreError {
    let message = format!("an invocant_ table has been altered: {}", describe(&error));
    StoreError::new(StoreErrorKind::Damaged, message)
}

pub(crate) fn check_key(key: &str) -> Result {
    if key.len() > MAX_KEY_BYTES {
        return Err(invalid(format!(
            "the session id or memory key has {} bytes, and the limit in PostgreSQL is \
             {MAX_KEY_BYTES}: use a hash of it",
            key.len()
        )));
    }
    Ok(())
}

/// The error and its causes. Of a server's error it leaves out the detail, which quotes rows.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(error) = error.as_db_error() {
        return format!("{} (SQLSTATE {})", error.message(), error.code().code());
    }
    let causes = iter::successors(error.source(), |cause| (*cause).source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

/// Whether the same statement may work in a moment, on another connection.
pub(crate) fn is_passing(error: &tokio_postgres::Error) -> bool {
    const PASSING: [SqlState; 5] = [
        SqlState::ADMIN_SHUTDOWN,
        SqlState::CRASH_SHUTDOWN,
        SqlState::CANNOT_CONNECT_NOW,
        SqlState::IDLE_SESSION_TIMEOUT,
        SqlState::TOO_MANY_CONNECTIONS,
    ];
    match error.code() {
        // Class 08 is a connection's failure. PgBouncer gives it whenever it has lost its server.
        Some(code) => code.code().starts_with("08") || PASSING.contains(code) || is_undone(error),
        None => error.is_closed() || error.source().is_some_and(|cause| cause.is::<io::Error>()),
    }
}

/// Whether the server undid the statement because it met another, so that it may run again.
pub(crate) fn is_undone(error: &tokio_postgres::Error) -> bool {
    [Some(&SqlState::T_R_SERIALIZATION_FAILURE), Some(&SqlState::T_R_DEADLOCK_DETECTED)]
        .contains(&error.code())
}
