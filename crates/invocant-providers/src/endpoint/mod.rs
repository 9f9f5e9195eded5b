//! What all models share: their settings, and the exchange with a server.

mod forward;
mod model;

mod exchange;
mod reader;
mod report;
mod retreat;

mod clock;
mod state;

mod address;
mod key;
mod protocol;

pub(crate) use address::escape;
pub(crate) use forward::forward_to_http_model;
pub(crate) use key::{Key, Signer, credential_error, variable};
pub use model::HttpModel;
pub(crate) use protocol::Protocol;
