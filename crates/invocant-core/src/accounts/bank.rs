//! What a runtime's calls share of its accounts.

use std::sync::Arc;

use super::lines::Lines;
use crate::error::{StoreError, StoreErrorKind};
use crate::store::{Accounts, HistoryStore};

const MAX_KEY_BYTES: usize = 1000;

pub(crate) struct Bank {
    store: Arc<dyn HistoryStore>,
    pub(super) lines: Lines,
}

impl Bank {
    pub(crate) fn new(store: Arc<dyn HistoryStore>) -> Arc<Self> {
        Arc::new(Self { store, lines: Lines::default() })
    }

    pub(crate) fn accounts(&self) -> Result<&dyn Accounts, StoreError> {
        self.store.abilities().accounts().ok_or_else(lacks_accounts)
    }
}

pub(crate) fn lacks_accounts() -> StoreError {
    let message = "this needs a history store that keeps accounts, as the shipped ones do: give one \
                   to RuntimeBuilder::history";
    StoreError::new(StoreErrorKind::Unsupported, message)
}

pub(crate) fn check_key(key: &str) -> Result<(), StoreError> {
    let message = match key.len() {
        _ if matches!(key, "" | "unknown") => format!(
            "the account's key is {key:?}, which stands for none: give each tenant one of its own"
        ),
        ..=MAX_KEY_BYTES => return Ok(()),
        bytes => format!(
            "the account's key has {bytes} bytes, and the limit is {MAX_KEY_BYTES}: use a hash of it"
        ),
    };
    Err(StoreError::new(StoreErrorKind::InvalidInput, message))
}
