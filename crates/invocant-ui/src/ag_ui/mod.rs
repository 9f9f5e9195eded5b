//! AG-UI. A response is one run, and each step is up to three kinds of message: the reasoning, the
//! assistant's with its tool calls, and their results.

mod messages;
mod request;
mod stream;

pub(crate) use messages::history;
pub(crate) use request::parse;
pub(crate) use stream::{Start, Stream};
