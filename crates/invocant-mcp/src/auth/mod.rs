//! Bearer tokens for an HTTP server: where they come from, and how they are renewed.

// Imports run down this list and never up it.
mod function;
#[cfg(feature = "oauth")]
mod oauth;

mod bearer;

pub(crate) use bearer::{Bearer, Credentials, Refusal};
pub(crate) use function::TokenFunction;
pub use function::TokenRequest;
#[cfg(feature = "oauth")]
pub use oauth::{OAuth, SignIn};
