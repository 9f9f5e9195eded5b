//! A model server for tests, on five protocols, that refuses what the vendors' servers refuse.
//!
//! No hosted API can be reached from CI, so the rules that the vendors document stand in for them.
//! This crate shares no code with `invocant-providers`: a mistake there is not repeated here.
//!
//! [`Request::check`] holds a request to the rules, [`answer`] plays a model that calls a tool and
//! signs its reasoning, and [`Loopback`] serves both over HTTP.

mod loopback;
mod script;

mod render;
mod rules;

mod request;

pub use loopback::Loopback;
pub use render::{Said, frame};
pub use request::{Protocol, Request};
pub use script::answer;
