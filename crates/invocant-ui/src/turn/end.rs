//! How a turn ends, and what the user is told beside it.

use crate::error::Error;

/// A passing remark for the user, which is no part of the history.
pub(crate) struct Notice {
    pub(crate) kind: &'static str,
    pub(crate) message: String,
}

impl Notice {
    pub(super) fn new(kind: &'static str, message: &str) -> Self {
        Self { kind, message: message.to_owned() }
    }
}

#[derive(Clone)]
pub(crate) enum End {
    /// With an answer, or with requests that wait.
    Finished,
    Stopped,
    Failed(Error),
}
