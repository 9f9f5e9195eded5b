//! JSON, event streams and errors, as every protocol has them. Nothing here does I/O.

mod escape;
pub(crate) mod failure;
pub(crate) mod read;
pub(crate) mod sse;
pub(crate) mod text;
pub(crate) mod write;

use invocant_core::{ModelError, ModelErrorKind};

pub(crate) type Result<T = (), E = ModelError> = std::result::Result<T, E>;

/// One event of a stream. Its name may be empty.
pub(crate) struct Event<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) data: &'a [u8],
}

/// Cuts a response's body into events.
pub(crate) trait Framing: Send {
    /// Whether a stream could start with these bytes, as far as they go.
    fn could_start_with(&self, start: &[u8]) -> bool;

    /// Reads from the front of `input` up to the end of the next event that has data.
    fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event<'_>>>;

    /// The event that the stream ended in, which lacks its terminator and may lack more.
    fn last(&mut self) -> Option<Event<'_>>;
}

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
