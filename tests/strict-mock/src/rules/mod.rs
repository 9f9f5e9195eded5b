//! The rules that each vendor holds a request to. Field names are those of the vendors' SDKs.

/// Ends the check with the rule's own text unless it holds.
macro_rules! require {
    ($rule:expr) => {
        if !$rule {
            return Err(stringify!($rule).to_owned());
        }
    };
}

mod chat;
mod converse;
mod gemini;
mod messages;
mod responses;

mod claude;
mod efforts;
mod families;
mod schema;

mod shared;

use crate::request::{Protocol, Request};

impl Request {
    /// Gives the first rule that the request breaks.
    pub fn check(&self) -> Result<(), String> {
        require!(!self.model.is_empty());
        match self.protocol {
            Protocol::Chat => chat::check(self),
            Protocol::Responses => responses::check(self),
            Protocol::Messages => messages::check(self),
            Protocol::Gemini => gemini::check(self),
            Protocol::Converse => converse::check(self),
        }
    }
}
