//! Code around an agent's model requests and tool calls.
//!
//! Some needs are the same whichever model or tool is used: staying within the context window,
//! surviving an outage, or hiding a secret. A [`Middleware`] meets such a need in one place. It is
//! given each request or tool call together with the rest of the chain, a [`NextModel`] or a
//! [`NextTool`], and decides what to pass on and what to return.
//!
//! | To | Use |
//! |---|---|
//! | change a request | the `with_` methods of [`ModelRequest`](crate::ModelRequest) |
//! | watch or filter what streams | an [`OutputSink`](crate::model::OutputSink) |
//! | cut a long conversation | a [`Compaction`] |
//! | act on each attempt, retries included | a [`Gate`] |
//! | ask another model | [`NextModel::with_model`], [`NextModel::fall_back_to`] |
//!
//! The crate `invocant-middleware` has ready-made middleware, which uses nothing but these.

mod attempt;
mod billing;
mod carry_over;
mod chain;
mod charged;
mod compaction;
mod files;
mod gate;
mod history;
mod no_answer;
mod progress;
mod retry;
mod stand_in;

pub use chain::{Middleware, NextModel, NextTool};
pub use compaction::Compaction;
pub use gate::{Attempt, Gate, Pass};
pub(crate) use history::History;
pub(crate) use retry::cannot_compact;
