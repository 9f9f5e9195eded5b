//! The ids and prefixes that are refused, because they would mix up the data of different users.

use std::ops::Range;

use crate::error::{StoreError, StoreErrorKind};

/// Refuses a session id or a memory key that every caller who lacks one would share.
pub(super) fn check_name(what: &str, name: &str) -> Result<(), StoreError> {
    if !matches!(name, "" | "unknown") {
        return Ok(());
    }
    let message = format!(
        "the {what} is {name:?}, which stands for none, so nothing can be stored under it: give \
         each user or chat one of its own"
    );
    Err(StoreError::new(StoreErrorKind::InvalidInput, message))
}

/// The range of the ids that have `prefix`, if that ends with a separator.
pub(super) fn ids_with_prefix(prefix: &str) -> Result<Range<Vec<u8>>, StoreError> {
    let message = match prefix.chars().next_back() {
        Some(last) if last.is_ascii() && !last.is_ascii_alphanumeric() => {
            return Ok(starting_with(prefix));
        }
        Some(_) => format!(
            "the prefix {prefix:?} could match other users' sessions, as \"1\" matches \"12/a\": end \
             it with the separator in your ids, an ASCII character such as / or :"
        ),
        None => "the prefix is empty, and so would match every user's sessions: give the start of \
                 one user's ids, such as \"ada/\""
            .to_owned(),
    };
    Err(StoreError::new(StoreErrorKind::InvalidInput, message))
}

/// No UTF-8 has the byte 0xFF, so every text with the prefix comes before this range's end.
pub(super) fn starting_with(prefix: &str) -> Range<Vec<u8>> {
    prefix.into()..[prefix.as_bytes(), &[0xFF]].concat()
}
