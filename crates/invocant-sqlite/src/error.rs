use std::io;
use std::path::Path;

use invocant_core::store::{StoreError, StoreErrorKind};
use rusqlite::ErrorCode;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A failure that does not yet name its file.
pub(crate) enum Error {
    Sqlite(rusqlite::Error),
    Refused(StoreErrorKind, String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}

/// A transaction that fails is the failure of each of its jobs.
impl Clone for Error {
    fn clone(&self) -> Self {
        match self {
            Self::Sqlite(rusqlite::Error::SqliteFailure(code, message)) => {
                Self::Sqlite(rusqlite::Error::SqliteFailure(*code, message.clone()))
            }
            Self::Sqlite(error) => Self::new(StoreErrorKind::Damaged, error.to_string()),
            Self::Refused(kind, cause) => Self::new(*kind, cause),
        }
    }
}

impl Error {
    pub(crate) fn new(kind: StoreErrorKind, cause: impl Into<String>) -> Self {
        Self::Refused(kind, cause.into())
    }

    pub(crate) fn lock_file(error: io::Error) -> Self {
        let cause = format!(
            "a lock file could not be made beside it: {error}: keep it in a local folder that can \
             be written to"
        );
        Self::new(StoreErrorKind::Unavailable, cause)
    }

    pub(crate) fn is_busy(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
    }

    pub(crate) fn at(self, path: &Path) -> StoreError {
        use StoreErrorKind::{Damaged, Incompatible, InvalidInput, Unavailable};
        let path = path.display();
        let error = match self {
            Self::Refused(kind, cause) => return StoreError::new(kind, format!("{path}: {cause}")),
            Self::Sqlite(error) => error,
        };
        let (kind, way_out) = match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => (Incompatible, ": choose another path"),
            Some(ErrorCode::TooBig) => (InvalidInput, ": the limit is 1,000,000,000 bytes"),
            Some(ErrorCode::DatabaseBusy) => {
                (Unavailable, ": end the other process's transaction, or raise the store's timeout")
            }
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
                (Unavailable, ": check that its folder exists, and that both can be written to")
            }
            // An error without an SQLite code means that a column held a value which this crate
            // never writes.
            Some(ErrorCode::DatabaseCorrupt) | None => (Damaged, ": restore it from a backup"),
            Some(_) => (Unavailable, ""),
        };
        StoreError::new(kind, format!("{path}: {error}{way_out}")).with_source(error)
    }
}
