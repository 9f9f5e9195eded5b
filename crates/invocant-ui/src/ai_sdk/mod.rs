//! The AI SDK's UI message stream. A turn is a user's message and one message of the assistant,
//! in which each item starts with a `step-start` part.

mod parts;
mod request;
mod stream;

pub(crate) use parts::{history, reply_id};
pub(crate) use request::parse;
pub(crate) use stream::Stream;
