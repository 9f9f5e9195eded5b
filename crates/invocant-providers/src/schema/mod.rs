//! Makes JSON Schemas acceptable to servers, each of which takes only a part of the standard.

mod aliases;
mod node;
mod root;
pub(crate) mod strict;
pub(crate) mod tool;

pub(crate) use aliases::Aliases;
