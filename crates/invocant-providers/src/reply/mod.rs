//! What the decoders share: how they report progress, and how their parts become a reply.

pub(crate) mod annotations;
mod arguments;
mod decoder;
mod draft;
mod features;
pub(crate) mod finish;
mod limits;
pub(crate) mod memo;
mod receipt;
mod sink;
mod source;

pub(crate) use decoder::Decoder;
pub(crate) use draft::{Draft, TextPart};
pub(crate) use features::{Feature, Features};
pub(crate) use limits::Limits;
pub(crate) use receipt::Receipt;
pub(crate) use sink::Sink;
pub(crate) use source::source;
