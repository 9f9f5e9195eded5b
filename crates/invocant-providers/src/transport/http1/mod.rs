//! The two transports that open their own connections. They are one HTTP/1.1 client, to which tokio
//! or smol gives sockets, timers and tasks, so they behave alike.

// Imports run down this list and never up it.
#[cfg(feature = "smol")]
mod on_smol;
#[cfg(feature = "tokio")]
mod on_tokio;

#[cfg(feature = "reqwest-0-13")]
mod users_client;

mod pool;

mod connector;
mod link;

mod network;
mod options;

mod proxies;

#[cfg(feature = "smol")]
pub use on_smol::SmolTransport;
#[cfg(feature = "tokio")]
pub use on_tokio::TokioTransport;
pub use options::TransportOptions;
