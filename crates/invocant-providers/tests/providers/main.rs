//! The models and transports, as a program meets them: through the public API and the real loop.

mod support;

mod chat_replies;
mod connections;
mod corpus;
mod credentials;
mod errors;
mod limits;
mod live;
mod messages_replies;
mod properties;
mod requests;
mod responses_replies;
mod retries;
mod transports;
