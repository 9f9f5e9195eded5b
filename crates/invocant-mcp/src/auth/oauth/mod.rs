//! OAuth, as the protocol specifies it. rmcp does the discovery, registration and exchanges.

// Imports run down this list and never up it.
mod flow;

mod saved;

mod http;
mod settings;

pub use settings::{OAuth, SignIn};
