
pub use crate::metrics::{Price, Prices};
