//! What every check of a store is written with.

use std::error::Error;

/// Fails the check, with the promise that was broken, unless the two values are equal.
macro_rules! promise {
    ($promise:literal, $found:expr, $expected:expr) => {{
        let (found, expected) = (&$found, &$expected);
        if found != expected {
            let (promise, found, expected) =
                ($promise, format!("{found:?}"), format!("{expected:?}"));
            return Err(format!("{promise}: expected {expected:.300}, found {found:.300}").into());
        }
    }};
}
pub(super) use promise;

pub(super) type Check<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// Ids and texts that are special to SQL, a pattern, a query language or a collation.
pub(super) const AWKWARD: [&str; 20] = [
    "a",
    "A",
    "a ",
    "a\0",
    "a\0b",
    "a%",
    "a_",
    "%",
    "*",
    "a*",
    "'",
    "\"",
    "\\",
    "\\x61",
    "a' OR '1'='1",
    "a AND b",
    "\u{e9}",
    "e\u{301}",
    "会话",
    "🦀",
];
