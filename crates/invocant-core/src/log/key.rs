//! The keys by which a call finds an earlier command in its store. They are stored, so never change one.

use super::{Cause, Fact};
use crate::message::Content;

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

/// Stands for a child's first message: 64-bit FNV-1a of its JSON with no file loaded, cut to the 53 bits
/// that JavaScript reads exactly.
pub(crate) fn fingerprint(message: &Content) -> u64 {
    let named = message.files().next().map(|_| message.clone().without_bytes());
    let json = serde_json::to_vec(named.as_ref().unwrap_or(message)).unwrap_or_default();
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    json.into_iter().fold(0xcbf2_9ce4_8422_2325, mix) >> 11
}
