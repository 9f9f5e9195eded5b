
pub use crate::call::Turn;
