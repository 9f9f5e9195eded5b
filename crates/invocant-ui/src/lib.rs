//! Serves an agent to the chat front ends that people already have: the AI SDK's `useChat`, and
//! clients of AG-UI. It works with any HTTP framework and any executor.
//!
//! [`Chats`] takes a request's body and gives an [`http::Response`]. The conversation is the one in
//! the runtime's store: of what a client sends, only its new message and its answers are used.
//!
//! ```
//! use invocant_ui::{Body, ChatRequest, Chats, Error, Protocol};
//!
//! async fn chat(chats: &Chats, user: &str, body: &[u8]) -> Result<http::Response<Body>, Error> {
//!     let request = ChatRequest::parse(Protocol::AiSdk, body)?;
//!     // The client chooses the chat's id, so it must not be the whole of the session's.
//!     let session = format!("{user}/{}", request.chat_id());
//!     chats.send(request, &session, "support", |invocation| invocation).await
//! }
//! ```
//!
//! # How it works
//!
//! A request is translated into one of the runtime's *commands*, which runs as a task. Its response is
//! a watch of the session, like that of a reader on any other replica. The log's entries and the
//! watch's events add up to *turns*: a user's message and all that answers it, as a list of *steps*,
//! each one reply with its tools. A reader's *cursor* says how much of its turn it has been sent,
//! and its protocol's *encoder* writes the difference.

// Imports run down this list and never up it.
mod chats;

mod launch;

mod command;
mod reader;

mod files;

mod backend;
mod protocol;

mod ag_ui;
mod ai_sdk;

mod attachment;
mod cursor;
mod json;
mod request;
mod turn;

mod body;
mod error;

pub use body::Body;
pub use chats::Chats;
pub use error::Error;
pub use request::{ChatRequest, Intent, Protocol};
