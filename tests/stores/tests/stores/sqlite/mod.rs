//! What only a file can do.

mod opening;
mod sharing;
