use std::path::Path;

use invocant_core::store::{StoreError, StoreErrorKind};
use rusqlite::ErrorCode;

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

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

impl Error {
    pub(crate) fn new(kind: StoreErrorKind, cause: impl Into<String>) -> Self {
        Self::Refused(kind, cause.into())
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
            // With no code, a column held something that this crate never writes.
            Some(ErrorCode::DatabaseCorrupt) | None => (Damaged, ": restore it from a backup"),
            Some(_) => (Unavailable, ""),
        };
        StoreError::new(kind, format!("{path}: {error}{way_out}")).with_source(error)
    }
}
