//! JSON, event streams and errors, as every protocol has them. Nothing here does I/O.

pub(crate) mod failure;
mod framing;
pub(crate) mod read;
pub(crate) mod sse;
pub(crate) mod text;
mod unescaper;
pub(crate) mod write;

use invocant_core::{ModelError, ModelErrorKind};

pub(crate) use framing::{Event, Framing};

pub(crate) type Result<T = (), E = ModelError> = std::result::Result<T, E>;

pub(crate) fn too_large(what: &str, limit: usize, setting: &str) -> ModelError {
    let message = format!("{what} is over the limit of {limit} bytes: raise {setting}");
    ModelError::new(ModelErrorKind::TooLarge, message)
}

/// Servers refuse text that is only white space.
pub(crate) fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

/// Whether `word` is 1 to 64 letters, digits and characters of `others`.
pub(crate) fn is_word(word: &str, others: &str) -> bool {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || others.as_bytes().contains(&byte);
    (1..=64).contains(&word.len()) && word.bytes().all(fits)
}
