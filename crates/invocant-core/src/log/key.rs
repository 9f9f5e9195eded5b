//! The keys by which a call finds an earlier command in its store. They are stored, so never change one.

use super::{Cause, Fact};

impl Fact {
    pub(crate) fn key(&self) -> Option<String> {
        match self {
            Self::Began(call) => match &call.setup.cause {
                Cause::Regenerate(key) => key.as_deref().map(of_regenerate),
                _ => Some(of_message(&call.setup.message_name())),
            },
            Self::Answered { id, .. } => Some(of_answer(id)),
            _ => None,
        }
    }
}

pub(crate) fn of_message(id: &str) -> String {
    format!("message:{id}")
}

pub(crate) fn of_regenerate(key: &str) -> String {
    format!("regenerate:{key}")
}

pub(crate) fn of_answer(id: &str) -> String {
    format!("answer:{id}")
}
