use super::Result;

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
