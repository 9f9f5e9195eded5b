//! What only a file can do.

mod closing;
mod opening;
mod sharing;
