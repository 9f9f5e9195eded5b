//! What `chat` and `service` have in common: the choice of a model, and one tool.

mod add;
mod provider;
mod script;

pub use add::add;
pub use provider::ModelFlags;

/// Any error that ends a program.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
