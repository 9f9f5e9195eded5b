//! What calls use, counted as it happens, and the budgets that limit it.

mod budget;
mod counts;
mod meter;

pub use budget::{Budget, BudgetSpent};
pub use counts::{Metric, Metrics};
pub use meter::Meter;
