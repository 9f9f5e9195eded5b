//! The two functions that an application gives.

/// Gives the new version of a text.
pub(super) type Rewrite = dyn Fn(&str) -> String + Send + Sync;
/// Says whether a character can be part of a match, so that text which ends in it must wait.
pub(super) type Holds = dyn Fn(char) -> bool + Send + Sync;
