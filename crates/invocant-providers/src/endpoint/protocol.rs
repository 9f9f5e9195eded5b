use crate::prompt::{Prompt, Target};
use crate::reply::Decoder;
use crate::wire::Framing;
use crate::wire::write::Body;

/// All that is particular to one protocol.
pub(crate) struct Protocol {
    /// One of the names in [`crate::dialect`].
    pub(crate) name: &'static str,
    pub(crate) default_url: &'static str,
    pub(crate) url_variable: &'static str,
    /// Where a key may be, best first, and the header that each goes in.
    pub(crate) keys: &'static [(&'static str, &'static str)],
    pub(crate) headers: &'static [(&'static str, &'static str)],
    /// Completes the path of a base URL, which has no slash at its end.
    pub(crate) base_path: fn(&str) -> String,
    /// What follows the base URL. It may have a query, and may differ for a stream.
    pub(crate) path: fn(&Target, bool) -> String,
    pub(crate) encode: for<'a> fn(&Prompt<'a>) -> Body<'a>,
    /// Makes a reader of events that have at most so many bytes.
    pub(crate) framing: fn(usize) -> Box<dyn Framing>,
    pub(crate) decoder: fn(&Prompt<'_>) -> Box<dyn Decoder>,
}
