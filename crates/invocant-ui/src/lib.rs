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
//! A *turn* is a user's message and all that answers it, as a list of *steps*, each one reply with
//! its tools. A running call's events, and a stored log, both add up to a turn. Each reader has a
//! *cursor* that says how much of the turn it has been sent, and its protocol's *encoder* writes
//! the difference. So a reader that is slow, late or on another replica needs no queue of events.

// Imports run down this list and never up it.
mod chats;

mod plan;
mod reader;
mod run;

mod protocol;

mod ag_ui;
mod ai_sdk;

mod attachment;
mod cursor;
mod request;
mod turn;

mod body;
mod error;

pub use body::Body;
pub use chats::Chats;
pub use error::Error;
pub use request::{ChatRequest, Protocol};
