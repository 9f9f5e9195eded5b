//! What calls use, counted as it happens, what it costs, and the budgets that limit it.

mod budget;
mod counts;
mod meter;
mod price;

pub use budget::Budget;
pub(crate) use counts::Count;
pub use counts::Metrics;
pub(crate) use meter::{Meter, Totals};
pub use price::{Price, Prices};
