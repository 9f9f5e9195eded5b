//! What the tests share: the executors to run on, and small parts to build agents from.

mod host;
mod hosts;
mod parts;
mod thread;

pub use host::*;
pub use hosts::*;
pub use parts::*;
pub use thread::*;
