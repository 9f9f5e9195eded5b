//! What the tests share: the executors to run on, and small parts to build agents from.

mod hosts;
mod parts;
mod thread;

pub use hosts::*;
pub use parts::*;
pub use thread::*;
