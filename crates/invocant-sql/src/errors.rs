//! The errors that do not depend on the database, each with the kind that callers rely on.

use invocant_core::store::{StoreError, StoreErrorKind};

/// A change names a session that does not exist.
pub fn no_session() -> StoreError {
    StoreError::new(StoreErrorKind::NotFound, "there is no such session")
}

/// No message has this id, or only a hidden one where that does not count.
pub fn no_message(id: u64) -> StoreError {
    let message = format!("the session has no message with the id {id}: read it again");
    StoreError::new(StoreErrorKind::NotFound, message)
}

/// The target of a fork already has entries.
pub fn fork_target_in_use() -> StoreError {
    let message = "the session to fork to has messages: choose a new id";
    StoreError::new(StoreErrorKind::Conflict, message)
}

/// The session's counts include this position, but it has no row.
pub fn missing_entry(position: i64) -> StoreError {
    damaged(&format!("entry {position} of the session is missing"))
}

pub(crate) fn damaged(cause: &str) -> StoreError {
    let message = format!("{cause}: restore it from a backup, or delete the session");
    StoreError::new(StoreErrorKind::Damaged, message)
}
