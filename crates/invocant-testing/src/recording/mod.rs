//! Records a model's HTTP exchanges to a file, and answers from that file later.
//!
//! The `Transport` trait belongs to `invocant-providers`, on which this crate does not depend. So
//! the types here speak in plain `http` values, and `invocant::testing` makes transports of them.

mod exchange;
mod recorder;
mod replay;
mod secrets;

pub use recorder::Recorder;
pub use replay::Replay;
