//! Takes sessions and memories out of one store, and puts them into another.

mod export;
mod import;
mod line;

pub use export::{Export, ExportLines};
pub use import::import;
